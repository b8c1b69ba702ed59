"""The studies' one meaning of "converged" for Markov chains."""

import math
from typing import Any

from ...samplers.posteriors.diagnostics import LEAST_ESS, R_HAT_LIMIT


def is_converged(found: dict[str, Any]) -> bool:
    """Ask this of stored diagnostics too, since earlier versions set their "converged" by an R-hat of 1.05 alone."""
    return bool((found["max_r_hat"] or math.inf) <= R_HAT_LIMIT and (found["min_ess"] or 0) >= LEAST_ESS)

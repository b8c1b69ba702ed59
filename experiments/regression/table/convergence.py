"""What the chains' predictions show of a fit, and what to tell the user."""

import math
from typing import Any

import numpy as np
import torch
from scipy.special import bdtr

from ....samplers import Posterior
from ....samplers.posteriors.diagnostics import LEAST_ESS, R_HAT_LIMIT
from ....support.errors import ConvergenceWarning, warn
from ...runner.convergence import is_converged
from ...runner.folder import Summary
from ..sampling import diagnostics
from ..settings import MCLMC, TableSettings
from .data import TableData

_ROWS_OF_EACH_KIND = 100
_FAR_APART = 1.1
_FEWEST_CHAINS = 4
# Of a prediction's sd. An error of a quarter costs a 95% interval 0.7 points of its coverage.
_LARGEST_SEED_ERROR = 0.25
_LARGEST_NOISE_DRIFT = 1.5
_CHANCE_OF_A_FALSE_ALARM = 0.005


def diagnosed(posterior: Posterior, data: TableData) -> dict[str, Any]:
    """On fitted rows and on as many others, since chains agree first where the data hold them."""
    kinds = data.train, np.setdiff1d(np.arange(len(data.inputs)), data.train)
    rows = np.concatenate([each[:: 1 + len(each) // _ROWS_OF_EACH_KIND] for each in kinds])
    inputs = torch.tensor(data.inputs[rows])
    found = diagnostics(posterior, inputs)
    if (chains := posterior.chains) is None:
        return found
    outputs, noise = posterior.predict(inputs).outputs[..., 0].cpu().double(), posterior.arrays()["noise_sd"]
    # The chains are independent, so the spread of their means is a true standard error even if they never mix.
    errors = outputs.view(chains, -1, len(rows)).mean(1).var(0, correction=0) / max(chains - 1, 1)
    shares = errors / (outputs.var(0) + float(np.square(noise).mean()))
    early, late = np.array_split(np.log(noise), 2, axis=1)
    return found | {
        "seed_error": math.sqrt(shares.mean()) if chains > 1 else None,
        "noise_drift": math.exp(early.mean() - late.mean()),
    }


def verdict(summary: Summary, settings: TableSettings) -> list[str]:
    """Lines to print. What other settings would mend is a warning."""
    found = summary["diagnostics"]
    for doubt in _ensemble_doubts(found, settings) if summary["method"] == MCLMC else _hmc_doubts(found):
        warn(ConvergenceWarning, doubt)
    rows, level = summary["test_rows"], summary["level"]
    if rows and bdtr(round(rows * summary["coverage"]), rows, level) < _CHANCE_OF_A_FALSE_ALARM:
        warn(
            ConvergenceWarning,
            "the intervals hold too few of the held-out rows for chance, so do not rely on their level: raise --level, "
            "or if the noise grows with the target, fit its logarithm",
        )
    if not (found.get("max_r_hat") and found["min_ess"]):
        return []
    lines = [f"Predictions' R-hat at most {found['max_r_hat']:.3f}, ESS at least {found['min_ess']:.0f}"]
    if summary["method"] != MCLMC:
        return [f"{lines[0]}, divergences {found['divergences']}"]
    if is_converged(found) or not found["seed_error"]:
        return lines
    if found["max_r_hat"] <= _FAR_APART:
        meaning = "the chains roughly agree, and more --draws bring them closer"
    else:
        check = "the held-out rows" if rows else "held-out rows (--test-fraction)"
        meaning = (
            f"this is an ensemble of {settings.chains} chains, not a converged posterior.\n"
            f"Judge its intervals by {check}. Nothing vouches for the band of the function alone"
        )
    return [
        *lines,
        f"That misses the limits of {R_HAT_LIMIT} and {LEAST_ESS}: {meaning}.",
        f"A prediction's Monte Carlo error is about {found['seed_error']:.1%} of its sd. More --chains lower it.",
    ]


def _ensemble_doubts(found: dict[str, Any], settings: TableSettings) -> list[str]:
    doubts: list[str] = []
    if is_converged(found):
        return doubts
    if settings.chains < _FEWEST_CHAINS or found["seed_error"] > _LARGEST_SEED_ERROR:
        wanted = max(2 * settings.chains, 2 * _FEWEST_CHAINS)
        what = "the chains disagree, and are too few" if settings.chains > 1 else "one chain has an error, and no other"
        doubts.append(f"{what} to average that out: raise --chains to {wanted}")
    if abs(math.log(found["noise_drift"])) > math.log(_LARGEST_NOISE_DRIFT):
        doubts.append(
            f"the noise sd was still {'falling' if found['noise_drift'] > 1 else 'rising'} while the draws were kept, "
            f"so the fit had not settled: raise --burn-in to {2 * (settings.burn_in + settings.draws)}"
        )
    return doubts


def _hmc_doubts(found: dict[str, Any]) -> list[str]:
    doubts = []
    if "max_r_hat" in found and not is_converged(found):
        if (found["max_r_hat"] or math.inf) > _FAR_APART:
            cure = f"raise --burn-in and --draws, or for a network give --methods {MCLMC}, which mostly predicts better"
            doubts.append(f"the chains disagree, so the intervals are rough: {cure}")
        else:
            limits = f"an R-hat of {R_HAT_LIMIT} and an ESS of {LEAST_ESS}"
            doubts.append(f"the chains fall short of {limits}, so the intervals are rough: raise --draws")
    if found.get("divergences"):
        doubts.append("trajectories diverged, which may bias the fit: raise --target-acceptance")
    return doubts

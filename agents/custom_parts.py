"""The user's network, prior and likelihood are code, which files do not hold. Files hold what recognises them."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike

from ..samplers.networks.likelihoods import GaussianLikelihood
from ..samplers.networks.stretched import StretchedLikelihood
from ..samplers.prior import DistributionPrior, Prior
from ..support.errors import InputError
from .config import own_parts

PART_OPTIONS = ("stretch_likelihood",)
"""Arguments that matter only beside such a part. As config fields they would change the identity of every run."""

# Wide enough for another machine's rounding.
_TOLERANCE = 1e-4


class CustomPart(NamedTuple):
    """`name` stands among the agent's settings. `fingerprint` holds the part's values on fixed inputs."""

    name: str
    fingerprint: list[float]


def prior_part(prior: Prior, device: torch.device) -> CustomPart:
    named = prior.distribution if isinstance(prior, DistributionPrior) else prior
    weights = torch.tensor([-3.0, -0.3, 0.0, 0.1, 1.0], device=device)
    return CustomPart(type(named).__name__, prior.log_density(weights[:, None]).tolist())


def likelihood_part(likelihood: GaussianLikelihood | StretchedLikelihood, device: torch.device) -> CustomPart:
    if isinstance(likelihood, GaussianLikelihood):
        return CustomPart(type(likelihood).__name__, [float(likelihood.sd)])
    values, targets = torch.cartesian_prod(*[torch.tensor([-2.0, 0.0, 0.01, 0.1, 1.0], device=device)] * 2).T
    return CustomPart("function", likelihood.log_densities(values, targets).tolist())


def check_given(file: object, saved_settings: Mapping[str, Any], given: Collection[str]) -> None:
    """Refuse to load an agent without a part that it was made with, or with one that it was not."""
    saved = own_parts(saved_settings)
    if missing := [part for part in saved if part not in given]:
        arguments = ", ".join(f"{part}=..." for part in missing)
        raise InputError(f"{file} holds an agent with its own {' and '.join(missing)}: pass {arguments} to load")
    if extra := [part for part in given if part not in saved]:
        raise InputError(f"{file} holds an agent that was made without {extra[0]}=: leave that argument out")


def differing_part(
    parts: Mapping[str, CustomPart], saved_settings: Mapping[str, Any], saved_fingerprints: Mapping[str, ArrayLike]
) -> str | None:
    """The first part that has another name than the saved one, or computes something else."""
    for kind, part in parts.items():
        here, there = np.array(part.fingerprint), np.array(saved_fingerprints[kind])
        # Rounding is relative to the terms of a sum, so a value that is small by cancellation gets the typical slack.
        slack = _TOLERANCE * np.median(np.abs(np.nan_to_num(there)))
        alike = part.name == saved_settings[kind] and here.shape == there.shape
        if not (alike and np.allclose(here, there, _TOLERANCE, slack, equal_nan=True)):
            return kind
    return None

"""What a saved `OnlineSMC` of format 1 needs to go on."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import (
    ComposeTransform,
    Distribution,
    Independent,
    MixtureSameFamily,
    Transform,
    TransformedDistribution,
)

from ...named import Constraints, Values
from ...transforms import onto


def from_format_1(stored: dict[str, Any]) -> None:
    population = stored["run"]["population"]
    population["families"] = np.arange(len(population["particles"]))
    stored["run"]["variance"], stored["stated_supports"] = math.nan, True


def on_stated_supports(priors: Mapping[str, Distribution]) -> tuple[Callable[[Values], Tensor], Constraints]:
    """A dict of priors as a density and constraints, in the coordinates that its stored particles and tuning have."""

    def log_prior(values: Values) -> Tensor:
        terms = (prior.log_prob(values[name]).reshape(len(values[name]), -1) for name, prior in priors.items())
        return torch.cat(list(terms), 1).sum(-1, dtype=torch.float64)

    return log_prior, {name: _onto_support(name, prior) for name, prior in priors.items()}


def _onto_support(name: str, prior: Distribution) -> Transform:
    if isinstance(prior, Independent):
        return _onto_support(name, prior.base_dist)
    if isinstance(prior, MixtureSameFamily):
        return _onto_support(name, prior.component_distribution)
    if isinstance(prior, TransformedDistribution) and type(prior).support is TransformedDistribution.support:
        return ComposeTransform([_onto_support(name, prior.base_dist), *prior.transforms])
    return onto(name, prior.support)

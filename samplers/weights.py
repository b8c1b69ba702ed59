"""Importance weights, and resampling by them. Everything acts on the last axis of `[..., K]`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from ..support.errors import DivergenceError
from ..support.state import Keys, Stateful

_NONE_LEFT = "every particle has diverged or has zero likelihood"


@dataclass(frozen=True)
class Weights(Stateful):
    """Normalised log weights in float64."""

    log: Tensor
    _saved: ClassVar[Keys] = {"log": "log"}

    @classmethod
    def uniform(cls, *shape: int) -> "Weights":
        return cls(torch.full(shape, -math.log(shape[-1]), dtype=torch.float64))

    @property
    def normalised(self) -> Tensor:
        return self.log.exp()

    @property
    def ess(self) -> Tensor:
        """The effective sample size 1 / Σ w², from 1 to K."""
        return (2 * self.log).exp().sum(-1).reciprocal()

    def ess_after(self, log_factors: Tensor) -> float:
        """The ESS of `reweighted(log_factors)`, for `[K]`. Bisection asks often, and NumPy answers ten times sooner."""
        log, factors = self.log.numpy(), log_factors.to(self.log).numpy(force=True)
        alive = np.isfinite(log) & np.isfinite(factors)
        if not alive.any():
            raise DivergenceError(_NONE_LEFT)
        factors = factors[alive]
        log = log[alive] + (factors - factors.max())
        weights = np.exp(log - log.max())
        return float(weights.sum() ** 2 / (weights @ weights))

    def reweighted(self, log_factors: Tensor) -> tuple["Weights", Tensor]:
        """The weights times the factors, and log Σ w · factor. A log factor that is not finite gives zero weight."""
        factors = log_factors.to(self.log).nan_to_num(-math.inf, -math.inf, -math.inf)
        factors = factors.masked_fill(self.log == -math.inf, -math.inf)
        # Shifting first keeps the old weights from being rounded away beside factors such as -1e15.
        peak = factors.amax(-1, keepdim=True)
        if (peak == -math.inf).any():
            raise DivergenceError(_NONE_LEFT)
        log = self.log + (factors - peak)
        log_total = log.logsumexp(-1, keepdim=True)
        return Weights(log - log_total), (log_total + peak).squeeze(-1)


def systematic_ancestors(weights: Tensor, offset: Tensor) -> Tensor:
    """Sorted ancestor indices `[..., K]`, from one uniform `offset` `[...]` for each population.

    A particle of weight w gets ⌊K w⌋ or ⌈K w⌉ copies, and one of weight zero gets none.
    """
    return stratified_ancestors(weights, offset[..., None])


def stratified_ancestors(weights: Tensor, offsets: Tensor) -> Tensor:
    """As `systematic_ancestors`, but with a uniform offset `[..., K]` in each K-th of the weight."""
    size = weights.shape[-1]
    return ancestors_at(weights, (torch.arange(size, device=weights.device) + offsets.double()) / size)


def ancestors_at(weights: Tensor, points: Tensor) -> Tensor:
    """The particles in whose share of [0, 1) the points lie."""
    cumulative = weights.double().cumsum(-1)
    cumulative = cumulative / cumulative[..., -1:]
    # An offset near 1 can round the last point up to 1, which lies past every particle.
    return torch.searchsorted(cumulative, points.clamp(max=math.nextafter(1, 0)), right=True)


def _uniform(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return torch.rand(shape, dtype=torch.float64, generator=generator)


RESAMPLERS: dict[str, Callable[[Tensor, torch.Generator], Tensor]] = {
    "systematic": lambda weights, generator: systematic_ancestors(weights, _uniform(weights.shape[:-1], generator)),
    "stratified": lambda weights, generator: stratified_ancestors(weights, _uniform(weights.shape, generator)),
    "multinomial": lambda weights, generator: ancestors_at(weights, _uniform(weights.shape, generator).sort().values),
}
"""Each gives sorted ancestors `[..., K]`, among which a particle of weight w appears K w times on average."""

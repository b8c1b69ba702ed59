"""Importance weights, and resampling by them. Everything acts on the last axis of `[..., K]`."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from .state import Stateful


class DivergenceError(FloatingPointError):
    """No particle with a positive weight is left."""


@dataclass(frozen=True)
class Weights(Stateful):
    """Normalised log weights in float64."""

    log: Tensor
    _saved = ("log",)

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

    def reweighted(self, log_factors: Tensor) -> tuple["Weights", Tensor]:
        """The weights times the factors, and log Σ w · factor. A log factor that is not finite gives zero weight."""
        factors = log_factors.to(self.log).nan_to_num(-math.inf, -math.inf, -math.inf)
        factors = factors.masked_fill(self.log == -math.inf, -math.inf)
        # Shifting first keeps the old weights from being rounded away beside factors such as -1e15.
        peak = factors.amax(-1, keepdim=True)
        if (peak == -math.inf).any():
            raise DivergenceError("every particle has diverged or has zero likelihood")
        log = self.log + (factors - peak)
        log_total = log.logsumexp(-1, keepdim=True)
        return Weights(log - log_total), (log_total + peak).squeeze(-1)


def systematic_ancestors(weights: Tensor, offset: Tensor) -> Tensor:
    """Sorted ancestor indices `[..., K]`, from one uniform `offset` `[...]` for each population.

    A particle of weight w gets ⌊K w⌋ or ⌈K w⌉ copies, and one of weight zero gets none.
    """
    size = weights.shape[-1]
    cumulative = weights.double().cumsum(-1)
    cumulative = cumulative / cumulative[..., -1:]
    points = (torch.arange(size, device=weights.device) + offset.double()[..., None]) / size
    # An offset near 1 can round the last point up to 1, which lies past every particle.
    return torch.searchsorted(cumulative, points.clamp(max=math.nextafter(1, 0)), right=True)

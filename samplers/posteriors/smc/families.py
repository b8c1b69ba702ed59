"""The variance of SMC's log evidence, from one run's genealogy."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from ....support.state import Keys
from ...population import Population

# Fewer families than this, by their ESS, would give too noisy an estimate.
_FEWEST_FAMILIES = 30


class TracedPopulation(Population):
    """A family is the descendants of one particle, and D the chance that two weighted draws are of different ones.

    Families are nearly independent estimates of the evidence, so each reweighting adds the fall of log D to `variance`.
    Relatives that the moves have not parted gain and lose weight together, which makes D fall faster.
    """

    _saved: ClassVar[Keys] = {"families": "_families"}

    def __init__(self, particles: Tensor, **options: Any) -> None:
        super().__init__(particles, **options)
        self._families, self.variance = self.carry(torch.arange(len(self))), 0.0

    def reweight(self, log_factors: Tensor) -> float:
        before, log_mean = self._diversity(), super().reweight(log_factors)
        self.variance += float((before / self._diversity()).log())
        return log_mean

    def resample(self) -> Tensor:
        if self._diversity() < 1 - 1 / _FEWEST_FAMILIES:
            torch.arange(len(self), out=self._families)
        return super().resample()

    def _diversity(self) -> Tensor:
        return (1 - self._families.bincount(self.weights).square().sum()).clamp(min=1e-12)

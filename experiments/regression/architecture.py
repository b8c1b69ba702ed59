"""The network that every method fits."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor

from ...models import EnsembleMLP
from ...samplers.seeding import seeded_generator
from .settings import RegressSettings


@dataclass(frozen=True)
class Architecture:
    sizes: tuple[int, ...]
    gains: tuple[float, ...]
    negative_slope: float

    @classmethod
    def of(cls, settings: RegressSettings, inputs: int = 1, columns: int = 1) -> Self:
        """The first layer's fan-in counts columns, since only one of a category's inputs is on at a time."""
        gains = [columns**-0.5, *(math.sqrt(2 / width) for width in settings.hidden_sizes)]
        if settings.scaling == "none":
            gains = [1.0] * len(gains)
        return cls((inputs, *settings.hidden_sizes, 1), tuple(gains), settings.negative_slope)

    @property
    def num_weights(self) -> int:
        return sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(self.sizes))

    def network(self, device: torch.device | str, members: int = 1) -> EnsembleMLP:
        return EnsembleMLP(self.sizes, members, gains=self.gains, negative_slope=self.negative_slope, device=device)

    def drawn(self, members: int, settings: RegressSettings, seed: int, purpose: str) -> EnsembleMLP:
        """Draws of the prior. Each purpose has its own, so that no method starts at the function it must find."""
        network = self.network(settings.device, members)
        network.parameters.copy_(settings.prior_sd * normal(network.parameters, seed, purpose))
        return network


def normal(like: Tensor, seed: int, purpose: str) -> Tensor:
    """Standard normal draws that are the same on every device."""
    return torch.randn(like.shape, generator=seeded_generator(seed, purpose)).to(like)

"""One problem of the study: a function drawn from the prior, and noisy observations of it."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ....models import EnsembleMLP
from ....samplers.seeding import seeded_generator
from ..architecture import Architecture, normal
from ..settings import ComparisonSettings

GRID_EDGE, GRID_POINTS = 3.0, 121

_CLUSTER_SD = 0.25
_TEST_POINTS = 1000

Points = tuple[Tensor, Tensor]
"""Inputs and targets, each `[N, 1]`."""


@dataclass(frozen=True)
class Problem:
    """`truth` is the function on the `grid`, and `inside` marks the grid's points within the range of the data.

    `test` comes from the same distribution as `train`, and `far_test` from the rest of the grid.
    """

    train: Points
    test: Points
    far_test: Points
    grid: Tensor
    truth: Tensor
    inside: Tensor
    noise_sd: float

    @classmethod
    def draw(cls, settings: ComparisonSettings, seed: int) -> Self:
        function = Architecture.of(settings).drawn(1, settings, seed, "true function")
        noise_sd = settings.data_noise_sd or settings.noise_sd
        inputs = _clustered(settings.train_size, seed, "training inputs")
        grid = torch.linspace(-GRID_EDGE, GRID_EDGE, GRID_POINTS)
        # Half a step of slack, so that even the narrowest data have a point of the grid.
        slack = GRID_EDGE / (GRID_POINTS - 1)
        inside = (grid >= inputs.min() - slack) & (grid <= inputs.max() + slack)
        far = grid[~inside].repeat(_TEST_POINTS // int((~inside).sum()))
        return cls(
            _observed(function, inputs, noise_sd, seed, "training noise"),
            _observed(function, _clustered(_TEST_POINTS, seed, "test inputs"), noise_sd, seed, "test noise"),
            _observed(function, far, noise_sd, seed, "far noise"),
            grid[:, None],
            function(grid[:, None]).flatten().cpu(),
            inside,
            noise_sd,
        )


def _clustered(count: int, seed: int, purpose: str) -> Tensor:
    """An equal mixture of normals about -1, 0 and 1."""
    generator = seeded_generator(seed, purpose)
    return torch.randint(-1, 2, (count,), generator=generator) + _CLUSTER_SD * torch.randn(count, generator=generator)


def _observed(function: EnsembleMLP, inputs: Tensor, noise_sd: float, seed: int, purpose: str) -> Points:
    values = function(inputs[:, None])[0].cpu()
    return inputs[:, None], values + noise_sd * normal(values, seed, purpose)

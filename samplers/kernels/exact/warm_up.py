"""Tuning of each chain's step size, and of a diagonal mass, along Stan's plan."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

_SHORTEST_WINDOW = 20
_STEPS_TO_SETTLE = 10


class DualAveraging:
    """Hoffman and Gelman's (2014) search for the step size that gives the wanted acceptance, as a float or an array."""

    def __init__(self, step_size: Any, wanted: float) -> None:
        self._centre, self._wanted = np.log(10 * step_size), wanted
        self._shortfall, self._log_average, self._count = 0.0, np.log(step_size), 0

    @property
    def average(self) -> Any:
        """The step size to keep."""
        return np.exp(self._log_average)

    def update(self, acceptance: Any) -> Any:
        """The step size to try next."""
        self._count += 1
        self._shortfall += (self._wanted - acceptance - self._shortfall) / (self._count + 10)
        log_step = np.minimum(np.maximum(self._centre - math.sqrt(self._count) / 0.05 * self._shortfall, -60), 60)
        self._log_average += (log_step - self._log_average) * self._count**-0.75
        return np.exp(log_step)


class RunningSpread:
    """How widely the chains wander, each about its own mean, so that chains in different modes do not inflate it."""

    def __init__(self, particles: Tensor) -> None:
        self._mean, self._squares, self._count = particles.clone(), torch.zeros_like(particles[0]), 0
        self._direction, self._squares_along = torch.ones_like(self._squares), particles.new_zeros(())

    def add(self, particles: Tensor) -> None:
        self._count += 1
        offsets = particles - self._mean
        self._mean.add_(offsets, alpha=1 / (self._count + 1))
        offsets *= math.sqrt(self._count / (self._count + 1))
        self._squares += offsets.square().mean(0)
        # A running power iteration. Each step is measured before it turns the direction, so noise is not fitted.
        whitened = offsets / self.scale(1.0)
        along = whitened @ torch.nn.functional.normalize(self._direction, dim=0)
        self._squares_along += along.square().mean()
        self._direction += along @ whitened

    def scale(self, otherwise: Tensor | float) -> Tensor:
        """`[P]` standard deviations, and `otherwise` for a coordinate that has not moved."""
        return (self._squares / self._count).sqrt().where(self._squares > 0, otherwise)

    def widest(self) -> float:
        """The sd along the first principal direction, in units of `scale`. Correlation raises it above 1."""
        return max(1.0, math.sqrt(float(self._squares_along) / self._count))


def mass_windows(steps: int) -> list[int]:
    """The edges of windows that double in length. Before them the chains find the mode, and after them the step."""
    edge, last, length = min(steps // 7, 75), steps - max(steps // 5, _STEPS_TO_SETTLE), _SHORTEST_WINDOW
    edges = [edge]
    while edge + length <= last:
        edge = edge + length if edge + 3 * length <= last else last
        edges.append(edge)
        length *= 2
    return edges

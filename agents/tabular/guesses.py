"""Each particle's own guesses about what the data leave open. They join its TD targets, and so steer it there."""

import math
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from ...samplers import Population
from ...samplers.backend import Floats, Integers
from ...support.state import Keys, Stateful

# Things whose numbers differ by a multiple of this share a draw.
_DRAWS = 4093
# A draw then lasts about 200 updates: long enough for a value to travel back along an episode.
_RENEWAL = 0.1


class Guesses(Stateful):
    """A standard normal draw for each particle and each numbered thing. The draws follow their particle."""

    _saved: ClassVar[Keys] = {"draws": "_draws"}

    def __init__(self, population: Population, rng: np.random.Generator) -> None:
        self._rng = rng
        self._draws = population.carry(self._new_draws(len(population)))

    def about(self, numbers: Integers) -> Floats:
        """`[K, *numbers.shape]`."""
        draws: Floats = self._draws.numpy().take(numbers % _DRAWS, 1)
        return draws

    def untried_values(self, observations: Integers, passed_over: NDArray[np.bool_], scale: float) -> Floats:
        """`[K, observations, actions]`: N(scale, scale²) for the actions passed over, and -∞ for the others."""
        actions = passed_over.shape[1]
        draws = self.about(observations[:, None] * actions + np.arange(actions))
        return np.where(passed_over, np.float32(scale) * (1 + draws), np.float32(-np.inf))

    def drift(self) -> None:
        self._draws.mul_(math.sqrt(1 - _RENEWAL**2)).add_(self._new_draws(len(self._draws)), alpha=_RENEWAL)

    def redraw(self, particles: torch.Tensor) -> None:
        self._draws[particles] = self._new_draws(len(particles))

    def _new_draws(self, particles: int) -> torch.Tensor:
        return torch.from_numpy(self._rng.standard_normal((particles, _DRAWS), np.float32))

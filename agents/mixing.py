"""How far each particle trusts its network, and how far its cells."""

import math
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from ..samplers import Population
from ..samplers.kernels.prior_moves import walk_or_jump
from ..samplers.state import Keys, Stateful

# The prior is uniform on the log odds. Its ends let either part decide alone, even between near ties.
_LOWEST, _HIGHEST = -8.0, 6.0
_STEP, _JUMP_CHANCE = 0.02, 0.1
# Without it, exact cells would favour ever smaller shares without limit.
_LEAST_ERROR = 1e-3


class Mixing(Stateful):
    """A particle's Q is share · network + (1 - share) · cells. The share drifts, and the weights pick the good ones.

    Each particle keeps decayed sums of its two parts' squared errors on steps that they had not seen, and of the
    errors' product. They give the variance of its mixture's error at any share.
    """

    _saved: ClassVar[Keys] = {"quantiles": "_quantiles", "moments": "_moments"}

    def __init__(self, population: Population, generator: torch.Generator) -> None:
        size, self._generator = len(population), generator
        self._quantiles = population.carry((torch.arange(size, dtype=torch.float64) + 0.5) / size)
        self._moments = population.carry(torch.zeros(size, 3, dtype=torch.float64))

    def share(self, particle: int) -> float:
        return 1 / (1 + math.exp(-_LOWEST - (_HIGHEST - _LOWEST) * self._quantiles.numpy()[particle]))

    @property
    def shares(self) -> NDArray[np.float64]:
        return np.array([self.share(particle) for particle in range(len(self._quantiles))])

    def move(self) -> None:
        walk_or_jump(self._quantiles, _STEP, _JUMP_CHANCE, self._generator)

    def log_likelihood(
        self, network_errors: NDArray[np.float64], cell_errors: NDArray[np.float64], decay: float
    ) -> torch.Tensor:
        """Take in the errors `[K, n]` and `[n]` on new steps, where the cells made a forecast.

        Returns those steps' expected Gaussian log density `[K]` at the fitted variance, up to a constant.
        """
        forecast = ~np.isnan(cell_errors)
        network, cells, shares = network_errors[:, forecast], cell_errors[forecast], self.shares
        with np.errstate(all="ignore"):  # a diverged particle gets NaN, and so no weight
            moments = self._moments.numpy()
            moments *= decay
            moments += np.stack([network * network, network * cells, np.broadcast_to(cells**2, network.shape)], 1).sum(
                2
            )
            parts = np.stack([shares**2 + _LEAST_ERROR**2, 2 * shares * (1 - shares), (1 - shares) ** 2], 1)
            squares = (parts * moments).sum(1).clip(min=np.finfo(float).tiny)
            return torch.from_numpy(-len(cells) / 2 * np.log(squares))

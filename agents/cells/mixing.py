"""How far each particle trusts its network, and how far its cells."""

import math
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from ...samplers import Population
from ...samplers.kernels.exact.prior_moves import walk_or_jump
from ...support.state import Keys, Stateful
from ..config import SMCDQNConfig

# The prior is uniform on the log odds. Its ends let either part decide alone, even between near ties.
LOWEST, HIGHEST = -8.0, 6.0
STEP, JUMP_CHANCE = 0.02, 0.1
# Without it, exact cells would favour ever smaller shares without limit.
LEAST_ERROR = 1e-3


class Mixing(Stateful):
    """A particle filter over the networks' share, which drifts as both parts learn.

    All shares are scored on the same errors. If each network were scored on its own and resampled with its share, the
    flattest would take over the ensemble and stop exploring.
    """

    _saved: ClassVar[Keys] = {"population": "population", "moments": "_moments"}

    def __init__(self, config: SMCDQNConfig, seed: int, generator: torch.Generator) -> None:
        quantiles = (torch.arange(config.ensemble_size, dtype=torch.float64) + 0.5) / config.ensemble_size
        self.population = Population(quantiles[:, None], seed=seed, resampling=config.resampling)
        self._generator = generator
        # Decayed sums of the network's squared error, the product of the two errors, and the cells' squared error.
        self._moments = np.zeros(3)

    def share(self, particle: int) -> float:
        return 1 / (1 + math.exp(-LOWEST - (HIGHEST - LOWEST) * self.population.particles.numpy()[particle, 0]))

    @property
    def shares(self) -> NDArray[np.float64]:
        return np.array([self.share(particle) for particle in range(len(self.population))])

    def drift(self) -> None:
        walk_or_jump(self.population.particles, STEP, JUMP_CHANCE, self._generator)

    def log_likelihood(
        self, network_errors: NDArray[np.float64], cell_errors: NDArray[np.float64], decay: float
    ) -> torch.Tensor:
        """Take in both parts' errors on new steps. NaN marks a step for which a part had no forecast.

        Returns the steps' expected Gaussian log density `[K]` at each share's fitted variance, up to a constant.
        """
        known = ~np.isnan(network_errors + cell_errors)
        network, cells, shares = network_errors[known], cell_errors[known], self.shares
        self._moments = decay * self._moments + (network @ network, network @ cells, cells @ cells)
        parts = np.stack([shares**2 + LEAST_ERROR**2, 2 * shares * (1 - shares), (1 - shares) ** 2], 1)
        return torch.from_numpy(-len(cells) / 2 * np.log((parts @ self._moments).clip(min=np.finfo(float).tiny)))

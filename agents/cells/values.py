"""Each particle's draw of the values on the cells."""

from typing import ClassVar

import numpy as np
import torch
from numpy import float32 as f32
from numpy.typing import NDArray
from scipy.special import digamma, ndtri
from torch import Tensor

from ...samplers.backend import Floats, Integers, compiled_without_memory
from ...samplers.kernels.exact.prior_moves import crank_nicolson
from ...samplers.simd_tiles import matrix
from ...samplers.small_products import Columns, aligned, padded, sparse_leaky_product
from ...support.state import Keys, State, Stateful
from ..config import SMCDQNConfig
from ..replay import Transition
from ..replay.scaling import Doubles
from .partition import Partition

RENEWAL = 0.4
_SWEEPS_FROM_SCRATCH = 10
ROUNDING = 1e-6
# The prior reaches this far past the return of the best reward so far, or a small reward would end the search.
HEADROOM = 2.0
# So many cells are expected to hide behind tried pairs: the first number, and the second times the share of outcomes
# that were a pair's second or later. It does not grow with the world, or in a large one some pair would always lure.
HIDDEN, HIDDEN_BY_CHANCE = 0.2, 12


class CellValues(Stateful):
    """Posterior sampling for the decision process that the cells form.

    A particle holds a standard normal z for each pair of a cell and an action. For a tried pair its values solve

        Q = mean reward + sd · z + discount · Σ frequency · max Q′

    where sd is the standard error of the pair's mean target. An untried pair has a value from the prior, and so has,
    by chance, one that may yet lead to an unknown cell. The tables count value in multiples of `bound`.
    """

    _saved: ClassVar[Keys] = {"bound": "bound", "typical": "_typical", "noise_sd": "noise_sd", "optimism": "_optimism"}

    def __init__(self, partition: Partition, config: SMCDQNConfig, generator: torch.Generator) -> None:
        self._partition, self._generator, self._sweeps = partition, generator, config.sweeps
        self._discount, self._noise, pairs = config.discount, config.cell_noise, partition.counts.visits.shape
        self._normals, self._values = torch.zeros(2, config.ensemble_size, *pairs)
        # The values of the table of counts, in which an untried pair has the typical value.
        self._mean_values = torch.zeros(pairs)
        self.bound, self._typical, self.noise_sd, self._optimism = 1.0, 0.0, 0.0, 1.0

    def drawn(self, particle: int, cell: int) -> Doubles:
        return np.asarray(self._values.numpy()[particle, cell], np.float64) * self.bound

    def estimates(self, cells: int | Integers) -> Doubles:
        return np.asarray(self._mean_values.numpy()[cells], np.float64) * self.bound

    def record(self, transition: Transition, cell: int, known: int) -> None:
        """Take note of a step from `cell` that the partition has just counted. It had `known` cells before."""
        if not self._partition.are_states:
            return
        if self._partition.size > known:
            self._open(known)
        if self._partition.counts.visits[cell, transition.action] == 1:
            self._first_try(cell, transition)

    def _open(self, first: int) -> None:
        """Draw the cells from `first` on from the prior."""
        new = slice(first, self._partition.size)
        self._normals[:, new] = torch.randn(self._normals[:, new].shape, generator=self._generator)
        self._values[:, new], self._mean_values[new] = self._prior_values(self._normals[:, new]), self._typical

    def _first_try(self, cell: int, transition: Transition) -> None:
        """Back up at once, or a particle would repeat a step that leads nowhere until the next update."""
        values, barred = self._values.numpy(), transition.next_barred
        values[:, cell, transition.action] = self._typical
        best = values[:, self._partition.current, slice(None) if barred is None else ~barred].max(-1)
        ahead = self._discount * transition.discount * best
        values[:, cell, transition.action] = np.clip(transition.reward / self.bound + ahead.astype(float), -1, 1)

    def targets(self, rows: Integers, ends: Integers) -> Doubles:
        """The TD targets of the estimates, for rows that led to the cells `ends`."""
        fields = self._partition.data.fields
        ahead = self._discount * fields["discount"][rows] * self._best_mean_values()[ends]
        return np.asarray(fields["reward"][rows] + ahead)

    def move(self, bound: float, optimism: float, from_scratch: bool) -> None:
        """Renew part of each z, then sweep towards the values that go with it and with all the data.

        `bound` is the size of the largest return that the rewards allow. `optimism` scales sd and the prior's width.
        """
        size, bound, self._optimism = self._partition.size, HEADROOM * bound, optimism
        if bound != self.bound:
            for table in self._values[:, :size], self._mean_values[:size]:
                table.copy_((table.double() * (self.bound / bound)).clamp(-1, 1))
            self.bound = bound
        counts = self._partition.counts.first(size)
        # What the best action would be worth if all cells were one.
        tried, steps = counts.visits.any(0), counts.visits.sum(0) - self._discount * counts.arrivals.sum((0, 2))
        self._typical = float((counts.rewards.sum(0) / bound / steps.clip(min=1e-9))[tried].max().clip(-1, 1))
        if from_scratch:
            self._open(0)
            self._values[:, :size] = self._typical
        crank_nicolson(self._normals[:, :size], RENEWAL, self._generator)
        self._sweep(*self._drawn_processes(), self._sweeps * (_SWEEPS_FROM_SCRATCH if from_scratch else 1))

    def _prior_values(self, normals: Tensor) -> Tensor:
        """Half of the draws are the highest that is plausible. As these tie, a particle goes for the nearest."""
        return (self._typical + self._optimism + self._optimism * normals).clamp(
            -1, min(self._typical + self._optimism, 1)
        )

    def _best_mean_values(self) -> Doubles:
        return np.asarray(self._mean_values.numpy()[: self._partition.size].max(-1), np.float64) * self.bound

    def _drawn_processes(self) -> tuple[Tensor, Integers, Doubles]:
        """The rewards `[K + 1, M, actions]`, the mean process's last, and the successors with their factors."""
        counts = self._partition.counts.first(self._partition.size)
        width = max(np.count_nonzero(counts.arrivals.any((0, 1))), 1)
        visits = counts.visits.clip(min=1)
        successors, chances = counts.successors[..., :width], counts.chances()[..., :width]
        rewards, ahead = counts.rewards / visits, self._discount * self._best_mean_values()[successors]
        expected = chances * ahead
        variances = counts.squared_rewards / visits - rewards**2 + (expected * ahead).sum(-1) - expected.sum(-1) ** 2
        deviations = (rewards - counts.rewards.sum() / counts.visits.sum()) ** 2
        errors = self._optimism * self._sds(variances.clip(min=0) / self.bound**2, deviations / self.bound**2, visits)

        # After n visits, a Dirichlet process has a new outcome with chance c / (c + n), and has had c ψ(n) of them.
        outcomes = np.count_nonzero(counts.arrivals, -1)
        hidden = HIDDEN + HIDDEN_BY_CHANCE * (outcomes - 1).clip(min=0).sum() / max(outcomes.sum(), 1)
        concentration = hidden / (1 + (digamma(visits) + np.euler_gamma).sum())
        parts = rewards / self.bound, errors, ndtri(visits / (concentration + visits))
        mean, sd, threshold = (torch.from_numpy(each).float() for each in parts)
        normals, tried = self._normals[:, : self._partition.size], torch.from_numpy(counts.visits > 0)
        drawn = (mean + sd * normals + self._optimism * (normals > threshold)).where(tried, self._prior_values(normals))
        processes = torch.cat([drawn, mean.where(tried, self._typical)[None]])
        processes.masked_fill_(torch.from_numpy(self._partition.barred()), -1)
        return processes, successors, self._discount * chances

    def _sds(self, variances: Doubles, deviations: Doubles, visits: Doubles) -> Doubles:
        """Each pair's variance has a prior worth one visit. Its scale is that of the pairs that hold the noise.

        For a pair that has shown none, it is times the chance that a pair is noisy: loops magnify any doubt. But an odd
        reward may be one visit's luck, as far as the noise allows, or a bad first try would never be repeated.
        """
        squares = variances * visits
        pooled = float((squares**2 / (visits - 1).clip(min=1)).sum() / (squares.sum() or 1))
        self.noise_sd = self.bound * pooled**0.5
        noisy = squares > ROUNDING * pooled
        chance = (1 + np.count_nonzero(noisy)) / (2 + np.count_nonzero(visits > 1))
        sharpened = self._noise**2 * (pooled * np.where(noisy, 1, chance) + squares)
        return np.asarray(np.sqrt(sharpened + deviations.clip(max=pooled if self._noise else 0)) / visits)

    def _sweep(self, rewards: Tensor, successors: Integers, factors: Doubles, sweeps: int) -> None:
        """Value iteration for all particles at once, laid out as `[actions, M, K + 1]` in whole vectors."""
        size, width, count = self._partition.size, successors.shape[-1], len(rewards)
        tables = aligned(2, rewards.shape[-1], size, padded(count))
        tables[0, ..., :count] = torch.cat([self._values[:, :size], self._mean_values[None, :size]]).numpy().T
        tables[1, ..., :count] = rewards.numpy().T
        places = np.ascontiguousarray(successors.swapaxes(0, 1), np.int32).reshape(-1, width)
        weights = np.ascontiguousarray(factors.swapaxes(0, 1), np.float32).reshape(-1, width)
        rows = tables.reshape(2, -1, padded(count))
        _iterate(rows[0], rows[1], places, weights, aligned(size + 1, padded(count)), sweeps)
        values = tables[0, ..., :count].T
        self._values.numpy()[:, :size], self._mean_values.numpy()[:size] = values[:-1], values[-1]

    def _tables(self) -> dict[str, NDArray[np.float32]]:
        used = slice(self._partition.size)
        return {
            "normals": self._normals.numpy()[:, used],
            "values": self._values.numpy()[:, used],
            "mean_values": self._mean_values.numpy()[used],
        }

    def capture_state(self) -> State:
        return super().capture_state() | self._tables()

    def restore_state(self, state: State) -> None:
        """The partition must be restored first."""
        super().restore_state(state)
        self._values[:, 0] = 0  # lookups read it while there is no cell
        for key, table in self._tables().items():
            table[...] = state[key]


@compiled_without_memory
def _iterate(values: Floats, rewards: Floats, successors: Columns, factors: Floats, best: Floats, sweeps: int) -> None:
    """The first four have a row for each action and cell. `best` has one for each cell, and then one of zeros."""
    size = best.size - best.shape[1]
    highest, by_action = matrix(best, 0, 1, size), matrix(values, 0, values.size // size, size)
    gained = matrix(rewards, 0, len(by_action), size)
    for _ in range(sweeps):
        for action in range(len(by_action)):
            for i in range(size):
                value = by_action[action, i]
                highest[0, i] = highest[0, i] if action and highest[0, i] > value else value
        sparse_leaky_product(best, factors, successors, values, f32(1), f32(1))
        for action in range(len(by_action)):
            for i in range(size):
                value = by_action[action, i] + gained[action, i]
                by_action[action, i] = f32(1) if value > 1 else f32(-1) if value < -1 else value

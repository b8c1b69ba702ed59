"""Each particle's draw of the values on the cells."""

import math
from typing import ClassVar

import numpy as np
import torch
from numpy import float32 as f32
from numpy.typing import NDArray
from scipy.special import digamma
from torch import Tensor

from ...samplers.backend import Floats, Integers, compiled_without_memory
from ...samplers.kernels.exact.prior_moves import crank_nicolson
from ...samplers.simd_tiles import matrix
from ...samplers.small_products import Columns, aligned, padded, sparse_leaky_product
from ...support.state import Keys, State, Stateful
from ..config import SMCDQNConfig
from ..replay import Transition
from ..td.targets import Optimism
from .partition import Partition
from .relevance import Doubles

RENEWAL = 0.4
# In a loop, optimism that has proved false would otherwise fade only as fast as the discount lets it.
FADING = 0.1
_SWEEPS_FROM_SCRATCH = 10
# Exploring may forgo this many of the largest returns, and so many more times √steps, before it has fallen to 1 / e.
ALLOWANCE, ALLOWANCE_GROWTH = 100, 0.15
ROUNDING = 1e-6
# For the networks, a step near a cell of n visits has odds of BONUS_ODDS / √n to come upon something better.
BONUS_ODDS = 0.2


class CellValues(Stateful):
    """Posterior sampling for the decision process that the cells form.

    A particle holds a standard normal z for each pair of a cell and an action. Its values solve

        Q = (1 - w) (mean reward + sd · z + discount · Σ frequency · max Q′) + w · prior value(z)

    where sd is the standard error of the pair's mean target, and w is the chance that the pair leads to an unknown
    cell. The tables count value in multiples of `bound`, the size of the largest return that the rewards allow.

    `exploration` scales sd and the prior's width. It falls from 1 as the regret grows: the positive value that the
    agent knew how to get, and passed up. A world that never runs out of new cells would otherwise be explored for ever.
    """

    _saved: ClassVar[Keys] = {
        "bound": "bound",
        "typical": "_typical",
        "noise_sd": "noise_sd",
        "hope": "exploration",
        "forgone": "_regret",
    }

    def __init__(self, partition: Partition, config: SMCDQNConfig, generator: torch.Generator) -> None:
        self._partition, self._generator = partition, generator
        self._discount, self._noise, pairs = config.discount, config.cell_noise, partition.counts.visits.shape
        self._normals, self._values = torch.zeros(2, config.ensemble_size, *pairs)
        # The values of the posterior's mean process, which all particles share.
        self._mean_values = torch.zeros(pairs)
        self.bound, self._typical, self.noise_sd = 1.0, 0.0, 0.0
        self.exploration, self._regret = 1.0, 0.0

    def at(self, particles: int | slice, cells: int | Integers) -> Doubles:
        return np.asarray(self._values.numpy()[particles, cells], np.float64) * self.bound

    def record(self, transition: Transition, cell: int, known: int) -> None:
        """Take note of a step from `cell` that the partition has just counted. It had `known` cells before."""
        if self._partition.size > known:
            self._open(known)
        if self._partition.counts.visits[cell, transition.action] == 1:
            self._first_try(cell, transition)
        else:
            values, tried = self._mean_values.numpy()[cell], self._partition.counts.visits[cell]
            if transition.barred is not None:
                tried = tried * ~transition.barred
            self._regret += self.bound * _passed_up(values, tried, transition.action)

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

    def errors(self, rows: Integers, cells: Integers, to: Integers) -> Doubles:
        """Each step's TD target less the mean of its pair's other targets. NaN if there are none."""
        counts, fields = self._partition.counts, self._partition.data.fields
        pairs, factors = (cells, fields["action"][rows]), self._discount * fields["discount"][rows].astype(float)
        rewards = fields["reward"][rows]
        best, visits = self._best_mean_values(), counts.visits[pairs]
        sums = counts.rewards[pairs] + self._discount * (counts.arrivals[pairs] * best[counts.successors[pairs]]).sum(1)
        return np.asarray(((rewards + factors * best[to]) * visits - sums) / np.where(visits > 1, visits - 1, np.nan))

    def optimism(self) -> Optimism | None:
        """A bonus for the networks, which have no doubt left once they have fitted many steps.

        A cell may hide a state that is as good as the best cell. Only the gain above the usual value counts, or the
        bonus would hide the danger in the states that a good policy avoids.
        """
        usual = max(self._typical, 0) * self.bound  # where time itself costs, an agent does not linger anyway
        if (best := float(self._best_mean_values().max())) <= usual:
            return None
        visits = self._partition.counts.visits[: self._partition.size].sum(-1)
        by_cell = BONUS_ODDS * self.exploration / np.sqrt(visits.clip(min=1))

        def bonus(values: Tensor, unit: float, rows: Integers, steps: Doubles) -> Tensor:
            odds = steps * by_cell[self._partition.data.fields["next_cell"][rows]]
            gains = (best / unit - values.clamp(min=usual / unit)).clamp(min=0)
            return torch.from_numpy(odds / (1 + odds)).to(values) * gains

        return bonus

    def move(self, bound: float, peak: float, sweeps: int) -> None:
        """Renew part of each z, then sweep towards the values that go with it and with all the data.

        `peak` is the size of the largest return so far.
        """
        partition = self._partition
        allowance = (peak or 1.0) * (ALLOWANCE + ALLOWANCE_GROWTH * math.sqrt(len(partition.data)))
        if partition.counts.rewards[: partition.size].sum() <= 0:  # then coarse cells only imagine their gains
            self._regret = 0.0
        self.exploration = math.exp(-((self._regret / allowance) ** 2))
        if bound != self.bound:
            for table in self._values[:, : partition.size], self._mean_values[: partition.size]:
                table.copy_((table.double() * (self.bound / bound)).clamp(-1, 1))
            self.bound = bound
        counts = partition.counts.first(partition.size)
        # What the best action would be worth if all cells were one.
        tried, steps = counts.visits.any(0), counts.visits.sum(0) - self._discount * counts.arrivals.sum((0, 2))
        self._typical = float((counts.rewards.sum(0) / bound / steps.clip(min=1e-9))[tried].max().clip(-1, 1))
        if partition.is_stale:
            partition.redraw()
            self._open(0)
            self._values[:, : partition.size], sweeps = self._typical, _SWEEPS_FROM_SCRATCH * sweeps
        crank_nicolson(self._normals[:, : partition.size], RENEWAL, self._generator)
        self._sweep(*self._drawn_processes(), sweeps)

    def _prior_values(self, normals: Tensor) -> Tensor:
        """Half of the draws are the highest that is plausible. As these tie, a particle goes for the nearest."""
        return (self._typical + self.exploration + self.exploration * normals).clamp(
            -1, min(self._typical + self.exploration, 1)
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
        errors = self.exploration * self._sds(variances.clip(min=0) / self.bound**2, deviations / self.bound**2, visits)

        # After n visits, a Dirichlet process leads somewhere new with chance c / (c + n). This c fits the surprises.
        concentration = self._partition.surprises / (1 + (digamma(visits) + np.euler_gamma).sum())
        unknown = np.where(counts.visits, concentration / (concentration + visits), 1)
        mean, sd, share = (torch.from_numpy(each).float() for each in (rewards / self.bound, errors, unknown))
        normals = self._normals[:, : self._partition.size]
        drawn = torch.lerp(mean + sd * normals, self._prior_values(normals), share)
        central = (1 - share) * mean + share * self._typical
        processes = torch.cat([drawn, central[None]]).masked_fill_(torch.from_numpy(self._partition.barred()), -1)
        return processes, successors, self._discount * (1 - unknown[..., None]) * chances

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
        mean_values = self._mean_values[None, :size]
        tables = aligned(2, rewards.shape[-1], size, padded(count))
        tables[0, ..., :count] = torch.cat([self._values[:, :size].lerp(mean_values, FADING), mean_values]).numpy().T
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
def _passed_up(values: Floats, tried: Doubles, action: int) -> float:
    """How much more than this action the best tried one is worth, with negative values taken as 0."""
    best = own = values[action] if values[action] > 0 else f32(0)
    for other in range(values.size):
        if tried[other] and values[other] > best:
            best = values[other]
    return float(best - own)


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

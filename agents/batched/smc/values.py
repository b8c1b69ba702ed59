"""`CellValues`, for R runs."""

import math

import numpy as np
import torch
from torch import Tensor

from ....samplers.kernels.counter import as_normal, words
from ....samplers.kernels.exact.prior_moves import renewed
from ...cells.values import ALLOWANCE, ALLOWANCE_GROWTH, DOUBT, FADING, RENEWAL, ROUNDING
from ...config import SMCDQNConfig
from ..replay import Steps
from ..stack import Stack, assign, by_run
from .data import or_one
from .partition import StackedPartition


class StackedCellValues:
    """The particles' tables are `[R, M, K, actions]`, so that a cell's random numbers do not depend on M."""

    def __init__(self, stack: Stack, partition: StackedPartition, config: SMCDQNConfig, keys: Tensor) -> None:
        self._stack, self._partition, self._config, self._keys = stack, partition, config, keys
        self._normals, self._values = (partition.tables.field(f"cell_values/{key}", 1) for key in ("normals", "values"))
        self._mean_values = partition.tables.field("cell_values/mean_values")
        self._bound, self._typical, self._noise_sd, self._hope, self._forgone = (
            stack.field(f"cell_values/{key}") for key in ("bound", "typical", "noise_sd", "hope", "forgone")
        )

    def at(self, particle: Tensor, cell: Tensor) -> Tensor:
        values = self._values[self._stack.runs, cell, particle] * self._bound[:, None]
        return values.where(self._partition.size[:, None] > 0, 0)

    def record(self, steps: Steps, cell: Tensor, known: Tensor) -> None:
        partition, at, runs = self._partition, self._stack.at, self._stack.runs
        # A step opens at most two cells. Those that it has not opened are spare.
        new, normals = (runs[:, None], known[:, None] + self._stack.range(2)), self._draw(self._keys, 2)
        self._normals[new], self._values[new] = normals, self._prior_values(normals)
        self._mean_values[new] = self._typical.float()[:, None, None]

        visits, counted = at(partition.counts.visits, cell), steps.active & ~partition.is_outgrown
        is_first, pair = at(visits, steps.action) == 1, (runs, cell, slice(None), steps.action)
        self._values[pair] = self._typical.float()[:, None].where((counted & is_first)[:, None], self._values[pair])
        best = at(self._values, partition.current).masked_fill(steps.next_barred[:, None], -math.inf).amax(-1)
        target = (steps.reward / self._bound)[:, None] + self._config.discount * steps.discount[:, None] * best
        self._values[pair] = target.clamp(-1, 1).float().where((counted & is_first)[:, None], self._values[pair])

        means = at(self._mean_values, cell).clamp(min=0)
        passed_up = (means * ((visits > 0) & ~steps.barred)).amax(-1) - at(means, steps.action)
        self._forgone += self._bound * passed_up.clamp(min=0) * (counted & ~is_first)

    def errors(self, rows: Tensor) -> Tensor:
        """Each step's TD target less the mean of its pair's other targets. NaN if there are none."""
        counts, data, at, discount = self._partition.counts, self._partition.data, self._stack.at, self._config.discount
        # A row that only pads the batch may have its cells from before a redraw, which are still in range.
        cells, to = at(data.cells, rows).unbind(-1)
        pairs, best = (self._stack.runs[:, None], cells, at(data.actions, rows)), self._best_mean_values()
        visits = counts.visits[pairs]
        sums = counts.rewards[pairs] + discount * (counts.arrivals[pairs] * at(best, counts.successors[pairs])).sum(-1)
        targets = at(data.rewards, rows) + discount * at(data.discounts, rows).double() * at(best, to)
        return (targets * visits - sums) / (visits - 1).where(visits > 1, math.nan)

    def optimism(self) -> tuple[Tensor, Tensor, Tensor]:
        """The best and usual values `[R]`, and the odds `[R, M]`. A run whose cells are outgrown hopes for nothing."""
        partition, visits = self._partition, self._partition.counts.visits.sum(-1)
        counts = (self._stack.range(visits.shape[1]) < partition.size[:, None]) & ~partition.is_outgrown[:, None]
        value = self._best_mean_values().where(counts, 0).amax(-1)
        return value, self._typical.clamp(min=0) * self._bound, DOUBT * self._hope[:, None] / visits.clamp(min=1).sqrt()

    def move(self, bound: Tensor, peak: Tensor, moves: Tensor) -> None:
        counts, discount = self._partition.counts, self._config.discount
        allowance = or_one(peak) * (ALLOWANCE + ALLOWANCE_GROWTH * self._partition.data.used.double().sqrt())
        self._forgone *= ~moves | (counts.rewards.sum((1, 2)) > 0)
        assign(self._hope, moves, (-(self._forgone / allowance).square()).exp())
        for table in self._values, self._mean_values:
            assign(table, moves, (table * by_run(self._bound / bound, table)).clamp(-1, 1))
        assign(self._bound, moves, bound)
        visits = counts.visits.sum(1)
        steps = (visits - discount * counts.arrivals.sum((1, 3))).clamp(min=1e-9)
        worth = (counts.rewards.sum(1) / bound[:, None] / steps).where(visits > 0, -1)
        assign(self._typical, moves, worth.amax(-1).clamp(-1, 1))
        assign(self._normals, moves, renewed(self._normals, RENEWAL, self._draw(~self._keys, self._normals.shape[1])))
        self._sweep(*self._drawn_processes(moves), moves)

    def _draw(self, keys: Tensor, cells: int) -> Tensor:
        shape = cells, *self._normals.shape[2:]
        return torch.unflatten(as_normal(words(keys, self._partition.data.used, math.prod(shape))), 1, shape)

    def _prior_values(self, normals: Tensor) -> Tensor:
        hope, highest = by_run(self._hope.float(), normals), by_run((self._typical + self._hope).float(), normals)
        return (highest + hope * normals).clamp(min=-1).minimum(highest.clamp(max=1))

    def _best_mean_values(self) -> Tensor:
        return self._mean_values.amax(-1) * self._bound[:, None]

    def _drawn_processes(self, moves: Tensor) -> tuple[Tensor, Tensor]:
        """The rewards `[R, M, K + 1, actions]`, the mean process's last, and the factors on the successors' values."""
        partition, config, counts = self._partition, self._config, self._partition.counts
        visits, chances, bound = counts.visits.clamp(min=1), counts.chances(), self._bound[:, None, None]
        rewards = counts.rewards / visits
        ahead = config.discount * self._stack.at(self._best_mean_values(), counts.successors)
        expected = chances * ahead
        variances = counts.squared_rewards / visits - rewards**2 + (expected * ahead).sum(-1) - expected.sum(-1) ** 2
        usual = counts.rewards.sum((1, 2), keepdim=True) / counts.visits.sum((1, 2), keepdim=True).clamp(min=1)
        errors = self._sds(variances.clamp(min=0) / bound**2, ((rewards - usual) / bound) ** 2, visits, moves)

        repeats = (visits.digamma() + np.euler_gamma).where(visits > 1, 0).sum((1, 2))
        concentration = (partition.surprises / (1 + repeats))[:, None, None]
        unknown = (concentration / (concentration + visits)).where(counts.visits > 0, 1)
        mean, sd, share = (
            each.float()[:, :, None] for each in (rewards / bound, self._hope[:, None, None] * errors, unknown)
        )
        drawn = torch.lerp(mean + sd * self._normals, self._prior_values(self._normals), share)
        processes = torch.cat([drawn, (1 - share) * mean + share * by_run(self._typical.float(), share)], 2)
        if partition.data.has_masks:
            processes.masked_fill_(partition.barred()[:, :, None], -1)
        return processes, (config.discount * (1 - unknown[..., None]) * chances).float()

    def _sds(self, variances: Tensor, oddities: Tensor, visits: Tensor, moves: Tensor) -> Tensor:
        squares = variances * visits
        pooled = (squares**2 / (visits - 1).clamp(min=1)).sum((1, 2)) / or_one(squares.sum((1, 2)))
        assign(self._noise_sd, moves, self._bound * pooled.sqrt())
        noisy = squares > ROUNDING * pooled[:, None, None]
        chance = (1 + noisy.sum((1, 2))).double() / (2 + (visits > 1).sum((1, 2)))
        borrowed = pooled[:, None, None] * torch.where(noisy, 1, chance[:, None, None])
        sharpened = self._config.cell_noise**2 * (borrowed + squares)
        return (sharpened + oddities.minimum(pooled[:, None, None] * bool(self._config.cell_noise))).sqrt() / visits

    def _sweep(self, rewards: Tensor, factors: Tensor, moves: Tensor) -> None:
        """Value iteration over all runs' cells as one process, laid out as `[R · M, actions, K + 1]`."""
        successors, mean_values = self._partition.counts.successors, self._mean_values[:, :, None]
        values = torch.cat([self._values.lerp(mean_values, FADING), mean_values], 2).mT.flatten(0, 1)
        indices = (successors + by_run(self._stack.runs * successors.shape[1], successors)).flatten()
        bags = self._stack.range(successors[..., 0].numel()) * successors.shape[-1]
        rewards, factors = rewards.mT.flatten(0, 1).contiguous(), factors.flatten()
        for _ in range(self._config.sweeps):
            ahead = torch.embedding_bag(values.amax(1).contiguous(), indices, bags, per_sample_weights=factors)[0]
            values = ahead.view_as(rewards).add_(rewards).clamp_(-1, 1)
        values = torch.unflatten(values, 0, successors.shape[:2]).mT
        assign(self._values, moves, values[:, :, :-1])
        assign(self._mean_values, moves, values[:, :, -1])

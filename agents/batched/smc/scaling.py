"""The units in which networks see their inputs, as in `replay/scaling.py`."""

import math

import torch
from torch import Tensor

from ....samplers.networks.inputs import Inputs
from ....support.state import State
from ...replay.scaling import CUT_OFF, LEAST_RADIUS, LEAST_RANGE, TAIL
from ..tensors import assign
from .saved import States, state_of

_HALF_OCTAVES = 2 + math.ceil(2 * math.log2(torch.finfo(torch.float32).max / LEAST_RANGE))


class Moments:
    """Each input's least, greatest and mean value, and its quantiles in the latest sample. Both are `[R, 3, D]`."""

    def __init__(self, states: States) -> None:
        self._count, self._table, self._quantiles = states.tensors("count", "table", "quantiles")

    def state(self, run: int) -> State:
        return state_of(run, count=self._count, table=self._table, quantiles=self._quantiles)

    def record(self, active: Tensor, start: Tensor, end: Tensor) -> None:
        low, high, mean = self._table.where(self._count[:, None, None] > 0, start[:, None]).unbind(1)
        mean = mean + (start.double() + end - 2 * mean) / (self._count[:, None] + 2)
        table = low.minimum(start.minimum(end)), high.maximum(start.maximum(end)), mean
        assign(self._table, active, torch.stack(table, 1))
        self._count.add_(active, alpha=2)

    def extents(self, runs: Tensor, sample: Tensor, is_dense: Tensor) -> tuple[Tensor, Tensor]:
        """From the `sample` `[runs, rows, D]`: the centres, and how far the usual values lie from them."""
        tail, ordered = int(TAIL * sample.shape[1]), sample.sort(1).values
        low, high = ordered[:, tail], ordered[:, -1 - tail]
        spread = (ordered - _nearest_zero(low, high)[:, None]).abs_().sort(1).values[:, (sample.shape[1] - 1) // 2]
        self._quantiles[runs] = quantiles = torch.stack([low, high, spread], 1).double()
        low, high, _ = quantiles.where(((high > low) & is_dense[:, None])[:, None], self._table[runs]).unbind(1)
        centres, spread = _nearest_zero(low, high), quantiles[:, 2]
        extents, noisy = (high - centres).maximum(centres - low), spread > LEAST_RANGE
        ratios = spread / spread.where(noisy, math.inf).amin(1, keepdim=True)
        groups = (2 * ratios.where(noisy, 1).log2()).round().long().clamp(max=_HALF_OCTAVES - 1)
        largest = extents.new_zeros(len(runs), _HALF_OCTAVES).scatter_reduce(1, groups, extents * noisy, "amax")
        extents = torch.max_pool1d(largest, 3, 1, 1).gather(1, groups).where(noisy, extents)
        widest = extents.amax(1, keepdim=True)
        return centres, extents.where(extents > LEAST_RANGE, widest.where(widest > LEAST_RANGE, 1))


def _nearest_zero(low: Tensor, high: Tensor) -> Tensor:
    return low.clamp(min=0).minimum(high)


class Scaling:
    """x ↦ (x - centre) · factor, of at most the size `limit`. In a run that is not dense, 0 stays 0."""

    def __init__(self, states: States, is_dense: Tensor) -> None:
        self._centres, self._factors, self._is_dense = *states.tensors("centres", "factors"), is_dense
        (self.limit,) = states.doubles("limit")

    def state(self, run: int) -> State:
        return state_of(run, centres=self._centres, factors=self._factors, limit=self.limit)

    def __call__(self, values: Tensor, columns: Tensor | None = None, runs: slice = slice(None)) -> Inputs:
        """For observations `[R, N, B, ...]`."""
        centres, factors = self._centres[runs, None, None], self._factors[runs, None, None]
        limit, is_dense = self.limit[runs, None, None, None].float(), self._is_dense[runs, None, None, None]
        if columns is not None:
            places = columns.flatten(1).long()
            centres, factors = (each.flatten(1).gather(1, places).view_as(values) for each in (centres, factors))
        scaled = ((values - centres) * factors).clamp(-limit, limit)
        return Inputs(scaled.where(is_dense | (values != 0), 0), columns)

    def fit(self, runs: Tensor, centres: Tensor, extents: Tensor, sample: Tensor, radius: float) -> Tensor:
        """Returns the sample, which then has this `radius`."""
        centres, factors = centres.float(), extents.reciprocal().float()
        scaled = ((sample - centres[:, None]) * factors[:, None]).clamp_(-CUT_OFF, CUT_OFF)
        size = radius / scaled.var(1, correction=0).sum(1).double().sqrt().clamp(min=LEAST_RADIUS)
        self._centres[runs], self._factors[runs] = centres, factors * size.float()[:, None]
        self.limit[runs] = CUT_OFF * size
        return scaled.mul_(size.float()[:, None, None])

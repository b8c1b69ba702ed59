"""The units in which networks see their inputs."""

import math
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d

from ...samplers.backend import Floats, compiled_without_memory
from ...samplers.networks.inputs import Inputs
from ...support.state import Keys, Stateful

Doubles = NDArray[np.float64]

# An input's usual range leaves out this share of its values at each end. Inputs are cut off at so many times that.
TAIL, CUT_OFF = 0.01, 3
LEAST_RANGE, LEAST_RADIUS = 1e-30, 0.25

_DENSE = np.empty(0, np.int32)


class InputMoments(Stateful):
    """Each input's range and mean so far, and its `quantiles` `[3, D]` in the latest sample: low, high and spread."""

    _saved: ClassVar[Keys] = {"count": "_count", "table": "_table", "quantiles": "quantiles"}

    def __init__(self, size: int) -> None:
        self._count, self._table, self.quantiles = 0, np.zeros((3, size)), np.zeros((3, size))

    def record(self, observation: Floats) -> None:
        self._count += 1
        _add_moments(self._table, self._count, observation)

    def sample(self, observations: Floats) -> None:
        """The spread is the median distance from the value in the usual range that is nearest to 0."""
        tail, last, ordered = int(TAIL * len(observations)), len(observations) - 1, np.sort(observations, 0)
        low, high = ordered[tail], ordered[last - tail]
        self.quantiles = np.array([low, high, np.sort(np.abs(ordered - np.clip(0, low, high)), 0)[last // 2]], float)

    @property
    def range(self) -> tuple[Doubles, Doubles]:
        return self._table[0], self._table[1]

    @property
    def mean(self) -> Doubles:
        return np.asarray(self._table[2])

    def extents(self, sparse: bool) -> tuple[Doubles, Doubles]:
        """Each input's centre, which is 0 if its range includes that, and how far its usual values lie from there."""
        low, high, spread = self.quantiles
        low, high = np.where((high > low) & (not sparse), (low, high), self.range)
        centres = np.clip(0, low, high)
        extents = np.maximum(high - centres, centres - low)
        # Inputs of one spread are taken to be of one unit, or one that has shown only noise would be magnified.
        if (noisy := spread > LEAST_RANGE).any():
            half_octaves = np.round(2 * np.log2(spread[noisy] / spread[noisy].min())).astype(int)
            np.maximum.at(largest := np.zeros(half_octaves.max() + 1), half_octaves, extents[noisy])
            extents[noisy] = maximum_filter1d(largest, 3, mode="constant")[half_octaves]
        known = extents > LEAST_RANGE
        return centres, np.where(known, extents, extents.max() if known.any() else 1)


@compiled_without_memory
def _add_moments(moments: Doubles, count: int, observation: Floats) -> None:
    low, high, mean = moments[0], moments[1], moments[2]
    for i, value in enumerate(observation):
        low[i], high[i] = (min(low[i], value), max(high[i], value)) if count > 1 else (value, value)
        mean[i] += (value - mean[i]) / count


class InputScaling(Stateful):
    """x ↦ (x - centre) · factor, of at most the size `limit`. Until it is fitted, it changes nothing."""

    _saved: ClassVar[Keys] = {"centres": "centres", "factors": "factors", "limit": "limit"}

    def __init__(self, size: int) -> None:
        self.centres, self.factors, self.limit = np.zeros(size, np.float32), np.ones(size, np.float32), math.inf

    def fit(self, centres: Doubles, extents: Doubles, sample: Floats, radius: float) -> None:
        """Each input counts in units of its extent. The sample gets this `radius`."""
        self.centres, self.factors, self.limit = centres.astype(np.float32), (1 / extents).astype(np.float32), CUT_OFF
        size = radius / max(math.sqrt(np.asarray(self(Inputs(sample)).values).var(0).sum()), LEAST_RADIUS)
        self.factors, self.limit = self.factors * np.float32(size), CUT_OFF * size

    def __call__(self, inputs: Inputs) -> Inputs:
        values, columns = np.ascontiguousarray(inputs.values), inputs.columns
        scaled, places = np.empty_like(values), _DENSE if columns is None else np.asarray(columns).ravel()
        _scale(values.ravel(), places, self.centres, self.factors, np.float32(self.limit), scaled.ravel())
        return Inputs(scaled, columns)


@compiled_without_memory
def _scale(
    values: Floats, columns: NDArray[np.int32], centres: Floats, factors: Floats, limit: np.float32, out: Floats
) -> None:
    """All are flat. The padding of sparse rows stays 0."""
    for i, column in enumerate(columns):
        out[i] = (values[i] - centres[column]) * factors[column] if values[i] else np.float32(0)
    for row in range(0 if columns.size else values.size // centres.size):
        for column in range(centres.size):
            at = np.uint64(row * centres.size + column)  # an index that cannot be negative allows SIMD
            out[at] = (values[at] - centres[column]) * factors[column]
    for i in range(out.size):
        out[i] = limit if out[i] > limit else -limit if out[i] < -limit else out[i]

"""Unbounded replay as the data of a likelihood. It can hand out its observations in units of their range."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from ...samplers.backend import Floats, Integers, compiled_without_memory
from ...samplers.networks.inputs import Inputs
from ...support.state import Keys, Stateful
from .buffers import Replay, Transition
from .observations import ObservationTable

# Small inputs make a network drawn from the prior nearly linear, so it generalises from few steps.
LARGEST_INPUT = 0.3
LEAST_RANGE = 1e-30

_DENSE = np.empty(0, np.int32)


class InputMoments(Stateful):
    """Each input's range, mean and variance so far."""

    _saved: ClassVar[Keys] = {"count": "_count", "table": "_table"}

    def __init__(self, size: int) -> None:
        self._count, self._table = 0, np.zeros((4, size))

    def record(self, observation: Floats) -> None:
        self._count += 1
        _add_moments(self._table, self._count, observation)

    @property
    def range(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        return self._table[0], self._table[1]

    @property
    def mean(self) -> NDArray[np.float64]:
        return np.asarray(self._table[2])

    @property
    def variance(self) -> NDArray[np.float64]:
        return np.asarray(self._table[3] / self._count)


@compiled_without_memory
def _add_moments(moments: NDArray[np.float64], count: int, observation: Floats) -> None:
    low, high, mean, squares = moments[0], moments[1], moments[2], moments[3]
    for i, value in enumerate(observation):
        low[i], high[i] = (min(low[i], value), max(high[i], value)) if count > 1 else (value, value)
        deviation = value - mean[i]
        mean[i] += deviation / count
        squares[i] += deviation * (value - mean[i])


class InputScaling(Stateful):
    """x ↦ (x - centre) · factor. An input whose range includes 0 has its centre there, so sparse data stay sparse."""

    _saved: ClassVar[Keys] = {"centres": "centres", "factors": "factors"}

    def __init__(self, size: int) -> None:
        self.centres, self.factors = np.zeros(size, np.float32), np.ones(size, np.float32)

    def fit(self, low: NDArray[np.float64], high: NDArray[np.float64]) -> None:
        centres = np.clip(0, low, high)
        extents = np.maximum(high - centres, centres - low)
        self.centres = centres.astype(np.float32)
        self.factors = (LARGEST_INPUT / np.where(extents > LEAST_RANGE, extents, 1)).astype(np.float32)

    def __call__(self, inputs: Inputs) -> Inputs:
        values, columns = np.ascontiguousarray(inputs.values), inputs.columns
        scaled, places = np.empty_like(values), _DENSE if columns is None else np.asarray(columns).ravel()
        _scale(values.ravel(), places, self.centres, self.factors, scaled.ravel())
        return Inputs(scaled, columns)


@compiled_without_memory
def _scale(values: Floats, columns: NDArray[np.int32], centres: Floats, factors: Floats, out: Floats) -> None:
    """All are flat. The padding of sparse rows stays 0."""
    for i, column in enumerate(columns):
        out[i] = (values[i] - centres[column]) * factors[column] if values[i] else np.float32(0)
    for row in range(0 if columns.size else values.size // centres.size):
        for column in range(centres.size):
            at = np.uint64(row * centres.size + column)  # an index that cannot be negative allows SIMD
            out[at] = (values[at] - centres[column]) * factors[column]


class ScaledTable(ObservationTable):
    """It stores observations as they came, so the scaling may change at any time."""

    def __init__(self, scaling: InputScaling, slots: int) -> None:
        super().__init__(len(scaling.centres), slots)
        self._scaling = scaling

    def take(self, slots: Integers) -> Inputs:
        return self._scaling(super().take(slots))


class GrowingReplay(Replay):
    """For each input, `input_counts` says how many rows have it non-zero, and `input_energy` is Σ x² as handed out.

    The field `follows` marks the rows that take up where the row before left off. `barred` and `next_barred` exist
    once an action mask has come.
    """

    _saved: ClassVar[Keys] = {name: name for name in ("input_counts", "input_energy", "moments", "scaling")}

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.input_counts, self.input_energy = np.zeros(size, np.int64), np.zeros(size)
        self.moments, self.scaling = InputMoments(size), InputScaling(size)
        self.observations.scaling = self.next_observations.scaling = self.scaling
        self.fields["follows"] = np.zeros(self.allocated_rows, bool)

    def record(self, transition: Transition) -> int:
        """Store a transition, and return its row."""
        row = self.add(transition)
        _tally(*transition.observation, self.input_counts, self.input_energy)
        for name, barred in ("barred", transition.barred), ("next_barred", transition.next_barred):
            if barred is not None:
                if name not in self.fields:
                    self.fields[name] = np.zeros((self.allocated_rows, len(barred)), bool)
                self.fields[name][row] = barred
        if row and not transition.first and self.fields["discount"][row - 1]:
            # A caller may also pass steps out of order.
            before, now = self.next_observations.unscaled(row - 1), self.observations.unscaled(row)
            self.fields["follows"][row] = before.tobytes() == now.tobytes()
        return row

    def measure(self, row: int) -> None:
        """Add the row's two observations to the `moments`."""
        for table in self.observations, self.next_observations:
            self.moments.record(table.unscaled(row))

    def fit_inputs(self, rescale: bool) -> None:
        """From the `moments`, find the scaling if it is to change, and the energy under it."""
        moments, scaling = self.moments, self.scaling
        if rescale:
            scaling.fit(*moments.range)
        squares = moments.variance + (moments.mean - scaling.centres) ** 2
        self.input_energy = len(self) * squares * scaling.factors.astype(float) ** 2


@compiled_without_memory
def _tally(columns: Integers, values: Floats, counts: Integers, energy: NDArray[np.float64]) -> None:
    for entry, column in enumerate(columns):
        counts[column] += 1
        energy[column] += np.float64(values[entry]) ** 2

"""Unbounded replay as the data of a likelihood. It can hand out its observations in units of their range."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from ...samplers.backend import Floats, Integers, compiled_without_memory
from ...samplers.networks.inputs import Inputs
from ...support.state import Keys
from .buffers import Replay, Transition
from .observations import ObservationTable
from .scaling import CUT_OFF, InputMoments, InputScaling

# Small inputs make a network drawn from the prior nearly linear, so it generalises from few steps.
INPUT_SIZE = 0.5
_SAMPLE_ROWS, _SAMPLE_ENTRIES = 1024, 2**22


def sample_size(inputs: int) -> int:
    """The most rows that a scaling is fitted to."""
    return min(_SAMPLE_ROWS, max(_SAMPLE_ENTRIES // inputs, 16))


class ScaledTable(ObservationTable):
    """It stores observations as they came, so the scaling may change at any time."""

    def __init__(self, scaling: InputScaling, slots: int) -> None:
        super().__init__(len(scaling.centres), slots)
        self._scaling = scaling

    def take(self, slots: Integers) -> Inputs:
        return self._scaling(self.raw(slots))

    def raw(self, slots: Integers) -> Inputs:
        return super().take(slots)


class GrowingReplay(Replay):
    """For each input, `input_counts` says how many rows have it non-zero, and `input_energy` is Σ x² as handed out.

    The field `follows` marks the rows that take up where the row before left off, and `off_policy` those whose action
    was plainly not the best when it was last judged. `barred` and `next_barred` exist once an action mask has come.
    """

    _saved: ClassVar[Keys] = {name: name for name in ("input_counts", "input_energy", "moments", "scaling")}

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.input_counts, self.input_energy = np.zeros(size, np.int64), np.zeros(size)
        self.moments, self.scaling = InputMoments(size), InputScaling(size)
        self.observations.scaling = self.next_observations.scaling = self.scaling
        self.fields |= {name: np.zeros(self.allocated_rows, bool) for name in ("follows", "off_policy")}

    def record(self, transition: Transition) -> int:
        """Store a transition, and return its row."""
        row = self.add(transition)
        columns, values = transition.observation
        scaled = np.asarray(self.scaling(Inputs(values, columns.astype(np.int32))).values) if len(values) else values
        _tally(columns, scaled, self.input_counts, self.input_energy)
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

    def sample(self, rng: np.random.Generator) -> Floats:
        """Some of the observations, unscaled."""
        return self.observations.unscaled(self.sample_rows(rng))

    def sample_rows(self, rng: np.random.Generator) -> Integers:
        return rng.choice(len(self), min(len(self), sample_size(len(self.input_counts))), replace=False)

    def fit_inputs(self, sample: Floats) -> None:
        """From the `moments`, find the scaling, and the energy under it."""
        self.scaling.fit(*self.moments.extents(self.observations.is_sparse), sample, INPUT_SIZE)
        size = self.scaling.limit / CUT_OFF
        scaled = np.asarray(self.scaling(Inputs(sample)).values)
        # An input that the sample misses is taken to be of the usual size wherever it is not 0.
        mean_squares = (np.square(scaled, dtype=float).sum(0) + size**2) / (np.count_nonzero(sample, 0) + 1)
        self.input_energy = self.input_counts * mean_squares


@compiled_without_memory
def _tally(columns: Integers, values: Floats, counts: Integers, energy: NDArray[np.float64]) -> None:
    for entry, column in enumerate(columns):
        counts[column] += 1
        energy[column] += np.float64(values[entry]) ** 2

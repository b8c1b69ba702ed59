"""Observations as agents keep them: checked, flattened, and stored sparsely for as long as the data are sparse."""

import math
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...samplers.backend import Floats, Integers, compiled, compiled_without_memory
from ...samplers.networks.inputs import Inputs
from ...support.errors import InputError
from ...support.state import Keys, Stateful

# Past this share of non-zero entries, a matrix product beats gathering rows.
SPARSE_SHARE = 1 / 8


def is_sparse(nonzeros: int, size: int) -> bool:
    return nonzeros <= 1 or nonzeros <= SPARSE_SHARE * size


def slot_bytes(nonzeros: int, size: int) -> int:
    """In an `ObservationTable`."""
    return 8 * max(nonzeros, 1) if is_sparse(nonzeros, size) else 4 * size


class Observation(NamedTuple):
    """The non-zero entries of a flattened observation."""

    columns: Integers
    values: Floats

    def dense(self, size: int) -> Floats:
        flat = np.zeros(size, np.float32)
        flat[self.columns] = self.values
        return flat

    def equals(self, other: "Observation") -> bool:
        """Faster than `array_equal`."""
        return self.values.tobytes() == other.values.tobytes() and self.columns.tobytes() == other.columns.tobytes()


def read_observation(raw: Any, size: int, step: int) -> Observation:
    flat = np.asarray(raw, np.float32).ravel()
    if flat.size != size:
        raise InputError(f"the observation at step {step} has {flat.size} entries, but its spec has {size}")
    columns, values, finite = _non_zero(flat)
    if not finite:
        raise InputError(f"the observation at step {step} is not finite: fix or clip the environment's observations")
    return Observation(columns, values)


@compiled
def _non_zero(flat: Floats) -> tuple[Integers, Floats, bool]:
    count = 0
    for i in range(flat.size):
        count += flat[i] != 0
    columns, values, count, finite = np.empty(count, np.int64), np.empty(count, np.float32), 0, True
    for i in range(flat.size):
        if flat[i] != 0:
            columns[count], values[count], count = i, flat[i], count + 1
            finite &= math.isfinite(flat[i])
    return columns, values, finite


@compiled_without_memory
def _put_dense(table: Floats, slot: int, columns: Integers, values: Floats) -> None:
    for entry in range(table.shape[1]):
        table[slot, entry] = 0
    for entry in range(values.size):
        table[slot, columns[entry]] = values[entry]


@compiled_without_memory
def _put_sparse(table: Floats, places: NDArray[np.int32], slot: int, columns: Integers, values: Floats) -> None:
    for entry in range(table.shape[1]):
        table[slot, entry] = 0
    for entry in range(values.size):
        table[slot, entry], places[slot, entry] = values[entry], columns[entry]


@compiled_without_memory
def scatter(table: Floats, columns: NDArray[np.int32], slots: Integers, out: Floats, places: Integers) -> None:
    """These slots of a sparse table go to those `places` of `out`, which are 0 so far."""
    for row, slot in enumerate(slots):
        for entry in range(table.shape[1]):
            if table[slot, entry]:
                out[places[row], columns[slot, entry]] = table[slot, entry]


def resized(array: NDArray[Any], length: int) -> NDArray[Any]:
    """A longer copy, padded with zeros."""
    longer = np.zeros((length, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


class ObservationTable(Stateful):
    """Numbered slots of observations. It is as wide as its fullest one, and turns dense once that is too wide."""

    _saved: ClassVar[Keys] = {"values": "_values", "columns": "_columns"}

    def __init__(self, size: int, slots: int) -> None:
        self._size = size
        self._values: Floats = np.zeros((slots, 1), np.float32)
        self._columns: NDArray[np.int32] | None = np.zeros((slots, 1), np.int32)

    def __len__(self) -> int:
        return len(self._values)

    @property
    def nbytes(self) -> int:
        return self._values.nbytes + (0 if self._columns is None else self._columns.nbytes)

    @property
    def is_sparse(self) -> bool:
        return self._columns is not None

    @property
    def width(self) -> int:
        """Of a slot. It is the observation's size once the table is dense."""
        return int(self._values.shape[1])

    def slots(self, start: int, stop: int) -> tuple[Floats, NDArray[np.int32] | None]:
        """Their values and columns, as views."""
        return self._values[start:stop], None if self._columns is None else self._columns[start:stop]

    def hold(self, values: Floats, columns: NDArray[np.int32] | None) -> None:
        self._values, self._columns = values, columns

    def resize(self, slots: int) -> None:
        values, columns = self.slots(0, slots)
        self.hold(resized(values, slots), None if columns is None else resized(columns, slots))

    def put(self, slot: int, observation: Observation) -> None:
        count = len(observation.columns)
        if count > self._values.shape[1]:
            self._widen(count)
        if self._columns is None:
            _put_dense(self._values, slot, *observation)
        else:
            _put_sparse(self._values, self._columns, slot, *observation)

    def take(self, slots: Integers) -> Inputs:
        """Inputs whose leading axes are those of `slots`."""
        return Inputs(self._values.take(slots, 0), None if self._columns is None else self._columns.take(slots, 0))

    def unscaled(self, slots: Integers | int) -> Floats:
        """Dense, and as they were put."""
        if self._columns is None:
            return self._values.take(slots, 0)
        slots = np.asarray(slots)
        dense = np.zeros((*slots.shape, self._size), np.float32)
        scatter(self._values, self._columns, slots.ravel(), dense.reshape(-1, self._size), np.arange(slots.size))
        return dense

    def _widen(self, width: int) -> None:
        assert self._columns is not None
        if is_sparse(width, self._size):
            padding = (0, 0), (0, width - self._values.shape[1])
            self._values, self._columns = np.pad(self._values, padding), np.pad(self._columns, padding)
        else:
            self._values, self._columns = self.unscaled(np.arange(len(self._values))), None

"""Observations that will not change again, each part in the smallest dtype that holds it exactly."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ...samplers.backend import Floats, Integers, compiled_without_memory
from .observations import scatter

_DTYPES = "u1", "i1", "<u2", "<i2", "<f2"
_FLOAT32 = "<f4"
# An observation is judged in parts, so that a few floats beside an image do not make the image float32.
_MOST_PARTS, _LEAST_PART = 64, 16


class FrameBlock(NamedTuple):
    """Sparse rows are as in an `ObservationTable`. Dense ones are bytes: `layout` has each run's dtype and length."""

    values: NDArray[Any]
    columns: NDArray[np.int32] | None
    layout: list[list[Any]] | None

    @classmethod
    def of(cls, values: Floats, columns: NDArray[np.int32] | None) -> Self:
        """It shares their memory."""
        if columns is not None:
            return cls(values, columns, None)
        return cls(values.view(np.uint8), None, [[_FLOAT32, values.shape[1]]])

    @classmethod
    def packed(cls, values: Floats, columns: NDArray[np.int32] | None) -> Self:
        """A copy."""
        if columns is not None:
            return cls(values.copy(), columns.copy(), None)
        parts = np.array_split(values, min(max(values.shape[1] // _LEAST_PART, 1), _MOST_PARTS), 1)
        runs = [
            (dtype, np.hstack([*run], dtype=dtype, casting="unsafe")) for dtype, run in groupby(parts, narrowest_dtype)
        ]
        layout = [[dtype, run.shape[1]] for dtype, run in runs]
        return cls(np.hstack([run.view(np.uint8) for _, run in runs]), None, layout)

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + (0 if self.columns is None else self.columns.nbytes)

    def without_first(self, count: int) -> "FrameBlock":
        return FrameBlock(self.values[count:], None if self.columns is None else self.columns[count:], self.layout)

    def write_dense(self, rows: Integers, out: Floats, places: Integers) -> None:
        """These rows go to those `places` of `out`, which are 0 so far."""
        if self.columns is not None:
            scatter(self.values, self.columns, rows, out, places)
        for entries, run in self._runs():
            out[places, entries] = run[rows]

    def write_sparse(self, rows: Integers, values: Floats, columns: NDArray[np.int32], places: Integers) -> None:
        """The same, for rows whose non-zero entries fit."""
        if self.columns is None:
            _compress(np.hstack([run[rows] for _, run in self._runs()], dtype=np.float32), values, columns, places)
        else:
            used = slice(min(values.shape[1], self.values.shape[1]))
            values[places, used], columns[places, used] = self.values[rows, used], self.columns[rows, used]

    def _runs(self) -> Iterator[tuple[slice, NDArray[Any]]]:
        entry = byte = 0
        for dtype, length in self.layout or ():
            width = length * np.dtype(dtype).itemsize
            yield slice(entry, entry + length), self.values[:, byte : byte + width].view(dtype)
            entry, byte = entry + length, byte + width


def narrowest_dtype(part: Floats) -> str:
    """That holds all its values exactly."""
    with np.errstate(all="ignore"):  # a cast that overflows does not compare equal
        # Most dtypes that fail do so in the last row alone.
        fitting = (dtype for dtype in _DTYPES if all((rows.astype(dtype) == rows).all() for rows in (part[-1:], part)))
        return next(fitting, _FLOAT32)


@compiled_without_memory
def _compress(dense: Floats, values: Floats, columns: NDArray[np.int32], places: Integers) -> None:
    for row, place in enumerate(places):
        count = 0
        for column in range(dense.shape[1]):
            if dense[row, column] and count < values.shape[1]:
                values[place, count], columns[place, count], count = dense[row, column], column, count + 1

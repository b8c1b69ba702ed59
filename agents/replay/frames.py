"""A replay's observations, each stored once, and the two views of them that its rows have."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from ...models.mlp.kernels import NO_COLUMNS, Batch
from ...samplers.backend import Floats, Integers
from ...samplers.networks.inputs import Inputs
from ...support.state import Keys, State, Stateful
from .blocks import FrameBlock
from .observations import Observation, ObservationTable, is_sparse, slot_bytes

BLOCK_BYTES = 2**23
"""Of the newest frames, before they are packed. No more is ever copied at once, so a replay grows without a peak."""
_ENTRIES_AT_ONCE = 2**21


class Frames(Stateful):
    """Observations, numbered as they come. The newest are in a table, and the rest in blocks, by their first number."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._blocks: dict[int, FrameBlock] = {}
        self._table, self.first_new, self._new = ObservationTable(size, 1), 0, 0

    @property
    def nbytes(self) -> int:
        return self._table.nbytes + sum(block.nbytes for block in self._blocks.values())

    @property
    def packed_bytes(self) -> int:
        """In a file."""
        return sum(block.nbytes for block in (*self._blocks.values(), self._packed_table()) if block)

    def add(self, observation: Observation) -> int:
        """Returns its number."""
        if self._new == len(self._table) or len(observation.columns) > self._table.width:
            self._make_room(slot_bytes(max(len(observation.columns), self._table.width), self.size))
        self._table.put(self._new, observation)
        self._new += 1
        return self.first_new + self._new - 1

    def take(self, numbers: Integers, width: int | None) -> Inputs:
        """Sparse with that `width`, or else dense. The leading axes are those of `numbers`."""
        table = self._table
        if not self._blocks and table.is_sparse == bool(width) and (spare := table.width - (width or self.size)) >= 0:
            inputs = table.take(numbers - self.first_new if self.first_new else numbers)
            return Inputs(*(np.ascontiguousarray(part)[..., :width].copy() for part in inputs)) if spare else inputs
        blocks = self._blocks | {self.first_new: FrameBlock.of(*table.slots(0, self._new))}
        flat, firsts = numbers.ravel(), np.fromiter(blocks, np.int64)
        values = np.zeros((len(flat), width or self.size), np.float32)
        columns = np.zeros(values.shape, np.int32) if width else None
        owners = firsts[firsts.searchsorted(flat, "right") - 1]
        for first in set(owners.tolist()):
            places = np.flatnonzero(owners == first)
            if columns is None:
                blocks[first].write_dense(flat[places] - first, values, places)
            else:
                blocks[first].write_sparse(flat[places] - first, values, columns, places)
        shape = *numbers.shape, values.shape[1]
        return Inputs(values.reshape(shape), None if columns is None else columns.reshape(shape))

    def dense(self, numbers: Integers) -> Floats:
        if not self._blocks or (not numbers.ndim and numbers >= self.first_new):
            return self._table.unscaled(numbers - self.first_new)
        return np.asarray(self.take(numbers, None).values)

    def forget(self, oldest: int) -> None:
        """All frames before this one."""
        self._blocks = {
            max(first, oldest): block.without_first(max(oldest - first, 0))
            for first, block in self._blocks.items()
            if first + len(block.values) > oldest
        }
        if (gone := oldest - self.first_new) > 0:
            self._table.hold(*self._table.slots(gone, len(self._table)))
            self.first_new, self._new = oldest, self._new - gone

    def capture_state(self) -> State:
        return {
            "blocks": {str(first): block._asdict() for first, block in self._blocks.items()},
            "first_new": self.first_new,
            "new": new._asdict() if (new := self._packed_table()) else None,
        }

    def restore_state(self, state: State) -> None:
        self._blocks = {int(first): FrameBlock(**block) for first, block in state["blocks"].items()}
        self._table, self.first_new, self._new = ObservationTable(self.size, 1), state["first_new"], 0
        if state["new"]:
            values, columns, _ = new = FrameBlock(**state["new"])
            if columns is None:
                values = np.zeros((len(values), self.size), np.float32)
                new.write_dense(rows := np.arange(len(values)), values, rows)
            self._table.hold(values, columns)
            self._new = len(values)

    def _packed_table(self) -> FrameBlock | None:
        return FrameBlock.packed(*self._table.slots(0, self._new)) if self._new else None

    def _make_room(self, frame_bytes: int) -> None:
        most = max(BLOCK_BYTES // frame_bytes, 1)
        slots = min(2 * self._new + 1, most)
        if self._new >= most and (block := self._packed_table()):
            self._blocks[self.first_new] = block
            self.first_new, self._new = self.first_new + self._new, 0
        if slots != len(self._table):  # tables that come and go would leave holes between the blocks
            self._table.resize(slots)


class RowFrames(Stateful):
    """The `numbers` of one frame for each row. `widest` is the most non-zero entries that any has had.

    They are handed out sparse for as long as all are, and through the `scaling`, which may change at any time.
    """

    _saved: ClassVar[Keys] = {"numbers": "numbers", "widest": "widest"}
    scaling: Callable[[Inputs], Inputs] | None = None

    def __init__(self, frames: Frames, rows: int) -> None:
        self._frames, self.numbers, self.widest = frames, np.zeros(rows, np.int64), 1

    @property
    def is_sparse(self) -> bool:
        return is_sparse(self.widest, self._frames.size)

    @property
    def width(self) -> int:
        """Of a row of what `take` returns."""
        return self.widest if self.is_sparse else self._frames.size

    @property
    def arrays(self) -> Batch:
        """A copy of all rows as they were put, for a Numba kernel. Spare rows repeat another."""
        return self.batch(np.arange(len(self.numbers)))

    def put(self, row: int, number: int, observation: Observation) -> None:
        self.numbers[row], self.widest = number, max(self.widest, len(observation.columns))

    def batch(self, rows: Integers) -> Batch:
        """As they were put, for a Numba kernel."""
        values, columns = self.raw(rows)
        return values, NO_COLUMNS if columns is None else columns  # type: ignore[return-value]

    def raw(self, rows: Integers) -> Inputs:
        """As they were put. The leading axes are those of `rows`."""
        return self._frames.take(self.numbers.take(rows), self.widest if self.is_sparse else None)

    def take(self, rows: Integers) -> Inputs:
        return self.scaling(self.raw(rows)) if self.scaling else self.raw(rows)

    def parts(self, rows: Integers) -> list[Integers]:
        """The rows, split along their first axis, since many images as floats would outweigh the replay itself."""
        count = min(rows.size * self.width // _ENTRIES_AT_ONCE + 1, len(rows))
        return np.array_split(rows, count) if count > 1 else [rows]

    def unscaled(self, rows: Integers | int) -> Floats:
        """Dense, and as they were put."""
        return self._frames.dense(self.numbers.take(rows))


def state_of_tables(starts: Inputs, ends: Inputs) -> State:
    """The part of a `Replay`'s state that holds these observations and next observations, one of each for every row."""
    rows = len(starts.values)
    is_own = np.ones(rows, bool)
    if starts.values.shape == ends.values.shape and (starts.columns is None) == (ends.columns is None):
        differs = np.not_equal(starts.values[1:], ends.values[:-1])
        if starts.columns is not None and ends.columns is not None:
            differs |= (starts.columns[1:] != ends.columns[:-1]) & (ends.values[:-1] != 0)
        is_own[:-1] = differs.any(1)
    blocks, first = {}, 0
    for table, kept in (starts, np.arange(rows)), (ends, np.flatnonzero(is_own)):
        for part in np.array_split(kept, min(table.values[0].nbytes * len(kept) // BLOCK_BYTES + 1, len(kept))):
            values, columns = table.take(part)
            block = FrameBlock.packed(np.asarray(values), None if columns is None else np.asarray(columns))
            blocks[str(first)], first = block._asdict(), first + len(part)
    return {
        "frames": {"blocks": blocks, "first_new": first, "new": None},
        "observations": {"numbers": np.arange(rows), "widest": starts.values.shape[1]},
        "next_observations": {
            "numbers": np.where(is_own, rows - 1 + is_own.cumsum(), 1 + np.arange(rows)),
            "widest": ends.values.shape[1],
        },
    }

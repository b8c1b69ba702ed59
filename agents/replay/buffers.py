"""The replay buffer, kept on the host."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...support.errors import InputError
from ...support.state import Keys, State, Stateful
from ...support.timesteps import Barred
from .frames import Frames, RowFrames
from .observations import Observation, read_observation, resized

_FIRST_ALLOCATION = 1024
# In one turn of a bounded replay, it looks this often for frames that no row has any more.
_FORGETTINGS = 32


class Transition(NamedTuple):
    observation: Observation
    action: int
    reward: float
    discount: float
    next_observation: Observation
    first: bool = False
    """Whether it began an episode."""
    barred: Barred = None
    next_barred: Barred = None


class Replay(Stateful):
    """One row for each step: all of them, or the latest `capacity`.

    An observation that two rows have, as the end of one step and the start of the next, is stored once.
    `extras` names further float32 fields of each row, with their shapes.
    """

    _saved: ClassVar[Keys] = {
        "added": "_added",
        "frames": "_frames",
        "observations": "observations",
        "next_observations": "next_observations",
        "fields": "fields",
    }

    def __init__(
        self, observation_size: int, capacity: int | None = None, extras: Mapping[str, tuple[int, ...]] | None = None
    ) -> None:
        self.capacity = capacity
        self._added, self._is_left_out = 0, False
        rows = min(_FIRST_ALLOCATION, capacity or _FIRST_ALLOCATION)
        self._frames = Frames(observation_size)
        self.observations, self.next_observations = RowFrames(self._frames, rows), RowFrames(self._frames, rows)
        self._latest: tuple[Observation, int] | None = None
        shapes = {"reward": (), "discount": (), **(extras or {})}
        self.fields: dict[str, NDArray[Any]] = {
            name: np.zeros((rows, *shape), np.float32) for name, shape in shapes.items()
        }
        self.fields["action"] = np.zeros(rows, np.int64)

    def __len__(self) -> int:
        return min(self._added, self.capacity or self._added)

    @property
    def nbytes(self) -> int:
        """The size of the arrays, with their spare rows."""
        return self._frames.nbytes + self.allocated_rows * self._field_bytes

    @property
    def allocated_rows(self) -> int:
        return len(self.fields["action"])

    def row_bytes(self, first: Observation | None = None) -> float:
        """What a row takes with its frames, going by those so far, or else by the `first` observation."""
        frames = self._frames
        if first and not self._added:
            (frames := Frames(frames.size)).add(first)
        return self._field_bytes + frames.packed_bytes / (len(self) + 1)

    def add(self, transition: Transition) -> int:
        """Store a transition, and return its row."""
        if self._is_left_out:
            raise InputError(
                "this is a run's best agent, which was saved without its large replay and only plays: "
                "to go on learning, load the run's folder"
            )
        row = self._added % self.capacity if self.capacity else self._added
        if row == self.allocated_rows:
            self._grow(min(2 * row, self.capacity or 2 * row))
        self._put(row, transition.observation, transition.next_observation)
        self.fields["action"][row] = transition.action
        self.fields["reward"][row] = transition.reward
        self.fields["discount"][row] = transition.discount
        self._added += 1
        if self.capacity and self._added % (self.capacity // _FORGETTINGS + 1) == 0:
            self._forget()
        return row

    def capture_state(self) -> State:
        self._forget()
        state, rows = super().capture_state(), max(len(self), 1)  # spare rows are left out, but doubling needs one
        for name in "observations", "next_observations":
            state[name]["numbers"] = state[name]["numbers"][:rows]
        state |= {"is_left_out": True} if self._is_left_out else {}
        return state | {"fields": {name: values[:rows] for name, values in self.fields.items()}}

    def restore_state(self, state: State) -> None:
        super().restore_state(state)
        # A bounded replay forgets anyway, and fills again.
        self._latest, self._is_left_out = None, state.get("is_left_out", False) and not self.capacity
        if self._added:
            row = (self._added - 1) % len(self)
            latest = read_observation(self.next_observations.unscaled(row), self._frames.size, self._added)
            self._latest = latest, int(self.next_observations.numbers[row])

    @property
    def _field_bytes(self) -> int:
        """Of one row, without its frames."""
        arrays = self.observations.numbers, self.next_observations.numbers, *self.fields.values()
        return sum(array[:1].nbytes for array in arrays)

    def _put(self, row: int, start: Observation, end: Observation) -> None:
        frames, (latest, number) = self._frames, self._latest or (None, -1)
        start_number = number if latest and (start is latest or start.equals(latest)) else frames.add(start)
        if end.equals(start):
            end_number = start_number
        # As when episodes of one step end on a blank. An old frame is not shared, or it could never be forgotten.
        elif start_number != number and latest and number >= frames.first_new and end.equals(latest):
            end_number = number
        else:
            end_number = frames.add(end)
        self.observations.put(row, start_number, start)
        self.next_observations.put(row, end_number, end)
        self._latest = end, end_number

    def _forget(self) -> None:
        if len(self) < self._added:
            self._frames.forget(int(min(self.observations.numbers.min(), self.next_observations.numbers.min())))

    def _grow(self, rows: int) -> None:
        for table in self.observations, self.next_observations:
            table.numbers = resized(table.numbers, rows)
        for name, values in self.fields.items():
            self.fields[name] = resized(values, rows)


def left_out(state: State) -> State:
    """A replay's state, without its rows."""
    views = {name: state[name] | {"numbers": np.zeros(1, np.int64)} for name in ("observations", "next_observations")}
    fields = {name: np.zeros_like(values[:1]) for name, values in state["fields"].items()}
    return state | views | {"added": 0, "frames": Frames(1).capture_state(), "fields": fields, "is_left_out": True}

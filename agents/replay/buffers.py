"""The replay buffer, kept on the host."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...support.state import Keys, State, Stateful
from ...support.timesteps import Barred
from .observations import Observation, ObservationTable, resized

_FIRST_ALLOCATION = 1024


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

    `extras` names further float32 fields of each row, with their shapes.
    """

    _saved: ClassVar[Keys] = {
        "added": "_added",
        "observations": "observations",
        "next_observations": "next_observations",
        "fields": "fields",
    }

    def __init__(
        self, observation_size: int, capacity: int | None = None, extras: Mapping[str, tuple[int, ...]] | None = None
    ) -> None:
        self._capacity = capacity
        self._added = 0
        rows = min(_FIRST_ALLOCATION, capacity or _FIRST_ALLOCATION)
        self.observations = ObservationTable(observation_size, rows)
        self.next_observations = ObservationTable(observation_size, rows)
        shapes = {"reward": (), "discount": (), **(extras or {})}
        self.fields: dict[str, NDArray[Any]] = {
            name: np.zeros((rows, *shape), np.float32) for name, shape in shapes.items()
        }
        self.fields["action"] = np.zeros(rows, np.int64)

    def __len__(self) -> int:
        return min(self._added, self._capacity or self._added)

    @property
    def nbytes(self) -> int:
        """The size of the arrays, with their spare rows."""
        tables = self.observations.nbytes + self.next_observations.nbytes
        return tables + sum(values.nbytes for values in self.fields.values())

    @property
    def allocated_rows(self) -> int:
        return len(self.fields["action"])

    def add(self, transition: Transition) -> int:
        """Store a transition, and return its row."""
        row = self._added % self._capacity if self._capacity else self._added
        if row == self.allocated_rows:
            self._grow(min(2 * row, self._capacity or 2 * row))
        self.observations.put(row, transition.observation)
        self.next_observations.put(row, transition.next_observation)
        self.fields["action"][row] = transition.action
        self.fields["reward"][row] = transition.reward
        self.fields["discount"][row] = transition.discount
        self._added += 1
        return row

    def capture_state(self) -> State:
        rows = max(len(self), 1)  # spare rows are left out, but doubling needs one to start from
        return super().capture_state() | {
            "observations": self.observations.first_slots(rows),
            "next_observations": self.next_observations.first_slots(rows),
            "fields": {name: values[:rows] for name, values in self.fields.items()},
        }

    def _grow(self, rows: int) -> None:
        self.observations.grow(rows)
        self.next_observations.grow(rows)
        for name, values in self.fields.items():
            self.fields[name] = resized(values, rows)

"""Where an agent has been in a continuous world: how crowded each region is, and which replay rows follow on."""

from typing import ClassVar

import numpy as np

from ...samplers.backend import Floats, Integers, compiled
from ...support.state import Keys, State, Stateful
from ..replay import Transition
from ..replay.observations import with_room_for

_HYPERPLANES = 16
_OFFSET_SD = 0.5


class Trail(Stateful):
    """Random hyperplanes cut the observations into cells, as SimHash does.

    For each replay row, `cells` holds its observation's cell, and `continues` whether the next row was its next step.
    """

    _saved: ClassVar[Keys] = {
        "planes": "_planes",
        "cells": "cells",
        "continues": "continues",
        "rows": "_rows",
        "latest_row": "_latest_row",
    }

    def __init__(self, observation_size: int, rng: np.random.Generator) -> None:
        self._planes = rng.standard_normal((observation_size + 1, _HYPERPLANES), np.float32)
        self._planes[-1] *= _OFFSET_SD
        self.visits = np.zeros(2**_HYPERPLANES, np.int64)
        self.cells, self.continues = np.zeros(1, np.int32), np.zeros(1, bool)
        self._rows, self._latest_row = 0, -1

    @property
    def lingers(self) -> bool:
        """Whether the last two steps of the episode began in one cell."""
        row = self._latest_row
        return row > 0 and bool(self.continues[row - 1] and self.cells[row - 1] == self.cells[row])

    def record(self, transition: Transition, row: int) -> None:
        if row == self._rows:
            self._rows += 1
            self.cells, self.continues = with_room_for(self.cells, row), with_room_for(self.continues, row)
            self.cells[row] = _cell(self._planes, *transition.observation)
            if row and self._latest_row == row - 1 and not transition.first:
                self.continues[row - 1] = True
        self.visits[self.cells[row]] += 1
        self._latest_row = row

    def capture_state(self) -> State:
        visited = self.visits.nonzero()[0]
        return super().capture_state() | {"visited": visited, "visits": self.visits[visited]}

    def restore_state(self, state: State) -> None:
        super().restore_state(state)
        self.visits.fill(0)
        self.visits[state["visited"]] = state["visits"]


@compiled
def _cell(planes: Floats, columns: Integers, values: Floats) -> int:
    cell = 0
    for plane in range(planes.shape[1]):
        height = planes[-1, plane]
        for entry in range(values.size):
            height += values[entry] * planes[columns[entry], plane]
        cell = 2 * cell + (height > 0)
    return cell

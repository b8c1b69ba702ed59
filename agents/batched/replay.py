"""R replays on their device."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ...samplers.networks.inputs import Inputs
from ...support.state import State
from ..replay import Replay
from ..replay.frames import state_of_tables
from ..replay.observations import SPARSE_SHARE
from .tensors import host_copy, stacked

_OBSERVATIONS = "observations", "next_observations"


class Transitions(NamedTuple):
    """One for each run that is `active`, as `[R, ...]`. The others' entries need only be in range."""

    active: Tensor
    observation: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_observation: Tensor
    next_barred: Tensor


class BatchedReplay:
    """`tables` are `[R, rows, ...]`: the observations, and the fields of a `Replay`. Idle runs write to the last row.

    Observations are kept sparse while all are.
    """

    def __init__(self, states: Sequence[State], size: int, capacity: int, device: torch.device) -> None:
        self._size, self._capacity, self._widest_sparse = size, capacity, max(1, int(SPARSE_SHARE * size))
        self._runs = torch.arange(len(states), device=device)
        self._added = stacked((state["added"] for state in states), device)
        shape = len(states), 1 + max(len(state["fields"]["action"]) for state in states)
        fields = {name: torch.as_tensor(values, device=device) for name, values in states[0]["fields"].items()}
        self.tables = {name: values.new_zeros(*shape, *values.shape[1:]) for name, values in fields.items()}
        self.tables |= {name: fields["reward"].new_zeros(*shape, 1) for name in _OBSERVATIONS}
        self._columns = {name: self.tables[name].int() for name in _OBSERVATIONS}
        self.widen(max(state[name]["widest"] for state in states for name in _OBSERVATIONS))
        for run, state in enumerate(states):
            (replay := Replay(size, capacity)).restore_state(state)
            rows = slice(len(state["fields"]["action"]))
            for name, values in state["fields"].items():
                self.tables[name][run, rows] = torch.as_tensor(values, device=device)
            for name in _OBSERVATIONS:
                values, columns = getattr(replay, name).take(np.arange(rows.stop)).tensors(device)
                if self._columns and columns is None:
                    values, columns = _compressed(values, self.shape[2]).tensors(device)
                if self._columns and columns is not None:
                    places = run, rows, slice(values.shape[1])
                    self.tables[name][places], self._columns[name][places] = values, columns
                else:
                    self.tables[name][run, rows] = self._dense(values, columns)

    @property
    def sizes(self) -> Tensor:
        return self._added.clamp(max=self._capacity)

    @property
    def shape(self) -> tuple[int, ...]:
        """It changes whenever the tables move in memory."""
        return *self.tables["observations"].shape, len(self._columns)

    def add(self, new: Transitions, stored: Inputs | None = None, **extras: Tensor) -> None:
        """`stored` is `as_stored(new)`, if that is at hand."""
        places = self._runs, torch.where(new.active, self._added % self._capacity, -1)
        for index, name in enumerate(_OBSERVATIONS):
            values, columns = (stored := stored or self.as_stored(new)).take((slice(None), index))
            self.tables[name][places] = torch.as_tensor(values)
            if columns is not None:
                self._columns[name][places] = torch.as_tensor(columns)
        for name, values in {"action": new.action, "reward": new.reward, "discount": new.discount, **extras}.items():
            self.tables[name][places] = values
        self._added += new.active

    def take(self, rows: Tensor, run: int | None = None) -> dict[str, Any]:
        """Each run's own `rows` `[R, B]` of every table, or one run's `[B]`. The observations are `Inputs`."""
        places = self._runs[:, None] if run is None else run, rows
        taken = {name: table[places] for name, table in self.tables.items()}
        columns = {name: table[places] for name, table in self._columns.items()}
        return taken | {name: Inputs(taken[name], columns.get(name)) for name in _OBSERVATIONS}

    def as_stored(self, new: Transitions) -> Inputs:
        """`[R, 2, ...]`: the observations and the next ones."""
        both = torch.stack([new.observation, new.next_observation], 1)
        return _compressed(both, self.shape[2]) if self._columns else Inputs(both)

    def reserve(self, steps: int) -> None:
        """Make room for so many more transitions of each run."""
        needed, rows = int(self._added.max()) + steps, self.shape[1] - 1
        if rows < min(needed, self._capacity):
            more = min(max(needed, 2 * rows), self._capacity) - rows
            for tables in self.tables, self._columns:
                for name, table in tables.items():
                    tables[name] = pad(table, (0, 0) * (table.ndim - 2) + (0, more))

    def widen(self, nonzeros: int) -> None:
        """Make room for observations with so many non-zero entries."""
        for name, columns in list(self._columns.items()):
            if nonzeros > self._widest_sparse:
                self.tables[name] = self._dense(self.tables[name], self._columns.pop(name))
            elif (more := nonzeros - columns.shape[-1]) > 0:
                self.tables[name], self._columns[name] = pad(self.tables[name], (0, more)), pad(columns, (0, more))

    def state(self, run: int) -> State:
        """Its observations are sparse if the run's own are."""
        rows = slice(max(1, int(self.sizes[run])))
        tables = []
        fields = {name: table[run, rows] for name, table in self.tables.items()}
        for name in _OBSERVATIONS:
            values, columns = fields.pop(name), None
            if self._columns:
                columns = self._columns[name][run, rows]
            elif (width := max(1, int(values.count_nonzero(-1).max()))) <= self._widest_sparse:
                values, columns = _compressed(values, width).tensors(values.device)
            tables.append(Inputs(host_copy(values), None if columns is None else host_copy(columns)))
        state = state_of_tables(*tables) | {"added": int(self._added[run])}
        return state | {"fields": {name: host_copy(values) for name, values in fields.items()}}

    def _dense(self, values: Tensor, columns: Tensor | None) -> Tensor:
        return Inputs(values, columns).dense(self._size, values.device)


def _compressed(observations: Tensor, width: int) -> Inputs:
    """Unlike `topk`, this fuses. Past the last non-zero entry come zeros."""
    counts, size = (observations != 0).cumsum(-1), observations.shape[-1]
    ranks = torch.arange(1, width + 1, device=counts.device).expand(*counts.shape[:-1], width)
    columns = torch.searchsorted(counts, ranks.contiguous())
    return Inputs(observations.gather(-1, columns % size) * (columns < size), (columns % size).int())

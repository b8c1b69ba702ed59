"""A copy of several agents' replays on their device, so that a minibatch needs only its row numbers from the host."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor

from ...models.inputs import Inputs
from ...samplers.backend import Integers
from ..replay import Replay


class DeviceReplay:
    """Every tensor is `[R, rows, ...]`. `stale[run]` holds the rows that have changed on the host since their copy.

    Observations stay sparse while every run's are. Minibatches are always dense, so that how one run's are stored
    cannot change another's rounding.
    """

    def __init__(
        self,
        replays: Sequence[Replay],
        fields: Sequence[str],
        size: int,
        device: torch.device,
        tables: Sequence[str] = ("observations", "next_observations"),
    ) -> None:
        self._table_names = tables
        self._replays, self._names, self._size, self._device = replays, fields, size, device
        self._runs = torch.arange(len(replays), device=device)[:, None]
        self.stale: list[set[int]] = [set() for _ in replays]
        self._allocate()

    def refresh(self, runs: Collection[int]) -> bool:
        """Copy these runs' stale rows. Returns whether that took new tensors, into which all rows were copied."""
        if not all(self._has_room_for(self._replays[run]) for run in runs):
            self._allocate()
            return True
        for run in runs:
            if self.stale[run]:
                self._copy(run, np.fromiter(self.stale[run], np.int64))
        return False

    def field(self, name: str, rows: Tensor) -> Tensor:
        """`[R, B, ...]`, for `rows` `[R, B]`."""
        return self._fields[name][self._runs, rows]

    def inputs(self, table: str, rows: Tensor) -> Inputs:
        """`[R, 1, B, size]`, which all of a run's members share."""
        return Inputs(self._tables[table].take((self._runs, rows)).dense(self._size, self._device)[:, None])

    def _has_room_for(self, replay: Replay) -> bool:
        widths = (getattr(replay, name).width <= table.values.shape[-1] for name, table in self._tables.items())
        return len(replay) <= self._rows and all(widths)

    def _allocate(self) -> None:
        self._rows = max(replay.allocated_rows for replay in self._replays)
        shape = len(self._replays), self._rows
        self._tables: dict[str, Inputs] = {}
        self._fields: dict[str, Tensor] = {}
        for name in self._table_names:
            width = max(getattr(replay, name).width for replay in self._replays)
            values = torch.zeros(*shape, width, dtype=torch.float32, device=self._device)
            self._tables[name] = Inputs(values, values.int() if width < self._size else None)
        for name in self._names:
            example = torch.from_numpy(self._replays[0].fields[name][:1])
            self._fields[name] = example.new_zeros(*shape, *example.shape[1:], device=self._device)
        for run, replay in enumerate(self._replays):
            self._copy(run, np.arange(len(replay)))

    def _copy(self, run: int, rows: Integers) -> None:
        replay, places = self._replays[run], torch.as_tensor(rows, device=self._device)
        for name, table in self._tables.items():
            source, (values, columns) = getattr(replay, name).take(rows), table.tensors(self._device)
            if columns is None:
                values[run, places] = source.dense(self._size, self._device)
            else:
                # A run's table never narrows, so the entries past its width are still zero.
                own = run, places, slice(source.values.shape[-1])
                values[own], columns[own] = source.tensors(self._device)
        for name, field in self._fields.items():
            field[run, places] = torch.as_tensor(replay.fields[name][rows], device=self._device)
        self.stale[run].clear()

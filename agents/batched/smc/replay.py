"""R unbounded replays, as the data of a likelihood."""

from typing import NamedTuple

import numpy as np
import torch
from rich.filesize import decimal
from torch import Tensor

from ....samplers.kernels.counter import as_index, words
from ....samplers.networks.inputs import Inputs
from ....support.errors import InputError
from ....support.memory import free_memory
from ....support.state import State
from ...replay.growing import INPUT_SIZE
from ...replay.observations import is_sparse
from ...replay.scaling import CUT_OFF
from ..replay import BatchedReplay, Transitions
from ..tensors import stacked
from .saved import States, state_of
from .scaling import Moments, Scaling

_UNBOUNDED = 2**62


class WeightedRows(NamedTuple):
    """Minibatches of replay rows `[R, steps, B]`, and the factor on each row's log likelihood."""

    rows: Tensor
    factors: Tensor


def minibatches(keys: Tensor, counters: Tensor, available: Tensor, steps: int, size: int) -> WeightedRows:
    """Of each run's first `available` rows: shuffled epochs while those are few, and then independent draws.

    A minibatch that has all the rows is filled up with repeats, whose factors are 0.
    """
    count, places = available.clamp(min=1)[:, None], torch.arange(2 * steps * size, device=keys.device)
    drawn, taken = words(keys, counters, len(places)), count.clamp(max=size)[..., None]
    epochs = ((places // count << 32) + drawn).argsort(stable=True) % count
    stream = epochs.where(count <= len(places), as_index(drawn, count))
    rows = stream.gather(1, (places[:steps, None] * taken + places[:size] % taken).flatten(1)).view(-1, steps, size)
    return WeightedRows(rows, (available[:, None, None] / taken * (places[:size] < taken)).expand_as(rows))


class GrowingReplays(BatchedReplay):
    """`is_dense` marks the runs whose own observations are, whatever the tables hold. `spare` rows follow the last."""

    def __init__(self, states: States, size: int, num_actions: int, spare: int) -> None:
        def with_masks(fields: State) -> State:
            kept = {name: values for name, values in fields.items() if name != "barred"}  # only cells read it
            return {"next_barred": np.zeros((len(fields["action"]), num_actions), bool)} | kept

        device, self._spare = states.device, spare
        masked = [each | {"fields": with_masks(each["fields"])} for each in states.each]
        super().__init__(masked, size, _UNBOUNDED, device)
        self.is_dense = stacked((not is_sparse(each["observations"]["widest"], size) for each in states.each), device)
        self.is_masked = self.tables["next_barred"].flatten(1).any(-1)
        self.input_counts, self.input_energy = states.tensors("input_counts", "input_energy")
        self.moments, self.scaling = Moments(states / "moments"), Scaling(states / "scaling", self.is_dense)
        self.reserve(0)

    def state(self, run: int) -> State:
        state = super().state(run) | state_of(run, input_counts=self.input_counts, input_energy=self.input_energy)
        if not state["fields"]["next_barred"].any():
            del state["fields"]["next_barred"]
        return state | {"moments": self.moments.state(run), "scaling": self.scaling.state(run)}

    def record(self, new: Transitions, first: Tensor) -> None:
        follows = ~first & (self.tables["discount"][self._runs, self._added - 1] != 0)
        self.add(new, follows=follows, off_policy=torch.zeros_like(first), next_barred=new.next_barred)
        self.is_masked |= new.active & new.next_barred.any(-1)
        present = new.observation.logical_and(new.active[:, None])
        if not self._columns:
            self.is_dense |= present.sum(-1) > self._widest_sparse
        scaled = torch.as_tensor(self.scaling(new.observation[:, None, None]).values)[:, 0, 0]
        self.input_counts += present
        self.input_energy += scaled.where(present, 0).double().square()
        self.moments.record(new.active, new.observation, new.next_observation)

    def field(self, name: str, rows: Tensor) -> Tensor:
        """Each run's own `rows` `[R, ...]` of a table."""
        return self.tables[name][self._runs.view(-1, *[1] * (rows.ndim - 1)), rows]

    def inputs(self, name: str, rows: Tensor, scaling: Scaling | None = None) -> Inputs:
        """The observations or the next ones, at `rows` `[R, N, B]`."""
        columns = self._columns[name][self._runs[:, None, None], rows] if self._columns else None
        return (scaling or self.scaling)(self.field(name, rows), columns)

    def sample(self, runs: Tensor, rows: Tensor) -> Tensor:
        """Dense, and as they were put."""
        columns = self._columns["observations"][runs[:, None], rows] if self._columns else None
        return self._dense(self.tables["observations"][runs[:, None], rows], columns)

    def fit_inputs(self, runs: Tensor, centres: Tensor, extents: Tensor, sample: Tensor) -> None:
        """Find the scaling, and the energy under it."""
        squares = self.scaling.fit(runs, centres, extents, sample, INPUT_SIZE).square_().sum(1, dtype=torch.float64)
        usual = (self.scaling.limit[runs, None] / CUT_OFF).square()
        self.input_energy[runs] = self.input_counts[runs] * (squares + usual) / (sample.count_nonzero(1) + 1)

    def reserve(self, steps: int) -> None:
        needed, rows = int(self._added.max()) + steps + self._spare, self.shape[1] - 1
        if needed <= rows:
            return
        tables = [each.nbytes for each in (*self.tables.values(), *self._columns.values())]
        growth = max(needed / max(rows, 1), 2)
        # Each table is copied in its turn.
        if (more := (growth - 1) * sum(tables) + max(tables)) > (free := _free_memory(self._added.device)):
            raise InputError(
                f"the replays of {len(self._runs)} runs need {decimal(int(more))} more after {rows:,} steps, and the "
                f"device has {decimal(int(free))}: go on with a lower --batch-runs, or where there is more memory"
            )
        super().reserve(steps + self._spare)


def _free_memory(device: torch.device) -> float:
    if device.type != "cuda":
        return free_memory()
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)

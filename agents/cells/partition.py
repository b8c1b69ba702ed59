"""The replay, summarised over cells of nearby observations."""

from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from ...samplers.backend import Floats, Integers, compiled_without_memory
from ...support.state import Keys, State, Stateful
from ..config import SMCDQNConfig
from ..replay import GrowingReplay
from ..replay.blocks import narrowest_dtype
from ..replay.memory import present_inputs
from ..replay.scaling import Doubles
from .counts import SUCCESSORS, Counts, count_step, nearest_trial
from .landmarks import Landmarks, find_nearest, follow_metric, settle
from .reach import find_reach
from .relevance import Relevance

# Redrawing the cells whenever the data have grown by this factor costs a constant for each step.
_FIRST_REDRAW, _GROWTH = 16, 1.5
_ENTRIES_AT_ONCE = 2**20
# Redrawn cells leave room for new ones.
_FULLEST = 0.75
_MOST_BYTES = 2**29
# Landmarks are floats, so many images would outweigh the replay. Each step would also read all their entries.
_MOST_DENSE_ENTRIES = 2**23


class Partition(Stateful):
    """A cell holds the observations that are nearest to its landmark. An observation far from all becomes one.

    `size` cells are in use. `current` is the cell that the latest step led to. `are_states` says that the cells seem to
    be the world's states, and `is_outgrown` that they have run out of room, for good.
    """

    _saved: ClassVar[Keys] = {
        "relevance": "relevance",
        "size": "size",
        "current": "current",
        "reach": "reach",
        "are_states": "are_states",
        "is_outgrown": "is_outgrown",
        "redraw_at": "_redraw_at",
        "latest_start": "_latest_start",
    }

    def __init__(self, data: GrowingReplay, num_actions: int, config: SMCDQNConfig, rng: np.random.Generator) -> None:
        observation_size = len(data.input_counts)
        cell_bytes = 4 * observation_size + num_actions * (36 + 16 * SUCCESSORS + 8 * config.ensemble_size)
        capacity = min(config.landmarks, max(_MOST_BYTES // cell_bytes, 2))
        self.data, self._rng = data, rng
        self.relevance = Relevance(data.moments, present_inputs(observation_size, config.memory))
        self._landmarks = Landmarks.with_room(observation_size, capacity)
        self._distances = np.zeros(capacity)
        self.counts = Counts.with_room(capacity, num_actions)
        self.size = self.current = 0
        self.reach, self.are_states, self.is_outgrown = 0.1, False, False
        self._redraw_at = _FIRST_REDRAW
        self._latest_start: Floats | None = None

    @property
    def capacity(self) -> int:
        inputs, most = self.data.observations, len(self._distances)
        return most if inputs.is_sparse else min(most, max(_MOST_DENSE_ENTRIES // inputs.width, 2))

    def cells_of(self, observations: Floats) -> Integers:
        cells = np.empty(len(observations), np.int64)
        find_nearest(self._landmarks, self.size, observations, np.empty(self.size), cells)
        return cells

    def record(self, row: int) -> int:
        """Count the newest row of the data. Returns the cell in which it began."""
        data, fields = self.data, self.data.fields
        action, reward, discount = int(fields["action"][row]), float(fields["reward"][row]), fields["discount"][row]
        if not fields["follows"][row]:
            start = data.observations.unscaled(row)
            self._enter(start, forecast=self._latest_start)
            self._latest_start = start
        cell, size = self.current, self.size
        if discount:
            alike = nearest_trial(self.counts, self._distances[:size], action)
            forecast = data.next_observations.unscaled(alike) if alike >= 0 and fields["discount"][alike] else None
            self._enter(data.next_observations.unscaled(row), forecast)
        count_step(self.counts, cell, action, reward, float(discount), self.current, row)
        return cell

    def barred(self) -> NDArray[np.bool_]:
        """`[size, actions]`: the untried actions that each of the cell's latest tries found barred."""
        counts = self.counts.first(self.size)
        barred = np.zeros(counts.visits.shape, bool)
        if (masks := self.data.fields.get("barred")) is not None:
            cells, actions = counts.visits.nonzero()
            visited, firsts = np.unique(cells, return_index=True)
            barred[visited] = np.logical_and.reduceat(masks[counts.latest_rows[cells, actions]], firsts)
        return np.asarray(barred & (counts.visits == 0))

    @property
    def is_stale(self) -> bool:
        return len(self.data) >= self._redraw_at or self.size >= self.capacity

    def redraw(self) -> None:
        """Fit the cells' size to the data, choose the landmarks afresh, and count all the data again."""
        self._redraw_at, sample = int(len(self.data) * _GROWTH), self._sample()
        self._landmarks.weights[:] = self.relevance.weights
        self._landmarks.origin[:] = np.clip(0, *self.data.moments.range)
        weights = self._landmarks.weights
        points = (sample - self.data.moments.mean)[:, weights > 0] * np.sqrt(weights[weights > 0])
        self.reach, are_states = find_reach(torch.from_numpy(points).float())
        self.is_outgrown = not self._recount(int(_FULLEST * self.capacity))
        # One cell for all that varies has nothing to explore, and would only keep the networks from their task.
        is_blind = not weights.any() and bool(np.ptp(sample, 0).any())
        self.are_states = are_states and not self.is_outgrown and not is_blind

    def _sample(self) -> Floats:
        """Half of it brings other visits to its cells. Among many states, twins would seldom both be drawn."""
        rows = self.data.sample_rows(self._rng)
        half, rest = np.split(rows, [len(rows) // 2])
        cells = self.cells_of(self.data.observations.unscaled(half))
        visits = self.counts.latest_rows[cells].max(-1)[self.counts.visits[cells].any(-1)]
        mates = np.setdiff1d(visits, rows)
        return self.data.observations.unscaled(np.concatenate([half, mates, rest[len(mates) :]]))

    def _enter(self, observation: Floats, forecast: Floats | None) -> None:
        self.relevance.record(observation, forecast)
        follow_metric(self._landmarks, self.size, self.relevance.weights, *self.data.moments.range)
        self._landmarks = self._landmarks.holding(self.size + 1)
        self.current = settle(self._landmarks, self.size, observation, self.reach, self._distances)
        self.size += self.current == self.size

    def _recount(self, most: int) -> bool:
        """Returns False, and stops, once there are more than `most` cells."""
        self._clear()
        data, at_once = self.data, max(_ENTRIES_AT_ONCE // len(self._landmarks.weights), 1)
        for first in range(0, len(data), at_once):
            rows = np.arange(first, min(first + at_once, len(data)))
            observations = data.observations.unscaled(rows), data.next_observations.unscaled(rows)
            names = "follows", "action", "reward", "discount"
            fields = tuple(data.fields[name][first : rows[-1] + 1] for name in names)
            self._landmarks = self._landmarks.holding(min(self.size + 2 * len(rows), most + 2))
            tally = self.size, self.current
            self.size, self.current = _count_rows(
                self._landmarks, self.counts, self._distances, self.reach, most, tally, first, observations, fields
            )
            if self.size > most:
                return False
        return True

    def _clear(self) -> None:
        for table in self.counts.first(self.size):
            table.fill(0)
        self.size = self.current = 0

    def _tables(self) -> dict[str, NDArray[Any]]:
        """The parts that are in use."""
        size = self.size
        return {
            "landmarks": self._landmarks.points[:, :size],
            "weights": self._landmarks.weights,
            "origin": self._landmarks.origin,
            "from_origin": self._landmarks.from_origin[:size],
            "distances": self._distances[:size],
            **self.counts.first(size)._asdict(),
        }

    def capture_state(self) -> State:
        points = (tables := self._tables())["landmarks"]
        return super().capture_state() | tables | {"landmarks": points.astype(narrowest_dtype(points), copy=False)}

    def restore_state(self, state: State) -> None:
        self._clear()
        super().restore_state(state)
        self._landmarks = self._landmarks.holding(self.size)
        for key, table in self._tables().items():
            table[...] = state[key]


@compiled_without_memory
def _count_rows(
    landmarks: Landmarks,
    counts: Counts,
    distances: Doubles,
    reach: float,
    most: int,
    tally: tuple[int, int],
    first_row: int,
    observations: tuple[Floats, Floats],
    fields: tuple[NDArray[Any], ...],
) -> tuple[int, int]:
    """`Partition.record` for many rows, under a fixed metric."""
    (size, current), (starts, ends) = tally, observations
    follows, actions, rewards, discounts = fields
    for i in range(actions.size):
        if not follows[i]:
            current = settle(landmarks, size, starts[i], reach, distances)
            size += current == size
        cell = current
        if discounts[i]:
            current = settle(landmarks, size, ends[i], reach, distances)
            size += current == size
        count_step(counts, cell, actions[i], np.float64(rewards[i]), np.float64(discounts[i]), current, first_row + i)
        if size > most:
            break
    return size, current

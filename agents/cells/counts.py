"""What each pair of a cell and an action has led to."""

from typing import Any, NamedTuple

import numpy as np

from ...samplers.backend import Integers, compiled_without_memory
from ..replay.scaling import Doubles
from .landmarks import least

SUCCESSORS = 12
CHANCE_OF_A_STREAK = 1e-4


class Counts(NamedTuple):
    """Each is `[M, actions]`, with a last axis of `SUCCESSORS` for the two that list next cells."""

    visits: Doubles
    rewards: Doubles
    squared_rewards: Doubles
    latest_rows: Integers
    """Of the replay."""
    successors: Integers
    arrivals: Doubles
    """The sum of the discounts of the steps to each successor. A step that ends the return adds nothing."""
    streaks: Integers
    """`[M, actions, 2]`: the slot of the latest successor, and how many steps in a row have led there."""

    @classmethod
    def with_room(cls, capacity: int, num_actions: int) -> "Counts":
        pairs, edges = (capacity, num_actions), (capacity, num_actions, SUCCESSORS)
        sums = np.zeros(pairs), np.zeros(pairs), np.zeros(pairs)
        return cls(
            *sums,
            np.zeros(pairs, np.int64),
            np.zeros(edges, np.int64),
            np.zeros(edges),
            np.zeros((*pairs, 2), np.int64),
        )

    def first(self, count: int) -> "Counts":
        tables: list[Any] = [table[:count] for table in self]
        return Counts(*tables)

    def chances(self) -> Doubles:
        """Of each successor, times its discount. They are frequencies, unless a streak has refuted those.

        A cell may hide states that look alike. An agent would then circle in one, waiting for what happens in another.
        """
        visits, (slots, lengths) = self.visits.clip(min=1), np.moveaxis(self.streaks, -1, 0)
        chances, pairs = self.arrivals / visits[..., None], np.nonzero(lengths > 1)
        latest, length, count = (*pairs, slots[pairs]), lengths[pairs], visits[pairs]
        before = ((self.arrivals[latest] - length).clip(min=0) + 1) / (count - length + 1)
        refuted = count * before**length < CHANCE_OF_A_STREAK
        chances[pairs[0][refuted], pairs[1][refuted]] = 0
        chances[*(index[refuted] for index in latest)] = 1
        return np.asarray(chances)


@compiled_without_memory
def count_step(counts: Counts, cell: int, action: int, reward: float, discount: float, to: int, row: int) -> None:
    """With no slot free, a new successor takes the rarest one's place and count, and so stands for all rare ones."""
    counts.visits[cell, action] += 1
    counts.rewards[cell, action] += reward
    counts.squared_rewards[cell, action] += reward * reward
    counts.latest_rows[cell, action] = row
    streak, goes_on = counts.streaks[cell, action], 0
    if discount:
        successors, arrivals = counts.successors[cell, action], counts.arrivals[cell, action]
        slot = least(arrivals, SUCCESSORS)
        for each in range(SUCCESSORS):
            if arrivals[each] and successors[each] == to:
                slot = each
        # Steps within one cell come in runs anyway.
        if discount == 1 and to != cell:
            goes_on = 1 + streak[1] * (slot == streak[0] and successors[slot] == to)
        successors[slot], streak[0] = to, slot
        arrivals[slot] += discount
    streak[1] = goes_on


@compiled_without_memory
def nearest_trial(counts: Counts, distances: Doubles, action: int) -> int:
    """The latest row with this action in the nearest cell that has one, or -1."""
    row, lowest = -1, np.inf
    for cell in range(distances.size):
        if distances[cell] < lowest and counts.visits[cell, action]:
            row, lowest = counts.latest_rows[cell, action], distances[cell]
    return row

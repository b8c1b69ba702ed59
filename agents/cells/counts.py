"""What each pair of a cell and an action has led to."""

from typing import Any, NamedTuple

import numpy as np

from ...samplers.backend import Integers, compiled
from .relevance import Doubles

SUCCESSORS = 12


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

    @classmethod
    def with_room(cls, capacity: int, num_actions: int) -> "Counts":
        pairs, edges = (capacity, num_actions), (capacity, num_actions, SUCCESSORS)
        sums = np.zeros(pairs), np.zeros(pairs), np.zeros(pairs)
        return cls(*sums, np.zeros(pairs, np.int64), np.zeros(edges, np.int64), np.zeros(edges))

    def first(self, count: int) -> "Counts":
        tables: list[Any] = [table[:count] for table in self]
        return Counts(*tables)


@compiled
def count_step(counts: Counts, cell: int, action: int, reward: float, discount: float, to: int, row: int) -> None:
    """With no slot free, a new successor takes the rarest one's place and count, and so stands for all rare ones."""
    counts.visits[cell, action] += 1
    counts.rewards[cell, action] += reward
    counts.squared_rewards[cell, action] += reward * reward
    counts.latest_rows[cell, action] = row
    if discount:
        successors, arrivals = counts.successors[cell, action], counts.arrivals[cell, action]
        slot = int(arrivals.argmin())
        for each in range(SUCCESSORS):
            if arrivals[each] and successors[each] == to:
                slot = each
        successors[slot] = to
        arrivals[slot] += discount


@compiled
def nearest_trial(counts: Counts, distances: Doubles, action: int) -> int:
    """The latest row with this action in the nearest cell that has one, or -1."""
    row, least = -1, np.inf
    for cell in range(distances.size):
        if distances[cell] < least and counts.visits[cell, action]:
            row, least = counts.latest_rows[cell, action], distances[cell]
    return row

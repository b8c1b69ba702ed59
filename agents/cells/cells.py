"""The cells as SMC-DQN holds them. They stay on the host, wherever its networks are."""

import math
from typing import ClassVar

import numpy as np

from ...samplers.backend import Floats, Integers
from ...samplers.seeding import seeded_generator
from ...support.state import Keys, Stateful
from ..config import SMCDQNConfig
from ..replay import GrowingReplay, Transition
from ..replay.scaling import Doubles
from .partition import Partition
from .values import CellValues

# The networks take over while Kendall's τ, over about so many comparisons, is above this: 3.4 of its standard errors.
COMPARISONS, CONCORDANCE = 256, 0.15
# So many steps are kept, for later visits to be compared with.
WINDOW = 1024


class Cells(Stateful):
    """Exact posterior sampling, for a world whose states come back.

    They `act` in place of the networks while they are such states. They are not if the networks can tell good
    visits from bad ones, since the observation then holds more than its cell.
    """

    _saved: ClassVar[Keys] = {name: f"_{name}" for name in ("partition", "values", "generator", "new_steps")}
    _saved |= {"act": "act", "scored": "_scored", "concordance": "_concordance"}

    def __init__(
        self, data: GrowingReplay, num_actions: int, config: SMCDQNConfig, rng: np.random.Generator, seed: int
    ) -> None:
        self._generator = seeded_generator(seed, "cells")
        self._partition = Partition(data, num_actions, config, rng)
        self._values = CellValues(self._partition, config, self._generator)
        self._new_steps: list[list[int]] = []
        self._scored = np.zeros((0, 4))  # a step's row, its two cells, and the networks' forecast
        self._concordance, self.act = 0.0, False

    @property
    def is_outgrown(self) -> bool:
        """Whether they have no room for all the states that must be told apart."""
        return self._partition.is_outgrown

    def record(self, transition: Transition, row: int) -> None:
        known, cell = self._partition.size, self._partition.record(row)
        self._values.record(transition, cell, known)
        self._new_steps.append([row, cell, self._partition.current])

    def update(self, chosen: Integers, network_values: Doubles, bound: float, optimism: float) -> None:
        """Check the cells against the networks' forecasts for the `chosen` of the new steps, then draw anew."""
        steps, self._new_steps = np.c_[np.array(self._new_steps)[chosen], network_values], []
        if checked := self._partition.are_states:
            self._compare(steps)
        if redrawn := self._partition.is_stale:
            self._partition.redraw()
            self._scored = self._scored[:0]
        if self._partition.are_states:
            self._values.move(bound, optimism, from_scratch=redrawn)
        self.act = checked and self._partition.are_states and self._concordance < CONCORDANCE

    def _compare(self, steps: Doubles) -> None:
        """Of two visits to a pair, did the networks expect more from the one whose TD target is higher?"""
        known, scored = len(self._scored), np.concatenate([self._scored, steps])
        (rows, cells, ends), self._scored = scored[:, :3].T.astype(np.int64), scored[-WINDOW:]
        actions = self._partition.data.fields["action"][rows]
        order = np.lexsort((actions, cells))
        repeats = (np.diff(cells[order]) == 0) & (np.diff(actions[order]) == 0) & (order[1:] >= known)
        signs = np.sign(np.diff(np.array([self._values.targets(rows, ends), scored[:, 3]])[:, order])).prod(0)
        if len(signs := signs[repeats & (np.abs(signs) == 1)]):
            self._concordance += (float(signs.mean()) - self._concordance) * -math.expm1(-len(signs) / COMPARISONS)

    def action_values(self, particle: int, observation: Floats) -> tuple[list[float], list[float]]:
        """The particle's draw, and the estimates."""
        cell = int(self._partition.cells_of(observation[None])[0])
        return self._values.drawn(particle, cell).tolist(), self._values.estimates(cell).tolist()

    def q_values(self, observations: Floats) -> Floats:
        """The estimates `[B, actions]`."""
        return self._values.estimates(self._partition.cells_of(observations)).astype(np.float32)

    def metrics(self) -> dict[str, float]:
        return {
            "network_share": float(not self.act),
            "cell_noise": self._values.noise_sd,
            "cell_radius": math.sqrt(self._partition.reach),
            "cells": self._partition.size,
            "relevant_inputs": int(np.count_nonzero(self._partition.relevance.weights)),
        }

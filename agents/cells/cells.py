"""The cells as SMC-DQN holds them. They stay on the host, wherever its networks are."""

import math
from typing import ClassVar

import numpy as np

from ...samplers.backend import Floats, Integers
from ...samplers.seeding import seeded_generator
from ...support.state import Keys, Stateful
from ..config import SMCDQNConfig
from ..replay import GrowingReplay, Transition
from ..td.targets import Optimism, ValueRange
from .mixing import Mixing
from .partition import Partition
from .relevance import Doubles
from .values import CellValues


class Cells(Stateful):
    """A particle's Q is share · network + (1 - share) · its draw of the cells' values. `population` has the shares."""

    _saved: ClassVar[Keys] = {name: f"_{name}" for name in ("partition", "values", "mixing", "generator", "new_steps")}

    def __init__(
        self, data: GrowingReplay, num_actions: int, config: SMCDQNConfig, rng: np.random.Generator, seed: int
    ) -> None:
        self._config, self._generator = config, seeded_generator(seed, "cells")
        self._partition = Partition(data, num_actions, config, rng)
        self._values = CellValues(self._partition, config, self._generator)
        self._mixing = Mixing(config, int(rng.integers(2**63)), self._generator)
        self.population = self._mixing.population
        self._new_steps: list[list[int]] = []

    @property
    def is_outgrown(self) -> bool:
        """Whether they have no room for all the states that must be told apart."""
        return self._partition.is_outgrown

    def record(self, transition: Transition, row: int) -> None:
        known, cell = self._partition.size, self._partition.record(row)
        self._values.record(transition, cell, known)
        self._new_steps.append([row, cell, self._partition.current])

    def reweight(self, chosen: Integers, network_errors: Doubles, unit: float, decay: float) -> None:
        """Let the shares drift, and weight each by how well its mixture foretold the `chosen` of the new steps."""
        cell_errors = self._values.errors(*np.array(self._new_steps)[chosen].T) / unit
        self._new_steps = []
        self._mixing.drift()
        log_likelihood = self._mixing.log_likelihood(network_errors, cell_errors, decay)
        if self._config.reweight:
            self.population.reweight(log_likelihood)

    def move(self, value_range: ValueRange) -> Optimism | None:
        """Resample the shares if need be, and redraw the values. Returns the bonus for the networks' TD targets."""
        if self.population.needs_resampling(self._config.resample_below):
            self.population.resample()
        self._values.move(value_range.bound, value_range.peak, self._config.sweeps)
        if not self.is_outgrown:
            return self._values.optimism()
        self.population.resample()  # the weights were earned by shares, which no longer count
        return None

    def action_values(self, particle: int, observation: Floats, network: list[float]) -> list[float]:
        """One row of `q_values`, in plain floats, which is quicker."""
        share = self._mixing.share(particle)
        local = self._values.at(particle, self._partition.cells_of(observation[None]))
        return [share * q + (1 - share) * each for q, each in zip(network, local[0].tolist(), strict=True)]

    def q_values(self, observations: Floats, networks: Floats) -> Floats:
        """The particles' values `[K, B, actions]`, given their networks'."""
        shares = self._mixing.shares[:, None, None]
        local = self._values.at(slice(None), self._partition.cells_of(observations))
        return np.asarray(shares * networks + (1 - shares) * local, np.float32)

    def metrics(self, weights: Doubles) -> dict[str, float]:
        return {
            "network_share": 1.0 if self.is_outgrown else float(weights @ self._mixing.shares),
            "cell_noise": self._values.noise_sd,
            "hope": self._values.exploration,
            "cell_radius": math.sqrt(self._partition.reach),
            "cells": self._partition.size,
            "relevant_inputs": int(np.count_nonzero(self._partition.relevance.weights)),
        }

"""SMC-DQN, after van der Vaart, Yorke-Smith and Spaan (2024): sequential Monte Carlo over Q-functions."""

import math
from typing import ClassVar

import numpy as np
import torch
from dm_env import specs
from numpy.typing import NDArray
from torch.distributions import Distribution

from ..models.inputs import Inputs
from ..models.module.ensemble import NetworkFactory
from ..samplers.networks.likelihoods import ExampleFunction, Likelihood
from ..samplers.prior import GaussianPrior, Prior, as_prior
from ..samplers.seeding import seeded_generator
from ..support.state import Keys
from .base import EnsembleAgent
from .cells import CellValues, Partition
from .cells.partition import capacity_for
from .config import SMCDQNConfig
from .mixing import HANDOVER_CHANCE, MEMORY, Mixing
from .replay import Transition
from .replay.memory import present_inputs
from .replay.scaled import ScaledDataset, ScaledTable
from .saving.custom_parts import prior_part
from .tabular.config import KIND, TabularConfig
from .tabular.dispatch import or_tabular
from .td.networks import NetworkChains
from .td.value_range import ValueRange

# The factor on the networks' outputs, which count in multiples of the largest return.
_OUTPUT_SCALE = 0.35


@or_tabular
class SMCDQN(EnsembleAgent):
    """A particle is a Q-function, share · network + (1 - share) · values on cells of nearby observations, and a weight.

    `network(observation_shape, num_actions)` makes an `nn.Module` to use in place of the built-in MLP. `prior` is a
    `GaussianPrior`, a `LaplacePrior` or a scalar torch distribution. A `likelihood`, or the config of the tabular or
    paper preset, makes this a `TabularSMCDQN`. docs/guides/smc-dqn.md gives the method and its approximations.
    """

    def _learn(self, transition: Transition) -> None:
        self._record(transition)
        if len(self._new_steps) >= self.config.period_at(self._steps):
            self._fit_scales()
            self._reweight()
            if self._mixing.population.ess < self.config.resample_below * self.config.ensemble_size:
                self._mixing.population.resample()
            self._move()
        if self._rng.random() < HANDOVER_CHANCE:
            self._acting_member(new_episode=True)

    def _reweight(self) -> None:
        """Let the shares drift, and weight each particle by how well it foretold the new steps."""
        rows, cells, next_cells = self._take_new_steps()
        decay = math.exp(-len(rows) / min(MEMORY, 4 + self._steps / 4))
        network_errors = self._networks.errors(rows, decay)
        if self._partition.is_outgrown:
            return
        cell_errors = self._cell_values.errors(rows, cells, next_cells) / self._unit
        self._mixing.drift()
        log_likelihood = self._mixing.log_likelihood(network_errors, cell_errors, decay)
        if self.config.reweight:
            self._weigh_by(log_likelihood)

    def _move(self) -> None:
        """Redraw the cells' values, and move the networks by Langevin steps."""
        self._move_cells()
        self._networks.targets.optimism = self._cell_values.optimism()
        diverged, self._residuals = self._networks.move(self._target_parameters, self._support)
        self._replace_diverged(diverged)
        self._actor = self._population.particles[self._member, None].clone()

    def _move_cells(self) -> None:
        if not self._partition.is_outgrown:
            self._cell_values.move(self._value_range.bound, self._value_range.peak, self.config.sweeps)
            if self._partition.is_outgrown:  # the weights were earned by shares, which no longer count
                self._mixing.population.resample()

    def _action_values(self, outputs: list[list[list[float]]]) -> list[float]:
        if self._partition.is_outgrown:
            return outputs[0][0]
        cell = self._partition.cells_of(self._current.unscaled(0)[None])[0]
        share, local = self._mixing.share(self._member), self._cell_values.at(self._member, cell).tolist()
        return [share * self._unit * q + (1 - share) * each for q, each in zip(outputs[0][0], local, strict=True)]

    def _all_values(self, observations: NDArray[np.float32]) -> NDArray[np.float32]:
        network = super()._all_values(np.asarray(self._data.scaling(Inputs(observations)).values))
        local = self._cell_values.at(slice(None), self._partition.cells_of(observations))
        shares = self._shares[:, None, None]
        return np.asarray(shares * network + (1 - shares) * local, np.float32)

    config: SMCDQNConfig
    _current: ScaledTable
    _config_class = SMCDQNConfig
    _kind, _other_kinds = "smc-dqn-2", (KIND,)
    _saved: ClassVar[Keys] = {
        "data": "_data",
        "value_range": "_value_range",
        "networks": "_networks",
        "partition": "_partition",
        "cell_values": "_cell_values",
        "mixing": "_mixing",
        "generator": "_generator",
        "new_steps": "_new_steps",
    }
    _divergence_cure = "lower learning_rate or max_drift"
    _runaway_cure = "lower learning_rate or the discount"

    def __init__(
        self,
        observation_spec: specs.Array,
        action_spec: specs.DiscreteArray,
        *,
        config: SMCDQNConfig | TabularConfig | None = None,
        network: NetworkFactory | None = None,
        prior: Prior | Distribution | None = None,
        likelihood: Likelihood | ExampleFunction | None = None,
        stretch_likelihood: bool = True,
        seed: int = 0,
        device: torch.device | str = "cpu",
        backend: str = "auto",
    ) -> None:
        assert not isinstance(config, TabularConfig)
        self.config = config = config or SMCDQNConfig()
        weight_prior = GaussianPrior(config.prior_sd) if prior is None else as_prior(prior)
        options = seed, device, backend, network, weight_prior, _OUTPUT_SCALE
        super().__init__(observation_spec, action_spec, config, *options)
        if prior is not None:
            self._custom_parts["prior"] = prior_part(weight_prior, self.device)
        shape, population, rng = (self._input_size, self._num_actions), self._population, self._rng
        self._data = data = ScaledDataset(*shape)
        self._current = ScaledTable(data.scaling, 1)
        self._value_range = ValueRange(config.discount)
        self._networks = NetworkChains(self._passes, population, weight_prior, data, config, self._support, rng)
        self._generator = seeded_generator(self._new_seed(), "cells")
        inputs = present_inputs(self._input_size, config.memory)
        self._partition = Partition(data, shape, capacity_for(shape, config), rng, inputs)
        self._cell_values = CellValues(self._partition, config, self._generator)
        self._mixing = Mixing(config.ensemble_size, self._new_seed(), self._generator)
        self._new_steps: list[list[int]] = []

    def metrics(self) -> dict[str, float]:
        """The latest diagnostics, by TensorBoard tag."""
        population = self._mixing.population
        return super().metrics() | {
            "smc/ess": population.ess,
            "smc/distinct_ancestors": population.distinct_ancestors,
            "smc/resamplings": population.resamplings,
            "smc/particles_replaced": population.replaced,
            "scales/network_share": float(self.weights @ self._shares),
            "scales/network_error": self._unit * self._networks.error_sd,
            "scales/cell_noise": self._cell_values.noise_sd,
            "scales/hope": self._cell_values.hope,
            "scales/cell_radius": math.sqrt(self._partition.reach),
            "scales/cells": self._partition.size,
            "scales/relevant_inputs": int(np.count_nonzero(self._partition.relevance.weights)),
        }

    @property
    def weights(self) -> NDArray[np.float64]:
        """`[K]`, summing to 1: each particle's chance of acting."""
        return np.asarray(np.exp(self._mixing.population.log_weights.numpy()))

    @property
    def _shares(self) -> NDArray[np.float64]:
        return np.ones(self.config.ensemble_size) if self._partition.is_outgrown else self._mixing.shares

    @property
    def _unit(self) -> float:
        return self._networks.targets.unit

    def _prior_size(self) -> float:
        """The first values are of unscaled inputs, and say nothing about the later ones."""
        return super()._prior_size() if "network" in self._custom_parts else 1.0

    def _record(self, transition: Transition) -> None:
        row, known = self._data.record(transition), self._partition.size
        self._value_range.record(transition)
        cell = self._partition.record(row)
        if not self._partition.is_outgrown:
            self._cell_values.record(transition, cell, known)
        self._new_steps.append([row, cell, self._partition.current])

    def _take_new_steps(self) -> NDArray[np.int64]:
        """Their rows, cells and next cells. Once updates have slowed, a minibatch stands for them."""
        steps, self._new_steps = np.array(self._new_steps), []
        return self._rng.permutation(steps)[: self.config.batch_size].T.copy()

    def _weigh_by(self, log_likelihood: torch.Tensor) -> None:
        before = self.weights[self._member]
        self._mixing.population.reweight(log_likelihood)
        # An actor that loses weight may hand over, so that a share that has just proved bad does not go on acting.
        if self._rng.random() * before >= self.weights[self._member]:
            self._acting_member(new_episode=True)

    def _fit_scales(self) -> None:
        """A user's network gets the observations as they are, and the CNN scales them by channel."""
        self._networks.follow(self._value_range)
        inputs = self._partition.relevance
        if "network" not in self._custom_parts and not self._patches:
            self._data.scaling.fit(*inputs.range)
        self._data.set_energy(inputs.mean, inputs.variance)

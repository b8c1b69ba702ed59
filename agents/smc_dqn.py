"""SMC-DQN (van der Vaart, Yorke-Smith and Spaan, 2024): sequential Monte Carlo over Q-networks."""

import math
from typing import ClassVar

import torch
from dm_env import specs
from torch.distributions import Distribution

from ..models.module_ensemble import NetworkFactory
from ..samplers import SymplecticEuler
from ..samplers.networks.likelihoods import ExampleFunction, GaussianLikelihood, Likelihood
from ..samplers.prior import GaussianPrior, Prior, as_prior
from ..samplers.state import Keys
from .base import EnsembleAgent
from .config import SMCDQNConfig
from .replay import Dataset, Transition
from .saving.custom_parts import prior_part
from .tabular.config import TabularConfig
from .tabular.dispatch import or_tabular
from .td.posterior import TDModel
from .td.targets import TDTargets

_LIKELIHOOD_SD = 0.01


@or_tabular
class SMCDQN(EnsembleAgent):
    """A particle is a Q-network, its own target network and a weight.

    `network(observation_shape, num_actions)` makes an `nn.Module` to use in place of the built-in MLP. `prior` is a
    `GaussianPrior`, a `LaplacePrior` or a scalar torch distribution. A `likelihood`, or the config of the tabular or
    paper preset, makes this a `TabularSMCDQN`.
    """

    config: SMCDQNConfig
    _config_class = SMCDQNConfig
    _kind = "smc-dqn-2"
    _saved: ClassVar[Keys] = {**EnsembleAgent._saved, "data": "_data", "kernel": "_kernel"}
    _divergence_cure = "lower learning_rate or max_drift, or scale the rewards and observations down"
    _runaway_cure = "lower the discount or learning_rate"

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
        super().__init__(observation_spec, action_spec, config, seed, device, backend, network, weight_prior)
        if prior is not None:
            self._custom_parts["prior"] = prior_part(weight_prior, self.device)
        self._data = Dataset(self._observation_size, self._num_actions)
        self._model = TDModel(
            self._passes,
            weight_prior,
            GaussianLikelihood(_LIKELIHOOD_SD),
            self._data,
            self._rng,
            self._support,
            TDTargets(self._passes, self._data, config.discount),
            config.batch_size,
        )
        self._kernel = SymplecticEuler(
            self._population,
            math.sqrt(config.learning_rate),
            momentum_decay=config.momentum_decay,
            temperature=config.temperature,
            cycle_length=config.target_moves,
            max_drift=config.max_drift * weight_prior.precision**-0.5,
            seed=self._new_seed(),
            backend=self.backend,
        )

    def _learn(self, transition: Transition) -> None:
        self._data.record(transition)
        if self._steps % self.config.update_period:
            return
        self._model.support = self._support
        self._target_parameters.copy_(self._population.particles)
        batches = self._model.minibatches(len(self._data), self.config.target_moves)
        posterior = self._model.posterior(batches, [(1.0, self._target_parameters)])
        self._replace_diverged(self._kernel.move(posterior, posterior.steps))
        self._residuals = posterior.residuals

    def metrics(self) -> dict[str, float]:
        population = self._population
        return super().metrics() | {
            "smc/ess": population.ess,
            "smc/distinct_ancestors": population.distinct_ancestors,
            "smc/resamplings": population.resamplings,
            "smc/particles_replaced": population.replaced,
        }

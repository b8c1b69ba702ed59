"""SMC-DQN, after van der Vaart, Yorke-Smith and Spaan (2024): sequential Monte Carlo over Q-networks.

A particle is a network θ, its target network θ′ and a weight. With the TD targets y = r + discount · max Q_θ′(s′, ·),
the particles follow the posterior p(θ) L(θ; θ′, D), where log L = -Σ (Q_θ(s, a) - y)² / 2σ² over the replay D.
"""

import math
from typing import Any, ClassVar

import numpy as np
import torch
from dm_env import specs
from numpy.typing import NDArray
from torch import Tensor
from torch.distributions import Distribution

from ..models.module.ensemble import NetworkFactory
from ..samplers import DivergenceError, Population, SymplecticEuler, temper
from ..samplers.kernels.base import Kernel, not_finite
from ..samplers.networks.inputs import Inputs
from ..samplers.networks.likelihoods import ExampleFunction, GaussianLikelihood, Likelihood
from ..samplers.networks.stretched import scalar_likelihood
from ..samplers.prior import GaussianPrior, Prior, as_prior
from ..samplers.seeding import seeded_generator
from ..support.errors import InputError
from ..support.state import Keys, State
from .base import ONLY_SLOT, EnsembleAgent
from .budget import Budget
from .cells import Cells
from .config import SMCDQNConfig
from .custom_parts import likelihood_part, prior_part
from .health import SMC_DIVERGENCE_CURE, SMC_RUNAWAY_CURE
from .migrations import SMC_KIND
from .novelty import Novelty
from .replay import GrowingReplay, Transition
from .replay.growing import ScaledTable
from .replay.memory import present_inputs
from .td.model import TDModel
from .td.paths import DataPath, TargetPath
from .td.posterior import TDPosterior
from .td.targets import WIDE_GAP


class SMCDQN(EnsembleAgent):
    """Thompson sampling over weighted Q-networks, which SMC carries from each posterior to the next.

    In acting it adds a bonus for novelty. Where states come back, exact draws on `Cells` act instead. A subclass
    may override `data_pass` (which runs unless `data_moves` is 0, as by default), `target_pass` or `move`.
    docs/guides/smc-dqn.md gives the method.

    Args:
        config: `SMCDQNConfig.paper()` has the published settings, and `SMCDQNConfig(landmarks=0)` has no cells.
        network: `network(observation_shape, num_actions)` makes an `nn.Module` to use in place of the built-in MLP.
        prior: a `GaussianPrior`, a `LaplacePrior` or a scalar torch distribution, for every weight.
        likelihood: `likelihood(q_values, td_targets)` gives log densities, all of shape `[n]` and in the rewards'
            units. Or a `GaussianLikelihood`.
        stretch_likelihood: let the moves widen such a function while the errors are far wider than it expects.
    """

    def _learn(self, transition: Transition) -> None:
        config, model = self.config, self._model
        self._record(transition)
        if len(model.data) - self._rows_learned >= config.period_at(self._steps):
            self._fit_scales()
            self._score_forecasts()
            if config.data_moves:
                self.data_pass()
            self._rows_learned = len(model.data)
            self.target_pass()
            if config.handover_chance:  # else the actor stays as it was when the episode began
                self._actor = self.population.particles[self._member, None].clone()
        if (novelty := self._novelty_in_use) and novelty.is_due(self._steps):
            novelty.learn(self._rng, model.surprises)
        if config.handover_chance and self._rng.random() < config.handover_chance:
            self._acting_member(new_episode=True)

    def data_pass(self) -> None:
        """Take in the new transitions, along p(θ) L(old data) L(new data)^λ."""
        self._temper(DataPath(self._model, self._target_parameters, first_new=self._rows_learned))

    def target_pass(self) -> None:
        """Replace each target network by a copy of its network, along p(θ) L(old θ′)^(1 - λ) L(new θ′)^λ."""
        old, new = self._target_parameters, self._old_target_parameters.copy_(self.population.particles)
        self._old_target_parameters, self._target_parameters = old, new
        self._temper(TargetPath(self._model, old, new))

    def _temper(self, path: DataPath | TargetPath) -> None:
        """From λ = 0 to 1, in stages that reweight, resample and move. Without weights, only move at λ = 1."""
        config = self.config
        if not config.tempers:
            return self._replace_diverged(self.move(path.target(1.0)))
        try:
            report = temper(
                self.population,
                path,
                self.move,
                ess_target=config.ess_target,
                resample_below=config.resample_below,
                max_stages=config.max_stages,
                on_limit="flatten" if config.flatten_weights else "jump",
                separate_clones=self._separate_clones,
            )
        except DivergenceError:
            raise self._divergence_error() from None
        self._report["ess"] = min(stage.ess for stage in report.stages)
        self._report["stages"] += len(report.stages)
        self._report["stage_limit_hits"] += report.hit_stage_limit
        self._report[f"{path.name}_lambda_covered"] = report.covered

    def move(self, posterior: TDPosterior) -> Tensor:
        """Move the networks by `kernel`, one step for each of the posterior's minibatches. Returns which diverged."""
        if type(self.kernel) is SymplecticEuler and posterior.is_one_fit:
            rule = self.kernel.next_rule(posterior, posterior.steps, self._model.prior.precision)
            diverged = posterior.fit(self.population.particles, rule)
        else:
            diverged = self.kernel.move(posterior, posterior.steps)
        self._residuals = posterior.residuals
        if posterior.stretch is not None:
            self._report["likelihood_stretch"] = float(posterior.stretch.nanmedian())
        return diverged

    config: SMCDQNConfig
    kernel: Kernel
    """What moves the networks: a `SymplecticEuler`, unless you put another kernel on `population` in its place."""
    conversion: dict[str, Any] | None = None
    """If it was stored as the former tabular or paper agent: the step at which it became this one, and its settings."""
    _current: ScaledTable
    _model: TDModel
    _old_target_parameters: Tensor
    _rows_learned: int
    _config_class, _kind = SMCDQNConfig, SMC_KIND
    _saved: ClassVar[Keys] = {
        "model": "_model",
        "kernel": "kernel",
        "cells": "_cells",
        "novelty": "_novelty",
        "budget": "_budget",
        "sample_at": "_sample_at",
        "generator": "_generator",
        "rows_learned": "_rows_learned",
        "report": "_report",
        "conversion": "conversion",
    }
    _divergence_cure, _runaway_cure = SMC_DIVERGENCE_CURE, SMC_RUNAWAY_CURE

    def __init__(
        self,
        observation_spec: specs.Array,
        action_spec: specs.DiscreteArray,
        *,
        config: SMCDQNConfig | None = None,
        network: NetworkFactory | None = None,
        prior: Prior | Distribution | None = None,
        likelihood: Likelihood | ExampleFunction | None = None,
        stretch_likelihood: bool = True,
        seed: int = 0,
        device: torch.device | str = "cpu",
        backend: str = "auto",
    ) -> None:
        self.config = config = config or SMCDQNConfig()
        if not isinstance(config, SMCDQNConfig):
            raise InputError(f"{type(self).__name__} takes an SMCDQNConfig, not a {type(config).__name__}")
        weight_prior = GaussianPrior(config.prior_sd) if prior is None else as_prior(prior)
        options = network, weight_prior, config.output_scale, config.fan_in_scaling, config.resampling
        super().__init__(observation_spec, action_spec, config, seed, device, backend, *options)
        if prior is not None:
            self._custom_parts["prior"] = prior_part(weight_prior, self.device)
        td_likelihood: Any = GaussianLikelihood(config.likelihood_sd) if config.likelihood_sd else None
        if likelihood is not None:
            td_likelihood = scalar_likelihood(likelihood, self.device, stretch_likelihood)
            self._custom_parts["likelihood"] = likelihood_part(td_likelihood, self.device)
            self._custom_options["stretch_likelihood"] = bool(stretch_likelihood)

        data = GrowingReplay(self._input_size)
        self._current, self._rows_learned = ScaledTable(data.scaling, 1), 0
        self._model = TDModel(self._network, weight_prior, td_likelihood, data, config, self._rng)
        self._old_target_parameters = self.population.carry(torch.zeros_like(self._target_parameters))
        self.kernel = SymplecticEuler(
            self.population,
            math.sqrt(config.learning_rate),
            momentum_decay=config.momentum_decay,
            temperature=config.temperature,
            cycle_length=config.cycle_length or config.target_moves,
            max_drift=config.max_drift * weight_prior.precision**-0.5,
            seed=self._new_seed(),
            backend=self.backend,
        )
        self._generator = seeded_generator(own_seed := self._new_seed(), "jitter", self.device)
        self._cells = Cells(data, self._num_actions, config, self._rng, own_seed) if config.landmarks else None
        self._budget, self._novelty, self._sample_at = Budget(), None, 0
        if config.novelty_scale:
            present = present_inputs(self._input_size, config.memory)
            self._novelty = Novelty(data, present, self._num_actions, own_seed)
        self._report = {"data_lambda_covered": 0.0, "target_lambda_covered": 0.0}
        if config.tempers:
            self._report |= {"stages": 0.0, "stage_limit_hits": 0.0}

    @property
    def population(self) -> Population:
        """The networks' parameters `[K, P]` and their weights. Target networks follow them through resampling."""
        return self._population

    def metrics(self) -> dict[str, float]:
        """The latest diagnostics, by TensorBoard tag."""
        population = self.population
        smc = self._report | {
            "ess": min(population.ess, self._report.get("ess", math.inf)),
            "distinct_ancestors": population.distinct_ancestors,
            "resamplings": population.resamplings,
            "particles_replaced": population.replaced,
        }
        scales = {"optimism": self._budget.optimism} | (self._cells.metrics() if self._cells else {})
        if error_sd := self._model.errors.sd:
            scales["network_error"] = self._unit * error_sd
        tagged = {"smc": smc, "scales": scales}
        return super().metrics() | {f"{group}/{key}": value for group in tagged for key, value in tagged[group].items()}

    def own_update(self) -> list[str]:
        methods = {name: getattr(self, name) for name in ("data_pass", "target_pass", "move")}
        own = [each for name, each in methods.items() if getattr(each, "__func__", None) is not getattr(SMCDQN, name)]
        own += [] if type(self.kernel) is SymplecticEuler else [self.kernel]
        return [getattr(each, "__qualname__", type(each).__qualname__) for each in own]

    def capture_state(self) -> State:
        return super().capture_state() | {"kernel_class": type(self.kernel).__qualname__}

    def restore_state(self, state: State) -> None:
        if state["kernel_class"] != type(self.kernel).__qualname__:  # whose state means nothing to this one
            state = state | {"kernel": self.kernel.capture_state()}
        if self._novelty and state["novelty"] is None:  # stored before it had any
            state = state | {"novelty": self._novelty.capture_state()}
        super().restore_state(state)
        self._model.value_range.clear()
        self._model.value_range.fit(min(self._rows_learned, len(self._model.data)))

    def kept_replay(self) -> GrowingReplay:
        return self._model.data

    @property
    def _acting_cells(self) -> Cells | None:
        return self._cells if self._cells and self._cells.act else None

    @property
    def _novelty_in_use(self) -> Novelty | None:
        """The cells explore by themselves. Where each episode is one step, so does Thompson sampling."""
        idle = self._acting_cells or not self._budget.optimism or self._model.value_range.longest_episode < 2
        return None if idle else self._novelty

    @property
    def _cells_in_use(self) -> Cells | None:
        """Once a world has outgrown its cells, the agent is one without them."""
        return None if self._cells is None or self._cells.is_outgrown else self._cells

    @property
    def _unit(self) -> float:
        return self._model.targets.unit

    def _record(self, transition: Transition) -> None:
        row = self._model.data.record(transition)
        if cells := self._cells_in_use:
            cells.record(transition, row)
        else:  # the cells measure what they take in
            self._model.data.measure(row)

    def _fit_scales(self) -> None:
        """All that must then stay fixed through the two passes."""
        model, data = self._model, self._model.data
        model.support = self._support
        model.fit_unit(self.population.particles, self._target_parameters)
        sizes = model.value_range
        self._budget.fit(max(sizes.peak, sizes.largest_reward if self._acting_cells else 0), len(data))
        if isinstance(model.likelihood, GaussianLikelihood):  # a user's function is owed the values themselves
            model.targets.fit_widening(self._budget.optimism, len(data) - self._rows_learned)
        # A user's network gets the observations as they are, and the CNN scales them by channel.
        rescale = self.config.scale_inputs and "network" not in self._custom_parts and not self._patches
        if len(data) >= self._sample_at and (rescale or self._novelty):
            self._sample_at, sample = int(1.1 * len(data)), data.sample(self._rng)
            data.moments.sample(sample)
            if rescale:
                data.fit_inputs(sample)
            if self._novelty:
                self._novelty.fit_inputs(sample)

    def _score_forecasts(self) -> None:
        """Before anything has learnt from the new steps, see how well it foretold them."""
        config, model, population = self.config, self._model, self.population
        # Once updates have slowed, a minibatch stands for the new steps.
        order = self._rng.permutation(len(model.data) - self._rows_learned)
        forecast = model.forecast(population.particles, self._rows_learned + order)
        if cells := self._cells_in_use:
            bound = model.value_range.largest_reward * model.value_range.horizon or 1.0
            cells.update(order[: config.batch_size], forecast.values, bound, self._budget.optimism)
        if config.tempers:
            self._report["stages"] = 0
        elif config.reweight:
            population.reweight(forecast.log_weights)
            self._report |= {"ess": population.ess, "data_lambda_covered": 1.0}
            if population.needs_resampling(config.resample_below):
                self._replace_diverged(not_finite(population.particles))  # or they would go without a word
                self._separate_clones(population.resample())

    def _separate_clones(self, clones: Tensor) -> None:
        """Mix prior noise into their first layers, since Langevin moves are slow where the data leave them free.

        The likelihood ignores the weights of inputs never seen, so redrawing those is an exact Gibbs step.
        """
        network, prior, jitter = self._network, self._model.prior, self.config.clone_jitter
        if (rows := network.input_rows(self.population.particles)) is not None:
            for inputs, fraction in (~self._seen_inputs, 1.0), (self._seen_inputs, jitter):
                if fraction and inputs.any():
                    where = clones[:, None], torch.from_numpy(inputs.nonzero()[0])
                    rows[where] = prior.refreshed(rows[where], fraction, self._generator)
        elif jitter and (weights := network.first_weights(self.population.particles)) is not None:
            weights[clones] = prior.refreshed(weights[clones], jitter, self._generator)

    def _action_values(self, actor: Tensor) -> list[float]:
        """What the actor maximises. What that forgoes of the estimates is charged to the budget."""
        cells, novelty, sizes = self._acting_cells, self._novelty_in_use, self._model.value_range
        if cells:
            values, estimates = cells.action_values(self._member, self._current.unscaled(0))
        elif novelty:
            top, widening = max(outputs := super()._action_values(actor)), self._model.targets.widening
            estimates = [self._unit * (q + widening * min(top - q, WIDE_GAP)) for q in outputs]
        else:
            return super()._action_values(actor)
        barred = self._reader.barred
        allowed = range(len(estimates)) if barred is None else np.flatnonzero(~barred).tolist()
        best = max(estimates[each] for each in allowed)
        if novelty:
            # Values go on past a time limit, and may so be far above any episode's return.
            scale = self.config.novelty_scale * self._budget.optimism * max(sizes.peak or self._unit, abs(best))
            values = novelty.optimistic(self._current.raw(ONLY_SLOT), estimates, best, scale)
        self._budget.charge(best, estimates[max(allowed, key=values.__getitem__)], None if cells else sizes.gain_rate)
        return values

    def _all_values(self, observations: NDArray[np.float32]) -> NDArray[np.float32]:
        if cells := self._acting_cells:
            return cells.q_values(observations)[None].repeat(len(self.population), 0)
        outputs = super()._all_values(np.asarray(self._model.data.scaling(Inputs(observations)).values))
        return self._model.targets.values(torch.from_numpy(outputs), self._unit).numpy()

    def _prior_size(self) -> float:
        """The first values are of unscaled inputs, and say nothing about those of scaled ones."""
        return 1.0 if self.config.scale_inputs and "network" not in self._custom_parts else super()._prior_size()

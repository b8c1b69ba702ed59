"""Bootstrapped DQN (Osband et al., 2016) with randomised prior functions (Osband et al., 2018)."""

import math
from typing import ClassVar

import numpy as np
import torch
from dm_env import specs

from ..models.module.ensemble import NetworkFactory
from ..samplers.backend import Integers
from ..samplers.kernels.adam import Adam
from ..samplers.networks.inputs import Array, Inputs, on_host
from ..samplers.small_products import scaled_copy
from ..support.errors import InputError
from ..support.state import Keys
from ..support.timesteps import Barred
from .base import EnsembleAgent
from .config import BootDQNConfig, DQNConfig
from .fused_update import fused_update
from .health import DQN_DIVERGENCE_CURE, DQN_RUNAWAY_CURE, dqn_prior_size
from .replay import Observation, Replay, Transition

_PRIOR_BATCH = 32

USUAL_NORM = 1.5
"""Of the observations that the learning rate and the prior scale suit."""
SLOWDOWN = 8
"""Of the copies to the target networks, while targets are clipped: values then chase their own errors."""
LEAST_DECAY = 1e-9
"""Stands for 1 - discount where that is 0."""


class BootDQN(EnsembleAgent):
    """Each member does Q-learning on Q + prior_scale · (its fixed prior network), on one shared minibatch.

    `BootDQNConfig.paper()` holds the published settings, and `BootDQNConfig(prior_scale=0)` drops the priors.
    `network(observation_shape, num_actions)` makes an `nn.Module` to use in place of the built-in MLP. It is called
    once for each member and each prior network.
    """

    config: BootDQNConfig
    _config_class: ClassVar[type[BootDQNConfig]] = BootDQNConfig
    _kind = "BootDQNConfig"
    _saved: ClassVar[Keys] = {
        name: f"_{name}" for name in ("optimizer", "replay", "without_priors", "output_unit", "value_limit")
    }
    _divergence_cure, _runaway_cure = DQN_DIVERGENCE_CURE, DQN_RUNAWAY_CURE

    def __init__(
        self,
        observation_spec: specs.Array,
        action_spec: specs.DiscreteArray,
        *,
        config: BootDQNConfig | None = None,
        network: NetworkFactory | None = None,
        seed: int = 0,
        device: torch.device | str = "cpu",
        backend: str = "auto",
    ) -> None:
        self.config = config = config or self._config_class()
        if isinstance(config, DQNConfig) != (self._config_class is DQNConfig):
            raise InputError(f"{type(self).__name__} takes a {self._kind}, not a {type(config).__name__}")
        super().__init__(observation_spec, action_spec, config, seed, device, backend, network)
        self._optimizer = Adam(
            self._population, config.learning_rate, (config.adam_beta1, config.adam_beta2), self.backend
        )
        members = config.ensemble_size
        # What never changes about a transition is computed once, when it is stored.
        extras: dict[str, tuple[int, ...]]
        extras = {"offset": (members,), "weight": (members,), "next_prior": (members, self._num_actions)}
        # The CNN's inputs follow their range so far, and so do its priors' values.
        self._priors_change = bool(self._patches and config.prior_scale)
        extras |= {"noisy_reward": (members,), "is_stale": ()} if self._priors_change else {}
        self._replay = Replay(self._input_size, config.replay_capacity, extras)
        self._without_priors: list[int] = []
        self._output_unit = 1.0
        # In that unit. Values up to 1 are always allowed, or the priors could not draw it to a reward not yet seen.
        self._value_limit = 1.0 if config.clip_targets else math.inf

    def kept_replay(self) -> Replay:
        return self._replay

    @property
    def _unit(self) -> float:
        return self._output_unit

    def _learn(self, transition: Transition) -> None:
        if self._steps == 1 and self.config.shrink_outputs and not self._custom_parts:
            self._output_unit = self._unit_for(transition.observation)
        self._store(transition)
        if (rows := self._sample_rows()) is not None:
            self._end_update(*self._fit(rows))

    def _on_new_scale(self) -> None:
        if self._priors_change:
            self._replay.fields["is_stale"].fill(1)

    def _unit_for(self, observation: Observation) -> float:
        """The priors, and the jitter from Adam's steps, grow with the inputs. A target's maximum adds them up."""
        sizes = np.abs(observation.values, dtype=float)
        if self._patches and sizes.any():  # the CNN brings its inputs within ±1
            sizes /= sizes.max()
        return USUAL_NORM / max(USUAL_NORM, float(np.linalg.norm(sizes)))

    def _fit(self, rows: Integers) -> tuple[Array, bool]:
        """One step of Adam on this minibatch. Returns its residuals `[K, B]`, and whether a target was clipped."""
        replay, network, discount, limit = self._replay, self._network, self.config.discount, self._value_limit
        fused = fused_update(
            network, self._optimizer, self._support, self._target_parameters, replay, rows, discount, limit
        )
        if fused is not None:
            return fused
        fields, parameters = replay.fields, self._ensemble.parameters
        offsets, weights = (fields[name][rows].T.copy() for name in ("offset", "weight"))
        next_observations, next_priors = replay.next_observations.take(rows), fields["next_prior"].take(rows, 0)
        next_values = network.highest_output(self._target_parameters, next_observations, next_priors)
        discounts = network.place(discount * fields["discount"].take(rows), parameters)
        with np.errstate(all="ignore"):  # a diverged member is reported below
            targets = network.place(offsets, parameters) + discounts * next_values.clip(-limit, limit)
        fit = fields["action"].take(rows), targets, weights, self._optimizer.gradient
        residuals = network.add_fit_gradient(parameters, replay.observations.take(rows), *fit)
        self._optimizer.step(self._support)
        return residuals, bool((((next_values > limit) | (next_values < -limit)) & (discounts > 0)).any())

    def _sample_rows(self) -> Integers | None:
        """A minibatch, if an update is due."""
        config, stored = self.config, len(self._replay)
        if stored < config.min_replay_size or self._steps % config.update_period:
            return None
        rows = (self._rng.random(config.batch_size) * stored).astype(np.int64)  # faster than integers()
        if self._priors_change:
            fields = self._replay.fields
            stale = rows[fields["is_stale"][rows] > 0]
            fields["offset"][stale], fields["is_stale"][stale] = fields["noisy_reward"][stale], 0
            self._without_priors = sorted({*self._without_priors, *stale.tolist()})
        if not set(self._without_priors).isdisjoint(rows.tolist()):
            self._add_priors()
        return rows

    def _end_update(self, residuals: Array, clipped: bool) -> None:
        self._residuals = residuals
        slowdown = SLOWDOWN if clipped and self._value_limit > 1 else 1  # at 1, it clips the priors' mere guesses
        if self._optimizer.steps % (self.config.target_update_period * slowdown) == 0:
            finite = np.isfinite(on_host(residuals))
            if not finite.all():
                # A replaced member keeps its own prior network, masks and noise, which set the clone apart again.
                self._replace_diverged(torch.from_numpy(~finite.all(-1)))
            parameters, targets = self._ensemble.parameters, self._target_parameters
            if self.backend == "numba":  # the rows of unseen inputs have never moved
                scaled_copy(parameters.numpy(), 1.0, self._support.spans, targets.numpy())
            else:
                targets.copy_(parameters)

    def _prior_size(self) -> float:
        priors = np.zeros(0, np.float32)
        if self._prior_parameters is not None:
            priors = on_host(self._network.forward(self._prior_parameters, Inputs(self._recent_observation()[None])))
        return dqn_prior_size(
            self._value_check.initial_size, self.config.reward_noise, self.config.prior_scale * priors
        )

    def _store(self, transition: Transition) -> int:
        """The trainable network's TD target is offset + discount · max(its target network's Q + next_prior).

        `next_prior` is -∞ for an action that is left out, and the maximum is clipped to ± `_value_limit`.
        """
        config, row, fields = self.config, self._replay.add(transition), self._replay.fields
        reward, left_out = transition.reward / self._unit, self._left_out(transition)
        fields["offset"][row] = reward
        fields["weight"][row] = 2 / config.batch_size  # the loss is the mean squared error
        fields["next_prior"][row] = 0 if left_out is None else np.where(left_out, -np.inf, 0)
        # No return is larger than that of the best or worst step, taken for ever. One that ends the return counts once.
        decay = max(1 - config.discount * transition.discount, LEAST_DECAY)
        self._value_limit = max(self._value_limit, abs(reward) / decay)
        if config.reward_noise:
            fields["offset"][row] += self._rng.normal(0, config.reward_noise / self._unit, config.ensemble_size)
        if config.mask_probability < 1:
            fields["weight"][row] *= self._rng.random(config.ensemble_size) < config.mask_probability
        if self._priors_change:
            fields["noisy_reward"][row], fields["is_stale"][row] = fields["offset"][row], 0
        if self._prior_parameters is not None:
            self._without_priors.append(row)
            if len(self._without_priors) == min(_PRIOR_BATCH, config.replay_capacity):
                self._add_priors()
        return row

    def _left_out(self, transition: Transition) -> Barred:
        """The next actions that a target ignores. The consistent Bellman operator is from Bellemare et al. (2016).

        Under the plain one, an action that does nothing is worth nearly as much as the best, and noise makes it more.
        """
        barred = transition.next_barred
        may_repeat = self.config.consistent_targets and (barred is None or not barred[transition.action])
        if may_repeat and transition.observation.equals(transition.next_observation):
            return np.asarray(np.arange(self._num_actions) != transition.action)
        return barred

    def _add_priors(self) -> None:
        """Rows wait for their priors until one of them is sampled, since a batch costs little more than one row."""
        assert self._prior_parameters is not None
        replay, rows = self._replay, np.array(self._without_priors)
        priors, next_priors = (
            self.config.prior_scale * on_host(self._network.forward(self._prior_parameters, table.take(rows)))
            for table in (replay.observations, replay.next_observations)
        )
        replay.fields["offset"][rows] -= priors[:, np.arange(len(rows)), replay.fields["action"][rows]].T
        barred = replay.fields["next_prior"][rows] == -np.inf
        replay.fields["next_prior"][rows] = np.where(barred, -np.inf, next_priors.swapaxes(0, 1))
        self._without_priors = []

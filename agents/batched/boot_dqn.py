"""`BootDQN` and `DQN`, for R runs."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ...models.mlp.network import Fits
from ...samplers.kernels.adam import AdamRule, bias_corrected
from ...samplers.kernels.counter import as_index, as_normal, as_uniform, words
from ...samplers.networks.inputs import Inputs
from ...support.state import State
from ..boot_dqn import LEAST_DECAY, SLOWDOWN, USUAL_NORM
from ..config import BootDQNConfig, DQNConfig
from ..health import DQN_DIVERGENCE_CURE, DQN_RUNAWAY_CURE, dqn_prior_size
from .learner import AS_ONE, Learner
from .replay import BatchedReplay, Transitions
from .tensors import assign, host_copy, stacked


class BootDQNLearner(Learner):
    """A member's TD target is offset + discount · max(its target network's Q + next_prior), as in `BootDQN`."""

    _divergence_cure, _runaway_cure = DQN_DIVERGENCE_CURE, DQN_RUNAWAY_CURE

    def __init__(self, config: BootDQNConfig, states: Sequence[State], device: torch.device) -> None:
        super().__init__(config, states, device)
        self._config, self.update_period = config, config.update_period
        self.updates_at_every_step = config.update_period == 1
        self._priors = stacked((state["prior_parameters"] for state in states), device) if config.prior_scale else None
        mean, square, self._updates = (
            stacked((state["optimizer"][key] for state in states), device) for key in ("mean", "square", "steps")
        )
        self._mean, self._square = self._carry(mean), self._carry(square)
        self._unit, self._limit = (
            stacked((float(state[key]) for state in states), device) for key in ("output_unit", "value_limit")
        )
        self._actions = torch.arange(self.num_actions, device=device)
        self._storing_keys, self._sampling_keys = self._keys("storing"), self._keys("sampling")
        self.replay = BatchedReplay([state["replay"] for state in states], self.size, config.replay_capacity, device)
        for run, state in enumerate(states):
            if state["without_priors"]:
                self._add_priors(run, torch.tensor(state["without_priors"], device=device))

    def state(self, run: int) -> State:
        mean, square = host_copy(self._mean[run]), host_copy(self._square[run])
        return super().state(run) | {
            "prior_parameters": None if self._priors is None else host_copy(self._priors[run]),
            "optimizer": {"mean": mean, "square": square, "steps": int(self._updates[run])},
            "without_priors": [],
            "output_unit": float(self._unit[run]),
            "value_limit": float(self._limit[run]),
        }

    def _actor_values(self, observation: Tensor, hands_over: Tensor) -> Tensor:
        networks = [each[self.runs, self._member] for each in (self._parameters, self._priors) if each is not None]
        assign(self._actors, hands_over, torch.stack(networks, 1))
        outputs = self._outputs(self._actors, observation[:, None])[:, :, 0]
        return outputs[:, 0].add(outputs[:, -1], alpha=self._config.prior_scale)

    def _store(self, new: Transitions) -> Tensor:
        config = self._config
        if config.shrink_outputs:
            norm = torch.linalg.vector_norm(new.observation, dim=-1, dtype=torch.float64)
            assign(self._unit, new.active & (self.steps == 1), USUAL_NORM / norm.clamp(min=USUAL_NORM))
        reward = new.reward / self._unit
        decay = (1 - config.discount * new.discount.double()).clamp(min=LEAST_DECAY)
        assign(self._limit, new.active, self._limit.maximum(reward.abs() / decay))
        offset = reward.float()[:, None]
        weight = torch.full_like(offset, 2 / config.batch_size)  # the loss is the mean squared error
        if config.reward_noise or config.mask_probability < 1:
            noise, masks = words(self._storing_keys, self.steps, 2 * config.ensemble_size).chunk(2, -1)
            offset = offset + (config.reward_noise / self._unit).float()[:, None] * as_normal(noise)
            weight = weight * (as_uniform(masks) < config.mask_probability)
        both = self.replay.as_stored(new)
        priors, next_priors = self._prior_values(both).unbind(2)
        next_priors = next_priors.masked_fill(self._left_out(new)[:, None], -math.inf)
        self.replay.add(
            new, both, offset=offset - priors[self.runs, :, new.action], weight=weight, next_prior=next_priors
        )
        return (self.steps % config.update_period == 0) & (self.replay.sizes >= config.min_replay_size)

    def _left_out(self, new: Transitions) -> Tensor:
        if not self._config.consistent_targets:
            return new.next_barred
        repeats = (new.observation == new.next_observation).all(-1) & ~new.next_barred[self.runs, new.action]
        return torch.where(repeats[:, None], self._actions != new.action[:, None], new.next_barred)

    def _learn(self) -> tuple[Tensor, Tensor]:
        config, replay = self._config, self.replay
        batch = replay.take(as_index(words(self._sampling_keys, self.steps, config.batch_size), replay.sizes[:, None]))
        next_values = self._outputs(self._targets, batch["next_observations"]).add_(batch["next_prior"].transpose(1, 2))
        limit = self._limit.float()[:, None, None]
        best, discounts = next_values.amax(-1), batch["discount"][:, None]
        clipped = ((best.abs() > limit) & (limit > 1) & (config.discount * discounts > 0)).flatten(1).any(-1)
        targets = batch["offset"].mT.addcmul(discounts, best.clamp(-limit, limit), value=config.discount)
        count, betas = self._updates.add_(self.due), (config.adam_beta1, config.adam_beta2)
        rate, epsilon = bias_corrected(config.learning_rate, betas, count.clamp(min=1).double()[:, None])
        renews = self.due & (count % (config.target_update_period * torch.where(clipped, SLOWDOWN, 1)) == 0)
        adam = AdamRule(self.due, self._mean, self._square, rate.float(), epsilon.float(), betas, self._targets, renews)
        fits = Fits(
            batch["observations"].take(AS_ONE), *(x[AS_ONE] for x in (batch["action"], targets, batch["weight"].mT))
        )
        residuals = self._network.fit(self._parameters, fits, adam)[:, 0]
        return residuals, renews[:, None] & ~(residuals.abs().amax(-1) < math.inf)

    def _prior_values(self, observations: Inputs, runs: int | slice = slice(None)) -> Tensor:
        """`[R, K, B, actions]`, or one run's. They broadcast over the members if there are no prior networks."""
        if self._priors is None:
            return self._mean.new_zeros(*observations.values.shape[:-1], self.num_actions).unsqueeze(-3)
        return self._config.prior_scale * self._outputs(self._priors[runs], observations)

    def _add_priors(self, run: int, rows: Tensor) -> None:
        """To the rows that `BootDQN` has left waiting for them."""
        batch, tables = self.replay.take(rows, run), self.replay.tables
        priors, next_priors = (self._prior_values(batch[name], run) for name in ("observations", "next_observations"))
        tables["offset"][run, rows] -= priors[:, range(len(rows)), batch["action"]].T
        tables["next_prior"][run, rows] += next_priors.transpose(0, 1)

    def _values(self, run: int) -> Tensor:
        latest = Inputs(self._latest[run, None])
        return self._unit[run] * (self._outputs(self._parameters[run], latest) + self._prior_values(latest, run))[:, 0]

    def _prior_size(self, run: int) -> float:
        priors = host_copy(self._prior_values(Inputs(self._latest[run, None]), run))
        return dqn_prior_size(float(self._initial_size[run]), self._config.reward_noise, priors)


class DQNLearner(BootDQNLearner):
    _config: DQNConfig

    def state(self, run: int) -> State:
        return super().state(run) | {"actor": None}

    def _actor_values(self, observation: Tensor, hands_over: Tensor) -> Tensor:
        """Of the network as it is now, where an ensemble keeps a copy for the episode."""
        return self._outputs(self._parameters, observation[:, None])[:, 0, 0]

    def _choices(self, best: Tensor, barred: Tensor, chance: Tensor) -> Tensor:
        return torch.where(chance[:, None] < self._config.epsilon, ~barred, best)

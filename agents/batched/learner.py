"""What any ensemble agent needs, for R runs: acting, pausing, replacing diverged members, and its saved state."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...models.mlp.forms import mlp_on
from ...samplers import Population
from ...samplers.kernels.counter import as_uniform, keys_for, words
from ...samplers.networks.inputs import Inputs
from ...support.state import State
from ..config import EnsembleConfig
from ..health import CHECK_PERIOD, ValueCheck, divergence_error, replace_diverged, value_metrics
from ..replay import Observation, read_observation
from ..replay.reader import check_reward
from .replay import BatchedReplay, Transitions
from .tensors import assign, host_copy, stacked

PAUSED = -1
"""The action of a run that takes no step."""

AS_ONE = slice(None), None
"""Gives `[R, ...]` an axis of length 1, for its members or its minibatches."""

_HOST_ONLY = "made_with", "rng", "current", "memory"


class Learner(ABC):
    """R agents as one. `act`, `record` and `update` never read from the device, and are the same operations for any R.

    A run pauses while its update is `due`, so that all update together, and none depends on when that is. It also
    pauses while members are marked as `diverged`, until `check` has replaced them, and for good after a reward that is
    not finite.
    """

    replay: BatchedReplay
    update_period: int
    updates_at_every_step = False
    """Whether `update` is all the `due_work`, and follows each step."""
    _handover_chance = 0.0
    _unit: Tensor
    """`[R]`: the value that an output of 1 stands for."""
    _divergence_cure: str
    _runaway_cure: str

    def __init__(self, config: EnsembleConfig, states: Sequence[State], device: torch.device) -> None:
        self.device, self._discount = device, config.discount
        self.size, self.num_actions = len(states[0]["seen_inputs"]), states[0]["made_with"]["num_actions"]
        sizes = self.size, *config.hidden_sizes, self.num_actions
        self._network = mlp_on(device, sizes, [1.0] * (len(sizes) - 1), config.negative_slope, tf32=True)
        self._host_only = [{key: state[key] for key in _HOST_ONLY if key in state} for state in states]
        self.runs, self._members = (torch.arange(count, device=device) for count in (len(states), config.ensemble_size))

        self._parameters = stacked((state["population"]["particles"] for state in states), device)
        self._targets, self.steps, self._member, self._seen_inputs = (
            stacked((state[key] for state in states), device)
            for key in ("target_parameters", "steps", "member", "seen_inputs")
        )
        # A population is a view of one run's rows, through which its members are replaced.
        self._populations = [Population(parameters) for parameters in self._parameters]
        for population, state in zip(self._populations, states, strict=True):
            population.restore_state(state["population"])
        self._carry(self._targets)
        actor = (1 + (states[0]["prior_parameters"] is not None), self._parameters.shape[-1])
        self._actors, self._has_actor = self._optional([state["actor"] for state in states], actor)
        residuals = config.ensemble_size, states[0]["made_with"]["config"]["batch_size"]
        self._residuals, self._has_residuals = self._optional([state["residuals"] for state in states], residuals)

        checks = [state["value_check"] for state in states]
        seen = [check["observation"] and Observation(**check["observation"]).dense(self.size) for check in checks]
        self._latest, _ = self._optional(seen, (self.size,))
        self._initial_size = stacked((check["initial_size"] or 0.0 for check in checks), device)
        self._largest_reward = stacked((float(check["largest_reward"]) for check in checks), device)
        self._warned = [check["warned"] for check in checks]
        self._checks = self.steps // CHECK_PERIOD

        self.due = torch.zeros_like(self._has_actor)
        self.diverged = self.due.new_zeros(len(states), config.ensemble_size)
        self._acting_keys = self._keys("acting")

    @property
    def needs_check(self) -> Tensor:
        return self.diverged.any(-1) | ~(self._largest_reward < math.inf)

    def act(self, observation: Tensor, first: Tensor, barred: Tensor, active: Tensor) -> Tensor:
        """`[R]`: the acting member's greedy action, with ties broken at random. An episode draws its member."""
        ready = active & ~(self.due | self.needs_check)
        drawn = as_uniform(words(self._acting_keys, self.steps, 2 + self.num_actions))
        hands_over = ready & (first | ~self._has_actor | (drawn[:, 1] < self._handover_chance))
        assign(self._member, hands_over, self._drawn_member(drawn[:, 0].double()))
        self._has_actor |= ready
        values = self._actor_values(observation, hands_over)
        size = values.abs().amax(-1)
        assign(self._initial_size, self.steps == 0, size)
        assign(self._latest, ready, observation)
        failed = ready & ~(size < math.inf)
        self.diverged |= failed[:, None] & (self._members == self._member[:, None])
        values = values.masked_fill(barred, -math.inf)
        choices = self._choices(values == values.amax(-1, keepdim=True), barred, drawn[:, 1])
        return (drawn[:, 2:] * choices).argmax(-1).masked_fill_(failed | ~ready, PAUSED)

    def record(self, new: Transitions) -> None:
        self.steps += new.active
        self._seen_inputs |= new.observation.logical_and(new.active[:, None])
        assign(self._largest_reward, new.active, self._largest_reward.maximum(new.reward.abs()))
        self.due |= new.active & self._store(new)

    def due_work(self) -> Iterator[Callable[[], None]]:
        """The methods that bring every run that is `due` up to date. Between them, it may read from the device."""
        yield self.update

    def update(self) -> None:
        """Of the runs that are due."""
        residuals, diverged = self._learn()
        assign(self._residuals, self.due, residuals)
        self._has_residuals |= self.due
        self.diverged |= diverged & self.due[:, None]
        self.due.zero_()

    def unchecked(self) -> list[int]:
        """The runs for which `check` has work."""
        return (self.needs_check | (self._checks < self.steps // CHECK_PERIOD)).nonzero().flatten().tolist()

    def check(self, run: int) -> None:
        """Replace the run's diverged members, or raise `DivergenceError`. Now and then, check its values' size."""
        step = int(self.steps[run])
        check_reward(float(self._largest_reward[run]), step)
        if self.diverged[run].any():
            diverged = self.diverged[run] | ~self._values(run).isfinite().all(-1)
            replace_diverged(self._populations[run], diverged.cpu(), step, self._divergence_cure)
            if not self._values(run).isfinite().all():  # as when the observation overflows a prior network
                raise divergence_error(step, self._divergence_cure)
            self.diverged[run] = self._has_actor[run] = False
        if self._checks[run] < step // CHECK_PERIOD and not self._warned[run]:
            check = ValueCheck(self._discount)
            check.restore_state(self._value_check(run))
            check.check(host_copy(self._values(run).double()), self._prior_size(run), 1.0, step, self._runaway_cure)
            self._warned[run] = check.warned
        self._checks[run] = step // CHECK_PERIOD

    def metrics(self, run: int) -> dict[str, float]:
        metrics = value_metrics(host_copy(self._values(run).double())) if self.steps[run] else {}
        if self._has_residuals[run]:
            metrics["losses/td_loss"] = float((self._unit[run] * self._residuals[run].double()).square().mean())
        return metrics

    def state(self, run: int) -> State:
        """In the checkpoint's format, which has no place for an update that is due, or for marks of divergence."""
        return self._host_only[run] | {
            "population": self._populations[run].capture_state(),
            "target_parameters": host_copy(self._targets[run]),
            "steps": int(self.steps[run]),
            "seen_inputs": host_copy(self._seen_inputs[run]),
            "member": int(self._member[run]),
            "actor": host_copy(self._actors[run]) if self._has_actor[run] else None,
            "residuals": host_copy(self._residuals[run]) if self._has_residuals[run] else None,
            "value_check": self._value_check(run),
            "replay": self.replay.state(run),
        }

    def _value_check(self, run: int) -> State:
        step = int(self.steps[run])
        return {
            "largest_reward": float(self._largest_reward[run]),
            "initial_size": float(self._initial_size[run]) if step else None,
            "warned": self._warned[run],
            "observation": read_observation(host_copy(self._latest[run]), self.size, step)._asdict() if step else None,
        }

    def _optional(self, rows: list[Any], shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        """The rows, with zeros for None, and which were given."""
        filled = (np.zeros(shape, np.float32) if row is None else row for row in rows)
        return stacked(filled, self.device), stacked((row is not None for row in rows), self.device)

    def _carry(self, state: Tensor) -> Tensor:
        """A clone takes its rows of `state` `[R, K, ...]` along."""
        for population, rows in zip(self._populations, state, strict=True):
            population.carry(rows)
        return state

    def _keys(self, purpose: str) -> Tensor:
        return keys_for([(state["made_with"]["seed"], purpose) for state in self._host_only], self.device)

    def _outputs(self, parameters: Tensor, observations: Tensor | Inputs) -> Tensor:
        """`[..., K, B, actions]`, for `parameters` `[..., K, P]` and `observations` `[..., B, D]`."""
        inputs = observations if isinstance(observations, Inputs) else Inputs(observations)
        return torch.as_tensor(
            self._network.forward(parameters, inputs.take(AS_ONE) if parameters.ndim > 2 else inputs)
        )

    def _drawn_member(self, chance: Tensor) -> Tensor:
        return (chance * len(self._members)).long()

    def _choices(self, best: Tensor, barred: Tensor, chance: Tensor) -> Tensor:
        """Marks the actions of which one is taken at random."""
        return best

    @abstractmethod
    def _actor_values(self, observation: Tensor, hands_over: Tensor) -> Tensor:
        """`[R, actions]`. A run that `hands_over` first copies its new member to `_actors`."""

    @abstractmethod
    def _store(self, new: Transitions) -> Tensor:
        """Returns whether each run should now update."""

    @abstractmethod
    def _learn(self) -> tuple[Tensor, Tensor]:
        """Returns the residuals `[R, K, B]`, and which members have diverged."""

    @abstractmethod
    def _values(self, run: int) -> Tensor:
        """`[K, actions]`, at the latest observation that the run acted on."""

    @abstractmethod
    def _prior_size(self, run: int) -> float:
        """How large a value the prior alone can explain."""

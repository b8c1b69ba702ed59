"""What both agents share: checked timesteps, and one member acting greedily for a whole episode."""

import math
from abc import abstractmethod
from typing import Any

import dm_env
import numpy as np
import torch
from bsuite.baselines.base import Agent
from dm_env import specs

from ..models import EnsembleMLP
from ..models.inputs import Array, on_host
from ..samplers import DivergenceError, Population
from ..samplers.target import Support
from .config import EnsembleConfig
from .observations import Observation, ObservationTable, read_observation
from .replay import Transition

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_ONLY_SLOT = np.zeros(1, np.int64)


def check_device(name: torch.device | str) -> torch.device:
    """The device, or a `ValueError` if it is not at hand."""
    try:
        device = torch.device(name)
    except RuntimeError:
        raise ValueError(f"unknown device {name!r}: use cpu, cuda or cuda:N") from None
    if device.type != "cpu":
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        found = torch.accelerator.device_count() if accelerator and accelerator.type == device.type else 0
        if (device.index or 0) >= found:
            raise ValueError(f"device {device} is not available (torch finds {found} such GPUs): use device cpu")
    return device


class EnsembleAgent(Agent):  # type: ignore[misc]
    """Thompson sampling over an ensemble of Q-networks. Subclasses say how the ensemble learns."""

    config: EnsembleConfig
    _divergence_cure: str

    def __init__(
        self,
        observation_spec: specs.Array,
        action_spec: specs.DiscreteArray,
        config: EnsembleConfig,
        seed: int,
        device: torch.device | str,
        backend: str,
        **network_options: Any,
    ) -> None:
        if not isinstance(observation_spec, specs.Array) or not isinstance(action_spec, specs.DiscreteArray):
            raise ValueError(
                "the agent needs one array as its observation spec, and a DiscreteArray as its action spec"
            )
        if seed < 0:
            raise ValueError(f"seed must be at least 0, not {seed}")
        self.seed = int(seed)
        self.device = check_device(device)
        self._rng = np.random.default_rng(seed)
        self._observation_size = math.prod(observation_spec.shape)
        self._num_actions = int(action_spec.num_values)
        self._network = EnsembleMLP(
            (self._observation_size, *config.hidden_sizes, self._num_actions),
            config.ensemble_size,
            negative_slope=config.negative_slope,
            seed=self._new_seed(),
            device=self.device,
            backend=backend,
            **network_options,
        )
        self._passes = self._network.passes
        self.backend = self._passes.backend
        self._population = Population(self._network.parameters, seed=self._new_seed())
        self._target_parameters = self._population.carry(self._network.parameters.clone())
        self._steps = 0
        self._residuals: Array | None = None

        self._seen_inputs = np.zeros(self._observation_size, bool)
        self._support = self._find_support()
        self._last_read: tuple[dm_env.TimeStep, Observation] | None = None
        self._current = ObservationTable(self._observation_size, 1)
        # The acting member's copy, followed by its prior network if it has one.
        self._actor: torch.Tensor | None = None

    def select_action(self, timestep: dm_env.TimeStep) -> int:
        """The acting member's greedy action, with ties broken at random."""
        self._current.put(0, self._read(timestep, self._steps))
        inputs = self._current.take(_ONLY_SLOT)
        if timestep.first():
            self._actor = None
        for _ in range(2):
            if self._actor is None:
                self._actor = self._draw_actor()
            outputs = self._passes.forward(self._actor, inputs).tolist()
            values = outputs[0][0]
            if len(outputs) == 2:
                values = [q + self._network.prior_scale * prior for q, prior in zip(values, outputs[1][0], strict=True)]
            if math.isfinite(sum(values)):
                highest = max(values)
                best = [action for action, value in enumerate(values) if value == highest]
                return best[0] if len(best) == 1 else int(self._rng.choice(best))
            everyone = torch.as_tensor(self._passes.forward(self._network.parameters, inputs))
            self._replace_diverged(~everyone.isfinite().flatten(1).all(-1))
            self._actor = None
        raise self._divergence_error()

    def update(self, timestep: dm_env.TimeStep, action: int, new_timestep: dm_env.TimeStep) -> None:
        """Learn from one step. Only a discount of 0 ends the return, so a truncated episode is still bootstrapped."""
        step = self._steps + 1
        reward, discount = float(new_timestep.reward), float(new_timestep.discount)
        if not abs(reward) <= _LARGEST_FLOAT32:
            raise ValueError(f"the reward at step {step} is {reward}, not finite in float32: fix or clip the rewards")
        if not 0 <= discount <= 1:
            raise ValueError(f"the discount at step {step} is {discount}, but must be from 0 to 1")
        if not 0 <= action < self._num_actions:
            raise ValueError(f"the action at step {step} is {action}, but must be from 0 to {self._num_actions - 1}")
        observation, next_observation = self._read(timestep, self._steps), self._read(new_timestep, step)
        self._steps = step
        if not self._seen_inputs[observation.columns].all():
            self._seen_inputs[observation.columns] = True
            self._support = self._find_support()
        try:
            self._learn(Transition(observation, int(action), reward, discount, next_observation))
        except DivergenceError:
            raise self._divergence_error() from None

    def metrics(self) -> dict[str, float]:
        """The latest diagnostics, by TensorBoard tag."""
        if self._residuals is None:
            return {}
        return {"losses/td_loss": float(np.square(on_host(self._residuals), dtype=np.float64).mean())}

    @abstractmethod
    def _learn(self, transition: Transition) -> None: ...

    def _read(self, timestep: dm_env.TimeStep, step: int) -> Observation:
        """Each timestep comes by three times. Reading it once also suits environments that reuse one array."""
        if self._last_read is None or self._last_read[0] is not timestep:
            self._last_read = timestep, read_observation(timestep.observation, self._observation_size, step)
        return self._last_read[1]

    def _replace_diverged(self, diverged: torch.Tensor) -> None:
        if diverged.any():
            try:
                self._population.discard(diverged)
            except DivergenceError:
                raise self._divergence_error() from None
            self._population.resample()

    def _divergence_error(self) -> DivergenceError:
        return DivergenceError(
            f"every member of the ensemble has diverged by step {self._steps}: {self._divergence_cure}"
        )

    def _draw_actor(self) -> torch.Tensor:
        member = self._rng.choice(len(self._population), p=self._population.weights.numpy())
        networks = self._network.parameters, self._network.prior_parameters
        return torch.stack([network[member] for network in networks if network is not None])

    def _find_support(self) -> Support:
        return Support(self._passes.layout.spread(self._seen_inputs, True), self.device)

    def _new_seed(self) -> int:
        return int(self._rng.integers(2**63))

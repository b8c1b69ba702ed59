"""What both agents share: checked timesteps, and one member at a time acting greedily."""

import copy
import math
import os
from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Self

import dm_env
import numpy as np
import torch
from bsuite.baselines.base import Agent
from dm_env import specs
from numpy.typing import ArrayLike, NDArray
from torch.distributions import Distribution

from ..models.module.ensemble import NetworkFactory
from ..samplers import DivergenceError, Population
from ..samplers.networks.inputs import Array, on_host
from ..samplers.networks.likelihoods import ExampleFunction, Likelihood
from ..samplers.prior import Prior
from ..samplers.target import Support
from ..support.devices import check_device
from ..support.errors import FolderError, InputError
from ..support.files import CHECKPOINT_NAME
from ..support.json_file import first_difference
from ..support.observation_spec import ObservationSpec
from ..support.state import Keys, State, Stateful
from .config import EnsembleConfig, agent_name, as_stored
from .custom_parts import PART_OPTIONS, check_given, differing_part
from .health import CHECK_PERIOD, ValueCheck, divergence_error, replace_diverged, value_metrics
from .migrations import migrate_agent, read_checkpoint, write_checkpoint
from .q_networks import make_q_networks
from .replay import ObservationTable, Replay, Transition
from .replay.memory import FRAMES, EpisodeMemory
from .replay.reader import TimestepReader

ONLY_SLOT = np.zeros(1, np.int64)


def _checkpoint_at(path: str | os.PathLike[str]) -> Path:
    file = Path(path).expanduser()
    return file / CHECKPOINT_NAME if file.is_dir() else file


def _fixed_settings(made_with: dict[str, Any]) -> dict[str, Any]:
    """Those that give a state its meaning. The seed and the back end may differ."""
    settings = {key: made_with[key] for key in ("agent", "config_class", "observation_shape", "num_actions")}
    return settings | dict(made_with["config"]) | {"image": made_with.get("image")}


class EnsembleAgent(Agent, Stateful):  # type: ignore[misc]
    """Thompson sampling over an ensemble of Q-networks. Subclasses say how the ensemble learns."""

    config: EnsembleConfig
    _config_class: ClassVar[type[EnsembleConfig]]
    _kind: ClassVar[str]
    """Tells one class's files from another's. They hold it as `config_class`."""
    _divergence_cure: str
    _runaway_cure: str
    _saved: ClassVar[Keys] = {
        "rng": "_rng",
        "population": "_population",
        "target_parameters": "_target_parameters",
        "prior_parameters": "_prior_parameters",
        "steps": "_steps",
        "seen_inputs": "_seen_inputs",
        "current": "_current",
        "member": "_member",
        "value_check": "_value_check",
    }

    def __init__(
        self,
        observation_spec: specs.Array,
        action_spec: specs.DiscreteArray,
        config: EnsembleConfig,
        seed: int,
        device: torch.device | str,
        backend: str,
        network: NetworkFactory | None,
        prior: Prior | None = None,
        output_scale: float = 1.0,
        fan_in_scaling: bool = True,
        resampling: str = "systematic",
    ) -> None:
        if not isinstance(observation_spec, specs.Array) or not isinstance(action_spec, specs.DiscreteArray):
            raise InputError(
                "the agent needs one array as its observation spec, and a DiscreteArray as its action spec"
            )
        if seed < 0:
            raise InputError(f"seed must be at least 0, not {seed}")
        self.seed = int(seed)
        self.device = check_device(device)
        self._rng = np.random.default_rng(seed)
        self._observation_shape = tuple(map(int, observation_spec.shape))
        self._memory = EpisodeMemory() if config.memory else None
        self._input_size = math.prod(observation_spec.shape) * (FRAMES if config.memory else 1)
        self._num_actions = int(action_spec.num_values)
        self._image = getattr(observation_spec, "image", None) or (0, self._observation_shape)
        self._ensemble, self._patches, own_network = make_q_networks(
            config,
            self._observation_shape,
            self._image,
            self._num_actions,
            network,
            prior,
            output_scale=output_scale,
            fan_in_scaling=fan_in_scaling,
            seed=self._new_seed(),
            device=self.device,
            backend=backend,
        )
        self._custom_parts = {"network": own_network} if own_network else {}
        self._custom_options: dict[str, Any] = {}
        self._network = self._ensemble.network
        self.backend = self._network.backend
        self._population = Population(self._ensemble.parameters, seed=self._new_seed(), resampling=resampling)
        self._target_parameters = self._population.carry(self._ensemble.parameters.clone())
        self._prior_parameters = self._ensemble.prior_parameters
        self._steps = 0
        self._residuals: Array | None = None

        self._seen_inputs = np.zeros(self._input_size, bool)
        self._support = self._find_support()
        self._reader = self._new_reader()
        self._current = ObservationTable(self._input_size, 1)
        # The acting member's copy, followed by its prior network if it has one.
        self._actor: torch.Tensor | None = None
        self._member = 0
        self._value_check = ValueCheck(config.discount)

    def select_action(self, timestep: dm_env.TimeStep) -> int:
        """The acting member's greedy action, with ties broken at random. It honours the timestep's `action_mask`."""
        self._current.put(0, self._reader.observation(timestep, self._steps))
        for new_episode in timestep.first(), False:
            action = self._greedy_action(self._action_values(self._acting_member(new_episode)))
            if action is not None:
                self._reader.acted()
                return action
            everyone = torch.as_tensor(self._network.forward(self._ensemble.parameters, self._current.take(ONLY_SLOT)))
            self._replace_diverged(~everyone.isfinite().flatten(1).all(-1))
            self._actor = None
        raise self._divergence_error()

    def update(self, timestep: dm_env.TimeStep, action: int, new_timestep: dm_env.TimeStep) -> None:
        """Learn from one step. Only a discount of 0 ends the return, so a truncated episode is still bootstrapped."""
        self._learn(self._checked_transition(timestep, action, new_timestep))

    def metrics(self) -> dict[str, float]:
        """The latest diagnostics, by TensorBoard tag."""
        metrics = value_metrics(self._recent_values()) if self._value_check.observation else {}
        if self._residuals is not None:
            metrics["losses/td_loss"] = float(np.square(self._unit * on_host(self._residuals).astype(float)).mean())
        return metrics

    @property
    def weights(self) -> NDArray[np.float64]:
        """`[K]`, summing to 1: each member's chance of acting. BootDQN's are equal."""
        return np.asarray(np.exp(self._population.log_weights.numpy()))

    def q_values(self, observation: ArrayLike) -> NDArray[np.float32]:
        """Each member's Q-values, prior network included: `[K, actions]`, or `[K, B, actions]` for B observations.

        With memory, they are the values at the start of an episode.
        """
        observations, shape = np.array(observation, np.float32), self._observation_shape
        if shape not in (observations.shape, observations.shape[1:]):
            raise InputError(
                f"an observation must have shape {shape}, or one more axis first, not {observations.shape}"
            )
        if not np.isfinite(observations).all():
            raise InputError("the observation is not finite: fix or clip the environment's observations")
        flat = observations.reshape(-1, size := math.prod(shape))
        values = self._all_values(np.pad(flat, ((0, 0), (0, self._input_size - size))))
        return values[:, 0] if observations.shape == shape else values

    def follower(self) -> Callable[[dm_env.TimeStep], NDArray[np.float32]]:
        """Gives `[K, actions]` at each timestep of the episodes that it is shown. It has a memory of its own."""
        if not self._memory:
            return lambda timestep: self.q_values(timestep.observation)
        reader = TimestepReader(self._input_size, self._num_actions, EpisodeMemory())

        def follow(timestep: dm_env.TimeStep) -> NDArray[np.float32]:
            reader.acted()
            return self._values_at(reader.observation(timestep, self._steps).dense(self._input_size))

        return follow

    def state_dict(self) -> State:
        """A copy of all that `save` writes, as nested dicts of plain values and NumPy arrays."""
        return copy.deepcopy(self.capture_state())

    def load_state_dict(self, state: State) -> None:
        """Go on exactly as the agent whose `state_dict` this is. It must have had the same specs, config and parts."""
        if not isinstance(state, dict) or "made_with" not in state:
            raise InputError("this is not an agent's state: pass what state_dict() returned, or load() a file")
        migrate_agent(state := copy.deepcopy(state))
        there, here = (_fixed_settings(made) for made in (state["made_with"], self.made_with()))
        if difference := first_difference(there, here | dict.fromkeys(there.keys() - here)):
            raise InputError(
                f"the state is of another agent ({difference}): make this one with the same specs and settings"
            )
        if kind := self.differing_part(state):
            raise InputError(f"the state is of an agent with a different {kind}: make this one with the same")
        self.restore_state(state)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all that the agent needs to go on learning, its replay included, to one safetensors file."""
        file = _checkpoint_at(path)
        if (file.parent / "config.json").exists() and file.name == CHECKPOINT_NAME:
            raise FolderError(f"{file} belongs to a run: save under another name")
        file.parent.mkdir(parents=True, exist_ok=True)
        write_checkpoint(file, {"agent": self.capture_state()})

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        network: NetworkFactory | None = None,
        prior: Prior | Distribution | None = None,
        likelihood: Likelihood | ExampleFunction | None = None,
        device: torch.device | str = "cpu",
        backend: str | None = None,
    ) -> Self:
        """A new agent, from a file that `save` wrote or from a run's folder. It keeps its back end if it can.

        Files hold no code, so an agent that was given a `network`, `prior` or `likelihood` needs the same again.
        """
        file = _checkpoint_at(path)
        state = read_checkpoint(file)["agent"]
        made = state["made_with"]
        if made["config_class"] != cls._kind:
            raise InputError(f"{file} holds a {made['agent']} agent, which {cls.__name__} cannot load")
        parts = {"network": network, "prior": prior, "likelihood": likelihood}
        given = {kind: part for kind, part in parts.items() if part is not None}
        check_given(file, made["config"], given)
        settings = {name: value for name, value in made["config"].items() if name not in given}
        options = {name: settings.pop(name) for name in PART_OPTIONS if name in settings}
        make: Any = cls
        agent: Self = make(
            ObservationSpec(made["observation_shape"], image=made.get("image")),
            specs.DiscreteArray(made["num_actions"]),
            config=cls._config_class(**settings),
            seed=made["seed"],
            device=device,
            backend=backend or (made["backend"] if check_device(device).type == "cpu" else "auto"),
            **given,
            **options,
        )
        if kind := agent.differing_part(state):
            raise InputError(f"{file} was saved with a different {kind}: pass the one that the agent was made with")
        agent.restore_state(state)
        return agent

    @abstractmethod
    def _learn(self, transition: Transition) -> None: ...

    def kept_replay(self) -> Replay | None:
        """What it keeps of its steps, for a run to judge the size of."""
        return None

    def _on_new_scale(self) -> None:
        """The CNN's filters now see their inputs in other units."""

    @property
    def _unit(self) -> float:
        """The value that an output of 1 stands for."""
        return 1.0

    def _all_values(self, observations: NDArray[np.float32]) -> NDArray[np.float32]:
        """`[K, B, actions]`, for flat observations."""
        return np.asarray(self._unit * on_host(self._ensemble(torch.from_numpy(observations))))

    def differing_part(self, state: State) -> str | None:
        """The network, prior or likelihood that is not the one that the state was saved with."""
        return differing_part(self._custom_parts, state["made_with"]["config"], state.get("fingerprints", {}))

    def own_update(self) -> list[str]:
        """The names of the user's code that has taken the place of a part of the update."""
        return []

    def made_with(self) -> dict[str, Any]:
        """What files hold to recognise the agent. Its config includes the names of the user's own parts."""
        names = {kind: part.name for kind, part in self._custom_parts.items()}
        return {
            "agent": agent_name(self.config),
            "config_class": self._kind,
            "config": as_stored(self.config) | names | self._custom_options,
            "seed": self.seed,
            "backend": self.backend,
            "observation_shape": self._observation_shape,
            "num_actions": self._num_actions,
        } | ({"image": self._image} if self._patches else {})

    def capture_state(self) -> State:
        actor, residuals = (None if array is None else on_host(array) for array in (self._actor, self._residuals))
        state = super().capture_state() | {"made_with": self.made_with(), "actor": actor, "residuals": residuals}
        if self._custom_parts:
            state["fingerprints"] = {kind: np.array(part.fingerprint) for kind, part in self._custom_parts.items()}
        optional = {"patches": self._patches, "memory": self._memory}
        return state | {key: part.capture_state() for key, part in optional.items() if part}

    def restore_state(self, state: State) -> None:
        super().restore_state(state)
        if self._patches:
            self._patches.restore_state(state["patches"])
        self._actor = None if state["actor"] is None else torch.from_numpy(state["actor"]).to(self.device)
        if self._memory:
            self._memory.restore_state(state["memory"])
        self._residuals, self._reader = state["residuals"], self._new_reader()
        self._support = self._find_support()

    def _checked_transition(self, timestep: dm_env.TimeStep, action: int, new_timestep: dm_env.TimeStep) -> Transition:
        """Also counts the step, notes which inputs it has seen, and now and then checks the size of the values."""
        transition = self._reader.transition(timestep, action, new_timestep, self._steps + 1)
        observation = transition.observation
        self._steps += 1
        if False in self._seen_inputs[observation.columns].tolist():  # `all` takes longer
            self._seen_inputs[observation.columns] = True
            self._support = self._find_support()
        if self._patches:
            for each in observation, transition.next_observation:
                if self._patches.record(each.dense(self._input_size)):
                    self._on_new_scale()
        check = self._value_check
        check.record(transition)
        if check.initial_size is None:
            check.initial_size = float(np.abs(self._recent_values()).max()) / self._unit
        if self._steps % CHECK_PERIOD == 0 and not check.warned:
            check.check(self._recent_values(), self._prior_size(), self._unit, self._steps, self._runaway_cure)
        return transition

    def _recent_values(self) -> NDArray[np.float64]:
        """`[K, actions]`, at the latest observation that was acted on."""
        return self._values_at(self._recent_observation()).astype(float)

    def _values_at(self, inputs: NDArray[np.float32]) -> NDArray[np.float32]:
        return self._all_values(inputs[None])[:, 0]

    def _recent_observation(self) -> NDArray[np.float32]:
        assert self._value_check.observation is not None
        return self._value_check.observation.dense(self._input_size)

    def _prior_size(self) -> float:
        """How large a value the prior alone can explain, in multiples of `_unit`."""
        return max(1.0, self._value_check.initial_size or 0.0)

    def _replace_diverged(self, diverged: torch.Tensor) -> None:
        replace_diverged(self._population, diverged, self._steps, self._divergence_cure)

    def _divergence_error(self) -> DivergenceError:
        return divergence_error(self._steps, self._divergence_cure)

    def _acting_member(self, new_episode: bool) -> torch.Tensor:
        if new_episode or self._actor is None:
            # As `choice` draws, without its checks: an episode may be one step long.
            cumulative = self.weights.cumsum()
            self._member = member = int(cumulative.searchsorted(self._rng.random() * cumulative[-1], "right"))
            networks = self._ensemble.parameters, self._ensemble.prior_parameters
            self._actor = torch.stack([network[member] for network in networks if network is not None])
        return self._actor

    def _greedy_action(self, values: list[float]) -> int | None:
        """None if they are not finite."""
        if not math.isfinite(sum(values)):
            return None
        if (barred := self._reader.barred) is not None:
            values = np.where(barred, -np.inf, values).tolist()
        highest = max(values)
        best = [action for action, value in enumerate(values) if value == highest]
        return best[0] if len(best) == 1 else int(self._rng.choice(best))

    def _action_values(self, actor: torch.Tensor) -> list[float]:
        outputs: list[list[list[float]]] = self._network.forward(actor, self._current.take(ONLY_SLOT)).tolist()
        if len(outputs) == 1:
            return outputs[0][0]
        return [q + self._ensemble.prior_scale * prior for q, prior in zip(outputs[0][0], outputs[1][0], strict=True)]

    def _new_reader(self) -> TimestepReader:
        return TimestepReader(self._input_size, self._num_actions, self._memory)

    def _find_support(self) -> Support:
        return self._network.support(self._seen_inputs, self.device)

    def _new_seed(self) -> int:
        return int(self._rng.integers(2**63))

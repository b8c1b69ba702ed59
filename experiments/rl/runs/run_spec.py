"""A run as plain settings, which can be checked, compared with a folder and sent to a worker without loading torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ....agents.config import EnsembleConfig, agent_name, as_stored
from ....support.errors import InputError
from ....support.settings import whole
from ...runner.pace import CHECKPOINT_PERIOD
from .own_agent import OwnAgent

if TYPE_CHECKING:
    from ....agents.base import EnsembleAgent
    from ....envs.base import SeededEnvironment

COUNT = whole(1)
EVAL_EPISODES = 10

AgentConfig = EnsembleConfig | OwnAgent


def agent_class(name: str) -> "type[EnsembleAgent]":
    """One of ours, by the name that it has in files."""
    from ....agents import DQN, SMCDQN, BootDQN

    return SMCDQN if name == "smc-dqn" else DQN if name == "dqn" else BootDQN


def usual_episodes(env: str) -> int:
    """A run's length, unless one is given."""
    from bsuite import sweep

    from ....envs.bsuite.settings import experiment_of
    from ....envs.gymnasium.environment import GymnasiumEnvironment

    return int(sweep.EPISODES.get(f"{experiment_of(env)}/0", GymnasiumEnvironment.default_episodes))


def checked_schedule(*, episodes: int | None, stop_when_solved: bool, **optional: int | None) -> dict[str, Any]:
    """As a config holds it. What is not asked for is left out, so that earlier runs keep their configs and folders."""
    given = {name: COUNT.checked(name, value) for name, value in optional.items() if value is not None}
    if "eval_every" in given:
        given.setdefault("eval_episodes", EVAL_EPISODES)
    elif "eval_episodes" in given:
        raise InputError("eval_episodes needs eval_every (--eval-every), the steps between evaluations")
    episodes = None if episodes is None else COUNT.checked("episodes", episodes)
    return {"episodes": episodes, **given, "stop_when_solved": bool(stop_when_solved)}


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    env: str
    env_args: dict[str, Any]
    env_seed: int
    env_wrappers: tuple[str, ...] = ()
    agent_config: AgentConfig
    seed: int
    episodes: int | None
    steps: int | None = None
    stop_when_solved: bool
    eval_every: int | None = None
    eval_episodes: int | None = None
    device: str
    backend: str
    data_dir: Path | None
    checkpoint_every: float
    grid_label: str = ""

    def __post_init__(self) -> None:
        CHECKPOINT_PERIOD.checked("--checkpoint-every", self.checkpoint_every)
        checked_schedule(**self.schedule())

    def schedule(self) -> dict[str, Any]:
        """As `train` takes it."""
        keys = "episodes", "steps", "stop_when_solved", "eval_every", "eval_episodes"
        return {key: getattr(self, key) for key in keys}

    @property
    def on_cpu(self) -> bool:
        return self.device.partition(":")[0] == "cpu"

    @property
    def chosen_backend(self) -> str:
        return self.backend if self.backend != "auto" else "numba" if self.on_cpu else "torch"

    def description(self) -> dict[str, Any]:
        """The part of `config.json` that is known before anything is built."""
        of_env: dict[str, Any] = {"env": self.env, "env_args": self.env_args, "env_seed": self.env_seed}
        of_env |= {"env_wrappers": list(self.env_wrappers)} if self.env_wrappers else {}
        return of_env | self.agent_description() | checked_schedule(**self.schedule())

    def agent_description(self) -> dict[str, Any]:
        if isinstance(config := self.agent_config, OwnAgent):
            return config.description() | {"seed": self.seed}
        machine = {"device": self.device, "backend": self.chosen_backend}
        return {"agent": agent_name(config), "agent_config": as_stored(config), "seed": self.seed, **machine}

    def build_env(self) -> "SeededEnvironment":
        from ....envs import load

        return load(
            self.env, seed=self.env_seed, args=self.env_args, wrappers=self.env_wrappers, data_dir=self.data_dir
        )

    def build_agent(self, env: "SeededEnvironment") -> Any:
        if isinstance(self.agent_config, OwnAgent):
            return self.agent_config.build(env, self.seed)
        make: Any = agent_class(agent_name(self.agent_config))
        options = {"config": self.agent_config, "seed": self.seed, "device": self.device, "backend": self.backend}
        return make(env.observation_spec(), env.action_spec(), **options)

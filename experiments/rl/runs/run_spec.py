"""A run as plain settings, which can be checked, compared with a folder and sent to a worker without loading torch."""

from dataclasses import asdict, dataclass
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ....agents.config import EnsembleConfig, SMCDQNConfig, agent_name
from ....support.errors import InputError

if TYPE_CHECKING:
    from ....agents.base import EnsembleAgent
    from ....envs.base import SeededEnvironment

CHECKPOINT_SECONDS = 60.0


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    env: str
    env_args: dict[str, Any]
    env_seed: int
    agent_config: EnsembleConfig
    seed: int
    episodes: int | None
    stop_when_solved: bool
    device: str
    backend: str
    data_dir: Path | None
    checkpoint_every: float

    def __post_init__(self) -> None:
        check_checkpoint_period(self.checkpoint_every)
        if self.episodes is not None:
            check_episodes(self.episodes)

    @property
    def on_cpu(self) -> bool:
        return self.device.partition(":")[0] == "cpu"

    def known_description(self) -> dict[str, Any]:
        """The part of `config.json` that is known before anything is built."""
        keys = "env", "env_args", "env_seed", "agent_config", "seed", "episodes", "stop_when_solved", "device"
        values = asdict(self)
        backend = self.backend if self.backend != "auto" else "numba" if self.on_cpu else "torch"
        return {"agent": agent_name(self.agent_config), **{key: values[key] for key in keys}, "backend": backend}

    def build_env(self) -> "SeededEnvironment":
        from ....envs import load

        return load(self.env, seed=self.env_seed, args=self.env_args, data_dir=self.data_dir)

    def build_agent(self, env: "SeededEnvironment") -> "EnsembleAgent":
        from ....agents import SMCDQN, BootDQN

        make: Any = SMCDQN if isinstance(self.agent_config, SMCDQNConfig) else BootDQN
        options = {"config": self.agent_config, "seed": self.seed, "device": self.device, "backend": self.backend}
        agent: EnsembleAgent = make(env.observation_spec(), env.action_spec(), **options)
        return agent


def check_episodes(episodes: Any) -> int:
    if not isinstance(episodes, Integral) or episodes < 1:
        raise InputError(f"episodes must be a whole number of at least 1, not {episodes!r}")
    return int(episodes)


def check_checkpoint_period(seconds: float) -> None:
    if not seconds >= 0:
        raise InputError(f"checkpoint_every must be at least 0 seconds, not {seconds!r}")

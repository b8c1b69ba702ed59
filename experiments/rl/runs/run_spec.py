"""A run as plain settings, which can be checked, compared with a folder and sent to a worker without loading torch."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ....agents.config import EnsembleConfig, SMCDQNConfig, agent_name
from ....support.settings import whole
from ...runner.pace import CHECKPOINT_PERIOD

if TYPE_CHECKING:
    from ....agents.base import EnsembleAgent
    from ....envs.base import SeededEnvironment

EPISODES = whole(1)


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
        CHECKPOINT_PERIOD.checked("--checkpoint-every", self.checkpoint_every)
        if self.episodes is not None:
            EPISODES.checked("episodes", self.episodes)

    @property
    def on_cpu(self) -> bool:
        return self.device.partition(":")[0] == "cpu"

    def description(self) -> dict[str, Any]:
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

"""Training from a script."""

import os
import warnings
from dataclasses import asdict
from typing import Any

import dm_env
from bsuite.baselines.base import Agent

from ....agents.base import EnsembleAgent
from ....agents.config import agent_name
from ....agents.saving.checkpoint_file import read_checkpoint
from ....agents.smc_dqn import SMCDQN
from ....agents.tabular.earlier_settings import earlier_configs
from ....envs.base import SeededEnvironment
from ....support.errors import FolderError, ResumeWarning
from ....support.progress import counted_progress
from ...runner.folder import first_difference
from .run import Run, restore_agent
from .run_folder import RunFolder, identity, read_config
from .run_spec import CHECKPOINT_SECONDS, check_checkpoint_period, check_episodes


def train(
    agent: Agent,
    env: dm_env.Environment,
    *,
    out: str | os.PathLike[str],
    episodes: int | None = None,
    stop_when_solved: bool = False,
    checkpoint_every: float = CHECKPOINT_SECONDS,
    progress: bool = True,
) -> dict[str, Any]:
    """Train an agent, write the run's folder, and return its summary.

    If the folder holds a checkpoint of the same run, the agent takes that state, and trains for the episodes left.

    Args:
        agent: one of ours, or anything else with bsuite's `select_action` and `update`. Only ours have checkpoints.
        env: any dm_env. One from `ensembayes.envs` is also recorded in the config, and names the CSV.
        out: the run's folder. One that holds a different run is refused.
        episodes: the run's whole length. By default, bsuite's number for the environment.
        stop_when_solved: end a Deep Sea run at the first logged row that meets bsuite's rule.
        checkpoint_every: seconds between checkpoints. One is also written at the end, and on SIGINT or SIGTERM.
        progress: show progress on standard error.
    """
    check_checkpoint_period(checkpoint_every)
    description, folder = describe_run(agent, env, episodes, stop_when_solved), RunFolder(out)
    if isinstance(agent, SMCDQN) and _take_earlier_defaults(agent, description, folder):
        description = describe_run(agent, env, episodes, stop_when_solved)
    if isinstance(agent, EnsembleAgent) and (summary := folder.finished_summary(description)):
        if not folder.checkpoint.exists():
            raise FolderError(f"{folder.path} holds a finished run, with no checkpoint: choose another folder")
        restore_agent(agent, read_checkpoint(folder.checkpoint), folder.checkpoint)
        return summary
    with counted_progress("episode", description["episodes"], progress) as watch:
        return Run(agent, env, folder, description, watch).complete(checkpoint_every)


def _take_earlier_defaults(agent: SMCDQN, description: dict[str, Any], folder: RunFolder) -> bool:
    """The script that began a run goes on with the defaults that it had. Returns whether the agent was changed."""
    if agent._steps or not folder.config.is_file():
        return False
    stored = read_config(folder.config)
    parts = {name: part for name, part in description["agent_config"].items() if name not in vars(agent.config)}
    for earlier in earlier_configs(agent.config, stored.get("agent_config", {})):
        wanted = identity(description) | {"agent_config": asdict(earlier) | parts}
        if asdict(earlier) != asdict(agent.config) and not first_difference(stored, wanted):
            message = f"{folder.path} was begun with SMC-DQN's earlier defaults, so the agent takes those"
            warnings.warn(message, ResumeWarning, stacklevel=3)
            agent._start_again_with(earlier)
            return True
    return False


def describe_run(agent: Agent, env: dm_env.Environment, episodes: int | None, stop_when_solved: bool) -> dict[str, Any]:
    """The content of `config.json`. Of other people's agents and environments only the class is known."""
    description: dict[str, Any] = {"env": type(env).__qualname__}
    default_episodes = getattr(env, "bsuite_num_episodes", None)
    if isinstance(env, SeededEnvironment):
        description = {"env": env.name, "env_args": env.args, "env_seed": env.seed, "env_settings": env.settings}
        default_episodes = env.default_episodes
    description |= {
        "episodes": check_episodes(default_episodes if episodes is None else episodes),
        "stop_when_solved": bool(stop_when_solved),
    }
    if not isinstance(agent, EnsembleAgent):
        return description | {"agent": type(agent).__qualname__}
    return description | {
        "agent": agent_name(agent.config),
        "agent_config": agent._settings(),
        "seed": agent.seed,
        "device": str(agent.device),
        "backend": agent.backend,
    }

"""The training loop."""

import os
import time
from dataclasses import asdict
from numbers import Integral
from typing import Any

import dm_env
from bsuite.baselines.base import Agent
from torch.utils.tensorboard import SummaryWriter

from ...agents.base import EnsembleAgent
from ...envs.bsuite_envs import BsuiteEnvironment
from ...agents.config import agent_name
from .episode_log import EpisodeLog, is_logged, log_name
from .progress import episode_progress
from .run_folder import RunFolder, write_atomically

# A TensorBoard scalar costs a good part of a step, so diagnostics are written no more often than this.
_STEPS_BETWEEN_DIAGNOSTICS = 100


def train(
    agent: Agent,
    env: dm_env.Environment,
    *,
    out: str | os.PathLike[str],
    episodes: int | None = None,
    stop_when_solved: bool = False,
    progress: bool = True,
) -> dict[str, Any]:
    """Train an agent, write the run's folder, and return its summary.

    Args:
        agent: one of ours, or anything else with bsuite's `select_action` and `update`.
        env: any dm_env. One from `ensembayes.envs.load` is also recorded in the config, and names the CSV.
        out: the run's folder. One that holds a finished or a different run is refused.
        episodes: by default, bsuite's number for the environment.
        stop_when_solved: end a Deep Sea run at the first logged row that meets bsuite's rule.
        progress: show progress on standard error.
    """
    description = describe_run(agent, env, episodes, stop_when_solved)
    ours = isinstance(env, BsuiteEnvironment)
    csv_name = log_name(env.bsuite_id if ours else None)
    folder = RunFolder(out)
    folder.start(description, csv_name, repeatable=ours and isinstance(agent, EnsembleAgent))
    log = EpisodeLog(stochastic_deep_sea=ours and env.experiment == "deep_sea_stochastic")
    read_info, read_metrics = getattr(env, "bsuite_info", dict), getattr(agent, "metrics", dict)

    start, next_diagnostics = time.perf_counter(), 0
    # purge_step hides the events of an earlier, unfinished attempt.
    board: Any = SummaryWriter(str(folder.path), purge_step=0)
    with board, episode_progress(description["episodes"], progress) as show_progress:
        finished = False
        while not finished:
            _play_episode(agent, env, log)
            log.end_episode(read_info())
            finished = log.episodes == description["episodes"]
            if is_logged(log.episodes):
                write_atomically(folder.path / csv_name, log.to_csv())
                finished |= stop_when_solved and log.is_solved
            board.add_scalar("charts/episodic_return", log.latest["episode_return"], log.steps)
            board.add_scalar("charts/episodic_length", log.latest["episode_len"], log.steps)
            if finished or log.steps >= next_diagnostics:
                next_diagnostics = log.steps + _STEPS_BETWEEN_DIAGNOSTICS
                metrics = {"charts/SPS": log.steps / (time.perf_counter() - start), **read_metrics()}
                for tag, value in metrics.items():
                    board.add_scalar(tag, value, log.steps)
                show_progress(log.episodes, _status(log, metrics))

    summary = {
        "episodes": log.episodes,
        "steps": log.steps,
        "seconds": time.perf_counter() - start,
        "mean_return_last_100": log.mean_return_last_100,
        "solved_at": log.solved_at,
        "resumed_from_step": 0,
    }
    for count in ("resamplings", "particles_replaced", "stage_limit_hits"):
        if f"smc/{count}" in metrics:
            summary[count] = int(metrics[f"smc/{count}"])
    folder.finish(summary)
    return summary


def describe_run(agent: Agent, env: dm_env.Environment, episodes: int | None, stop_when_solved: bool) -> dict[str, Any]:
    """The content of `config.json`. Of other people's agents and environments only the class is known."""
    if episodes is None:
        episodes = getattr(env, "bsuite_num_episodes", None)
    if not isinstance(episodes, Integral) or episodes < 1:
        raise ValueError(f"episodes must be a whole number of at least 1, not {episodes!r}")
    description: dict[str, Any] = {"env": type(env).__qualname__}
    if isinstance(env, BsuiteEnvironment):
        description = {"env": env.name, "env_args": env.args, "env_seed": env.seed, "env_settings": env.settings}
    description |= {"episodes": int(episodes), "stop_when_solved": bool(stop_when_solved)}
    if not isinstance(agent, EnsembleAgent):
        return description | {"agent": type(agent).__qualname__}
    return description | {
        "agent": agent_name(agent.config),
        "agent_config": asdict(agent.config),
        "seed": agent.seed,
        "device": str(agent.device),
        "backend": agent.backend,
    }


def _play_episode(agent: Agent, env: dm_env.Environment, log: EpisodeLog) -> None:
    timestep = env.reset()
    while not timestep.last():
        action = agent.select_action(timestep)
        new_timestep = env.step(action)
        agent.update(timestep, action, new_timestep)
        log.add_step(float(new_timestep.reward))
        timestep = new_timestep


def _status(log: EpisodeLog, metrics: dict[str, float]) -> str:
    status = f"return {log.mean_return_last_100:.3f}, {metrics['charts/SPS']:.0f} steps/s"
    if "smc/ess" in metrics:
        status += f", ESS {metrics['smc/ess']:.1f}"
    return status if log.solved_at is None else f"{status}, solved at {log.solved_at}"

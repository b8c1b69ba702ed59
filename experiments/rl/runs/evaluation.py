"""Playing a trained agent, without learning."""

import copy
import os
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import count
from pathlib import Path
from typing import Any

import dm_env
import numpy as np
import torch
from bsuite.baselines.base import Agent

from ....agents.base import EnsembleAgent
from ....envs import load
from ....envs.base import MAX_SEED, SeededEnvironment
from ....envs.gymnasium.environment import GymnasiumEnvironment, as_dm_env
from ....envs.gymnasium.recipe import Env
from ....support.errors import DivergenceError, InputError
from ....support.files import CHECKPOINT_NAME
from ....support.progress import counted_progress
from ....support.settings import whole
from ....support.timesteps import barred_actions
from .rewards import scored_reward
from .run_spec import COUNT
from .saved_agent import read_record
from .saved_wrappers import restore_trained_wrappers

# A greedy policy can circle for ever in an environment that has no time limit.
MAX_EPISODE_STEPS = 100_000

Policy = Callable[[dm_env.TimeStep], int]
Watch = Callable[[dm_env.TimeStep], None]


def evaluate(
    agent: Agent,
    env: dm_env.Environment | Env,
    *,
    episodes: int = 100,
    member: int | None = None,
    wrappers_from: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> list[float]:
    """Each episode's return in the task's own rewards, acting greedily. The agent is left exactly as it was.

    The wrappers are frozen. One with `update_running_mean`, as Gymnasium's normalisers have, is switched off. Any other
    `ObservationWrapper` or `RewardWrapper` is put back before each episode and at the end, so it drifts only within
    one. The rest run on, such as one that cycles through levels. An array or container that has changed is put back as
    a copy, which other code no longer shares, so record observations in a plain `gymnasium.Wrapper`.

    Args:
        agent: one of ours, or another. A deep copy of that plays, by `greedy_action(timestep)` if it has that method,
            and else by `select_action`.
        env: any dm_env or `gymnasium.Env` with the specs that the agent was made for. A plain `gymnasium.Env` gets
            the seed after the agent's.
        episodes: how many to play.
        member: the member of our ensemble that acts, from 0. By default the weighted mean Q-values do.
        wrappers_from: a run's folder or checkpoint. `env`'s wrappers first take the state that they had there.
        progress: show progress on standard error.
    """
    env = as_dm_env(env, agent, 1)
    if wrappers_from is not None:
        path = Path(wrappers_from).expanduser()
        restore_trained_wrappers(env, read_record(path / CHECKPOINT_NAME if path.is_dir() else path))
    return play(agent, env, episodes, member, progress)


def play(
    agent: Agent, env: dm_env.Environment, episodes: int, member: int | None, progress: bool, watch: Watch | None = None
) -> list[float]:
    """`watch` sees each timestep of the first episode."""
    episodes = COUNT.checked("episodes", episodes)
    returns: list[float] = []
    with (
        greedy_policy(agent, member) as policy,
        frozen(env) as put_back,
        counted_progress("episode", episodes, progress) as show,
    ):
        while len(returns) < episodes:
            put_back()
            total, has_ended = play_episode(policy, env, MAX_EPISODE_STEPS, None if returns else watch)
            if not has_ended:
                raise InputError(f"an episode passed {MAX_EPISODE_STEPS:,} steps: give the environment a time limit")
            returns.append(total)
            show(len(returns), f"mean return {np.mean(returns):.3f}")
    return returns


def frozen(env: dm_env.Environment) -> AbstractContextManager[Callable[[], None]]:
    """Keeps its wrappers from learning. Call what it gives before each episode."""
    return env.wrappers.frozen() if isinstance(env, GymnasiumEnvironment) else nullcontext(lambda: None)


def play_episode(
    policy: Policy, env: dm_env.Environment, most_steps: int | None, watch: Watch | None = None, wrapped: bool = False
) -> tuple[float, bool]:
    """The return, and whether the episode ended in time."""
    timestep, total = env.reset(), 0.0
    if watch:
        watch(timestep)
    for _ in count() if most_steps is None else range(most_steps):
        timestep = env.step(policy(timestep))
        if watch:
            watch(timestep)
        total += scored_reward(env, timestep, wrapped)
        if timestep.last():
            return total, True
    return total, False


@contextmanager
def greedy_policy(agent: Agent, member: int | None = None) -> Iterator[Policy]:
    """Playing it changes nothing in the agent. The global generators, which another's agent may use, are put back."""
    if isinstance(agent, EnsembleAgent):
        yield _ensemble_policy(agent, member)
        return
    if member is not None:
        raise InputError(f"member is for our ensembles, and {type(agent).__name__} is none: leave it out")
    try:
        double = copy.deepcopy(agent)
    except (TypeError, RuntimeError, copy.Error) as error:
        raise InputError(
            f"a copy of the agent plays, but it cannot be copied ({error}): give it __deepcopy__"
        ) from None
    with global_generators_kept():
        yield getattr(double, "greedy_action", double.select_action)


@contextmanager
def global_generators_kept() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)):  # type: ignore[no-untyped-call, unused-ignore]
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002


def load_for_evaluation(config: Mapping[str, Any], seed: int | None, data_dir: Path | None) -> SeededEnvironment:
    """A run's task with other noise. The seed is by default the one after the run's."""
    seed = (config["env_seed"] + 1) % (MAX_SEED + 1) if seed is None else seed
    # The mapping seed is part of the task that the agent learned, so a new seed must not change it.
    mapping = {key: value for key, value in config["env_settings"].items() if key == "mapping_seed"}
    args, wrappers = config["env_args"] | mapping, config.get("env_wrappers", ())
    return load(config["env"], seed=seed, args=args, wrappers=wrappers, data_dir=data_dir)


def _ensemble_policy(agent: EnsembleAgent, member: int | None) -> Policy:
    weights, follow = agent.weights, agent.follower()
    if member is not None:
        member = whole(0, len(weights) - 1).checked("member", member)

    def policy(timestep: dm_env.TimeStep) -> int:
        q_values = follow(timestep)
        values = weights @ q_values if member is None else q_values[member]
        if not np.isfinite(values).all():
            raise DivergenceError("the agent's Q-values are not finite: evaluate another member")
        barred = barred_actions(timestep, len(values))
        return int((values if barred is None else np.where(barred, -np.inf, values)).argmax())

    return policy

"""Training from a script, or from a command's settings."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dm_env
from bsuite.baselines.base import Agent

from ....agents.base import EnsembleAgent
from ....envs.base import SeededEnvironment
from ....envs.gymnasium.environment import as_dm_env
from ....envs.gymnasium.recipe import Env, is_script_only_name
from ....support.errors import FolderError, InputError
from ....support.json_file import first_difference
from ....support.progress import counted_progress
from ...runner.folder import RunFolder
from ...runner.pace import CHECKPOINT_PERIOD, CHECKPOINT_SECONDS
from .fingerprint import fingerprint, without_text
from .own_agent import OwnAgent, source_of
from .own_state import has_state
from .plan import RunPlan, budget, read_config
from .run import Callback, Run, Watcher
from .run_spec import RunSpec, checked_schedule
from .saved_agent import read_for, read_record, restore_agent
from .saved_wrappers import restore_trained_wrappers
from .task import check_task


def train(
    agent: Agent,
    env: dm_env.Environment | Env,
    *,
    out: str | os.PathLike[str],
    episodes: int | None = None,
    steps: int | None = None,
    stop_when_solved: bool = False,
    eval_every: int | None = None,
    eval_episodes: int | None = None,
    eval_env: dm_env.Environment | Env | None = None,
    callbacks: Sequence[Callback] = (),
    checkpoint_every: float = CHECKPOINT_SECONDS,
    progress: bool = True,
) -> dict[str, Any]:
    """Train an agent, write the run's folder, and return its summary.

    If the folder holds a checkpoint of the same run, the agent takes that state, and trains for what is left. One of
    ours that has learned elsewhere is refused, unless the run began with it. An environment from `ensembayes.envs` is
    rewound first, so one object can serve many runs.

    A checkpoint takes the attributes of a Gymnasium environment's wrappers: numbers, text, arrays, tensors, the objects
    and containers that hold these, and any attribute's `state_dict`. It leaves out generators, closures, and objects
    that hold a lock or a file. It also leaves out any text, and any attribute named as an argument of the constructor,
    that has not changed since `train` or `evaluate` first saw it: a second environment keeps its own.

    Args:
        agent: one of ours, or anything else with bsuite's `select_action` and `update`. It has checkpoints if it
            has `state_dict` and `load_state_dict`. That state may hold None, numbers, text, bytes, NumPy arrays and
            tensors, in dicts, lists, tuples, sets and deques. Any mapping comes back as a dict, and any tensor on the
            CPU. Anything else, such as a named tuple, gets a warning, and the run goes on without checkpoints. Its last
            good one is kept as `earlier.safetensors`.
        env: any dm_env. One from `ensembayes.envs` is also recorded in the config, and names the CSV. A plain
            `gymnasium.Env` goes through `from_gymnasium`, with the agent's `seed` if it has one.
        out: the run's folder. One that holds a different run is refused.
        episodes: the run's whole length. By default, bsuite's number for the environment, unless `steps` is given.
        steps: the run's whole length in steps, which may end inside an episode. With `episodes`, the first reached.
        stop_when_solved: end a Deep Sea run at the first logged row that meets bsuite's rule.
        eval_every: steps between greedy evaluations, which change nothing in training. The best agent is saved.
        eval_episodes: episodes in each, by default 10.
        eval_env: a second environment to play them in. By default `env` is loaded again by name, with the next seed.
        callbacks: functions that are called after every step, and may return True to end the run. Their argument has
            `agent`, `steps`, `episodes`, `action`, the new `timestep`, `episode_return` (None unless an episode has
            just ended) and `evaluation` (None unless one has just given its mean return). They are not saved, and do
            not see the steps before a resumption. Calling `train` again extends a run that one of them ended.
        checkpoint_every: seconds between checkpoints, or more if saving would take a twentieth of the time. 0 saves
            after every step. One is also written at the end, and on SIGINT or SIGTERM.
        progress: show progress on standard error.
    """
    CHECKPOINT_PERIOD.checked("checkpoint_every", checkpoint_every)
    schedule = {"episodes": episodes, "steps": steps, "stop_when_solved": stop_when_solved}
    schedule |= {"eval_every": eval_every, "eval_episodes": eval_episodes}
    _check_eval_env(env, eval_env, eval_every)
    env, eval_env = as_dm_env(env, agent), as_dm_env(eval_env, agent, 1)
    if eval_every and eval_env is None and (not isinstance(env, SeededEnvironment) or is_script_only_name(env.name)):
        raise InputError("this environment cannot be loaded again by name: pass a second one as eval_env")
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise InputError(f"callbacks must be a list of functions, not {callbacks!r}")
    plan, folder = plan_run(agent, env, schedule), RunFolder(out)
    if has_state(agent) and folder.config.is_file():
        if not isinstance(agent, EnsembleAgent) and folder.results(plan):
            _recognise(agent, plan, folder)
        if summary := folder.finished_summary(plan):
            if not folder.checkpoint.exists():
                raise FolderError(f"{folder.path} holds a finished run, with no checkpoint: choose another folder")
            check_task(env, (checkpoint := read_for(agent, folder.checkpoint)).get("run", {}))
            restore_agent(agent, checkpoint, folder.checkpoint)
            restore_trained_wrappers(env, checkpoint)
            return summary
    with counted_progress(*budget(plan.episodes, plan.steps), progress) as watch:
        return Run(agent, env, folder, plan, watch, eval_env=eval_env, callbacks=callbacks).complete(checkpoint_every)


def build_run(
    spec: RunSpec, env: SeededEnvironment, folder: RunFolder, watch: Watcher, log_copies: Sequence[Path] = ()
) -> Run:
    """A command's run."""
    agent = spec.build_agent(env)
    if isinstance(spec.agent_config, OwnAgent):
        plan = RunPlan(describe_env(env, spec.schedule()) | spec.agent_description(), env.bsuite_id)
    else:
        plan = plan_run(agent, env, spec.schedule())
    return Run(agent, env, folder, plan, watch, log_copies, data_dir=spec.data_dir, owns_env=True)


def _check_eval_env(env: dm_env.Environment, eval_env: dm_env.Environment | None, eval_every: int | None) -> None:
    if eval_env is None:
        return
    if eval_every is None:
        raise InputError("eval_env needs eval_every, the steps between evaluations")
    is_shared = getattr(eval_env, "unwrapped", eval_env) is getattr(env, "unwrapped", env)
    if is_shared or not (hasattr(eval_env, "action_spec") or hasattr(eval_env, "action_space")):
        raise InputError("eval_env must be a second dm_env or gymnasium.Env: env is in mid-episode")


def _recognise(agent: Agent, plan: RunPlan, folder: RunFolder) -> None:
    """A script's own agent goes on with a run only if it is as the run found it, or as the run left it."""
    first, now = read_config(folder.config).get("agent_fingerprint"), plan.description["agent_fingerprint"]
    if first is None:
        folder.check_unused(plan)
    elif difference := first_difference(without_text(first), now | dict.fromkeys(first.keys() - now)):
        last = read_record(folder.checkpoint)["agent"].get("fingerprint") if folder.checkpoint.exists() else None
        if last is None or without_text(last) != now:
            raise FolderError(
                f"{folder.path} holds a run that began with a different agent ({difference}): choose another folder, "
                "or make the agent with the same settings and seeds"
            )
    if first is not None:
        plan.description["agent_fingerprint"] = first


def plan_run(agent: Agent, env: dm_env.Environment, schedule: dict[str, Any]) -> RunPlan:
    """Of other people's environments, and agents without a state, it has only the class."""
    description = describe_env(env, schedule) | {"agent": type(agent).__qualname__}
    if isinstance(agent, EnsembleAgent):
        made = agent.made_with()
        update = {"update": ", ".join(names)} if (names := agent.own_update()) else {}
        description |= {"agent": made["agent"], "agent_config": made["config"] | update, "seed": agent.seed}
        description |= {"device": str(agent.device), "backend": agent.backend}
    elif has_state(agent):
        description |= source_of(type(agent)) | {"agent_fingerprint": fingerprint(agent)}
    return RunPlan(description, env.bsuite_id if isinstance(env, SeededEnvironment) else None)


def describe_env(env: dm_env.Environment, schedule: dict[str, Any]) -> dict[str, Any]:
    description: dict[str, Any] = {"env": type(env).__qualname__}
    default_episodes = getattr(env, "bsuite_num_episodes", None)
    if isinstance(env, SeededEnvironment):
        description = {"env": env.name, "env_args": env.args, "env_seed": env.seed, "env_settings": env.settings}
        description |= {"env_wrappers": list(env.wrapper_names)} if env.wrapper_names else {}
        default_episodes = env.default_episodes
    if schedule["episodes"] is None and schedule["steps"] is None:
        if default_episodes is None:
            raise InputError("this environment has no usual length: give episodes or steps")
        schedule = schedule | {"episodes": default_episodes}
    return description | checked_schedule(**schedule)

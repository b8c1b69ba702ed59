"""The state of an environment's wrappers in a run's checkpoint."""

from typing import Any

import dm_env

from ....envs.gymnasium.environment import GymnasiumEnvironment
from ....support.errors import InputError, ResumeWarning, warn
from ....support.state import State
from .own_state import packed_data, unpacked

_VERSION = 2  # the first held all text itself, and had no number


def capture_wrappers(env: dm_env.Environment, key: str = "wrappers") -> State:
    """Empty if there is nothing to keep."""
    state = env.wrappers.state() if isinstance(env, GymnasiumEnvironment) else []
    is_empty = not any(attributes for _, attributes in state)
    return {} if is_empty else {key: {"version": _VERSION, **packed_data(state, "a wrapper")}}


def restore_wrappers(env: dm_env.Environment, saved: dict[str, Any], key: str = "wrappers") -> None:
    if isinstance(env, GymnasiumEnvironment) and key in saved:
        if (version := saved[key].get("version", 1)) > _VERSION:
            raise InputError(f"the wrappers' state has format version {version}: upgrade ensembayes")
        env.wrappers.restore(unpacked(saved[key]))


def restore_trained_wrappers(env: dm_env.Environment, checkpoint: dict[str, Any]) -> None:
    """For an agent that will play, and so must see what it saw in training."""
    if "wrappers" not in checkpoint and capture_wrappers(env):
        message = "the checkpoint holds no state for the environment's wrappers, which stay as they are"
        warn(ResumeWarning, f"{message}: if they learn, as a running mean does, extend the run by an episode")
    restore_wrappers(env, checkpoint)

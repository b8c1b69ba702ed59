"""The rewards that a run logs, compares and scores."""

import dm_env
import numpy as np

from ....envs.gymnasium.environment import GymnasiumEnvironment
from ....support.errors import InputError

_LARGEST = float(np.finfo(np.float32).max)  # so that no sum or square of them overflows


def scored_reward(env: dm_env.Environment, timestep: dm_env.TimeStep, wrapped: bool = False) -> float:
    """Of the latest step: the task's own, unless the `wrapped` one is wanted, which the agent gets."""
    shown = float(timestep.reward)
    scored = env.task_reward if isinstance(env, GymnasiumEnvironment) and not wrapped else shown
    for reward in shown, scored:
        if not abs(reward) <= _LARGEST:
            raise InputError(f"the environment's reward is {reward}, not finite in float32: fix or clip the rewards")
    return scored

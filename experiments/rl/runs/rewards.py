"""The rewards that a run logs, compares and scores."""

import dm_env
import numpy as np

from ....support.errors import InputError

_LARGEST = float(np.finfo(np.float32).max)  # so that no sum or square of them overflows


def checked_reward(timestep: dm_env.TimeStep) -> float:
    if not abs(reward := float(timestep.reward)) <= _LARGEST:
        raise InputError(f"the environment gave the reward {reward}, not finite in float32: fix or clip the rewards")
    return reward

"""BootDQN and DQN again, as tensor code `[R, K, ...]` for R runs of one shape and config."""

import math
from collections.abc import Sequence

import torch
from dm_env import specs

from ...support.state import State
from ..config import BootDQNConfig, DQNConfig
from .boot_dqn import BootDQNLearner, DQNLearner
from .learner import Learner

_LARGEST_IMAGE = 1024


def suits_observations(spec: specs.Array) -> bool:
    """A learner keeps two float32 copies of each, so larger images are left to the agents and their replay."""
    return not (image := getattr(spec, "image", None)) or math.prod(image[1]) <= _LARGEST_IMAGE


def make_learner(config: BootDQNConfig, states: Sequence[State], device: torch.device) -> Learner:
    """It goes on from the agents' `states`, which are in the checkpoint's format."""
    return (DQNLearner if isinstance(config, DQNConfig) else BootDQNLearner)(config, states, device)

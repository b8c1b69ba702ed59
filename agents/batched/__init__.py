"""BootDQN, DQN and SMC-DQN without cells again, as tensor code `[R, K, ...]` for R runs of one shape and config."""

import math
from collections.abc import Sequence

import torch
from dm_env import specs

from ...support.state import State
from ..config import BootDQNConfig, DQNConfig, EnsembleConfig, SMCDQNConfig
from ..replay.memory import FRAMES
from .boot_dqn import BootDQNLearner, DQNLearner
from .learner import Learner
from .smc import SMCLearner, suits_learner

_LARGEST_IMAGE = 1024


def suits_observations(spec: specs.Array) -> bool:
    """A learner keeps two float32 copies of each, so larger images are left to the agents and their replay."""
    return not (image := getattr(spec, "image", None)) or math.prod(image[1]) <= _LARGEST_IMAGE


def can_batch(config: object, inputs: int = 1) -> bool:
    """Whether a learner states the agent of this config, for observations with so many entries."""
    if not isinstance(config, EnsembleConfig) or config.network != "mlp":
        return False
    return not isinstance(config, SMCDQNConfig) or suits_learner(config, inputs * (FRAMES if config.memory else 1))


def make_learner(config: BootDQNConfig | SMCDQNConfig, states: Sequence[State], device: torch.device) -> Learner:
    """It goes on from the agents' `states`, which are in the checkpoint's format."""
    if isinstance(config, SMCDQNConfig):
        return SMCLearner(config, states, device)
    return (DQNLearner if isinstance(config, DQNConfig) else BootDQNLearner)(config, states, device)

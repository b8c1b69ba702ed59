"""BootDQN and DQN again, as tensor code `[R, K, ...]` for R runs of one shape and config."""

from collections.abc import Sequence

import torch

from ...support.state import State
from ..config import BootDQNConfig, DQNConfig
from .boot_dqn import BootDQNLearner, DQNLearner
from .learner import Learner


def make_learner(config: BootDQNConfig, states: Sequence[State], device: torch.device) -> Learner:
    """It goes on from the agents' `states`, which are in the checkpoint's format."""
    return (DQNLearner if isinstance(config, DQNConfig) else BootDQNLearner)(config, states, device)

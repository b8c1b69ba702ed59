"""DQN (Mnih et al., 2015) with ε-greedy exploration, as in bsuite's baseline."""

import numpy as np
import torch

from .boot_dqn import BootDQN
from .config import DQNConfig


class DQN(BootDQN):
    """BootDQN's learning for one network with no prior. With chance `epsilon` it acts at random, and else greedily.

    It takes BootDQN's arguments, with a `DQNConfig`.
    """

    config: DQNConfig
    _config_class = DQNConfig
    _kind = "DQNConfig"

    def _acting_member(self, new_episode: bool) -> torch.Tensor:
        """The network as it is now, where an ensemble keeps a copy for the episode."""
        return self._ensemble.parameters[:1]

    def _greedy_action(self, values: list[float]) -> int | None:
        action = super()._greedy_action(values)
        if action is None or self._rng.random() >= self.config.epsilon:
            return action
        allowed = range(self._num_actions) if (barred := self._reader.barred) is None else np.flatnonzero(~barred)
        return int(allowed[self._rng.integers(len(allowed))])

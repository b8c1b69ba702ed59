"""Agents with bsuite's interface. They load on first use, so that reading a config does not load torch."""

from typing import TYPE_CHECKING

from ..support.exports import lazy_exports
from .config import BootDQNConfig, DQNConfig, SMCDQNConfig

if TYPE_CHECKING:
    from .boot_dqn import BootDQN
    from .dqn import DQN
    from .health import RunawayValuesWarning
    from .smc_dqn import SMCDQN

__all__ = ["DQN", "SMCDQN", "BootDQN", "BootDQNConfig", "DQNConfig", "RunawayValuesWarning", "SMCDQNConfig"]

__getattr__, __dir__ = lazy_exports(
    __name__, BootDQN=".boot_dqn", DQN=".dqn", RunawayValuesWarning=".health", SMCDQN=".smc_dqn"
)

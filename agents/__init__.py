"""Agents with bsuite's interface. They load on first use, so that reading a config does not load torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .config import BootDQNConfig, SMCDQNConfig
from .tabular import selection as _selection  # noqa: F401  (it makes a TabularConfig count as an SMCDQNConfig)
from .tabular.config import TabularConfig

if TYPE_CHECKING:
    from .boot_dqn import BootDQN
    from .health import RunawayValuesWarning
    from .smc_dqn import SMCDQN
    from .tabular.agent import TabularSMCDQN

__all__ = [
    "SMCDQN",
    "BootDQN",
    "BootDQNConfig",
    "RunawayValuesWarning",
    "SMCDQNConfig",
    "TabularConfig",
    "TabularSMCDQN",
]

_MODULES = {
    "BootDQN": ".boot_dqn",
    "RunawayValuesWarning": ".health",
    "SMCDQN": ".smc_dqn",
    "TabularSMCDQN": ".tabular.agent",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)

"""Training runs and the command line. The functions load on first use, so that `--help` does not load torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .classification.posterior import load_posterior
    from .classification.study import classify
    from .runs.evaluation import evaluate
    from .runs.training import train

__all__ = ["classify", "evaluate", "load_posterior", "train"]

_MODULES = {
    "classify": ".classification.study",
    "load_posterior": ".classification.posterior",
    "evaluate": ".runs.evaluation",
    "train": ".runs.training",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)

"""Langevin and sequential Monte Carlo samplers over a population `[K, P]`.

The names load on first use, so that `samplers.io` can be imported without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .kernels.langevin import SymplecticEuler as SymplecticEuler
    from .optimizers import PSGLD as PSGLD
    from .optimizers import SGHMC as SGHMC
    from .optimizers import SGLD as SGLD
    from .population import DivergenceWarning as DivergenceWarning
    from .population import Population as Population
    from .target import Target as Target
    from .tempering import Path as Path
    from .tempering import StageLimitError as StageLimitError
    from .tempering import temper as temper
    from .weights import DivergenceError as DivergenceError

_EXPORTS = {
    ".kernels.langevin": ["SymplecticEuler"],
    ".optimizers": ["PSGLD", "SGHMC", "SGLD"],
    ".population": ["DivergenceWarning", "Population"],
    ".target": ["Target"],
    ".tempering": ["Path", "StageLimitError", "temper"],
    ".weights": ["DivergenceError"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]

"""Langevin and sequential Monte Carlo samplers over a population `[K, P]`.

The names load on first use, so that `samplers.io` can be imported without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .chains import sample as sample
    from .kernels.langevin import SymplecticEuler as SymplecticEuler
    from .kernels.metropolis import HMC as HMC
    from .kernels.metropolis import MALA as MALA
    from .kernels.overdamped import PSGLDKernel as PSGLDKernel
    from .kernels.overdamped import SGLDKernel as SGLDKernel
    from .networks.likelihoods import CategoricalLikelihood as CategoricalLikelihood
    from .networks.likelihoods import GaussianLikelihood as GaussianLikelihood
    from .networks.module_target import ModuleTarget as ModuleTarget
    from .optimizers import PSGLD as PSGLD
    from .optimizers import SGHMC as SGHMC
    from .optimizers import SGLD as SGLD
    from .population import DivergenceWarning as DivergenceWarning
    from .population import Population as Population
    from .posterior import Posterior as Posterior
    from .prior import GaussianPrior as GaussianPrior
    from .prior import LaplacePrior as LaplacePrior
    from .schedules import block_decay as block_decay
    from .schedules import cosine_cycles as cosine_cycles
    from .sequential import OnlineSMC as OnlineSMC
    from .sequential import smc as smc
    from .target import Target as Target
    from .tempering import Path as Path
    from .tempering import StageLimitError as StageLimitError
    from .tempering import temper as temper
    from .weights import DivergenceError as DivergenceError

_EXPORTS = {
    ".chains": ["sample"],
    ".kernels.langevin": ["SymplecticEuler"],
    ".kernels.metropolis": ["HMC", "MALA"],
    ".kernels.overdamped": ["PSGLDKernel", "SGLDKernel"],
    ".networks.likelihoods": ["CategoricalLikelihood", "GaussianLikelihood"],
    ".networks.module_target": ["ModuleTarget"],
    ".optimizers": ["PSGLD", "SGHMC", "SGLD"],
    ".population": ["DivergenceWarning", "Population"],
    ".posterior": ["Posterior"],
    ".prior": ["GaussianPrior", "LaplacePrior"],
    ".schedules": ["block_decay", "cosine_cycles"],
    ".sequential": ["OnlineSMC", "smc"],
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

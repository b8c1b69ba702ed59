"""Langevin and sequential Monte Carlo samplers over a population `[K, P]`."""

from ..support.errors import DivergenceError
from .kernels.exact.metropolis import HMC, MALA
from .kernels.exact.nuts import NUTS
from .kernels.sghmc import SymplecticEuler
from .kernels.sgld import PSGLDKernel, SGLDKernel
from .networks.likelihoods import CategoricalLikelihood, GaussianLikelihood
from .networks.module_target import ModuleTarget
from .optimizers import PSGLD, SGHMC, SGLD
from .population import DivergenceWarning, Population
from .posteriors.collector import Collector
from .posteriors.mcmc.chains import sample
from .posteriors.posterior import Posterior
from .posteriors.smc.sequential import OnlineSMC, smc
from .prior import GaussianPrior, LaplacePrior
from .schedules import block_decay, cosine_cycles
from .target import Target
from .tempering import Path, StageLimitError, temper

__all__ = [
    "HMC",
    "MALA",
    "NUTS",
    "PSGLD",
    "SGHMC",
    "SGLD",
    "CategoricalLikelihood",
    "Collector",
    "DivergenceError",
    "DivergenceWarning",
    "GaussianLikelihood",
    "GaussianPrior",
    "LaplacePrior",
    "ModuleTarget",
    "OnlineSMC",
    "PSGLDKernel",
    "Path",
    "Population",
    "Posterior",
    "SGLDKernel",
    "StageLimitError",
    "SymplecticEuler",
    "Target",
    "block_decay",
    "cosine_cycles",
    "sample",
    "smc",
    "temper",
]

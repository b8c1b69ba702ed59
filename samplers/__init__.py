"""Langevin and sequential Monte Carlo samplers over a population `[K, P]`."""

from .kernels.langevin import SymplecticEuler
from .population import DivergenceWarning, Population
from .target import Target
from .tempering import Path, StageLimitError, temper
from .weights import DivergenceError

__all__ = [
    "DivergenceError",
    "DivergenceWarning",
    "Path",
    "Population",
    "StageLimitError",
    "SymplecticEuler",
    "Target",
    "temper",
]

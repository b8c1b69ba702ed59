"""The ensemble MLP, the Bayesian non-negative decision layer, and the kitchen sinks."""

from .bndl import BNDL
from .ensemble import EnsembleMLP
from .kitchen_sinks.model import KitchenSinks

__all__ = ["BNDL", "EnsembleMLP", "KitchenSinks"]

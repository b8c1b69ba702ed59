"""The ensemble MLP, the Bayesian non-negative decision layer, and the kitchen sinks."""

from .bndl import BNDL
from .kitchen_sinks.model import KitchenSinks
from .mlp.ensemble import EnsembleMLP

__all__ = ["BNDL", "EnsembleMLP", "KitchenSinks"]

"""Networks whose whole ensemble is one tensor `[K, P]`."""

from .mlp import EnsembleMLP

__all__ = ["EnsembleMLP"]

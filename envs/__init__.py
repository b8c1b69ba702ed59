"""Seeded environments, from bsuite and Gymnasium."""

from .gymnasium.environment import from_gymnasium
from .loading import load

__all__ = ["from_gymnasium", "load"]

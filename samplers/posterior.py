"""Where `Posterior` was first defined, and so where users' own pickles look for it."""

from .posteriors.posterior import Posterior

__all__ = ["Posterior"]

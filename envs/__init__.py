"""Seeded environments."""

from .bsuite_envs import load

__all__ = ["load"]

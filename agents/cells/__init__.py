"""The local part of SMC-DQN's Q-functions: values on cells of nearby observations, drawn from their posterior."""

from .cells import Cells

__all__ = ["Cells"]

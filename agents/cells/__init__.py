"""The local part of SMC-DQN's Q-functions: values on cells of nearby observations, drawn from their posterior."""

from .partition import Partition
from .values import CellValues

__all__ = ["CellValues", "Partition"]

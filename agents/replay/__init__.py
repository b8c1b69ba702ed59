"""What agents keep of their experience."""

from .buffers import Dataset, Replay, Transition
from .observations import Observation, ObservationTable, read_observation

__all__ = ["Dataset", "Observation", "ObservationTable", "Replay", "Transition", "read_observation"]

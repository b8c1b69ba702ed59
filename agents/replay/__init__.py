"""What agents keep of their experience."""

from .buffers import Replay, Transition
from .growing import GrowingReplay
from .observations import Observation, ObservationTable, read_observation

__all__ = ["GrowingReplay", "Observation", "ObservationTable", "Replay", "Transition", "read_observation"]

"""A run's actions. Replaying them restores a seeded environment without touching its insides."""

import struct
import zlib
from array import array
from collections.abc import Callable

import dm_env
import numpy as np

from ....support.state import State
from .rewards import scored_reward


class NotRepeatableError(Exception):
    """The same actions gave other observations or rewards."""


class ActionHistory:
    """The actions, with a checksum for each episode of all that the agent saw in it."""

    def __init__(self) -> None:
        self._actions = array("i")
        self._checksums = array("I")

    def begin_episode(self, timestep: dm_env.TimeStep) -> None:
        self._checksums.append(_checksum(timestep, 0))

    def add(self, action: int, timestep: dm_env.TimeStep, scored: float) -> None:
        self._actions.append(action)
        self._checksums[-1] = _checksum(timestep, self._checksums[-1], scored)

    def replay(
        self, env: dm_env.Environment, on_episode: Callable[[int], object], wrapped_returns: bool
    ) -> tuple[dm_env.TimeStep | None, list[tuple[int, float]]]:
        """Bring a fresh environment to where the run's was.

        Returns its latest timestep if an episode is under way, and each finished episode's last step and return.
        """
        actions, finished, timestep = enumerate(self._actions, 1), [], None
        for episode, expected in enumerate(self._checksums):
            on_episode(episode)
            timestep = env.reset()
            checksum, total = _checksum(timestep, 0), 0.0
            for step, action in actions:
                timestep = env.step(action)
                scored = scored_reward(env, timestep, wrapped_returns)
                checksum, total = _checksum(timestep, checksum, scored), total + scored
                if timestep.last():
                    finished.append((step, total))
                    timestep = None
                    break
            if checksum != expected:
                raise NotRepeatableError(f"the same actions gave other timesteps in episode {episode + 1}")
        return timestep, finished

    def state(self) -> State:
        return {"actions": np.array(self._actions, np.int32), "checksums": np.array(self._checksums, np.uint32)}

    def restore(self, state: State) -> None:
        self._actions, self._checksums = (
            array("i", state["actions"].tobytes()),
            array("I", state["checksums"].tobytes()),
        )


def _checksum(timestep: dm_env.TimeStep, so_far: int, scored: float | None = None) -> int:
    outcome = struct.pack("<d?", 0.0 if timestep.first() else float(timestep.reward), timestep.last())
    if scored is not None and scored != float(timestep.reward):
        outcome += struct.pack("<d", scored)
    return zlib.crc32(np.ascontiguousarray(timestep.observation, np.float32).data, zlib.crc32(outcome, so_far))

"""An environment's timesteps, checked."""

import dm_env
import numpy as np

from ...support.errors import InputError
from ...support.timesteps import Barred, barred_actions
from .buffers import Transition
from .memory import FRAMES, EpisodeMemory
from .observations import Observation, read_observation

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


def check_reward(reward: float, step: int) -> None:
    if not abs(reward) <= _LARGEST_FLOAT32:
        raise InputError(f"the reward at step {step} is {reward}, not finite in float32: fix or clip the rewards")


class TimestepReader:
    """Each timestep comes by three times. Reading it once also suits environments that reuse one array.

    With a `memory`, it hands out all of that one's frames, which then have `size` entries in all.
    """

    def __init__(self, size: int, num_actions: int, memory: EpisodeMemory | None) -> None:
        self._size, self._num_actions, self._memory = size, num_actions, memory
        self._last: tuple[dm_env.TimeStep, Observation] | None = None

    @property
    def latest(self) -> Observation:
        assert self._last is not None
        return self._last[1]

    @property
    def barred(self) -> Barred:
        """At the timestep that was read last."""
        return self._last and barred_actions(self._last[0], self._num_actions)

    def observation(self, timestep: dm_env.TimeStep, step: int) -> Observation:
        return self._read(timestep, step, bool(self._memory and self._memory.is_acted_on))

    def acted(self) -> None:
        """On the latest observation. The memory then follows an episode even if no transition is read."""
        if self._memory:
            self._memory.is_acted_on = True

    def transition(
        self, timestep: dm_env.TimeStep, action: int, new_timestep: dm_env.TimeStep, step: int
    ) -> Transition:
        reward, discount = float(new_timestep.reward), float(new_timestep.discount)
        check_reward(reward, step)
        if not 0 <= discount <= 1:
            raise InputError(f"the discount at step {step} is {discount}, but must be from 0 to 1")
        if not 0 <= action < self._num_actions:
            raise InputError(f"the action at step {step} is {action}, but must be from 0 to {self._num_actions - 1}")
        observation, next_observation = self._read(timestep, step - 1, False), self._read(new_timestep, step, True)
        barred = barred_actions(timestep, self._num_actions), barred_actions(new_timestep, self._num_actions)
        return Transition(observation, int(action), reward, discount, next_observation, timestep.first(), *barred)

    def _read(self, timestep: dm_env.TimeStep, step: int, is_new: bool) -> Observation:
        if self._last is None or self._last[0] is not timestep:
            shown = timestep.observation
            if self._memory:
                size = self._size // FRAMES
                shown = self._memory.see(read_observation(shown, size, step).dense(size), timestep.first(), is_new)
            self._last = timestep, read_observation(shown, self._size, step)
        return self._last[1]

"""Gymnasium's spaces as the agents need them: actions counted from 0, and one flat float32 observation."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from dm_env import specs
from gymnasium import Space, spaces
from numpy.typing import NDArray

from ...support.errors import InputError

MAX_OBSERVATION_SIZE = MAX_ACTIONS = 10**6
_ARRAY_SPACES = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary


class Actions:
    def __init__(self, space: Any, env_name: str) -> None:
        if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
            raise InputError(
                f"{env_name} has continuous actions (a Box of shape {space.shape}), but the agents need Discrete ones: "
                "choose another environment, or wrap this one so that it offers a fixed set of actions"
            )
        if not isinstance(space, spaces.Discrete):
            raise InputError(
                f"{env_name} has {type(space).__name__} actions, but the agents need one Discrete space: "
                "number the actions with a gymnasium.ActionWrapper"
            )
        if space.n > MAX_ACTIONS:
            raise InputError(f"{env_name} has {space.n:,} actions, past the limit of {MAX_ACTIONS:,}: offer fewer")
        self._count, self._start = int(space.n), int(space.start)
        self.spec = specs.DiscreteArray(self._count, name="action")

    def to_gymnasium(self, action: int) -> int:
        if not 0 <= action < self._count:
            raise InputError(f"the action is {action}, but must be from 0 to {self._count - 1}")
        return self._start + int(action)


class Observations:
    def __init__(self, space: Any, env_name: str) -> None:
        self._space, self._env_name = space, env_name
        self._discrete_ranges = []
        for path, part in _parts(space):
            if not isinstance(part, _ARRAY_SPACES):
                raise InputError(
                    f"{env_name} has {type(part).__name__} observations, which do not flatten to a fixed array of "
                    "numbers: turn them into Box, Discrete, MultiDiscrete or MultiBinary ones with a wrapper"
                )
            if isinstance(part, spaces.Discrete | spaces.MultiDiscrete):
                count = part.n if isinstance(part, spaces.Discrete) else part.nvec
                self._discrete_ranges.append((path, part.start, part.start + (count - 1)))
        size = spaces.flatdim(space)
        if not 1 <= size <= MAX_OBSERVATION_SIZE:
            raise InputError(
                f"{env_name}'s observations flatten to {size:,} numbers, but the agents take from 1 to "
                f"{MAX_OBSERVATION_SIZE:,}: resize them with a wrapper"
            )
        self.spec = specs.Array((size,), np.float32, name="observation")

    def flatten(self, observation: Any) -> NDArray[np.float32]:
        """A new array, since the environment may write its next observation over this one."""
        try:
            self._check_discrete_parts(observation)
            return np.array(spaces.flatten(self._space, observation), np.float32).reshape(self.spec.shape)
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{self._env_name} gave an observation that does not fit its observation_space ({error}): "
                "make the two agree"
            ) from error

    def _check_discrete_parts(self, observation: Any) -> None:
        """Gymnasium would set another value's one-hot entry in silence."""
        for path, lowest, highest in self._discrete_ranges:
            value = observation
            for key in path:
                value = value[key]
            if not ((lowest <= value) & (value <= highest)).all():
                raise ValueError(f"{value} is not from {lowest} to {highest}")


def _parts(space: Space[Any], path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Space[Any]]]:
    """The spaces inside any nesting of Dict and Tuple, each with the keys that lead to it."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from _parts(part, (*path, key))
    else:
        yield path, space

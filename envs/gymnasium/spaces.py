"""Gymnasium's spaces as the agents need them: actions counted from 0, and one float32 observation."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any

import dm_env
import gymnasium
import numpy as np
from dm_env import specs
from gymnasium import Space, spaces
from numpy.typing import NDArray

from ...support.errors import DataWarning, InputError, warn
from ...support.observation_spec import ObservationSpec
from ...support.precision import Float32Cast
from ...support.timesteps import MaskedTimeStep

MAX_OBSERVATION_SIZE = MAX_ACTIONS = 10**6
_ARRAY_SPACES = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary
# Bounds that are this close, for their size, leave a number half of float32's digits.
_NARROW = 2**-12

Path = tuple[Any, ...]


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
        self._env_name, self._has_warned = env_name, False

    def to_gymnasium(self, action: int) -> int:
        if not 0 <= action < self._count:
            raise InputError(f"the action is {action}, but must be from 0 to {self._count - 1}")
        return self._start + int(action)

    def masked(self, timestep: dm_env.TimeStep, masks: Sequence[Any]) -> dm_env.TimeStep:
        """With the first of the masks that fits. A wrapper may have changed the actions since one was made."""
        if not (offered := [each for each in masks if each is not None]):
            return timestep
        for given in offered:
            with suppress(ValueError):  # it may be no array at all
                mask = np.asarray(given.tolist() if hasattr(given, "tolist") else given).ravel()  # from any device
                if mask.size == self._count and mask.dtype.kind in "biuf" and ((mask == 0) | (mask == 1)).all():
                    return MaskedTimeStep.of(timestep, mask != 0)
        if not self._has_warned:
            self._has_warned = True
            cure = f"give a 0 or 1 for each of the {self._count} actions"
            warn(DataWarning, f"{self._env_name}'s action_mask does not fit, and is ignored: {cure}")
        return timestep


class KeepShape(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Agents get this environment's observations in their own shape, in place of flat ones.

    They must be one `Box` or `MultiBinary`, which may stand in a `Dict` or `Tuple` beside text. On the command
    line, give `--wrapper ensembayes.envs:KeepShape`.
    """


class Observations:
    """Text is left out. The largest part with two or more axes is the spec's `image`."""

    def __init__(self, space: Any, env_name: str, keep_shape: bool = False) -> None:
        self._env_name, parts = env_name, dict(_parts(space))
        texts = [path for path, part in parts.items() if getattr(part, "dtype", None) == np.dtype(str)]
        self._first_texts: dict[Path, str | None] = dict.fromkeys(texts if len(texts) < len(parts) else ())
        self._parts = {path: part for path, part in parts.items() if path not in self._first_texts}
        self._discrete_ranges, size, pictures = [], 0, []
        for path, part in self._parts.items():
            if not isinstance(part, _ARRAY_SPACES):
                raise InputError(
                    f"{env_name} has {type(part).__name__} observations, which do not flatten to a fixed array of "
                    "numbers: turn them into Box, Discrete, MultiDiscrete or MultiBinary ones with a wrapper"
                )
            if isinstance(part, spaces.Discrete | spaces.MultiDiscrete):
                count = part.n if isinstance(part, spaces.Discrete) else part.nvec
                self._discrete_ranges.append((path, part.start, part.start + (count - 1)))
            elif len(part.shape) > 1:
                pictures.append((size, part.shape))
            size += spaces.flatdim(part)
        if not 1 <= size <= MAX_OBSERVATION_SIZE:
            raise InputError(
                f"{env_name}'s observations flatten to {size:,} numbers, but the agents take from 1 to "
                f"{MAX_OBSERVATION_SIZE:,}: resize them with a wrapper"
            )
        if keep_shape and (len(self._parts) > 1 or self._discrete_ranges):
            raise InputError(
                f"KeepShape needs one Box or MultiBinary, but {env_name}'s observations have other parts: choose one "
                "with a wrapper before it. The built-in cnn takes them all, and needs no KeepShape"
            )
        image = max(pictures, key=lambda picture: math.prod(picture[1]), default=None)
        self.spec = ObservationSpec(image[1] if keep_shape and image else (size,), image=image)
        origins = np.concatenate([_origin(part) for part in self._parts.values()])
        self._origins, self._cast = origins if origins.any() else None, Float32Cast()

    def as_array(self, observation: Any) -> NDArray[np.float32]:
        """A new one, since the environment may write its next observation over this one."""
        try:
            self._check_discrete_parts(observation)
            self._check_texts(observation)
            values = ((part, reduce(getitem, path, observation)) for path, part in self._parts.items())
            exact = np.concatenate([_flat(part, value) for part, value in values])
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{self._env_name} gave an observation that does not fit its observation_space ({error}): "
                "make the two agree"
            ) from error
        return self._cast(exact if self._origins is None else exact - self._origins).reshape(self.spec.shape)

    def _check_texts(self, observation: Any) -> None:
        """Leaving text out loses nothing until it changes."""
        for path, first in list(self._first_texts.items()):
            self._first_texts[path] = text = reduce(getitem, path, observation)
            if first not in (None, text):
                del self._first_texts[path]
                message = f"{self._env_name}'s text {path[-1]!r} changes, but the agents see only numbers"
                warn(DataWarning, f"{message}: if the task depends on it, encode it with a wrapper")

    def _check_discrete_parts(self, observation: Any) -> None:
        """Gymnasium would set another value's one-hot entry in silence."""
        for path, lowest, highest in self._discrete_ranges:
            value = reduce(getitem, path, observation)
            if not ((lowest <= value) & (value <= highest)).all():
                raise ValueError(f"{value} is not from {lowest} to {highest}")


def _flat(space: Space[Any], value: Any) -> NDArray[Any]:
    """Gymnasium would cast to the space's dtype, which a wrapper may have left as it was."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return np.asarray(spaces.flatten(space, value), np.uint8)
    array = np.asarray(value)
    return (array if array.dtype.kind in "biuf" else array.astype(np.float64)).reshape(math.prod(space.shape or ()))


def _origin(space: Space[Any]) -> NDArray[np.float64]:
    """The lower bound of a number whose bounds are too close for float32 at their size, as a clock's are. Else 0."""
    if not isinstance(space, spaces.Box) or np.can_cast(space.dtype, np.float32):
        return np.zeros(spaces.flatdim(space))
    low, high = (bound.astype(np.float64).ravel() for bound in (space.low, space.high))
    size = np.maximum(-low, high)
    is_exact = (size <= 2**24) & np.issubdtype(space.dtype, np.integer)
    with np.errstate(over="ignore"):  # the bounds may be the largest floats
        return np.where((low < high) & (high - low < _NARROW * size) & ~is_exact, low, 0)


def _parts(space: Space[Any], path: Path = ()) -> Iterator[tuple[Path, Space[Any]]]:
    """The spaces inside any nesting of Dict and Tuple, each with the keys that lead to it."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from _parts(part, (*path, key))
    else:
        yield path, space

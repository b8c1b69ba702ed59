"""What an environment's wrappers have learned, such as a running mean, as plain data read from their attributes."""

import copy
import inspect
import io
import logging
import random
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers.utils import RunningMeanStd

from ...support.errors import ResumeWarning, warn
from .recipe import Env, wrappers_of

WrapperState = list[tuple[str, dict[str, Any]]]
"""Each wrapper's class and attributes, innermost first."""

# Time limits, checks and recorders. What they count is about one environment, and the agent never sees it.
_BOOKKEEPING = "gymnasium.wrappers.common", "gymnasium.wrappers.rendering"
_GENERATORS = random.Random, np.random.Generator, np.random.RandomState
_NO_STATE = gymnasium.Env, gymnasium.Space, EnvSpec, logging.Logger, Enum, ModuleType, type, *_GENERATORS
_SWITCH = "update_running_mean"
_GYMNASIUMS_OWN = _SWITCH, "saved_kwargs", "cached_spec", "metadata", "action_space", "observation_space"
_MOST_LEVELS = 6
_FIRST: dict[int, dict[str, Any]] = {}  # by id, since a wrapper need not be hashable
_KINDS = "data", "state_dict", "object"
_AS_AT_FIRST = "\0as at first"  # files hold this in the place of text that has not changed
_ABSENT = object()


class Wrappers:
    """Generators are left out, so that an evaluation has its own noise."""

    def __init__(self, env: Env) -> None:
        self._all = [each for each in reversed(wrappers_of(env)) if type(each).__module__ not in _BOOKKEEPING]
        self._first = [_first_state(each) for each in self._all]

    def __iter__(self) -> Iterator[Env]:
        """Those that the agent may notice, innermost first."""
        return iter(self._all)

    def state(self) -> WrapperState:
        """Without the constructors' arguments that never changed: a second environment may have been given others.

        Nor does it hold any text that never changed, at whatever depth, since that may be a password.
        """
        state = []
        for wrapper, first in zip(self._all, self._first, strict=True):
            now, names = _read(wrapper), inspect.signature(type(wrapper).__init__).parameters
            for name, given in first.items():
                if name.lstrip("_") in names and given[0] == "data" and _same(now.get(name), given):
                    del now[name]
            state.append((type(wrapper).__qualname__, _beside(now, first, _hidden)))
        return state

    def restore(self, state: WrapperState) -> None:
        """Wrappers are matched by class, in order. One that only the state has, such as a reward's, is passed over."""
        waiting = list(state)
        for wrapper, first in zip(self._all, self._first, strict=True):
            name = type(wrapper).__qualname__
            if (place := next((place for place, each in enumerate(waiting) if each[0] == name), None)) is not None:
                for key, part in waiting.pop(place)[1].items():
                    with _unless_lacking(f"{name}.{key}"):
                        _write(wrapper, _beside({key: part}, first, _revealed), name)

    @contextmanager
    def frozen(self) -> Iterator[Callable[[], None]]:
        """Gymnasium's switch stops a running mean. Other wrappers of observations or rewards cannot be stopped, since
        they may count or stack within an episode: what this yields puts them back, and is called before each one.
        """
        if new := [type(each).__name__ for each in self._all if _has_seen_nothing(each)]:
            message = f"{new[0]} has no statistics to freeze, so the agent does not see what it saw in training"
            warn(ResumeWarning, f"{message}: evaluate in the trained environment, or give wrappers_from=RUN_DIR")
        trained = [each for each in self._all if not _has_seen_nothing(each)]
        switches = [(each, getattr(each, _SWITCH)) for each in trained if hasattr(each, _SWITCH)]
        for wrapper, _ in switches:
            setattr(wrapper, _SWITCH, False)
        kinds = gymnasium.ObservationWrapper, gymnasium.RewardWrapper
        held = [(each, _read(each)) for each in trained if isinstance(each, kinds)]

        def put_back() -> None:
            for wrapper, attributes in held:
                _write(wrapper, attributes, type(wrapper).__qualname__)

        try:
            yield put_back
        finally:
            put_back()
            for wrapper, was in switches:
                setattr(wrapper, _SWITCH, was)


def _first_state(wrapper: Env) -> dict[str, Any]:
    """As it was when it was first seen: a script may hand the same wrapper over again after it has learned."""
    if id(wrapper) not in _FIRST:
        _FIRST[id(wrapper)] = _read(wrapper)
        weakref.finalize(wrapper, _FIRST.pop, id(wrapper))
    return _FIRST[id(wrapper)]


def _beside(value: Any, first: Any, change: Callable[[Any, Any], Any]) -> Any:
    """A copy, with each leaf changed by what `first` has in its place."""
    if not isinstance(value, dict | list | tuple | deque):
        return change(value, first)
    if not isinstance(first, dict):
        first = dict(enumerate(first)) if isinstance(first, list | tuple | deque) else {}
    if isinstance(value, dict):
        return {key: _beside(item, first.get(key, _ABSENT), change) for key, item in value.items()}
    items = (_beside(item, first.get(place, _ABSENT), change) for place, item in enumerate(value))
    return deque(items, value.maxlen) if isinstance(value, deque) else type(value)(items)


def _hidden(value: Any, first: Any) -> Any:
    return _AS_AT_FIRST if _is_text(value) and _same(value, first) else value


def _revealed(value: Any, first: Any) -> Any:
    if not _same(value, _AS_AT_FIRST):
        return value
    if first is _ABSENT:
        raise LookupError
    return first


def _is_text(value: Any) -> bool:
    if isinstance(value, set | frozenset):
        return any(map(_is_text, value))
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "SU"
    return isinstance(value, bytes) or (isinstance(value, str) and value not in _KINDS)


def _same(now: Any, data: Any) -> bool:
    if isinstance(now, dict) and isinstance(data, dict):  # a file holds a Counter as a dict
        return list(now) == list(data) and all(_same(now[key], value) for key, value in data.items())
    if type(now) is not type(data):
        return False
    if isinstance(data, list | tuple | deque):
        return len(now) == len(data) and all(map(_same, now, data))
    if hasattr(data, "shape"):
        alike = all(getattr(now, name, None) == getattr(data, name, None) for name in ("shape", "dtype", "device"))
        return alike and bool(((now == data) | ((now != now) & (data != data))).all())  # NaN is the same as NaN
    return repr(now) == repr(data) if isinstance(data, float) else bool(now == data)


def _read(owner: Any, level: int = 0) -> dict[Any, Any]:
    """Each part as ("data", a copy), ("state_dict", its own) or ("object", its parts).

    An object that holds something opaque, such as a lock or a file, is machinery, and none of it is state.
    """
    state: dict[Any, Any] = {}
    parts = _parts(owner)
    for name, value in enumerate(parts) if isinstance(parts, list) else parts.items():
        if isinstance(value, _NO_STATE) or inspect.isroutine(value) or str(name).lstrip("_") in _GYMNASIUMS_OWN:
            continue
        try:
            if _is_data(value):
                state[name] = "data", copy.deepcopy(value)
            elif hasattr(value, "load_state_dict") and _is_data(own := value.state_dict()):
                state[name] = "state_dict", copy.deepcopy(own)
            elif level == _MOST_LEVELS or isinstance(value, io.IOBase) or not _is_data(name):
                raise TypeError(name)
            elif inner := _read(value, level + 1):
                state[name] = "object", inner
        except Exception:  # other people's objects may raise anything
            if level:
                raise
    return state


def _write(owner: Any, state: dict[Any, Any], place: str) -> None:
    parts = _parts(owner)
    for name, (kind, value) in state.items():
        with _unless_lacking(f"{place}.{name}"):
            if kind != "data" and isinstance(parts[name], _NO_STATE):  # a file must not reach into a module or a class
                raise TypeError(name)
            if kind == "state_dict":
                parts[name].load_state_dict(copy.deepcopy(value))
            elif kind == "object":
                _write(parts[name], value, f"{place}.{name}")
            elif (not isinstance(parts, dict) or name in parts) and _same(parts[name], value):
                continue  # a copy would cut it off from whoever shares it
            elif isinstance(value, dict) and isinstance(parts, dict) and isinstance(parts.get(name), dict):
                parts[name] = mapping = copy.copy(parts[name])  # so a Counter or a defaultdict stays what it is
                mapping.clear()
                mapping.update(copy.deepcopy(value))
            else:
                parts[name] = copy.deepcopy(value)


@contextmanager
def _unless_lacking(place: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, TypeError):
        warn(ResumeWarning, f"{place} cannot be restored, since a new wrapper lacks it: make it in __init__")


def _parts(owner: Any) -> Any:
    return owner if isinstance(owner, dict | list) else list(owner) if isinstance(owner, tuple) else vars(owner)


def _has_seen_nothing(wrapper: Env) -> bool:
    return any(isinstance(each, RunningMeanStd) and each.count < 1 for each in vars(wrapper).values())


def _is_data(value: Any, level: int = 0) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return (type(value) is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufcSU"
    if isinstance(value, dict) or type(value) in (list, tuple, set, frozenset, deque):
        items = [*value, *value.values()] if isinstance(value, dict) else value
        return level < _MOST_LEVELS and all(_is_data(item, level + 1) for item in items)
    if (type(value).__module__, type(value).__name__) == ("torch", "Tensor"):  # without loading torch
        return bool(value.is_leaf and not value.is_sparse)
    return value is None or type(value) in (bool, int, float, str, bytes)

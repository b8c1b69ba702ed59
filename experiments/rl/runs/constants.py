"""An environment's attributes. Those that play never changes define its task, however they were set.

Those of its wrappers, inner objects and closures count too. Of a class that is in no installed package, so do the class
attributes, the methods, and the globals that they read. `value_marks.py` has the limits on what is looked at.
"""

import dis
import logging
from collections.abc import Container, Iterator
from contextlib import suppress
from enum import Enum
from functools import cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import dm_env
import gymnasium

from ....envs.base import SeededEnvironment
from ....envs.gymnasium.environment import GymnasiumEnvironment
from .fingerprint import attributes_of, is_a_librarys
from .value_marks import ValueMarks

_MOST_LEVELS, _MOST_PARTS = 4, 100
_WHOLE = gymnasium.Space, logging.Logger, Enum, ModuleType, type
# Gymnasium's seeding and drawing, and what a config holds already.
_NOT_THE_TASK = "np_random", "np_random_seed", "render_mode", "metadata", "spec", "cached_spec", "saved_kwargs"


def attribute_marks(env: dm_env.Environment, names: Container[str] | None = None) -> dict[str, str]:
    """By names such as `Maze.layout.width`, so that a setting is apart from the state beside it."""
    if isinstance(env, GymnasiumEnvironment):
        layers = [env.unwrapped, *env.wrappers]
    else:  # a bsuite task is all in its settings
        layers = [] if isinstance(env, SeededEnvironment) else [env]
    found: dict[str, Any] = {}
    titles: list[str] = []
    for layer in layers:
        titles.append(title := type(layer).__name__)
        parts = _class_attributes(type(layer)) | attributes_of(layer)
        found.update(_leaves(title + "'" * (titles.count(title) - 1), parts, list(map(id, layers))))
    wanted = {name: value for name, value in found.items() if names is None or name in names}
    return {name: ValueMarks(_state, layers).mark(value) for name, value in wanted.items()}


def _leaves(place: str, parts: dict[str, Any], inside: list[int], level: int = 1) -> Iterator[tuple[str, Any]]:
    for key, value in _of_the_task(parts).items():
        if id(value) in inside:
            continue
        if level < _MOST_LEVELS and 0 < len(inner := _parts(value)) <= _MOST_PARTS:
            yield from _leaves(f"{place}.{key}", inner, [*inside, id(value)], level + 1)
        else:  # in a list, text is kept only as a checksum: it may be a password
            yield f"{place}.{key}", [value] if isinstance(value, str | bytes) else value


def _of_the_task(parts: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in parts.items() if key.lstrip("_") not in _NOT_THE_TASK}


def _parts(value: Any) -> dict[str, Any]:
    with suppress(Exception):  # other people's objects may raise anything
        if isinstance(value, FunctionType | MethodType | partial):
            return _callable_parts(value)
        if isinstance(value, dict):
            return value if all(isinstance(key, str) for key in value) else {}
        return {} if isinstance(value, _WHOLE) or hasattr(value, "__len__") else attributes_of(value)
    return {}


def _state(value: Any) -> Any:
    """What defines an object that is no plain container: for most, what `copy` would make it from."""
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, type):
        return value.__qualname__, _class_attributes(value)
    if isinstance(value, CodeType):
        return value.co_code, value.co_consts, value.co_names
    if isinstance(value, FunctionType | MethodType | partial):
        return _callable_parts(value)
    if isinstance(value, gymnasium.Env | gymnasium.Space):
        return type(value), _of_the_task(attributes_of(value))
    reduced = value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return reduced
    return type(value), _without_caches(reduced[1:3]), [list(items or ()) for items in reduced[3:5]]


def _without_caches(state: Any) -> Any:
    """Merely reading an object may fill one, as in a DataFrame's index."""
    if isinstance(state, dict):
        return {key: value for key, value in state.items() if not str(key).endswith("_cache")} or None
    if isinstance(state, tuple):
        kept = dict(enumerate(map(_without_caches, state)))
        return {place: part for place, part in kept.items() if part is not None}
    return state


def _class_attributes(kind: type) -> dict[str, Any]:
    """The settings and methods of the user's own classes."""
    owners = [each for each in reversed(kind.__mro__) if not is_a_librarys(each)]
    found = {name: value for each in owners for name, value in vars(each).items() if not name.startswith("__")}
    return {name: getattr(value, "fget", getattr(value, "__func__", value)) for name, value in found.items()}


def _callable_parts(value: FunctionType | MethodType | partial[Any]) -> dict[str, Any]:
    if isinstance(value, MethodType):
        return {"func": value.__func__, "self": value.__self__}
    if isinstance(value, partial):
        return {"func": value.func, "args": value.args, **value.keywords}
    code, named = value.__code__, {} if is_a_librarys(value) else value.__globals__
    used = {name: named[name] for name in _globals_read(code) if name in named}
    enclosed = {name: cell.cell_contents for name, cell in zip(code.co_freevars, value.__closure__ or (), strict=True)}
    enclosed.pop("__class__", None)  # for `super()`
    return {"code": (code, value.__defaults__, value.__kwdefaults__), **used, **enclosed}


@cache
def _globals_read(code: CodeType) -> list[str]:
    """`co_names` would also hold those of attributes."""
    inner = [name for each in code.co_consts if isinstance(each, CodeType) for name in _globals_read(each)]
    return [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"] + inner

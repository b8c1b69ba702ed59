"""An environment's attributes. Those that play never changes define its task, however they were set."""

import inspect
import logging
from collections.abc import Container, Iterator
from contextlib import suppress
from enum import Enum
from functools import partial
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import dm_env
import gymnasium

from ....envs.base import SeededEnvironment
from ....envs.gymnasium.environment import GymnasiumEnvironment
from .fingerprint import attributes_of, fingerprint

_MOST_LEVELS, _MOST_PARTS, _MOST_OBJECTS = 4, 100, 10_000
_OPAQUE = gymnasium.Env, gymnasium.Space, logging.Logger, Enum, ModuleType, type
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
        found.update(_leaves(title + "'" * (titles.count(title) - 1), attributes_of(layer), [id(layer)]))
    wanted = {name: value for name, value in found.items() if names is None or name in names}
    return fingerprint(SimpleNamespace(**wanted), _MOST_OBJECTS)


def _leaves(place: str, parts: dict[str, Any], inside: list[int]) -> Iterator[tuple[str, Any]]:
    for key, value in parts.items():
        if key.lstrip("_") in _NOT_THE_TASK or isinstance(value, _OPAQUE) or id(value) in inside:
            continue
        if len(inside) < _MOST_LEVELS and 0 < len(inner := _parts(value)) <= _MOST_PARTS:
            yield from _leaves(f"{place}.{key}", inner, [*inside, id(value)])
        else:  # in a list, text is kept only as a checksum: it may be a password
            yield f"{place}.{key}", [value] if isinstance(value, str | bytes) else value


def _parts(value: Any) -> dict[str, Any]:
    with suppress(Exception):  # other people's objects may raise anything
        if isinstance(value, FunctionType):
            code, named = value.__code__, inspect.getclosurevars(value)
            own = code.co_code, code.co_consts, code.co_names, value.__defaults__, value.__kwdefaults__
            return {"code": own, **named.globals, **named.nonlocals}
        if isinstance(value, partial):
            return {"func": value.func, "args": value.args, **value.keywords}
        if isinstance(value, dict):
            return value if all(isinstance(key, str) for key in value) else {}
        return {} if hasattr(value, "__len__") else attributes_of(value)
    return {}

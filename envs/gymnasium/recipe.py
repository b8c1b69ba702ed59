"""How a Gymnasium environment was made, as far as it can tell: for a run's config, and for making it again."""

import json
import os
import zlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from ..bsuite.settings import is_bsuite_name

Env = gymnasium.Env[Any, Any]

# What `gymnasium.make` puts around an environment, outermost first.
_STANDARD_WRAPPERS = TimeLimit, OrderEnforcing, PassiveEnvChecker
_NO_TIME_LIMIT = -1


class Recipe(NamedTuple):
    name: str
    args: dict[str, Any]
    settings: dict[str, Any]


def is_script_only_name(name: str) -> bool:
    """Angle brackets, which no id can hold, mark an environment that its name and arguments would not bring back."""
    return name.startswith("<")


def read_recipe(env: Env) -> Recipe:
    spec, wrappers = env.unwrapped.spec, wrappers_of(env)
    # TimeLimit shows its limit in public only through `spec`, which an unregistered environment lacks.
    limits = [wrapper._max_episode_steps for wrapper in wrappers if isinstance(wrapper, TimeLimit)]  # noqa: SLF001
    time_limit = min(limits, default=None)
    extras = [wrapper for wrapper in wrappers if type(wrapper) not in _STANDARD_WRAPPERS]

    settings = {"gymnasium_id": spec.id, **spec.kwargs} if spec else {}
    settings["max_episode_steps"] = time_limit
    if extras:
        settings["gymnasium_wrappers"] = [{type(each).__name__: getattr(each, "_saved_kwargs", {})} for each in extras]
    settings = describe(settings)

    if spec and is_as_registered(env, spec):
        args = _changed_args(spec, time_limit)
        if all(map(is_json, args.values())):
            return Recipe(spec.id, describe(args), settings)
    name = f"<{spec.id if spec else type(env.unwrapped).__name__}>"
    for wrapper in reversed(extras):
        name = f"<{type(wrapper).__name__}{name}>"
    return Recipe(name, {}, settings)


def is_json(value: Any) -> bool:
    """Whether the value comes back from a JSON file as it went in. A tuple does not."""
    if isinstance(value, list):
        return all(map(is_json, value))
    if isinstance(value, dict):
        return all(isinstance(key, str) and is_json(item) for key, item in value.items())
    if isinstance(value, float | np.floating):
        return bool(np.isfinite(value))
    return value is None or (isinstance(value, str | int | np.integer | np.bool_) and not isinstance(value, Enum))


def describe(value: Any) -> Any:
    """The value in JSON's terms, the same in every process: a plain `repr` may hold an address."""
    if isinstance(value, Mapping):
        return {str(describe(key)): describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(describe, value), key=json.dumps)
    if is_json(value):
        return value.item() if isinstance(value, np.generic) else value
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: describe(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, np.ndarray):
        return f"<array {value.shape} {zlib.crc32(json.dumps(describe(value.tolist())).encode()):08x}>"
    if isinstance(value, float | np.floating | bytes | Enum | os.PathLike | range | np.dtype):
        return str(value)
    return f"<{getattr(value, '__qualname__', type(value).__qualname__)}>"


def wrappers_of(env: Env) -> list[Env]:
    return [env, *wrappers_of(env.env)] if isinstance(env, gymnasium.Wrapper) else []


def layers_of(env: Env) -> list[Env]:
    """Outermost first."""
    return [*wrappers_of(env), env.unwrapped]


def _changed_args(spec: EnvSpec, time_limit: int | None) -> dict[str, Any]:
    registered = gymnasium.registry[spec.id]
    args = {
        key: value
        for key, value in spec.kwargs.items()
        if key not in registered.kwargs or not data_equivalence(value, registered.kwargs[key], exact=True)
    }
    if time_limit != registered.max_episode_steps:
        args["max_episode_steps"] = time_limit or _NO_TIME_LIMIT
    return args


def is_as_registered(env: Env, spec: EnvSpec) -> bool:
    """Whether `gymnasium.make(spec.id)` builds this very stack of wrappers, up to its time limit and checks."""
    registered = gymnasium.registry.get(spec.id)
    if registered is None or registered.entry_point != spec.entry_point or is_bsuite_name(spec.id):
        return False
    wrappers = wrappers_of(env)
    for expected in reversed(registered.additional_wrappers):
        outermost = wrappers.pop(0) if wrappers else None
        found = type(outermost).__name__, getattr(outermost, "_saved_kwargs", None)
        if not data_equivalence(found, (expected.name, expected.kwargs), exact=True):
            return False
    for standard in _STANDARD_WRAPPERS:
        if wrappers and type(wrappers[0]) is standard:
            if standard is PassiveEnvChecker:
                # `make` puts the checker straight onto what the entry point returned, wrappers of its own included.
                return True
            wrappers.pop(0)
    creator: object = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    return not wrappers and creator is type(env.unwrapped)

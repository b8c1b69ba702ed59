"""Making a Gymnasium environment from its id, with errors of one line."""

import copy
import os
import re
import sys
import warnings
from functools import partial
from typing import Any

import gymnasium

from ...support.errors import InputError
from .environment import GymnasiumEnvironment
from .recipe import Env, Recipe, describe, is_json, read_recipe

_VERSION = re.compile(r"-v\d+$")


def is_gymnasium_name(name: str) -> bool:
    """Any version of a registered name counts, since Gymnasium knows best which one to use instead."""
    return ":" in name or _VERSION.sub("", name) in {_VERSION.sub("", env_id) for env_id in gymnasium.registry}


def load_gymnasium(name: str, seed: int, args: dict[str, Any]) -> GymnasiumEnvironment:
    for key, value in args.items():
        if not is_json(value):
            raise InputError(
                f"{key} must be a finite number, string, list, dict, boolean or None, for a run's config to hold it: "
                f"to pass this {type(value).__name__}, use from_gymnasium(gymnasium.make(...))"
            )
    args = describe(args)
    if ":" in name and os.getcwd() not in sys.path:
        # A console script lacks the current directory. Last on the path, it cannot shadow an installed package.
        sys.path.append(os.getcwd())

    env = _make(name, args)
    try:
        recipe = Recipe(name, args, read_recipe(env).settings)
        return GymnasiumEnvironment(env, seed, recipe, remake=partial(_make, name, args))
    except ValueError:
        env.close()
        raise


def _make(name: str, args: dict[str, Any]) -> Env:
    # Gymnasium warns of some mistakes just before it raises them, so warnings wait for success.
    with warnings.catch_warnings(record=True) as held_back:
        try:
            env = gymnasium.make(name, **copy.deepcopy(args))
        except Exception as error:  # The environment's own code runs here, and a bad argument may raise anything.
            raise InputError(" ".join(_explanation(name, args, error).split())) from error
    for warning in held_back:
        warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
    return env


def _explanation(name: str, args: dict[str, Any], error: Exception) -> str:
    module, _, env_id = name.rpartition(":")
    cause = error.__cause__ or error
    if module and isinstance(cause, ModuleNotFoundError) and f"{module}.".startswith(f"{cause.name}."):
        return f"cannot make {name}: there is no module {module}. Install it, or run from the folder that holds it"
    if module in sys.modules and isinstance(error, gymnasium.error.UnregisteredEnv):
        # An installed package of the same name may have been imported in place of the user's file.
        return f"cannot make {name}: {sys.modules[module]} does not register {env_id}. {error}"
    if isinstance(error, gymnasium.error.Error):
        return f"cannot make {name}: {error}"
    given = f" with {args}" if args else ""
    return f"cannot make {name}{given}: {type(cause).__name__}: {cause}"

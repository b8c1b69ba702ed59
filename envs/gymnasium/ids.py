"""Making a Gymnasium environment from its id. A mistake in the id or the arguments is refused in one line."""

import copy
import re
import sys
import traceback
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import gymnasium

from ...support.errors import InputError
from ...support.user_modules import import_users
from .environment import GymnasiumEnvironment
from .packages import register_family
from .recipe import Env, Recipe, describe, is_json, read_recipe
from .wrappers import spelled, wrapped

_VERSION = re.compile(r"-v\d+$")
_NOT_THE_USERS = {"ensembayes", "gymnasium", "numpy", *sys.stdlib_module_names}


def is_gymnasium_name(name: str) -> bool:
    """Any version of a registered name counts, since Gymnasium knows best which one to use instead."""
    if ":" not in name and not _is_registered(name):
        register_family(name)
    return ":" in name or _is_registered(name)


def _is_registered(name: str) -> bool:
    return _VERSION.sub("", name) in {_VERSION.sub("", env_id) for env_id in gymnasium.registry}


def load_gymnasium(name: str, seed: int, args: dict[str, Any], wrappers: Sequence[str]) -> GymnasiumEnvironment:
    for key, value in args.items():
        if not is_json(value):
            raise InputError(
                f"{key} must be a finite number, string, list, dict, boolean or None, for a run's config to hold it: "
                f"to pass this {type(value).__name__}, use from_gymnasium(gymnasium.make(...))"
            )
    args, wrappers = describe(args), spelled(wrappers)
    env = _make(name, args, wrappers)
    try:
        recipe = Recipe(name, args, read_recipe(env).settings)
        return GymnasiumEnvironment(env, seed, recipe, partial(_make, name, args, wrappers), wrappers)
    except Exception:
        env.close()
        raise


def _make(name: str, args: dict[str, Any], wrappers: Sequence[str]) -> Env:
    # Gymnasium warns of some mistakes just before it raises them, so warnings wait for success.
    with warnings.catch_warnings(record=True) as held_back:
        try:
            if ":" in name:
                import_users(name.partition(":")[0])
            env = gymnasium.make(name, **copy.deepcopy(args))
        except Exception as error:  # Gymnasium checks few arguments, so a bad one may raise anything
            is_unknown = any(f"unexpected keyword argument {key!r}" in str(error) for key in args)
            is_missing = isinstance(error, gymnasium.error.DependencyNotInstalled)
            if isinstance(error, InputError) or (_is_from_users_code(error) and not (is_unknown or is_missing)):
                raise
            raise InputError(" ".join(_explanation(name, args, error).split())) from error
    for warning in held_back:
        warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
    for wrapper in wrappers:
        try:
            env = wrapped(env, wrapper)
        except Exception as error:
            env.close()
            if isinstance(error, InputError) or _is_from_users_code(error):
                raise
            raise InputError(" ".join(f"cannot apply {wrapper} to {name}: {error!r}".split())) from error
    return env


def _is_from_users_code(error: BaseException) -> bool:
    """If only Gymnasium's code was running, the fault is in what it was given, and a traceback would not help."""
    modules = {frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)}
    # `make` raises a constructor's TypeError anew, and older releases do not give the first as its cause.
    cause = error.__context__ if isinstance(error, TypeError) else error.__cause__
    return (
        any(module.partition(".")[0] not in _NOT_THE_USERS for module in modules)
        or isinstance(error, SyntaxError)  # in a module that never came to run
        or (cause is not None and _is_from_users_code(cause))
    )


def _explanation(name: str, args: dict[str, Any], error: Exception) -> str:
    module, _, env_id = name.rpartition(":")
    if module in sys.modules and isinstance(error, gymnasium.error.UnregisteredEnv):
        # An installed package of the same name may have been imported in place of the user's file.
        return f"cannot make {name}: {sys.modules[module]} does not register {env_id}. {error}"
    if isinstance(error, gymnasium.error.Error):
        return f"cannot make {name}: {error}"
    given, cause = f" with {args}" if args else "", error.__cause__ or error
    return f"cannot make {name}{given}: {type(cause).__name__}: {cause}"

"""From a name to an environment of either family, bsuite or Gymnasium."""

import difflib
import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import gymnasium

from ..support.errors import InputError
from ..support.settings import SEED
from .base import SeededEnvironment
from .bsuite.environment import BsuiteEnvironment
from .bsuite.settings import IDS, is_bsuite_name, resolve_settings
from .gymnasium.ids import is_gymnasium_name, load_gymnasium
from .gymnasium.recipe import is_script_only_name


def load(
    name: str,
    *,
    seed: int = 0,
    args: Mapping[str, Any] | None = None,
    wrappers: Sequence[str] = (),
    data_dir: str | os.PathLike[str] | None = None,
) -> SeededEnvironment:
    """Make a seeded `dm_env.Environment` by name, for the agents and `train`.

    Args:
        name: a bsuite id ("deep_sea/5"), a bsuite experiment ("deep_sea", with `args={"size": 80}`), or a Gymnasium
            id ("CartPole-v1", or "module:Id" to import the module that registers it). An unknown id's first word is
            sought among the installed packages, and one that is made for Gymnasium is imported.
        seed: drives noise and start states, and bsuite's `mapping_seed` unless the id or `args` give one: every
            `deep_sea/N` has bsuite's 42. A bsuite id other than `/0` derives its seed from this and its number, unless
            `args` has a `seed`. Gymnasium gets it in its first `reset` and in its two spaces.
        args: override a bsuite id's settings, or go to `gymnasium.make`.
        wrappers: Gymnasium wrappers, innermost first, each as "module:Class" or "module:Class(key=value)".
        data_dir: the folder with MNIST's two training files, gzipped or not, which may lie in a usual subfolder such
            as `MNIST/raw`. By default they are copied from bsuite's `/tmp/mnist` or downloaded, and checked by SHA-256.
            The setting `data_checksum` identifies the images and their order.
    """
    seed, args = SEED.checked("seed", seed), dict(args or {})
    if is_bsuite_name(name):
        if wrappers:
            raise InputError(f"{name} is a bsuite task, and wrappers are for Gymnasium's: leave out --wrapper")
        return BsuiteEnvironment(name, seed, args, data_dir)
    if is_script_only_name(name):
        raise InputError(
            f"the environment {name} was built in a script and cannot be loaded by name: build it there again, "
            "or register it with Gymnasium and use module:Id"
        )
    if is_gymnasium_name(name):
        return load_gymnasium(name, seed, args, wrappers)
    raise InputError(f"unknown environment {name!r}: {_suggestion(name)}")


def check(
    name: str, *, seed: int = 0, args: Mapping[str, Any] | None = None, wrappers: Sequence[str] = ()
) -> dict[str, Any] | None:
    """Refuse what `load` would, without building a bsuite task or reading data. Returns any other's `settings`."""
    if is_bsuite_name(name) and not wrappers:
        resolve_settings(name, SEED.checked("seed", seed), args or {})
        return None
    with closing(load(name, seed=seed, args=args, wrappers=wrappers)) as env:
        return dict(env.settings)


def _suggestion(name: str) -> str:
    index = name.partition("/")[2]
    advice = {env_id.lower(): f"did you mean {env_id}?" for env_id in gymnasium.registry}
    for ids in IDS.values():
        nearest_id = ids[min(int(index), len(ids) - 1) if index.isdecimal() else 0]
        advice[nearest_id] = f"did you mean {nearest_id}? Its ids run from {ids[0]} to {ids[-1]}"
    if nearest := difflib.get_close_matches(name.lower(), advice, n=1):
        return advice[nearest[0]]
    return (
        "use a bsuite id such as deep_sea/5, a Gymnasium id such as CartPole-v1, or module:Id for one that a module "
        f"registers. bsuite's experiments are {', '.join(IDS)}"
    )

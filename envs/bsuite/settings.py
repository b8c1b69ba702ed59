"""The settings of a bsuite task: published ones, the user's, and seeds."""

import inspect
import math
import sys
from collections.abc import Callable, Mapping
from itertools import groupby
from typing import Any

import numpy as np
from bsuite import bsuite, sweep
from bsuite.environments.deep_sea import DeepSea

from ...support.errors import InputError
from ...support.settings import ABOVE_ZERO, SEED, SWITCH, number, whole
from .mnist_tasks import MNIST_TASKS, PIXELS, SIGNED

_SEEDS = ("seed", "mapping_seed")
_KEEP_THE_ID = (*_SEEDS, "pixels")

# bsuite checks no argument, and would fail later or not at all. The whole numbers size its arrays or episodes.
_FINITE = number(-sys.float_info.max, sys.float_info.max, "a finite number")
_RULES = {
    **dict.fromkeys(["size", "columns"], whole(1, 1000)),
    "rows": whole(2, 1000),
    **dict.fromkeys(["num_actions", "num_bits"], whole(1, 10**6)),
    "n_distractor": whole(0, 10**6),
    **dict.fromkeys(["memory_length", "chain_length", "max_steps"], whole(1, 10**9)),
    **dict.fromkeys(_SEEDS, SEED),
    **dict.fromkeys(["timescale", "max_time", "x_threshold"], number(math.ulp(0), sys.float_info.max, "positive")),
    "fraction": ABOVE_ZERO,
}


def experiment_of(name: str) -> str:
    return name.partition("/")[0]


IDS: dict[str, tuple[str, ...]] = {name: tuple(ids) for name, ids in groupby(sweep.SWEEP, experiment_of)}
"""Each experiment's ids."""


def is_bsuite_name(name: str) -> bool:
    return name in sweep.SETTINGS or name in IDS


def is_published_task(name: str, args: Mapping[str, Any]) -> bool:
    """Whether `name` is an id, and `args` change nothing in it but seeds and MNIST's pixels."""
    published = sweep.SETTINGS.get(name)
    return published is not None and all(key in _KEEP_THE_ID or published.get(key) == args[key] for key in args)


def pixels_of(name: str, args: Mapping[str, Any]) -> str | None:
    """How a task reads MNIST's pixels. None if it has none."""
    if experiment_of(name) not in MNIST_TASKS:
        return None
    value = args.get("pixels", SIGNED)
    if isinstance(value, str) and value.lower() in PIXELS:
        return value.lower()
    raise InputError(f"pixels must be signed (-128 to 127, as in bsuite) or unsigned (0 to 255), not {value!r}")


def with_pixels(args: Mapping[str, Any], pixels: str | None) -> dict[str, Any]:
    """`args` as a run stores them. The default is left out, so that naming it gives the same run."""
    others = {key: value for key, value in args.items() if key != "pixels"}
    return others if pixels in (None, SIGNED) else others | {"pixels": pixels}


def constructor(experiment: str) -> Callable[..., Any]:
    if experiment == "deep_sea_stochastic":
        return _stochastic_deep_sea
    bsuites_own: Callable[..., Any] = bsuite.EXPERIMENT_NAME_TO_ENVIRONMENT[experiment]
    return bsuites_own


def resolve_settings(name: str, seed: int, args: Mapping[str, Any]) -> dict[str, Any]:
    """The checked arguments of the experiment's constructor."""
    experiment, _, index = name.partition("/")
    parameters = inspect.signature(constructor(experiment)).parameters
    pixels = pixels_of(name, args)
    known = [*parameters, "pixels"] if pixels else [*parameters]
    if unknown := sorted(args.keys() - known):
        raise InputError(f"{experiment} has no argument {unknown[0]!r}: it takes {', '.join(known)}")

    seeds = {"seed": _seed_of_id(seed, int(index or 0)), "mapping_seed": seed}
    published = {key: value for key, value in sweep.SETTINGS.get(name, {}).items() if key != "seed"}
    settings: dict[str, Any] = {key: seeds[key] for key in _SEEDS if key in parameters} | published | dict(args)
    for key, parameter in parameters.items():
        if key in settings:
            rule = SWITCH if isinstance(parameter.default, bool) else _RULES.get(key, _FINITE)
            settings[key] = rule.checked(key, settings[key])
        elif parameter.default is parameter.empty:
            raise InputError(f"{experiment} needs the argument {key}: give it, or use an id such as {experiment}/0")
    return with_pixels(settings, pixels)


def _seed_of_id(seed: int, index: int) -> int:
    """Many ids are repeats that differ only in being unseeded, as catch/0 to catch/19 do: each needs its own stream."""
    return int(np.random.SeedSequence([seed, index]).generate_state(1)[0]) if index else seed


def _stochastic_deep_sea(size: int, seed: int, mapping_seed: int) -> DeepSea:
    """bsuite's own loader for it takes no seed."""
    return DeepSea(size, deterministic=False, seed=seed, mapping_seed=mapping_seed)

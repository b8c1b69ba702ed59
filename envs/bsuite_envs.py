"""bsuite's environments, all seeded."""

import difflib
import inspect
import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any
from urllib.error import URLError

import dm_env
from bsuite import bsuite, sweep
from bsuite.environments.deep_sea import DeepSea

_SEEDS = ("seed", "mapping_seed")
_MAX_SEED = 2**32 - 1

# Arguments that size an environment's arrays or episodes, with their ranges.
_WHOLE_NUMBERS = {
    "size": (1, 1000),
    "rows": (2, 1000),
    "columns": (1, 1000),
    "num_actions": (1, 10**6),
    "num_bits": (1, 10**6),
    "n_distractor": (0, 10**6),
    "memory_length": (1, 10**9),
    "chain_length": (1, 10**9),
    "max_steps": (1, 10**9),
    **dict.fromkeys(_SEEDS, (0, _MAX_SEED)),
}
_POSITIVE_NUMBERS = ("timescale", "max_time", "fraction", "x_threshold")


class BsuiteEnvironment(dm_env.Environment):  # type: ignore[misc]
    """A bsuite environment that knows how it was made.

    `name`, `seed` and `args` are what `load` was given, and `settings` is what bsuite was given. `bsuite_id` is None
    unless the environment is that id's task, up to its seeds.
    """

    def __init__(self, name: str, seed: int, args: dict[str, Any], settings: dict[str, Any]) -> None:
        self.name, self.seed, self.args, self.settings = name, seed, args, settings
        self.experiment = name.partition("/")[0]
        published = sweep.SETTINGS.get(name)
        same_task = published is not None and all(key in _SEEDS or published.get(key) == args[key] for key in args)
        self.bsuite_id = name if same_task else None
        self.bsuite_num_episodes: int = sweep.EPISODES[f"{self.experiment}/0"]
        self._env = _constructor(self.experiment)(**settings)

    def reset(self) -> dm_env.TimeStep:
        return self._env.reset()

    def step(self, action: int) -> dm_env.TimeStep:
        return self._env.step(action)

    def observation_spec(self) -> Any:
        return self._env.observation_spec()

    def action_spec(self) -> Any:
        return self._env.action_spec()

    def bsuite_info(self) -> dict[str, Any]:
        return dict(self._env.bsuite_info())


def load(name: str, *, seed: int = 0, args: Mapping[str, Any] | None = None) -> BsuiteEnvironment:
    """Load a bsuite id such as "deep_sea/5", or an experiment such as "deep_sea" with `args={"size": 80}`.

    `args` override the id's settings. `seed` drives the environment's noise and start states, and also its
    `mapping_seed` unless the id or `args` give one.
    """
    experiment, args = name.partition("/")[0], dict(args or {})
    if name not in sweep.SETTINGS and name not in bsuite.EXPERIMENT_NAME_TO_ENVIRONMENT:
        raise ValueError(f"unknown environment {name!r}: {_suggestion(name)}")
    seed = int(_checked("seed", seed, None))
    parameters = inspect.signature(_constructor(experiment)).parameters
    if unknown := sorted(args.keys() - parameters.keys()):
        raise ValueError(f"{experiment} has no argument {unknown[0]!r}: it takes {', '.join(parameters)}")

    published = {key: value for key, value in sweep.SETTINGS.get(name, {}).items() if key != "seed"}
    settings = {key: seed for key in _SEEDS if key in parameters} | published | args
    for key, parameter in parameters.items():
        if key in settings:
            settings[key] = _checked(key, settings[key], parameter.default)
        elif parameter.default is parameter.empty:
            raise ValueError(f"{experiment} needs the argument {key}: give it, or use an id such as {experiment}/0")

    try:
        return BsuiteEnvironment(name, seed, {key: settings[key] for key in args}, settings)
    except URLError as error:
        raise ConnectionError(
            f"bsuite could not download MNIST ({error.reason}): put its four *-ubyte.gz files in /tmp/mnist"
        ) from error


def _constructor(experiment: str) -> Callable[..., Any]:
    if experiment == "deep_sea_stochastic":
        return _stochastic_deep_sea
    constructor: Callable[..., Any] = bsuite.EXPERIMENT_NAME_TO_ENVIRONMENT[experiment]
    return constructor


def _stochastic_deep_sea(size: int, seed: int, mapping_seed: int) -> DeepSea:
    """bsuite's own loader for it takes no seed."""
    return DeepSea(size, deterministic=False, seed=seed, mapping_seed=mapping_seed)


def _checked(key: str, value: Any, default: Any) -> bool | int | float:
    """The value as a plain Python number. bsuite checks nothing, and would fail later or not at all."""
    if isinstance(default, bool):
        if isinstance(value, bool):
            return value
        raise ValueError(f"{key} must be true or false, not {value!r}")
    if key in _WHOLE_NUMBERS:
        low, high = _WHOLE_NUMBERS[key]
        if isinstance(value, Integral) and low <= int(value) <= high:
            return int(value)
        raise ValueError(f"{key} must be a whole number from {low} to {high}, not {value!r}")
    if not (isinstance(value, Real) and math.isfinite(value)):
        raise ValueError(f"{key} must be a finite number, not {value!r}")
    if key in _POSITIVE_NUMBERS and value <= 0:
        raise ValueError(f"{key} must be positive, not {value!r}")
    return float(value)


def _suggestion(name: str) -> str:
    typed, _, index = name.lower().partition("/")
    experiments = list(bsuite.EXPERIMENT_NAME_TO_ENVIRONMENT)
    nearest = difflib.get_close_matches(typed, experiments, n=1, cutoff=0.5)
    if not nearest:
        return f"use a bsuite id such as deep_sea/5, from the experiments {', '.join(experiments)}"
    experiment = nearest[0]
    last = sum(bsuite_id.startswith(f"{experiment}/") for bsuite_id in sweep.SWEEP) - 1
    number = min(int(index), last) if index.isdecimal() else 0
    return f"did you mean {experiment}/{number}? Its ids run from {experiment}/0 to {experiment}/{last}"

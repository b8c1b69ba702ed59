"""The flags that `train` and `sweep` share, and the run that they describe."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ....support.errors import InputError
from ...runner.flags import add_folder_flags, add_machine_flags
from ..runs.own_agent import OwnAgent
from ..runs.run_spec import EVAL_EPISODES, AgentConfig, RunSpec, usual_episodes
from .agent_flags import add_agent_flags
from .named_code import check_named
from .values import key_value

_DEFAULTS: dict[str, Any] = {
    "env": None,
    "env_args": {},
    "env_wrappers": (),
    "seed": 0,
    "episodes": None,
    "steps": None,
    "stop_when_solved": False,
    "eval_every": None,
    "eval_episodes": None,
    "device": "cpu",
    "backend": "auto",
}


def add_run_flags(parser: argparse.ArgumentParser, out: Path | None = None) -> None:
    add = parser.add_argument
    add("--episodes", type=int, metavar="N", help="a run's length (default: bsuite's number; 1000 for Gymnasium)")
    add("--steps", type=int, metavar="N", help="a run's length in steps; with --episodes, the first that is reached")
    add("--env-arg", type=key_value, nargs="+", action="extend", metavar="KEY=VALUE", help="such as size=80")
    add(
        "--wrapper",
        dest="env_wrappers",
        nargs="+",
        action="extend",
        metavar="module:Class",
        help="Gymnasium wrappers, innermost first; keywords as in 'module:Class(key=1)'",
    )
    add(
        "--stop-when-solved",
        action=argparse.BooleanOptionalAction,
        help="end a Deep Sea run at the first logged row that meets bsuite's rule (default: off)",
    )
    add(
        "--eval-every",
        type=int,
        metavar="N",
        help="play greedily every N steps, and keep the best agent (default: never)",
    )
    add("--eval-episodes", type=int, metavar="N", help=f"episodes in each such evaluation (default: {EVAL_EPISODES})")
    add_folder_flags(parser, out)
    add = add_machine_flags(parser, checkpoints=True)
    add("--backend", choices=["auto", "numba", "torch"], help="auto is numba on a CPU, else torch (default: auto)")
    add_data_flag(add)
    add_agent_flags(parser)


def add_data_flag(add: Callable[..., object]) -> None:
    add("--data-dir", type=_folder, metavar="DIR", help="MNIST's IDX files (default: download them)")


def run_spec(
    options: argparse.Namespace, saved: dict[str, Any], config: AgentConfig, env: str | None, seed: int | None
) -> RunSpec:
    typed: dict[str, Any] = vars(options) | {"env": env, "seed": seed}
    given = {key: typed[key] for key in _DEFAULTS if typed.get(key) is not None}
    if given.keys() & {"episodes", "steps"}:  # a new length replaces the saved one, whatever its unit
        given = {"episodes": None, "steps": None} | given
    settings = _DEFAULTS | {key: saved[key] for key in _DEFAULTS if key in saved} | given
    if settings["env"] is None:
        raise InputError("name an environment, as in: ensembayes train deep_sea/5")
    # What was saved for one environment or device does not carry over to another.
    for key, dependent in ("env", "env_args"), ("env", "env_wrappers"), ("device", "backend"):
        if key in saved and settings[key] != saved[key] and dependent not in given:
            settings[dependent] = _DEFAULTS[dependent]
    if "episodes" not in given and settings["env"] != saved.get("env", settings["env"]):
        is_usual = settings["steps"] is None and settings["episodes"] == usual_episodes(saved["env"])
        settings["episodes"] = None if is_usual else settings["episodes"]  # nor does its usual length
    if settings["env_wrappers"]:
        from ....envs.gymnasium.wrappers import spelled

        settings["env_wrappers"] = tuple(spelled(settings["env_wrappers"]))
    if saved:
        agent = config.name if isinstance(config, OwnAgent) else None
        check_named(settings["env"], settings["env_wrappers"], [env, agent, *(options.env_wrappers or ())])
    return RunSpec(
        **settings | {"env_args": settings["env_args"] | dict(options.env_arg or ())},
        env_seed=saved.get("env_seed", settings["seed"]) if seed is None else seed,
        agent_config=config,
        data_dir=options.data_dir,
        checkpoint_every=options.checkpoint_every,
    )


def _folder(text: str) -> Path:
    """Absolute, since a worker may have another current folder."""
    return Path(text).expanduser().absolute()

"""The flags that `train` and `sweep` share, and the run that they describe."""

import argparse
import contextlib
import json
import warnings
from pathlib import Path
from typing import Any

from ....agents.tabular.earlier_settings import EARLIER_DEFAULTS
from ....support.errors import InputError, ResumeWarning
from ...runner.folder import first_difference
from ..runs.run_folder import read_config
from ..runs.run_spec import CHECKPOINT_SECONDS, RunSpec
from .agent_flags import DEFAULT_CONFIGS, PRESETS, add_agent_flags, resolve_config

_DEFAULTS: dict[str, Any] = {
    "env": None,
    "env_args": {},
    "agent": "smc-dqn",
    "agent_config": {},
    "seed": 0,
    "episodes": None,
    "stop_when_solved": False,
    "device": "cpu",
    "backend": "auto",
}


def add_run_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--preset",
        choices=PRESETS,
        help="of smc-dqn: tabular is for observations that come back exactly; paper sets every published value",
    )
    add("--episodes", type=int, metavar="N", help="a run's length (default: bsuite's number; 1000 for Gymnasium)")
    add("--env-arg", type=_key_value, nargs="+", action="extend", metavar="KEY=VALUE", help="such as size=80")
    add(
        "--stop-when-solved",
        action=argparse.BooleanOptionalAction,
        help="end a Deep Sea run at the first logged row that meets bsuite's rule (default: off)",
    )
    add("--backend", choices=["auto", "numba", "torch"], help="auto is numba on a CPU, else torch (default: auto)")
    add_machine_flags(parser)
    add(
        "--checkpoint-every",
        type=float,
        default=CHECKPOINT_SECONDS,
        metavar="SECONDS",
        help="time between checkpoints (default: %(default)g)",
    )
    add("--config", type=Path, metavar="FILE", help="a run's config.json to start from; other flags override it")
    add_agent_flags(parser)


def add_machine_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: cpu)")
    parser.add_argument("--data-dir", type=_folder, metavar="DIR", help="MNIST's IDX files (default: download them)")


def saved_settings(options: argparse.Namespace) -> dict[str, Any]:
    return read_config(options.config) if options.config else {}


def resolve_spec(options: argparse.Namespace, saved: dict[str, Any], stored: dict[str, Any] | None = None) -> RunSpec:
    """`stored` is the config in the output folder. The command that began a run goes on with the defaults it had."""
    spec = _resolve(options, saved)
    if stored:
        for each in spec, *earlier_specs(options, saved):
            if not first_difference(stored, {"agent_config": vars(each.agent_config)}):
                if each.agent_config != spec.agent_config:
                    warn_of_earlier_defaults()
                return each
    return spec


def earlier_specs(options: argparse.Namespace, saved: dict[str, Any]) -> list[RunSpec]:
    """What the command meant under each of SMC-DQN's earlier defaults."""
    return [_resolve(options, saved, defaults) for defaults in EARLIER_DEFAULTS]


def warn_of_earlier_defaults() -> None:
    message = "this was begun with SMC-DQN's earlier, tabular defaults and keeps them: for today's, choose a new --out"
    warnings.warn(message, ResumeWarning, stacklevel=1)


def _resolve(
    options: argparse.Namespace, saved: dict[str, Any], earlier_defaults: dict[str, Any] | None = None
) -> RunSpec:
    given = {key: value for key in _DEFAULTS if (value := getattr(options, key, None)) is not None}
    settings = _DEFAULTS | saved | given
    if settings["env"] is None:
        raise InputError("name an environment, as in: ensembayes train deep_sea/5")
    if settings["agent"] not in DEFAULT_CONFIGS:
        raise InputError(f"unknown agent {settings['agent']!r}: use --agent with one of {', '.join(DEFAULT_CONFIGS)}")
    # What was saved for one agent, environment or device does not carry over to another.
    for key, dependent in ("agent", "agent_config"), ("env", "env_args"), ("device", "backend"):
        if key in saved and settings[key] != saved[key] and dependent not in given:
            settings[dependent] = _DEFAULTS[dependent]
    return RunSpec(
        env_args=settings["env_args"] | dict(options.env_arg or ()),
        env_seed=saved.get("env_seed", settings["seed"]) if options.seed is None else options.seed,
        agent_config=resolve_config(
            settings["agent"], options.preset, settings["agent_config"], options, earlier_defaults
        ),
        data_dir=options.data_dir,
        checkpoint_every=options.checkpoint_every,
        **{key: settings[key] for key in ("env", "seed", "episodes", "stop_when_solved", "device", "backend")},
    )


def _folder(text: str) -> Path:
    """Absolute, since a worker may have another current folder."""
    return Path(text).expanduser().absolute()


def _key_value(text: str) -> tuple[str, Any]:
    key, equals, value = map(str.strip, text.partition("="))
    if not equals:
        raise argparse.ArgumentTypeError(f"write KEY=VALUE, not {text!r}")
    for convert in (int, float, json.loads):
        with contextlib.suppress(ValueError):
            return key, convert(value)
    return key, {"true": True, "false": False, "none": None}.get(value.lower(), value)

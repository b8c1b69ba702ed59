"""`ensembayes train`: from flags and a saved config to a run."""

import argparse
import hashlib
import json
from pathlib import Path
from typing import Any

from ...agents.config import agent_name
from ..runs.run_folder import RunFolder, read_config
from .agent_flags import DEFAULT_CONFIGS, add_agent_flags, resolve_config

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


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "train", help="train an agent", description="Train an agent on one environment.", allow_abbrev=False
    )
    parser.set_defaults(run=run)
    add = parser.add_argument
    add("env", nargs="?", metavar="ENV", help="a bsuite id (deep_sea/5), or an experiment (deep_sea) with --env-arg")
    add("--agent", choices=DEFAULT_CONFIGS, help="bootdqn is bootdqn-prior with a prior scale of 0 (default: smc-dqn)")
    add("--preset", choices=["default", "paper"], help="paper sets every published value, as BootDQN's defaults do")
    add("--seed", type=int, metavar="N", help="seeds the agent and the environment (default: 0)")
    add("--episodes", type=int, metavar="N", help="episodes to train for (default: bsuite's number)")
    add("--env-arg", type=_key_value, nargs="+", action="extend", metavar="KEY=VALUE", help="such as size=80")
    add(
        "--stop-when-solved",
        action=argparse.BooleanOptionalAction,
        help="end a Deep Sea run at the first logged row that meets bsuite's rule (default: off)",
    )
    add("--device", help="cpu, cuda or cuda:N (default: cpu)")
    add("--backend", choices=["auto", "numba", "torch"], help="auto is numba on a CPU, else torch (default: auto)")
    add("--config", type=Path, metavar="FILE", help="a run's config.json to start from; other flags override it")
    add("--out", type=Path, metavar="DIR", help="the run's folder (default: one under runs/, named by the settings)")
    add_agent_flags(parser)


def run(options: argparse.Namespace) -> None:
    saved = read_config(options.config) if options.config else {}
    given = {key: value for key in _DEFAULTS if (value := getattr(options, key, None)) is not None}
    settings = _DEFAULTS | saved | given
    if settings["env"] is None:
        raise ValueError("name an environment, as in: ensembayes train deep_sea/5")
    if settings["agent"] not in DEFAULT_CONFIGS:
        raise ValueError(f"unknown agent {settings['agent']!r}: use --agent with one of {', '.join(DEFAULT_CONFIGS)}")
    # What was saved for one agent, environment or device does not carry over to another.
    for key, dependent in ("agent", "agent_config"), ("env", "env_args"), ("device", "backend"):
        if key in saved and settings[key] != saved[key] and dependent not in given:
            settings[dependent] = _DEFAULTS[dependent]
    config = resolve_config(settings["agent"], options.preset, settings["agent_config"], options)

    # These load slowly, so they wait until the settings have been checked.
    from ...envs import load

    env_seed = saved.get("env_seed", settings["seed"]) if options.seed is None else options.seed
    env = load(settings["env"], seed=env_seed, args=settings["env_args"] | dict(options.env_arg or ()))

    from ...agents import SMCDQN, BootDQN
    from ..runs.training import describe_run, train

    make_agent: Any = SMCDQN if settings["agent"] == "smc-dqn" else BootDQN
    agent = make_agent(
        env.observation_spec(),
        env.action_spec(),
        config=config,
        **{key: settings[key] for key in ("seed", "device", "backend")},
    )
    length = {key: settings[key] for key in ("episodes", "stop_when_solved")}
    description = describe_run(agent, env, **length)
    folder = RunFolder(options.out or _default_folder(description))
    summary = folder.finished_summary(description)
    if summary is None:
        summary = train(agent, env, out=folder.path, **length)
    else:
        print("This run has already finished. To train again, choose another --out.")
    _print_summary(f"{agent_name(config)} on {env.name}", summary, folder.path)


def _key_value(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"write KEY=VALUE, not {text!r}")
    for convert in (int, float):
        try:
            return key.strip(), convert(value)
        except ValueError:
            continue
    return key.strip(), {"true": True, "false": False}.get(value.strip().lower(), value)


def _default_folder(description: dict[str, Any]) -> Path:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:6]
    env = description["env"].replace("/", "-")
    return Path("runs", f"{env}_{description['agent']}_seed{description['seed']}_{digest}")


def _print_summary(title: str, summary: dict[str, Any], folder: Path) -> None:
    print(f"{title}: {summary['episodes']} episodes, {summary['steps']} steps, {summary['seconds']:.1f} s")
    print(f"Mean return of the last {min(100, summary['episodes'])} episodes: {summary['mean_return_last_100']:.3f}")
    if summary["solved_at"] is not None:
        print(f"Solved at episode {summary['solved_at']}")
    print(f"Results are in {folder}")

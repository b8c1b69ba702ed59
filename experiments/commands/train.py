"""`ensembayes train`."""

import argparse
import hashlib
import json
from contextlib import closing
from pathlib import Path
from typing import Any

from ...agents.tabular.config import WITHOUT_LATER_SETTINGS
from ..runs.run_folder import RunFolder, folder_name, identity, read_config
from ..runs.run_spec import RunSpec
from .agent_flags import DEFAULT_CONFIGS
from .run_flags import add_run_flags, earlier_spec, resolve_spec, saved_settings


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "train",
        help="train an agent",
        description="Train an agent on one environment. The same command resumes it, and more --episodes extend it.",
        allow_abbrev=False,
    )
    parser.set_defaults(run=run)
    add = parser.add_argument
    add(
        "env",
        nargs="?",
        metavar="ENV",
        help="a bsuite id (deep_sea/5), an experiment (deep_sea) with --env-arg, or a Gymnasium id (CartPole-v1)",
    )
    add("--agent", choices=DEFAULT_CONFIGS, help="bootdqn is bootdqn-prior with a prior scale of 0 (default: smc-dqn)")
    add("--seed", type=int, metavar="N", help="seeds the agent and the environment (default: 0)")
    add("--out", type=Path, metavar="DIR", help="the run's folder (default: one under runs/, named by the settings)")
    add_run_flags(parser)


def run(options: argparse.Namespace) -> None:
    existing = options.out and RunFolder(options.out).config
    stored = read_config(existing) if existing and existing.is_file() else None
    saved = saved_settings(options)
    spec = resolve_spec(options, saved, stored)
    with closing(spec.build_env()) as env:
        # torch loads slowly, so it waits until the settings have been checked.
        from ..runs.training import describe_run, train

        agent = spec.build_agent(env)
        description = describe_run(agent, env, spec.episodes, spec.stop_when_solved)
        folder = RunFolder(options.out or _default_folder(description))
        earlier = None if options.out or folder.config.exists() else earlier_spec(options, saved)
        if earlier and (begun := _folder_of_format_1(description, earlier)):
            agent, folder = earlier.build_agent(env), begun
            description = describe_run(agent, env, spec.episodes, spec.stop_when_solved)
        summary = folder.finished_summary(description)
        if summary is None:
            length = {key: description[key] for key in ("episodes", "stop_when_solved")}
            summary = train(agent, env, out=folder.path, checkpoint_every=spec.checkpoint_every, **length)
        else:
            print("This run has already finished. Ask for more --episodes to extend it, or choose another --out.")
    _print_summary(f"{description['agent']} on {env.name}", summary, folder.path)


def _default_folder(description: dict[str, Any]) -> Path:
    digest = hashlib.sha256(json.dumps(identity(description), sort_keys=True).encode()).hexdigest()[:6]
    return Path("runs", f"{folder_name(description['env'])}_{description['agent']}_seed{description['seed']}_{digest}")


def _folder_of_format_1(description: dict[str, Any], earlier: RunSpec) -> RunFolder | None:
    """The default folder, if the same command began one when there were fewer settings to name it by."""
    settings = dict(vars(earlier.agent_config))
    if {name: settings.pop(name) for name in WITHOUT_LATER_SETTINGS} != WITHOUT_LATER_SETTINGS:
        return None
    folder = RunFolder(_default_folder(description | {"agent_config": settings}))
    return folder if folder.config.exists() else None


def _print_summary(title: str, summary: dict[str, Any], folder: Path) -> None:
    print(f"{title}: {summary['episodes']} episodes, {summary['steps']} steps, {summary['seconds']:.1f} s")
    if summary.get("resumed_from_step"):
        print(f"Resumed from step {summary['resumed_from_step']}")
    print(f"Mean return of the last {min(100, summary['episodes'])} episodes: {summary['mean_return_last_100']:.3f}")
    if summary["solved_at"] is not None:
        print(f"Solved at episode {summary['solved_at']}")
    print(f"Results are in {folder}")

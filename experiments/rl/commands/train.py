"""`ensembayes train`."""

import argparse
import hashlib
import json
from contextlib import closing
from pathlib import Path
from typing import Any

from ....agents.tabular.config import WITHOUT_LATER_SETTINGS
from ..runs.run_folder import RunFolder, folder_name, identity, read_config
from ..runs.run_spec import RunSpec
from .agent_flags import DEFAULT_CONFIGS
from .run_flags import add_run_flags, earlier_specs, resolve_spec, saved_settings, warn_of_earlier_defaults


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
        folder = RunFolder(options.out or _default_folder(description, options.preset))
        is_new = not (options.out or folder.config.exists())
        if is_new and (begun := _begun_earlier(description, earlier_specs(options, saved))):
            earlier, folder = begun
            if earlier.agent_config != spec.agent_config:
                warn_of_earlier_defaults()
            agent = earlier.build_agent(env)
            description = describe_run(agent, env, spec.episodes, spec.stop_when_solved)
        summary = folder.finished_summary(description)
        if summary is None:
            length = {key: description[key] for key in ("episodes", "stop_when_solved")}
            summary = train(agent, env, out=folder.path, checkpoint_every=spec.checkpoint_every, **length)
        else:
            print("This run has already finished. Ask for more --episodes to extend it, or choose another --out.")
    _print_summary(f"{description['agent']} on {env.name}", summary, folder.path)


def _default_folder(description: dict[str, Any], preset: str | None = None) -> Path:
    # A run that asked for this preset must not pass for one that was begun when it was the default.
    asked = {"preset": preset} if preset == "tabular" and description["agent"] == "smc-dqn" else {}
    digest = hashlib.sha256(json.dumps(identity(description) | asked, sort_keys=True).encode()).hexdigest()[:6]
    return Path("runs", f"{folder_name(description['env'])}_{description['agent']}_seed{description['seed']}_{digest}")


def _begun_earlier(description: dict[str, Any], specs: list[RunSpec]) -> tuple[RunSpec, RunFolder] | None:
    """The default folder that the same command began under earlier defaults, which gave it another name."""
    for spec in specs:
        namings = [settings := vars(spec.agent_config)]
        if WITHOUT_LATER_SETTINGS.items() <= settings.items():  # format 1 had fewer settings to name it by
            namings.append({name: value for name, value in settings.items() if name not in WITHOUT_LATER_SETTINGS})
        for naming in namings:
            if (folder := RunFolder(_default_folder(description | {"agent_config": naming}))).config.exists():
                return spec, folder
    return None


def _print_summary(title: str, summary: dict[str, Any], folder: Path) -> None:
    print(f"{title}: {summary['episodes']} episodes, {summary['steps']} steps, {summary['seconds']:.1f} s")
    if summary.get("resumed_from_step"):
        print(f"Resumed from step {summary['resumed_from_step']}")
    print(f"Mean return of the last {min(100, summary['episodes'])} episodes: {summary['mean_return_last_100']:.3f}")
    if summary["solved_at"] is not None:
        print(f"Solved at episode {summary['solved_at']}")
    print(f"Results are in {folder}")

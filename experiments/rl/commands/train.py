"""`ensembayes train`."""

import argparse
from contextlib import closing
from pathlib import Path
from typing import Any

from ....support.progress import counted_progress
from ...runner.flags import add_command, given_settings, perhaps_edited
from ...runner.folder import RunFolder, default_folder
from ..runs.own_agent import is_own
from ..runs.plan import RunPlan, budget, folder_name, identity, read_config
from .agent_flags import AGENT_CHOICES, agent_choice, agent_config, args_for, check_preset, own_agent, saved_agent
from .run_flags import add_run_flags, run_spec


def add_to(commands: Any) -> None:
    about = "Train an agent on one environment. The same command resumes it, and more --episodes or --steps extend it."
    parser = add_command(commands, "train ENV", run, "train an agent", about)
    add = parser.add_argument
    add(
        "env",
        nargs="?",
        metavar="ENV",
        help="a bsuite id (deep_sea/5), an experiment (deep_sea) with --env-arg, or a Gymnasium id (CartPole-v1)",
    )
    about = f"{AGENT_CHOICES}; bootdqn is bootdqn-prior with a prior scale of 0 (default: smc-dqn)"
    add("--agent", type=agent_choice, help=about)
    add("--seed", type=int, metavar="N", help="seeds the agent and the environment (default: 0)")
    add_run_flags(parser)


def run(options: argparse.Namespace) -> None:
    saved = read_config(options.config) if options.config else {}
    name = options.agent or saved_agent(saved)
    check_preset(options.preset, [name])
    flags, args = given_settings(options), args_for(name, [name], dict(options.agent_arg or ()))
    config = own_agent(name, saved, flags, args) if is_own(name) else agent_config(name, options.preset, saved, flags)
    spec = run_spec(options, saved, config, options.env, options.seed)
    with closing(spec.build_env()) as env:
        # torch loads slowly, so it waits until the settings have been checked.
        from ..runs.saved_agent import read_record
        from ..runs.task import check_task
        from ..runs.training import build_run, describe_env

        plan = RunPlan(spec.description() | describe_env(env, spec.schedule()), env.bsuite_id)
        title = folder_name(f"{plan.description['env']}_{plan.description['agent']}_seed{spec.seed}")
        folder = RunFolder(options.out or default_folder(title, identity(plan.description)))
        summary = folder.finished_summary(plan)
        if summary is None:
            with counted_progress(*budget(plan.episodes, plan.steps), True) as watch:
                summary = build_run(spec, env, folder, watch).complete(spec.checkpoint_every)
        else:
            if not env.experiment and folder.checkpoint.exists():  # the environment's code may have changed
                check_task(env, read_record(folder.checkpoint).get("run", {}))
            more = "--steps" if spec.steps else "--episodes"
            print(f"This run has already finished. Ask for more {more} to extend it, or choose another --out.")
    with perhaps_edited(folder.summary):
        _print_summary(f"{plan.description['agent']} on {env.name}", summary, folder.path)


def _print_summary(title: str, summary: dict[str, Any], folder: Path) -> None:
    print(f"{title}: {summary['episodes']} episodes, {summary['steps']} steps, {summary['seconds']:.1f} s")
    if summary.get("resumed_from_step"):
        print(f"Resumed from step {summary['resumed_from_step']}")
    if count := min(100, summary["episodes"]):
        print(f"Mean return of the last {count} episodes: {summary['mean_return_last_100']:.3f}")
    if summary.get("best_evaluation") is not None:
        best = f"{summary['best_evaluation']:.3f} at step {summary['best_evaluation_step']}"
        print(f"Greedy return: {summary['last_evaluation']:.3f} at the last evaluation, and at best {best}")
    if summary["solved_at"] is not None:
        print(f"Solved at episode {summary['solved_at']}")
    print(f"Results are in {folder}")

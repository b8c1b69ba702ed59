"""`ensembayes sweep`."""

import argparse
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ....support.errors import InputError
from ...runner.flags import add_command, given_settings
from ..runs.own_agent import is_own
from ..runs.plan import budget, read_config
from ..runs.run_spec import AgentConfig, RunSpec
from ..sweeps.batch import MAX_BATCH_RUNS
from .agent_flags import (
    AGENT_CHOICES,
    agent_choice,
    agent_config,
    args_for,
    check_preset,
    flags_for,
    own_agent,
    saved_agent,
)
from .gpus import join_devices, several_gpus
from .grid import combinations, grid_axis
from .run_flags import add_run_flags, run_spec

MAX_RUNS = 100_000

_GPU_BATCH_RUNS = 512
_WORKERS_FOR_A_GPU = 4


def add_to(commands: Any) -> None:
    about = "Train every agent on every target with every seed. The same command resumes the sweep."
    parser = add_command(commands, "sweep TARGET ...", run, "train agents on many environments and seeds", about)
    add = parser.add_argument
    add("targets", nargs="+", metavar="TARGET", help="a bsuite id, experiment or tag, a Gymnasium id, or all")
    about = f"{AGENT_CHOICES} (default: smc-dqn)"
    add("--agents", "--agent", nargs="+", action="extend", type=agent_choice, metavar="AGENT", help=about)
    add("--seeds", type=_count, default=1, metavar="N", help="the number of seeds (default: 1)")
    add("--first-seed", "--seed", type=int, metavar="N", help="seeds count up from here (default: 0)")
    add("--label", type=_label, metavar="NAME", help="names these settings: the agent's folder becomes AGENT_NAME")
    about = (
        "run every combination of these settings, each in a labelled folder: hidden-sizes=32,64x64 discount=0.9,0.99"
    )
    add("--grid", type=grid_axis, nargs="+", action="extend", metavar="NAME=VALUE,...", help=about)
    add("--dry-run", action="store_true", help="list the runs, and write nothing")
    workers = parser.add_argument_group("workers", "--device cuda:0 cuda:1 shares them among several GPUs.")
    parser.set_defaults(join_words=join_devices)
    add, where = workers.add_argument, workers.add_mutually_exclusive_group().add_argument
    where("--workers", type=_count, metavar="N", help="local processes (default: one a core; at most 4 a GPU)")
    where("--scheduler", metavar="ADDRESS", help="run on this dask.distributed cluster, which must share --out")
    add(
        "--batch-runs",
        type=_count,
        metavar="N",
        help=f"train up to N runs of one shape as one program (default: {_GPU_BATCH_RUNS} on a GPU, else 1)",
    )
    add("--shard", type=_shard, default=(0, 1), metavar="I/N", help="do one of N parts; count I from 0 or from 1")
    add_run_flags(parser, out=Path("runs/sweep"))


def run(options: argparse.Namespace) -> int:
    """The exit status is 1 if any run failed."""
    from ..sweeps.execution import execute
    from ..sweeps.plan import check_folders, plan_jobs
    from ..sweeps.targets import expand_targets

    out = options.out.expanduser().absolute()
    names = expand_targets(options.targets, dict(options.env_arg or ()))
    index, parts = options.shard
    if gpus := several_gpus(options):
        options.device = "cuda"  # which is each worker's own, so that a run may resume on any of them
    specs = _specs(options, names)
    workers, batch_runs = _parallelism(options, specs[0], len(gpus) or 1)
    jobs = plan_jobs(specs, options.label, out)[index::parts]
    check_folders(jobs)
    finished = [job.is_finished() for job in jobs]
    if options.dry_run:
        for job, done in zip(jobs, finished, strict=True):
            status = "finished" if done else "resume" if job.folder.checkpoint.exists() else "new"
            unit, length = budget(job.spec.episodes, job.spec.steps)
            print(f"{status:8}  {job.title}, {length} {unit}s")
        print(f"{len(jobs)} runs in {options.out}, {sum(finished)} of them finished")
        return 0

    pending = [job for job, done in zip(jobs, finished, strict=True) if not done]
    for job, done in zip(jobs, finished, strict=True):
        if done:
            job.refresh_log_copy()
        else:
            job.folder.check_idle()
    failures = execute(pending, out, options.scheduler, workers, batch_runs, gpus) if pending else {}
    print(f"{len(pending) - len(failures)} runs done, {sum(finished)} already finished, {len(failures)} failed")
    for title, error in failures.items():
        print(f"failed: {title}: {error}")
    print(f"Results are in {options.out}")
    return 1 if failures else 0


def _specs(options: argparse.Namespace, names: list[str]) -> list[RunSpec]:
    saved = read_config(options.config) if options.config else {}
    variants = list(_variants(options, saved))
    if (count := len(names) * len(variants) * options.seeds) > MAX_RUNS:
        raise InputError(f"the sweep would have {count:,} runs, past the limit of {MAX_RUNS:,}: split it")
    first_seed = saved.get("seed", 0) if options.first_seed is None else options.first_seed
    return [
        replace(run_spec(options, saved, config, env, seed), grid_label=grid_label)
        for grid_label, config in variants
        for seed in range(first_seed, first_seed + options.seeds)
        for env in names
    ]


def _variants(options: argparse.Namespace, saved: dict[str, Any]) -> Iterator[tuple[str, AgentConfig]]:
    """Each agent with each combination of the grid, and that combination's label."""
    agents = list(dict.fromkeys(options.agents or [saved_agent(saved)]))
    check_preset(options.preset, agents)
    for agent in agents:
        flags = flags_for(agent, agents, given_settings(options))
        args = args_for(agent, agents, dict(options.agent_arg or ()))
        fixed = set(args if is_own(agent) else flags)
        for label, varied in combinations(agent, agents, options.grid or [], fixed).items():
            if is_own(agent):
                yield label, own_agent(agent, saved, flags, args | varied)
            else:
                yield label, agent_config(agent, options.preset, saved, flags | varied)


def _parallelism(options: argparse.Namespace, spec: RunSpec, devices: int) -> tuple[int, int]:
    """The local workers, and the most runs that one of them trains at once."""
    on_gpu, on_torch = not spec.on_cpu, spec.chosen_backend == "torch"
    batch_runs = options.batch_runs or (_GPU_BATCH_RUNS if on_gpu and on_torch else 1)
    if batch_runs > MAX_BATCH_RUNS:
        raise InputError(f"--batch-runs must be at most {MAX_BATCH_RUNS}, not {batch_runs}")
    if batch_runs > 1 and not on_torch:
        raise InputError("--batch-runs needs the torch back end: use --device cuda, or on a CPU --backend torch")
    workers = max(devices, min(_cores(), _WORKERS_FOR_A_GPU * devices)) if on_gpu else _cores()
    return options.workers or workers, batch_runs


def _cores() -> int:
    """Under Slurm or taskset, only the cores given to this process."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1, not {text!r}")
    return int(text)


def _label(text: str) -> str:
    if not text.isprintable() or not re.fullmatch(r"[^/\\]{1,60}", text):
        raise argparse.ArgumentTypeError(f"a label is 1 to 60 printable characters with no slash, not {text!r}")
    return text


def _shard(text: str) -> tuple[int, int]:
    """N/N is 0/N, so Slurm arrays from 0 and from 1 both cover every part."""
    match = re.fullmatch(r"(\d+)/0*([1-9]\d*)", text)
    if not match or int(match[1]) > int(match[2]):
        raise argparse.ArgumentTypeError(f"write I/N, with I from 0 to N - 1 or from 1 to N, not {text!r}")
    return int(match[1]) % int(match[2]), int(match[2])

"""The table of docs/results/smc-dqn.md. Usage: exploration.py [TASK ...] [--short] [--agents NAME ...] [--seeds N ...]

Each run is added to AGENT.jsonl in `--out` as it ends, and a run that is there already is not repeated. To judge a
change, run `--short --out NEW_FOLDER`.
"""

import argparse
import json
import math
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from exploration_tasks import SHORT, TASKS

from ensembayes.agents import DQN, SMCDQN, BootDQN, BootDQNConfig, DQNConfig, SMCDQNConfig

AGENTS: dict[str, tuple[Callable[..., Any], Any]] = {
    "default": (SMCDQN, SMCDQNConfig()),
    "networks": (SMCDQN, SMCDQNConfig(landmarks=0)),
    "bootdqn-prior": (BootDQN, BootDQNConfig()),
    "dqn": (DQN, DQNConfig()),
    "bootdqn-prior-paper": (BootDQN, BootDQNConfig.paper()),
    "paper": (SMCDQN, SMCDQNConfig.paper()),
}
# An ablation is the networks or the default with one setting, or one constant of `ensembayes.agents`, changed.
NETWORKS_WITHOUT: dict[str, dict[str, Any]] = {
    "weights": {"reweight": False},
    "novelty": {"novelty_scale": 0},
    "budget": {"budget.ALLOWANCE": math.inf},
    "long-returns": {"return_steps": 1},
    "cut-returns": {"td.targets.CUT": 1e30},
    "widening": {"td.targets.WIDENING": 0},
    "surprises": {"td.model.SURPRISE": math.inf},
    "witnesses": {"td.value_range.WITNESSES": 1},
    "whitening": {"whiten_layers": False},
    "early-updates": {"early_updates": False},
    "handover": {"handover_chance": 0},
}
DEFAULT_WITHOUT: dict[str, dict[str, Any]] = {
    "headroom": {"cells.values.HEADROOM": 1.0},
    "hidden-cells": {"cells.values.HIDDEN": 1e-9, "cells.values.HIDDEN_BY_CHANCE": 0},
    "cell-noise": {"cell_noise": 0},
}
CHANGES = {f"no-{name}": changes for name, changes in (NETWORKS_WITHOUT | DEFAULT_WITHOUT).items()}
AGENTS |= {name: AGENTS["networks" if name[3:] in NETWORKS_WITHOUT else "default"] for name in CHANGES}
ABLATIONS = {
    "networks": (NETWORKS_WITHOUT, ["sea-20-clean", "sea-10-projection", "wild-reward", "bandit-0.1"]),
    "default": (DEFAULT_WITHOUT, ["sea-20-clean", "river", "chain", "cliff"]),
}
Run = dict[str, Any]


def run(agent: str, task: str, seed: int, steps: float) -> Run:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", RuntimeWarning)
    (kind, config), changes = AGENTS[agent], CHANGES.get(agent, {})
    config = replace(config, **{name: value for name, value in changes.items() if "." not in name})

    def make(*specs: Any, seed: int, **settings: Any) -> Any:
        return kind(*specs, config=replace(config, **settings), seed=seed)

    start = time.process_time()
    with ExitStack() as patches:
        for name in filter(lambda name: "." in name, changes):
            patches.enter_context(patch(f"ensembayes.agents.{name}", changes[name]))
        figures = TASKS[task](make, seed, steps)
    return {"task": task, "seed": seed, "seconds": round(time.process_time() - start, 1), **figures}


def summary(values: list[float | None]) -> str:
    """The median (range). A dash is a run that was not solved."""
    numbers = sorted(math.inf if value is None else value for value in values)
    shown = [f"{each:.3g}" if abs(each) < 100 else f"{each:.0f}" for each in (statistics.median(numbers), *numbers)]
    return (shown[0] if shown[1] == shown[-1] else f"{shown[0]} ({shown[1]} to {shown[-1]})").replace("inf", "-")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help=", ".join(TASKS))
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=list(AGENTS)[:4])
    parser.add_argument("--short", action="store_true", help="a task of each kind, and one seed: ten minutes")
    parser.add_argument("--ablate", choices=ABLATIONS, help="turn off each of its parts in turn, at three seeds")
    parser.add_argument("--seeds", type=int, nargs="+", help="100 to 104 by default")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "results" / "exploration")
    parser.add_argument("--steps", type=int, default=math.inf, help="cut each run short; it gets a file of its own")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--recorded", action="store_true", help="run nothing, and print what is there")
    arguments = parser.parse_args()
    tasks = SHORT if arguments.short else list(TASKS)
    if arguments.ablate:
        parts, tasks = ABLATIONS[arguments.ablate]
        arguments.agents = [arguments.ablate, *(f"no-{part}" for part in parts)]
    tasks = arguments.tasks or tasks
    seeds = arguments.seeds or range(100, 101 if arguments.short else 103 if arguments.ablate else 105)
    if unknown := set(tasks) - set(TASKS):
        parser.error(f"no such task: {', '.join(sorted(unknown))}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    cut = "" if arguments.steps == math.inf else f"-{arguments.steps}-steps"
    files = {agent: arguments.out / f"{agent}{cut}.jsonl" for agent in arguments.agents}
    done: dict[tuple[str, str, int], Run] = {}
    for agent, file in files.items():
        for each in map(json.loads, file.read_text().splitlines() if file.exists() else []):
            done[agent, each["task"], each["seed"]] = each

    wanted = [(agent, task, seed) for seed in seeds for task in tasks for agent in files if not arguments.recorded]
    with ProcessPoolExecutor(arguments.jobs) as pool:
        pending = {pool.submit(run, *key, arguments.steps): key for key in wanted if key not in done}
        for count, future in enumerate(as_completed(pending), 1):
            done[key := pending[future]] = future.result()
            with files[key[0]].open("a") as lines:
                print(json.dumps(done[key]), file=lines)
            print(f"{count} of {len(pending)}: {key[0]} {done[key]}", file=sys.stderr)

    if arguments.ablate:
        print("| Agent |", " | ".join(tasks), "|\n|---|" + "---|" * len(tasks))
        for agent in files:
            rows = [[done[agent, task, seed] for seed in seeds if (agent, task, seed) in done] for task in tasks]
            cells = [summary([list(each.values())[3] for each in runs]) if runs else "" for runs in rows]
            print(f"| {agent} |", " | ".join(cells), "|")
        return
    print("| Task | Figure |", " | ".join(files), "|\n|---|---|" + "---|" * len(files))
    for task in tasks:
        columns = [[done[agent, task, seed] for seed in seeds if (agent, task, seed) in done] for agent in files]
        for figure in list(max(columns, key=len)[0])[3:] if any(columns) else []:
            cells = [summary([each[figure] for each in runs]) if runs else "" for runs in columns]
            counts = [f" [{len(runs)}]" * (0 < len(runs) < len(seeds)) for runs in columns]
            print(f"| {task} | {figure} |", " | ".join(map(str.__add__, cells, counts)), "|")


if __name__ == "__main__":
    main()

"""The exploration table of docs/results/smc-dqn.md. Usage: exploration.py AGENT [TASK ...] [--seeds N ...]

Each run is added to results/exploration/AGENT.jsonl as it ends, and a run that is there already is not repeated.
"""

import argparse
import json
import math
import statistics
import time
import warnings
from functools import partial
from pathlib import Path

import torch
from exploration_tasks import TASKS

from ensembayes.agents import SMCDQN, BootDQN, SMCDQNConfig

AGENTS = {
    "default": SMCDQN,
    "no-reweighting": partial(SMCDQN, config=SMCDQNConfig(reweight=False)),
    "networks": partial(SMCDQN, config=SMCDQNConfig(landmarks=0)),
    "bootdqn-prior": BootDQN,
}


def summary(values: list[float | None]) -> str:
    """A run that was not solved counts as infinitely long."""
    numbers = [math.inf if value is None else value for value in values]
    line = f"median {statistics.median(numbers):.4g} ({min(numbers):.4g} to {max(numbers):.4g})"
    if len(numbers) > 1 and None not in values:
        line += f", mean {statistics.mean(numbers):.4g} ± {statistics.stdev(numbers) / len(numbers) ** 0.5:.2g}"
    return line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agent", choices=AGENTS)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(100, 105))
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "results" / "exploration")
    parser.add_argument("--steps", type=int, default=math.inf, help="cut each run short; it gets a file of its own")
    arguments = parser.parse_args()
    if unknown := set(arguments.tasks) - set(TASKS):
        parser.error(f"no such task: {', '.join(sorted(unknown))}")
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", RuntimeWarning)
    arguments.out.mkdir(parents=True, exist_ok=True)
    cut = "" if arguments.steps == math.inf else f"-{arguments.steps}-steps"
    file = arguments.out / f"{arguments.agent}{cut}.jsonl"
    file.touch()
    for task in arguments.tasks:
        done = {run["seed"]: run for run in map(json.loads, file.read_text().splitlines()) if run["task"] == task}
        for seed in sorted(set(arguments.seeds) - set(done)):
            start = time.process_time()
            figures = TASKS[task](AGENTS[arguments.agent], seed, arguments.steps)
            done[seed] = {"task": task, "seed": seed, "seconds": round(time.process_time() - start, 1), **figures}
            with file.open("a") as lines:
                print(json.dumps(done[seed]), file=lines)
        runs = [done[seed] for seed in arguments.seeds]
        for figure in list(runs[0])[3:]:
            print(f"{task}: {figure} {summary([run[figure] for run in runs])}", flush=True)


if __name__ == "__main__":
    main()

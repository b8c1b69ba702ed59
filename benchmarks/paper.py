"""The paper's comparison, reduced: draws its figure and prints the table of docs/results/paper.md.

Each run is added to paper.jsonl in `--out` as it ends, and a run that is there already is not repeated.
"""

import argparse
import json
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from exploration import summary
from exploration_tasks import episode
from matplotlib.figure import Figure

from ensembayes.agents import SMCDQN, BootDQN, BootDQNConfig, SMCDQNConfig
from ensembayes.envs import load
from ensembayes.samplers import DivergenceError

ROOT = Path(__file__).parents[1]
AGENTS = {
    "SMC-DQN, paper preset": SMCDQNConfig.paper(),
    "BootDQN": replace(BootDQNConfig.paper(), prior_scale=0),
    "BootDQN+prior": BootDQNConfig.paper(),
    "SMC-DQN without cells": SMCDQNConfig(landmarks=0),
    "SMC-DQN, default": SMCDQNConfig(),
}
# Each has a bsuite id and a number of episodes.
TASKS = {
    "Deep Sea 10": ("deep_sea/0", 600),
    "Deep Sea 20": ("deep_sea/5", 600),
    "Mountain car": ("mountain_car/0", 40),
    "Swing-up": ("cartpole_swingup/0", 150),
}
Run = dict[str, Any]


def run(agent_name: str, task: str, seed: int, episodes: int) -> Run:
    torch.set_num_threads(1)
    config, env = AGENTS[agent_name], load(TASKS[task][0], seed=seed)
    if task == "Swing-up" and config == SMCDQNConfig.paper():
        config = replace(config, likelihood_sd=1.0)  # as published
    kind = SMCDQN if isinstance(config, SMCDQNConfig) else BootDQN
    agent, returns, weights = kind(env.observation_spec(), env.action_spec(), config=config, seed=seed), [], []
    names = "data_lambda_covered", "target_lambda_covered", "distinct_ancestors"
    with suppress(DivergenceError):  # the run then has fewer returns than episodes
        for _ in range(episodes):
            returns.append(round(float(sum(episode(agent, env))), 2))
            weights.append([agent.metrics().get(f"smc/{name}", 0) for name in names])
    key = {"agent": agent_name, "task": task, "seed": seed, "episodes": episodes}
    return key | {"weights": np.median(weights, 0).tolist(), "returns": returns}


def draw(runs: dict[tuple[str, str], list[Run]], file: Path) -> None:
    """The median and range over seeds, of the mean return in a tenth of the run up to each episode."""
    figure = Figure(figsize=(12, 3.2), layout="constrained")
    for task, axes in zip(TASKS, figure.subplots(1, len(TASKS)), strict=True):
        for agent in AGENTS:
            returns = pd.concat([pd.Series(each["returns"]) for each in runs[agent, task]], axis=1)
            curves, episodes = returns.rolling(1 + len(returns) // 10, min_periods=1).mean(), returns.index + 1
            (line,) = axes.plot(episodes, curves.median(axis=1), label=agent)
            axes.fill_between(episodes, curves.min(axis=1), curves.max(axis=1), color=line.get_color(), alpha=0.12)
        axes.set(title=task, xlabel="Episode")
    figure.supylabel("Return")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(AGENTS), frameon=False)
    figure.savefig(file, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(200, 205))
    parser.add_argument("--episodes", type=int, help="in place of each task's own number")
    parser.add_argument("--out", type=Path, default=ROOT / "results")
    parser.add_argument("--figure", type=Path, default=ROOT / "docs" / "images" / "paper.png")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    file, lengths = options.out / "paper.jsonl", {task: options.episodes or TASKS[task][1] for task in TASKS}
    stored = map(json.loads, file.read_text().splitlines() if file.exists() else [])
    done = {(each["agent"], each["task"], each["seed"], each["episodes"]): each for each in stored}

    wanted = [(agent, task, seed, lengths[task]) for seed in options.seeds for task in TASKS for agent in AGENTS]
    with ProcessPoolExecutor(options.jobs) as pool:
        pending = {pool.submit(run, *key): key for key in wanted if key not in done}
        for count, future in enumerate(as_completed(pending), 1):
            done[key := pending[future]] = future.result()
            with file.open("a") as lines:
                print(json.dumps(done[key], separators=(",", ":")), file=lines)
            print(f"{count} of {len(pending)}: {key}", file=sys.stderr)

    runs = {key[:2]: [done[each] for each in wanted if each[:2] == key[:2]] for key in wanted}
    draw(runs, options.figure)
    print("Agent |", " | ".join(TASKS), "\n---" + "|---" * len(TASKS))
    for agent in AGENTS:
        cells = [summary([round(statistics.mean(each["returns"]), 2) for each in runs[agent, task]]) for task in TASKS]
        print(agent, *cells, sep=" | ")
    for key in wanted:
        if len(returns := done[key]["returns"]) < key[3]:
            print(f"\n{key[0]} diverged on {key[1]} at seed {key[2]}, after {len(returns)} episodes.")
    weights = np.median([each["weights"] for task in TASKS for each in runs["SMC-DQN, paper preset", task]], 0)
    print("\nThe preset's median update covers λ = {:g} and {:g}, and keeps {:g} of its ancestors.".format(*weights))


if __name__ == "__main__":
    main()

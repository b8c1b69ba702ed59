"""How fast the agents learn, over seeds: episodes to solve Deep Sea, and the final return elsewhere.

A task is `deep_sea:SIZE:EPISODES`, `deep_sea_stochastic:SIZE:EPISODES` or `BSUITE_ID:EPISODES`. On Deep Sea each seed
is also the mapping seed. The shares of λ that the networks' weights cover, and the ancestors that survive a resampling,
are medians over all seeds' updates. BootDQN has its published settings, except as `bootdqn-prior-default`.
"""

import argparse
import os
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

os.environ["OMP_NUM_THREADS"] = "1"  # before torch loads

from ensembayes.agents import SMCDQN, BootDQN, BootDQNConfig, SMCDQNConfig
from ensembayes.envs import load
from ensembayes.experiments import train

PAPER = SMCDQNConfig.paper()
AGENTS: dict[str, Any] = {
    "smc-dqn": SMCDQN,
    "smc-dqn-paper": partial(SMCDQN, config=PAPER),
    "bootdqn-prior": partial(BootDQN, config=BootDQNConfig.paper()),
    "bootdqn": partial(BootDQN, config=replace(BootDQNConfig.paper(), prior_scale=0)),
    "bootdqn-prior-default": BootDQN,
}


def run(task: str, agent_name: str, seed: int) -> dict[str, Any]:
    name, *size, episodes = task.split(":")
    env = load(name, seed=seed, args={"size": int(size[0])} if size else None)
    agent = AGENTS[agent_name](env.observation_spec(), env.action_spec(), seed=seed)
    covered = []

    def note(step: Any) -> None:
        if step.steps % PAPER.update_period == 0:
            names = "data_lambda_covered", "target_lambda_covered", "distinct_ancestors"
            covered.append([agent.metrics().get(f"smc/{name}", 0) for name in names])

    options = {"episodes": int(episodes), "stop_when_solved": True, "progress": False, "callbacks": [note]}
    with tempfile.TemporaryDirectory() as out:
        return train(agent, env, out=out, **options) | {"covered": covered}


def table_row(task: str, agent_name: str, summaries: list[dict[str, Any]]) -> str:
    if task.startswith("deep_sea"):
        results = [str(summary["solved_at"] or "unsolved") for summary in summaries]
    else:
        results = [f"{summary['mean_return_last_100']:.2f}" for summary in summaries]
    resamplings = [summary.get("resamplings", 0) for summary in summaries]
    seconds = statistics.median(summary["seconds"] for summary in summaries)
    passes = zip(*(each for summary in summaries for each in summary["covered"] or [[0, 0, 0]]), strict=True)
    cells = task, agent_name, ", ".join(results), f"{min(resamplings)} to {max(resamplings)}", f"{seconds:.0f}"
    return f"| {' | '.join(cells)} | {', '.join(f'{statistics.median(each):.2g}' for each in passes)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    tasks = ["deep_sea:10:1000", "deep_sea:20:2000", "deep_sea:30:3000", "catch/0:2000"]
    parser.add_argument("tasks", nargs="*", default=tasks)
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=["smc-dqn", "bootdqn-prior"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[100, 101, 102, 103, 104])
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()

    print(
        "| Task | Agent | Result for each seed | Resamplings | Median seconds | λ covered (data, target), ancestors |"
    )
    print("|---|---|---|---|---|---|", flush=True)
    with ProcessPoolExecutor(options.workers) as pool:
        pending = {
            (task, agent_name): [pool.submit(run, task, agent_name, seed) for seed in options.seeds]
            for task in options.tasks
            for agent_name in options.agents
        }
        for (task, agent_name), futures in pending.items():
            print(table_row(task, agent_name, [future.result() for future in futures]), flush=True)


if __name__ == "__main__":
    main()

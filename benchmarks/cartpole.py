"""Episodes until the mean return of the last 100 reaches 400 on Gymnasium's CartPole-v1, looked at every 25."""

import argparse
import os
import tempfile
from dataclasses import replace
from functools import partial
from typing import Any

os.environ["OMP_NUM_THREADS"] = "1"  # before torch loads

from ensembayes.agents import SMCDQN, BootDQN, BootDQNConfig
from ensembayes.envs import load
from ensembayes.experiments import train

AGENTS: dict[str, Any] = {
    "smc-dqn": SMCDQN,
    "bootdqn-prior": partial(BootDQN, config=BootDQNConfig.paper()),
    "bootdqn-prior-slow-targets": partial(
        BootDQN, config=replace(BootDQNConfig.paper(), target_update_period=200, replay_capacity=100_000)
    ),
}


def run(agent_name: str, seed: int, limit: int) -> str:
    env, best = load("CartPole-v1", seed=seed), 0.0
    agent = AGENTS[agent_name](env.observation_spec(), env.action_spec(), seed=seed)
    with tempfile.TemporaryDirectory() as out:
        for episodes in *range(100, limit, 25), limit:
            best = max(best, train(agent, env, out=out, episodes=episodes, progress=False)["mean_return_last_100"])
            if best >= 400:
                return f"{best:.0f} at episode {episodes}"
    return f"at best {best:.0f} in {limit} episodes"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=list(AGENTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(103, 111)))
    parser.add_argument("--episodes", type=int, default=600)
    options = parser.parse_args()
    for name in options.agents:
        for seed in options.seeds:
            print(f"{name}, seed {seed}: {run(name, seed, options.episodes)}", flush=True)

"""An agent's time a step and its process's memory, as the run grows long and the ensemble large. Needs `psutil`.

An approximation of a long run: random play, with next to no learning, fills the replay. A new process then takes over
that state and times real steps. Its updates come at the rate of a young run, though a real one would have slowed them.
"""

import argparse
import math
import multiprocessing
import os
import tempfile
import warnings
from functools import partial
from itertools import product
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"  # before torch loads

import numpy as np
import psutil
from timing import milliseconds_per_step, play, summarise

from ensembayes.agents import SMCDQN, BootDQN, BootDQNConfig, RunawayValuesWarning, SMCDQNConfig
from ensembayes.agents.migrations import read_checkpoint
from ensembayes.envs import load

# Each agent's class, its config, and the settings that make the filling cheap.
AGENTS = {
    "bootdqn-prior": (BootDQN, BootDQNConfig, {}),
    "smc-dqn": (SMCDQN, partial(SMCDQNConfig, slowdown_steps=0), {"target_moves": 1, "sweeps": 1}),
}
FILLING_UPDATE_PERIOD, STEPS_IN_A_ROUND = 2000, 40


def build(env_id: str, name: str, **settings):
    (agent_class, make_config, _), env = AGENTS[name], load(env_id, seed=1)
    return agent_class(env.observation_spec(), env.action_spec(), config=make_config(**settings)), env


def fill(env_id: str, name: str, members: int, lengths: list[int], folder: Path) -> None:
    agent, env = build(env_id, name, ensemble_size=members, update_period=FILLING_UPDATE_PERIOD, **AGENTS[name][2])
    rng, actions = np.random.default_rng(0), env.action_spec().num_values
    agent.select_action = lambda timestep: int(rng.random() * actions)
    for steps, _ in zip(range(1, max(lengths) + 1), play(agent, env), strict=False):
        if steps in lengths:
            agent.save(folder / str(steps))


def measure(env_id: str, name: str, members: int, steps: int, folder: Path, rounds: int) -> None:
    agent, env = build(env_id, name, ensemble_size=members)
    own_settings = {"made_with": agent.state_dict()["made_with"]}
    agent.load_state_dict(read_checkpoint(folder / str(steps))["agent"] | own_settings)
    player, period = play(agent, env), agent.config.update_period
    turn = period * math.ceil(STEPS_IN_A_ROUND / period)  # so that every round holds as many updates
    times = [milliseconds_per_step(player, turn) for _ in range(1 + rounds)][1:]
    megabytes = psutil.Process().memory_info().rss / 1e6
    print(f"| `{env_id}` | {name} | {members} | {steps:,} | {summarise(times, 2)} | {megabytes:.0f} |", flush=True)


def in_a_fork(work, *arguments) -> None:
    """So that one measurement's memory is not counted in the next."""
    process = multiprocessing.get_context("fork").Process(target=work, args=arguments)
    process.start()
    process.join()
    if process.exitcode:
        raise SystemExit(process.exitcode)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=["cartpole_swingup/0", "deep_sea/20"])
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=list(AGENTS))
    parser.add_argument("--members", nargs="+", type=int, default=[10, 100])
    parser.add_argument("--steps", nargs="+", type=int, default=[100_000, 1_000_000])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    warnings.simplefilter("ignore", RunawayValuesWarning)
    print("| Environment | Agent | K | Steps | ms a step | MB |\n|---|---|--:|--:|--:|--:|", flush=True)
    for env_id, name, members in product(options.envs, options.agents, options.members):
        capacity = getattr(AGENTS[name][1](), "replay_capacity", math.inf)
        lengths = sorted({min(steps, capacity) for steps in options.steps})
        with tempfile.TemporaryDirectory() as folder:
            in_a_fork(fill, env_id, name, members, lengths, Path(folder))
            for steps in lengths:
                in_a_fork(measure, env_id, name, members, steps, Path(folder), options.rounds)

"""An agent's time a step and its process's memory, as the run grows long and the ensemble large. Needs `psutil`.

An approximation of a long run: random play fills the replay without any learning, and then real steps are timed.
"""

import argparse
import multiprocessing
import os
from collections import deque
from collections.abc import Iterator
from itertools import islice, product

os.environ["OMP_NUM_THREADS"] = "1"  # before torch loads

import numpy as np
import psutil
from timing import milliseconds_per_step, play, summarise

from ensembayes.agents import SMCDQN, BootDQN, BootDQNConfig, TabularConfig
from ensembayes.agents.replay import Transition, read_observation
from ensembayes.agents.tabular.distinct_data import DistinctDataset
from ensembayes.envs import load

STEPS, MEMBERS, ROUNDS, STEPS_IN_A_ROUND = (100_000, 1_000_000), (10, 100), 5, 40


def random_play(env_id: str) -> Iterator[Transition]:
    env, rng = load(env_id), np.random.default_rng(0)
    size, actions = int(np.prod(env.observation_spec().shape)), env.action_spec().num_values
    while True:
        timestep = env.reset()
        before = read_observation(timestep.observation, size, 0)
        while not timestep.last():
            timestep = env.step(action := int(rng.random() * actions))
            after = read_observation(timestep.observation, size, 0)
            yield Transition(before, action, timestep.reward, timestep.discount, after)
            before = after


def measure(env_id: str, members: int, steps: int, data: DistinctDataset | deque[Transition]) -> None:
    env = load(env_id, seed=1)
    specs = env.observation_spec(), env.action_spec()
    if isinstance(data, DistinctDataset):
        agent = SMCDQN(*specs, config=TabularConfig(ensemble_size=members))
        agent._data = agent._model.data = data
        agent._rows_learned, agent._seen_inputs = len(data), data.input_counts > 0
    else:
        agent = BootDQN(*specs, config=BootDQNConfig(ensemble_size=members))
        for transition in data:
            agent._store(transition)
            agent._seen_inputs[transition.observation.columns] = True
    agent._support = agent._find_support()
    player = play(agent, env)
    times = [milliseconds_per_step(player, STEPS_IN_A_ROUND) for _ in range(1 + ROUNDS)][1:]
    megabytes = psutil.Process().memory_info().rss / 1e6
    name = type(agent).__name__
    print(f"| `{env_id}` | {name} | {members} | {steps:,} | {summarise(times, 2)} | {megabytes:.0f} |", flush=True)


def fill_and_measure(env_id: str, bounded: bool) -> None:
    env, transitions = load(env_id), random_play(env_id)
    size, actions = int(np.prod(env.observation_spec().shape)), env.action_spec().num_values
    data = deque(maxlen=BootDQNConfig().replay_capacity) if bounded else DistinctDataset(size, actions)
    # A bounded replay is full long before the first of the lengths.
    for done, steps in [(0, data.maxlen)] if bounded else zip((0, *STEPS), STEPS, strict=False):
        for transition in islice(transitions, steps - done):
            data.append(transition) if bounded else data.record(transition)
        for members in MEMBERS:
            in_a_fork(measure, env_id, members, steps, data)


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
    print("| Environment | Agent | K | Steps | ms a step | MB |\n|---|---|--:|--:|--:|--:|", flush=True)
    for each in product(parser.parse_args().envs, (True, False)):
        in_a_fork(fill_and_measure, *each)

"""SMC-DQN's replay memory and update time on Deep Sea 50, as the number of stored steps grows.

Random play fills the replay directly, since learning through a million steps would change nothing that is measured
here. Memory is what `tracemalloc` sees the replay keep, Python objects included.
"""

import os
import statistics
import time
import tracemalloc
from collections.abc import Iterator
from itertools import islice

os.environ["OMP_NUM_THREADS"] = "1"  # before torch loads

import dm_env
import numpy as np

from ensembayes.agents import SMCDQN, SMCDQNConfig
from ensembayes.agents.observations import read_observation
from ensembayes.agents.replay import Transition
from ensembayes.envs import load

SIZE = 50
STORED_STEPS = 10_000, 100_000, 1_000_000
TIMED_UPDATES = 30


def random_play(env: dm_env.Environment) -> Iterator[tuple[dm_env.TimeStep, int, dm_env.TimeStep]]:
    rng = np.random.default_rng(0)
    while True:
        timestep = env.reset()
        while not timestep.last():
            action = int(rng.integers(2))
            new_timestep = env.step(action)
            yield timestep, action, new_timestep
            timestep = new_timestep


def measure(config: SMCDQNConfig, stored_steps: int) -> tuple[float, list[float]]:
    """The replay's megabytes, and the milliseconds of each timed update."""
    env = load("deep_sea", args={"size": SIZE})
    agent, steps = SMCDQN(env.observation_spec(), env.action_spec(), config=config), random_play(env)
    data = agent._model.data
    tracemalloc.start()
    for timestep, action, after in islice(steps, stored_steps):
        before, following = (read_observation(step.observation, SIZE**2, 0) for step in (timestep, after))
        data.record(Transition(before, action, after.reward, after.discount, following))
    megabytes = tracemalloc.get_traced_memory()[0] / 1e6
    tracemalloc.stop()
    agent._rows_learned, agent._seen_inputs = len(data), data.input_counts > 0
    agent._support = agent._find_support()

    times = []
    for _ in range(1 + TIMED_UPDATES):
        start = time.perf_counter()
        for step in islice(steps, config.update_period):
            agent.update(*step)
        times.append(1e3 * (time.perf_counter() - start))
    return megabytes, times[1:]


def main() -> None:
    print("| Replay | Steps stored | MB | ms an update: median (range) |\n|---|---|---|---|")
    for name, config in ("distinct pairs", SMCDQNConfig()), ("every step", SMCDQNConfig(count_repeats=True)):
        for stored_steps in STORED_STEPS:
            megabytes, times = measure(config, stored_steps)
            spread = f"{statistics.median(times):.0f} ({min(times):.0f} to {max(times):.0f})"
            print(f"| {name} | {stored_steps:,} | {megabytes:.1f} | {spread} |", flush=True)


if __name__ == "__main__":
    main()

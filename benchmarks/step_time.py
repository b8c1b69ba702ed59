"""Processor time a step of SMC-DQN with and without cells, over a run and over one ten times as long."""

import argparse
import time
import warnings

import torch
from exploration_tasks import episode

from ensembayes.agents import SMCDQN, SMCDQNConfig
from ensembayes.envs import load


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ids", nargs="*", default=["catch/0", "cartpole_swingup/0"])
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=100)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", RuntimeWarning)
    configs = {"default": SMCDQNConfig(), "networks": SMCDQNConfig(landmarks=0)}
    for name in arguments.ids:
        envs = {preset: load(name, seed=arguments.seed) for preset in configs}
        spaces = envs["default"].observation_spec(), envs["default"].action_spec()
        for config in configs.values():  # loads the compiled kernels
            agent, env = SMCDQN(*spaces, config=config), load(name)
            for _ in range(3):
                episode(agent, env)
        agents = {preset: SMCDQN(*spaces, config=config, seed=arguments.seed) for preset, config in configs.items()}
        steps, seconds = dict.fromkeys(configs, 0), dict.fromkeys(configs, 0.0)
        for length in arguments.steps, 10 * arguments.steps:
            # They take turns, since the machine's speed drifts.
            while steps[behind := min(steps, key=steps.get)] < length:
                start = time.process_time()
                steps[behind] += len(episode(agents[behind], envs[behind]))
                seconds[behind] += time.process_time() - start
            times = ", ".join(f"{preset} {1000 * seconds[preset] / steps[preset]:.2f}" for preset in configs)
            print(f"{name}, {length:,} steps, ms a step: {times}", flush=True)


if __name__ == "__main__":
    main()

"""BootDQN's and DQN's defaults beside their published settings. A task is `ENVIRONMENT:STEPS`."""

import argparse
import os
import warnings

os.environ["OMP_NUM_THREADS"] = "1"  # before torch loads

from ensembayes.agents import DQN, BootDQN, BootDQNConfig, DQNConfig, RunawayValuesWarning
from ensembayes.envs import load
from ensembayes.experiments import evaluate

AGENTS = {
    "bootdqn-prior": (BootDQN, BootDQNConfig()),
    "bootdqn-prior-paper": (BootDQN, BootDQNConfig.paper()),
    "dqn": (DQN, DQNConfig()),
    "dqn-paper": (DQN, DQNConfig.paper()),
}


def run(task: str, agent_name: str, seed: int) -> tuple[float, float, float]:
    """It stops at the first end of an episode after the task's steps."""
    (name, length), (agent_class, config) = task.split(":"), AGENTS[agent_name]
    env = load(name, seed=seed)
    agent = agent_class(env.observation_spec(), env.action_spec(), config=config, seed=seed)
    steps, episodes, total = 0, 0, 0.0
    while steps < int(length):
        timestep, episodes = env.reset(), episodes + 1
        while not timestep.last():
            after = env.step(action := agent.select_action(timestep))
            agent.update(timestep, action, after)
            timestep, steps, total = after, steps + 1, total + after.reward
    greedy = sum(evaluate(agent, env, episodes=5, progress=False)) / 5
    return total / episodes, greedy, float(agent.q_values(env.reset().observation).max())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=list(AGENTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[100, 101, 102])
    options = parser.parse_args()
    warnings.simplefilter("ignore", RunawayValuesWarning)
    print("| Task | Agent | Mean return in training | Greedy return | Largest first value |\n|---|---|---|---|---|")
    for task in options.tasks:
        for agent_name in options.agents:
            columns = zip(*(run(task, agent_name, seed) for seed in options.seeds), strict=True)
            cells = (", ".join(f"{value:.3g}" for value in column) for column in columns)
            print(f"| {task} | {agent_name} | {' | '.join(cells)} |", flush=True)

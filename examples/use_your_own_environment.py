"""Train SMC-DQN on a Gymnasium environment of our own: a corridor with a reward at its far end."""

from typing import Any

import gymnasium
from gymnasium import spaces

from ensembayes.agents import SMCDQN, SMCDQNConfig
from ensembayes.envs import from_gymnasium
from ensembayes.experiments import train


class Corridor(gymnasium.Env[int, int]):
    def __init__(self, length: int) -> None:
        self.observation_space = spaces.Discrete(length)
        self.action_space = spaces.Discrete(3, start=-1)  # left, stay, right
        self.goal, self.position = length - 1, 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = int(self.np_random.integers(2))  # np_random is seeded, so a run can be repeated and resumed
        return self.position, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        self.position = max(self.position + action, 0)
        arrived = self.position == self.goal
        return self.position, float(arrived), arrived, False, {}


env = from_gymnasium(gymnasium.wrappers.TimeLimit(Corridor(length=8), max_episode_steps=12), seed=0)
# Waiting is free here, so only the discount makes it worse than walking. At 0.99 the two would differ by just 1%.
agent = SMCDQN(env.observation_spec(), env.action_spec(), config=SMCDQNConfig(discount=0.8), seed=0)
summary = train(agent, env, episodes=400, out="runs/corridor")
print(f"Reached the far end in {summary['mean_return_last_100']:.0%} of the last 100 episodes")

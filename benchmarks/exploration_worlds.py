"""Small worlds in which an agent must explore, and ways to show them through noise, distractors and other units."""

from collections.abc import Callable
from typing import Any

import dm_env
import gymnasium
import numpy as np
from bsuite.environments.deep_sea import DeepSea
from dm_env import specs
from gymnasium.spaces import Box, Discrete

View = Callable[[np.ndarray], np.ndarray]
Step = tuple[Any, float, bool, bool, dict[str, Any]]


class Viewed(dm_env.Environment):
    """An environment whose flattened observations pass through `view`, and whose rewards are times `reward_unit`."""

    def __init__(self, env: dm_env.Environment, view: View, reward_unit: float = 1.0) -> None:
        self._env, self._view, self._reward_unit = env, view, reward_unit
        self._shape = view(np.zeros(env.observation_spec().shape).ravel()).shape

    def reset(self) -> dm_env.TimeStep:
        return self._shown(self._env.reset())

    def step(self, action: int) -> dm_env.TimeStep:
        timestep = self._shown(self._env.step(action))
        return timestep._replace(reward=timestep.reward * self._reward_unit)

    def observation_spec(self) -> specs.Array:
        return specs.Array(self._shape, np.float32)

    def action_spec(self) -> specs.DiscreteArray:
        return self._env.action_spec()

    def _shown(self, timestep: dm_env.TimeStep) -> dm_env.TimeStep:
        return timestep._replace(observation=self._view(np.ravel(timestep.observation)).astype(np.float32))


class Corridor(gymnasium.Env):
    """15 cells, each with its own order of left, stay and right. Reaching the last one pays 1."""

    def __init__(self) -> None:
        self.observation_space, self.action_space = gymnasium.spaces.Discrete(15), gymnasium.spaces.Discrete(3)
        self._moves = np.random.default_rng(0).permuted(np.tile([-1, 0, 1], (15, 1)), axis=1)
        self._cell = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._cell = 0
        return 0, {}

    def step(self, action: int) -> Step:
        self._cell = max(0, self._cell + int(self._moves[self._cell, action]))
        arrived = self._cell == 14
        return self._cell, float(arrived), arrived, False, {}


def sea_view(name: str, size: int, rng: np.random.Generator) -> View:
    def noisy(sd: float, view: View = np.asarray) -> View:
        return lambda x: (shown := view(x)) + sd * rng.standard_normal(shown.shape)

    def beside(extra: Callable[[], np.ndarray]) -> View:
        return lambda x: np.concatenate([x, extra()])

    def place(x: np.ndarray) -> np.ndarray:
        return np.array(divmod(x.argmax(), size))

    mixing = rng.standard_normal((size**2, 32)) / np.sqrt(32)
    return {
        "clean": np.asarray,
        "tiny-noise": noisy(1e-6),
        "noise": noisy(0.01),
        "projection": noisy(0.02, lambda x: x @ mixing),
        "coordinates": noisy(0.05 / size, lambda x: place(x) / size),
        "4-bits": beside(lambda: rng.integers(2, size=4)),
        "16-bits": beside(lambda: rng.integers(2, size=16)),
        "strong-noise": noisy(0.05),
        "other-units": lambda x: noisy(0.05, place)(x) * [1000, 0.001] + [-5000, 3],
        "loud-distractors": beside(lambda: 100 * rng.standard_normal(8)),
        "binary-code": lambda x: x.argmax() >> np.arange(12) & 1,
    }[name]


class LuringSea(DeepSea):
    """Giving up at the first step pays a tenth of the treasure."""

    def step(self, action: int) -> dm_env.TimeStep:
        timestep = super().step(action)
        return timestep._replace(reward=0.1) if timestep.observation[1, 0] else timestep


class Walk(gymnasium.Env):
    """A world of numbered states, from `start`. `outcome(state, action)` gives the next state and the reward."""

    def __init__(self, states: int, actions: int, start: int = 0) -> None:
        self.observation_space, self.action_space, self._start = Discrete(states), Discrete(actions), start

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self._start
        return self._state, {}

    def step(self, action: int) -> Step:
        self._state, reward = self.outcome(self._state, action)
        return self._state, reward, False, False, {}

    def outcome(self, state: int, action: int) -> tuple[int, float]:
        raise NotImplementedError


class Chain(Walk):
    """Osband et al. (2016). Action 0 goes left, and pays `crumb` at the left end. Action 1 pays 1 at the right end."""

    def __init__(self, length: int, crumb: float, start: int = 1) -> None:
        super().__init__(length, 2, start)
        self._last, self._crumb = length - 1, crumb

    def outcome(self, state: int, action: int) -> tuple[int, float]:
        if action == 0:
            return max(state - 1, 0), self._crumb if state == 0 else 0.0
        return min(state + self.progress(state), self._last), float(state == self._last)

    def progress(self, state: int) -> int:
        return 1


class RiverSwim(Chain):
    """Strehl and Littman's (2008) chain, with the current of Osband et al. (2013) against the way to the right."""

    def progress(self, state: int) -> int:
        back, forth = (0, 0.6) if state == 0 else (0.4, 0) if state == self._last else (0.05, 0.35)
        draw = self.np_random.random()
        return int(draw > 1 - forth) - int(draw < back)


class Shop(Walk):
    """The state is the stock, of up to 8. Order up to 3 at a cost, pay for storage, and sell to a Poisson demand."""

    def __init__(self) -> None:
        super().__init__(9, 4)

    def outcome(self, state: int, action: int) -> tuple[int, float]:
        stock = min(state + action, 8)
        sold = min(stock, int(self.np_random.poisson(1.5)))
        return stock - sold, 4.0 * sold - 1.5 * action - 1.0 * (action > 0) - 0.3 * (stock - sold)


class Signs(gymnasium.Env):
    """The action that names the sign of the first of four Gaussian inputs pays 1. Step 1,005 may have a glitch."""

    def __init__(self, wild_input: float | None = None, wild_reward: float | None = None) -> None:
        self.observation_space, self.action_space = Box(-np.inf, np.inf, (4,)), Discrete(2)
        self._wild_input, self._wild_reward, self._steps = wild_input, wild_reward, 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._shown = self.np_random.standard_normal(4, np.float32)
        return self._shown, {}

    def step(self, action: int) -> Step:
        reward = float(action == int(self._shown[0] > 0))
        self._shown, self._steps = self.np_random.standard_normal(4, np.float32), self._steps + 1
        if self._steps == 1005 and self._wild_input:
            self._shown[0] = self._wild_input
        return self._shown, self._wild_reward if self._steps == 1005 and self._wild_reward else reward, False, False, {}

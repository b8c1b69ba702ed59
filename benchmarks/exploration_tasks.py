"""The tasks of `exploration.py`. Each trains an agent and gives its figures, of which the first is the main one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dm_env
import gymnasium
import numpy as np
from bsuite.environments.deep_sea import DeepSea
from dm_env import specs
from exploration_worlds import Chain, Corridor, LuringSea, RiverSwim, Shop, Signs, Viewed, sea_view
from gymnasium.wrappers import TimeLimit

from ensembayes.envs import from_gymnasium, load
from ensembayes.experiments import evaluate

MakeAgent = Callable[..., Any]
World = Callable[[], gymnasium.Env]
Figures = dict[str, float | None]


def episode(agent: Any, env: dm_env.Environment) -> list[float]:
    """Learn for one episode, and return its rewards."""
    rewards, timestep = [], env.reset()
    while not timestep.last():
        action = agent.select_action(timestep)
        previous, timestep = timestep, env.step(action)
        agent.update(previous, action, timestep)
        rewards.append(timestep.reward)
    return rewards


def training_returns(agent: Any, env: dm_env.Environment, steps: float) -> list[float]:
    returns = []
    while steps > 0:
        rewards = episode(agent, env)
        returns.append(sum(rewards))
        steps -= len(rewards)
    return returns


def greedy_play(agent: Any, env: dm_env.Environment, episodes: int = 20) -> tuple[float, float, float]:
    """Means of the return, the start's value, and the discounted return, which values continue past a time limit."""
    results, discount = [], agent.config.discount
    for _ in range(episodes):
        timestep, rewards = env.reset(), []
        start = values = agent.weights @ agent.q_values(timestep.observation)
        while not timestep.last():
            timestep = env.step(int(values.argmax()))
            values = agent.weights @ agent.q_values(timestep.observation)
            rewards.append(timestep.reward)
        earned = np.polyval([timestep.discount * values.max(), *rewards[::-1]], discount)
        results.append((sum(rewards), start.max(), earned))
    return tuple(np.mean(results, 0).tolist())


def sea(size: int, view: str, make: MakeAgent, seed: int, most_steps: float, world: type = DeepSea) -> Figures:
    """The first episode by which 10 of the last 20 found the treasure, or None after 50 · size episodes."""
    env = Viewed(world(size, seed=seed, mapping_seed=seed), sea_view(view, size, np.random.default_rng(seed)))
    agent, finds = make(env.observation_spec(), env.action_spec(), seed=seed), []
    while sum(finds[-20:]) < 10:
        if len(finds) >= min(50 * size, most_steps / size):
            return {"episodes": None}
        finds.append(episode(agent, env)[-1] > 0.5)
    return {"episodes": len(finds)}


def control(
    world: World,
    steps: int,
    make: MakeAgent,
    seed: int,
    most_steps: float,
    units: Any = 1.0,
    pay: float = 1.0,
    last: int = 0,
) -> Figures:
    """The return is that of greedy play after `steps` steps, or else the mean of the `last` episodes of training."""
    env, test = (Viewed(from_gymnasium(world(), seed=seed + k), lambda x: x * units, pay) for k in (0, 1))
    agent = make(env.observation_spec(), env.action_spec(), seed=seed)
    returns = training_returns(agent, env, min(steps, most_steps))
    greedy, value, earned = greedy_play(agent, test)
    figures = {"return": np.mean(returns[-last:]) if last else greedy, "start_value": value, "earned": earned}
    return {name: float(figure) / pay for name, figure in figures.items()}


def from_a_log(world: World, steps: int, make: MakeAgent, seed: int, most_steps: float) -> Figures:
    """The greedy return of an agent that was only shown random steps."""
    env, rng = from_gymnasium(world(), seed=seed), np.random.default_rng(seed)
    agent, timestep = make(env.observation_spec(), env.action_spec(), seed=seed), env.reset()
    for action in rng.integers(env.action_spec().num_values, size=min(steps, most_steps)).tolist():
        agent.update(timestep, action, following := env.step(action))
        timestep = env.reset() if following.last() else following
    return {"return": float(np.mean(evaluate(agent, from_gymnasium(world(), seed=seed + 1), progress=False)))}


def linear_bandit(sd: float, make: MakeAgent, seed: int, most_steps: float) -> Figures:
    """The regret in 2,000 rounds. Each of 5 arms pays a linear function of 8 Gaussian features, plus noise."""
    rng = np.random.default_rng(seed)
    slopes, regret = rng.standard_normal((5, 8)) / np.sqrt(8), 0.0
    agent = make(specs.Array((8,), np.float32), specs.DiscreteArray(5), seed=seed)
    for _ in range(min(2000, most_steps)):
        start = dm_env.restart(rng.standard_normal(8).astype(np.float32))
        arm, payouts = agent.select_action(start), slopes @ start.observation
        agent.update(start, arm, dm_env.termination(rng.normal(payouts[arm], sd), start.observation))
        regret += payouts.max() - payouts[arm]
    return {"regret": float(regret)}


def breakout(make: MakeAgent, seed: int, most_steps: float) -> Figures:
    """With the CNN: the mean return over the last tenth of 200,000 steps."""
    env, steps = load("MinAtar/Breakout-v1", seed=seed), min(200_000, most_steps)
    agent = make(env.observation_spec(), env.action_spec(), seed=seed, network="cnn")
    training_returns(agent, env, 0.9 * steps)
    return {"return": float(np.mean(training_returns(agent, env, 0.1 * steps)))}


def mnist(make: MakeAgent, seed: int, most_steps: float) -> Figures:
    """bsuite's score, with unsigned pixels: half for the regret, and half for the accuracy over the last tenth."""
    env = load("mnist/0", seed=seed, args={"pixels": "unsigned"})
    agent = make(env.observation_spec(), env.action_spec(), seed=seed)
    returns = np.array(training_returns(agent, env, min(10_000, most_steps)))
    return {"score": float(max(1 - (1 - returns.mean()) / 1.8, 0) + np.mean(returns[-1000:] > 0)) / 2}


def balance(episodes: int, make: MakeAgent, seed: int, most_steps: float) -> Figures:
    """The second half's mean return on bsuite's cartpole, whose steps are so short that one hardly matters."""
    env = load("cartpole/0", seed=seed)
    agent = make(env.observation_spec(), env.action_spec(), seed=seed)
    returns = [sum(episode(agent, env)) for _ in range(min(episodes, most_steps))]
    return {"return": float(np.mean(returns[len(returns) // 2 :]))}


def swing_up(number: int, episodes: int, make: MakeAgent, seed: int, most_steps: float) -> Figures:
    """bsuite's score for one id: half for the mean return out of 700, and half for any episode over 100."""
    env = load(f"cartpole_swingup/{number}", seed=seed)
    agent = make(env.observation_spec(), env.action_spec(), seed=seed)
    returns = [sum(episode(agent, env)) for _ in range(min(episodes, most_steps))]
    mean, best = float(np.mean(returns)), float(max(returns))
    return {"return": mean, "score": (max(mean, 0) / 700 + (best > 100)) / 2, "best": best}


def _gym(name: str, **options: Any) -> World:
    versions = sorted(each for each in gymnasium.registry if each.startswith(f"{name}-v"))
    return partial(gymnasium.make, versions[-1], **options)


_SEA_VIEWS = "clean tiny-noise noise projection coordinates 4-bits 16-bits"
_FURTHER_VIEWS = "strong-noise other-units loud-distractors binary-code"
_cliff = partial(control, _gym("CliffWalking", max_episode_steps=100), 10_000)

TASKS: dict[str, Callable[[MakeAgent, int, float], Figures]] = {
    **{f"sea-20-{view}": partial(sea, 20, view) for view in f"{_SEA_VIEWS} {_FURTHER_VIEWS}".split()},
    **{f"sea-10-{view}": partial(sea, 10, view) for view in ("clean", "noise", "projection", "4-bits", "16-bits")},
    **{f"sea-{size}-clean": partial(sea, size, "clean") for size in (30, 50)},
    "sea-20-lure": partial(sea, 20, "clean", world=LuringSea),
    "corridor": partial(control, lambda: TimeLimit(Corridor(), 25), 5_000),
    "river": partial(control, lambda: TimeLimit(RiverSwim(6, 0.005, start=0), 20), 3_000, last=50),
    "chain": partial(control, lambda: TimeLimit(Chain(10, 0.001), 19), 2_000, last=20),
    "logged-shop": partial(from_a_log, lambda: TimeLimit(Shop(), 100), 3_000),
    "cliff": _cliff,
    "cliff-in-cents": partial(_cliff, units=255.0, pay=100.0),
    "frozen-lake": partial(control, _gym("FrozenLake"), 20_000),
    "taxi": partial(control, _gym("Taxi"), 60_000),
    "acrobot": partial(control, _gym("Acrobot"), 30_000),
    "mountain-car": partial(control, _gym("MountainCar"), 20_000),
    "mountain-car-other-units": partial(control, _gym("MountainCar"), 20_000, units=np.array([1e3, 1e-2]), pay=1e-3),
    "cartpole": partial(control, _gym("CartPole"), 50_000),
    "balance": partial(balance, 200),
    "lander": partial(control, _gym("LunarLander"), 100_000, last=30),
    "signs": partial(control, lambda: TimeLimit(Signs(), 10), 4_000, last=100),
    "wild-input": partial(control, lambda: TimeLimit(Signs(wild_input=-9999), 10), 4_000, last=100),
    "wild-reward": partial(control, lambda: TimeLimit(Signs(wild_reward=-1000), 10), 4_000, last=100),
    "bandit-0.1": partial(linear_bandit, 0.1),
    "bandit-0.5": partial(linear_bandit, 0.5),
    "mnist": mnist,
    "breakout": breakout,
    "swing-up-short": partial(swing_up, 0, 150),
    **{f"swing-up-{number}": partial(swing_up, number, 1000) for number in (2, 6, 10, 14, 18)},
}
SHORT = ["sea-20-clean", "sea-10-noise", "sea-10-projection", "sea-10-16-bits", "corridor", "river", "chain", "cliff"]
SHORT += ["logged-shop", "acrobot", "mountain-car", "cartpole", "wild-input", "wild-reward", "bandit-0.1", "mnist"]

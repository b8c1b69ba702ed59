import warnings

import dm_env
import gymnasium
import numpy as np
import pytest
import torch
from dm_env import specs

from ensembayes.agents import SMCDQN, RunawayValuesWarning, SMCDQNConfig
from ensembayes.envs import from_gymnasium, load
from ensembayes.experiments import evaluate

SMALL = {"hidden_sizes": (16,), "target_moves": 4, "batch_size": 32}


def make(env, **settings):
    return SMCDQN(env.observation_spec(), env.action_spec(), config=SMCDQNConfig(**SMALL | settings), seed=1)


class Sea:
    """Deep Sea 8, seen through a function of its flat observation."""

    def __init__(self, view, pay=1.0):
        self.env, self.view, self.pay = load("deep_sea", seed=3, args={"size": 8}), view, pay
        self.action_spec = self.env.action_spec

    def observation_spec(self):
        return specs.Array(self.reset().observation.shape, np.float32)

    def reset(self):
        return dm_env.restart(self.view(self.env.reset().observation.ravel()))

    def step(self, action):
        timestep = self.env.step(action)
        return timestep._replace(observation=self.view(timestep.observation.ravel()), reward=self.pay * timestep.reward)


VIEWS = {
    "noise": lambda x, rng: x + rng.normal(0, 0.01, 64),
    "distractors": lambda x, rng: np.r_[x, 100 * rng.integers(2, size=8)],
    "coordinates": lambda x, rng: (np.divmod(x.argmax(), 8) + rng.normal(0, 0.05, 2)) * [1e3, 1e-3] + [1e5, 0],
}


@pytest.mark.parametrize("view", VIEWS)
def test_it_solves_a_sea_whose_observations_never_recur(view, play):
    rng = np.random.default_rng(0)
    env = Sea(lambda x: VIEWS[view](x, rng))
    agent = make(env)
    returns = [total for _, total in play(agent, env, 110)]
    assert np.mean(returns[-20:]) > 0.8  # random play finds the treasure once in 256 episodes
    assert agent.metrics()["scales/network_share"] < 0.05


def test_on_the_cliff_it_finds_the_best_path_and_its_value(play):
    name = min(name for name in gymnasium.registry if name.startswith("CliffWalking-"))  # Gymnasium 1.0 has v0
    env = from_gymnasium(gymnasium.make(name, max_episode_steps=100), seed=0)
    agent = make(env)
    with warnings.catch_warnings():
        warnings.simplefilter("error", RunawayValuesWarning)
        play(agent, env, 60)
    assert evaluate(agent, env, episodes=1, progress=False) == [-13]
    assert agent.q_values(env.reset().observation).max(1).mean() == pytest.approx(-(1 - 0.99**13) / 0.01, rel=0.05)


def test_it_solves_a_sea_in_other_units(play):
    env = Sea(lambda x: 255 * x, pay=1e-9)
    assert all(total > 0 for _, total in play(make(env), env, 60)[-10:])


@pytest.mark.parametrize("reweight", [True, False])
def test_only_the_weights_hand_a_bandit_with_features_to_the_networks(reweight):
    rng = np.random.default_rng(0)
    config = SMCDQNConfig(reweight=reweight, hidden_sizes=(16,))
    agent = SMCDQN(specs.Array((3,), np.float32), specs.DiscreteArray(3), config=config)
    for _ in range(900):
        start = dm_env.restart(rng.normal(size=3))
        arm = agent.select_action(start)
        agent.update(start, arm, dm_env.termination(start.observation[arm], start.observation))
    metrics = agent.metrics()
    assert (metrics["scales/network_share"] > 0.8) == (metrics["smc/resamplings"] > 0) == reweight
    assert (metrics["scales/cells"], metrics["scales/relevant_inputs"]) == (1, 0)


@pytest.mark.slow
@pytest.mark.parametrize("landmarks", [0, 8192])
def test_the_networks_learn_alike_in_any_units(landmarks):
    def choices(size, pay):
        rng, config = np.random.default_rng(0), SMCDQNConfig(hidden_sizes=(16,), landmarks=landmarks)
        agent, right = SMCDQN(specs.Array((3,), np.float32), specs.DiscreteArray(3), config=config), []
        for _ in range(400):
            features = rng.normal(size=3)
            arm = agent.select_action(start := dm_env.restart(size * features))
            agent.update(start, arm, dm_env.termination(pay * features[arm], start.observation))
            right.append(arm == features.argmax())
        return np.mean(right[-100:])

    assert min(choices(1e6, 1e-9), choices(1e-6, 1e9)) > 0.75  # a third by chance


@pytest.mark.parametrize("plain", [False, True])
def test_a_network_s_target_sums_rewards_up_to_a_break_and_takes_its_neighbour_s_choice(plain):
    rng, spaces = np.random.default_rng(0), (specs.Array((2,), np.float32), specs.DiscreteArray(3))
    settings = {"double_q": not plain, "clip_targets": not plain, "output_scale": 5.0}
    agent = SMCDQN(*spaces, config=SMCDQNConfig(**SMALL, **settings, return_steps=3, discount=0.5, ensemble_size=3))
    points, rewards = rng.normal(size=(9, 2)), rng.normal(size=7)
    # Row 3 ends the return, and row 5 does not begin where row 4 ended.
    starts, discounts, last_rows = [0, 1, 2, 3, 4, 6, 7], [1, 1, 1, 0, 1, 1, 1], [2, 3, 3, 3, 4, 6, 6]
    for start, reward, discount in zip(starts, rewards, discounts, strict=True):
        steps = dm_env.transition(0.0, points[start]), dm_env.transition(reward, points[start + 1], discount)
        agent.update(steps[0], 0, steps[1])
    targets, networks = agent._model.targets, agent._ensemble.parameters
    targets.optimism = None if plain else lambda values, unit, rows, steps: torch.tensor((rows + steps) / unit)
    found = agent._unit * np.asarray(targets(networks, np.arange(7)))
    for row, last in enumerate(last_rows):
        inputs = agent._model.data.next_observations.take(np.array([last]))
        q = agent._unit * agent._network.forward(networks, inputs)[:, 0]
        ahead = np.clip([q[k, q[k - 1].argmax()] for k in range(3)], 2 * rewards.min(), 2 * rewards.max())
        ahead = q.max(1) if plain else ahead + last + 2 - 0.5 ** (last - row)
        summed = sum(0.5 ** (each - row) * rewards[each] for each in range(row, last + 1))
        np.testing.assert_allclose(found[:, row], summed + discounts[last] * 0.5 ** (last + 1 - row) * ahead, atol=1e-5)

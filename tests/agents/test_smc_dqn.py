import warnings

import dm_env
import gymnasium
import numpy as np
import pytest
from dm_env import specs
from torch import nn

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
    finds = [total > 0 for _, total in play(make(env), env, 80)]
    assert np.mean(finds[-30:]) > 0.8  # the cells still look for hidden ones now and then


@pytest.mark.parametrize("reweight", [True, False])
def test_a_bandit_with_features_is_left_to_the_networks(reweight):
    rng = np.random.default_rng(0)
    config = SMCDQNConfig(reweight=reweight, hidden_sizes=(16,))
    agent = SMCDQN(specs.Array((3,), np.float32), specs.DiscreteArray(3), config=config)
    for _ in range(500):
        start = dm_env.restart(rng.normal(size=3))
        arm = agent.select_action(start)
        agent.update(start, arm, dm_env.termination(start.observation[arm], start.observation))
    metrics = agent.metrics()
    assert (metrics["smc/resamplings"] > 0) == reweight
    assert (metrics["scales/network_share"], metrics["scales/relevant_inputs"]) == (1, 0)


@pytest.mark.parametrize("cue_matters", [False, True])
def test_the_cells_act_unless_the_networks_can_tell_their_good_visits_from_their_bad(cue_matters):
    """A clock with three hours is the state. A coin that is tossed at each step may say which action pays."""
    rng, config = np.random.default_rng(0), SMCDQNConfig(hidden_sizes=(16,), discount=0.5)
    agent = SMCDQN(specs.Array((4,), np.float32), specs.DiscreteArray(2), config=config)
    timestep = dm_env.restart(np.float32([1, 0, 0, 1]))
    for step in range(1, 900):
        paying = timestep.observation[3] if cue_matters else rng.integers(2)
        action, observation = agent.select_action(timestep), np.r_[np.eye(3)[step % 3], rng.integers(2)]
        agent.update(timestep, action, timestep := dm_env.transition(float(action == paying), observation))
    assert (agent.metrics()["scales/network_share"], agent.metrics()["scales/cells"]) == (cue_matters, 3)


@pytest.mark.slow
@pytest.mark.parametrize("novelty_scale", [0, 5])
def test_the_networks_alone_explore_by_novelty(novelty_scale, play):
    env = load("deep_sea", seed=3, args={"size": 12})
    config = SMCDQNConfig(landmarks=0, novelty_scale=novelty_scale)
    returns = [total for _, total in play(SMCDQN(env.observation_spec(), env.action_spec(), config=config), env, 110)]
    assert (np.mean(returns[-20:]) > 0.5) == bool(novelty_scale)  # random play finds it once in 4,096 episodes


@pytest.mark.parametrize("landmarks", [0, 64])
def test_values_from_logged_steps_hold_no_optimism(landmarks):
    """Action 0 pays 1 and action 1 nothing, in one state that never ends. Action 2 is never tried."""
    config = SMCDQNConfig(landmarks=landmarks, discount=0.8, hidden_sizes=(16,))
    agent, here = SMCDQN(specs.Array((1,), np.float32), specs.DiscreteArray(3), config=config), np.ones(1)
    for action in np.random.default_rng(0).integers(2, size=600).tolist():
        agent.update(dm_env.transition(0.0, here), action, dm_env.transition(1.0 - action, here))
    values = agent.weights @ agent.q_values(here)
    # The best policy's values are 5 and 4, and the logged one's 3 and 2. The networks' sums of rewards lie between.
    assert values[:2] == (pytest.approx([5, 4], rel=0.01) if landmarks else pytest.approx([4, 3], abs=1.1))
    assert values[0] - values[1] == pytest.approx(1, abs=0.2)
    assert values.max() < 5.1


def linear(shape, actions):
    return nn.Sequential(nn.Flatten(), nn.Linear(np.prod(shape), 8), nn.Tanh(), nn.Linear(8, actions))


@pytest.mark.parametrize("network", [None, linear])
def test_values_do_not_jump_when_their_unit_grows(network):
    spaces, here = (specs.Array((2,), np.float32), specs.DiscreteArray(2)), np.ones(2)
    agent = SMCDQN(*spaces, config=SMCDQNConfig(**SMALL, landmarks=0, update_period=1000), network=network)
    for _ in range(10):
        agent.update(dm_env.restart(here), 0, dm_env.termination(1.0, here))
    before, model = agent.q_values(here), agent._model
    model.data.fields["reward"][:10] = 50
    model.value_range.clear()
    model.value_range.fit(1)
    model.fit_unit(agent.population.particles, agent._target_parameters)
    assert agent._unit == 50
    np.testing.assert_allclose(agent.q_values(here), before, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("network", [None, linear])
def test_an_agent_that_explores_by_novelty_goes_on_exactly_from_its_file(network, play, tmp_path):
    env = load("cartpole/0")
    spaces, config = (env.observation_spec(), env.action_spec()), SMCDQNConfig(**SMALL, landmarks=0)
    play(agent := SMCDQN(*spaces, config=config, network=network), env, 2)
    agent.save(tmp_path)
    loaded = SMCDQN.load(tmp_path, network=network)
    assert play(agent, load("cartpole/1"), 1) == play(loaded, load("cartpole/1"), 1)
    np.testing.assert_equal(*(each.state_dict()["novelty"] for each in (agent, loaded)))


@pytest.mark.parametrize(("wild_input", "wild_reward"), [(-9999, None), (None, -1000)])
def test_one_wild_value_does_not_spoil_a_run(wild_input, wild_reward):
    rng, right = np.random.default_rng(0), []
    agent = SMCDQN(specs.Array((2,), np.float32), specs.DiscreteArray(2), config=SMCDQNConfig(hidden_sizes=(16,)))
    for step in range(600):
        features = rng.normal(size=2)
        start = dm_env.restart(np.full(2, wild_input) if step == 150 and wild_input else features)
        right.append((arm := agent.select_action(start)) == features.argmax())
        reward = wild_reward if step == 150 and wild_reward else features[arm]
        agent.update(start, arm, dm_env.termination(reward, start.observation))
    assert np.mean(right[-200:]) > 0.85  # a half by chance, with an se of 0.035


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
def test_a_network_s_target_sums_rewards_up_to_a_break_and_clips_the_next_value(plain):
    rng, spaces = np.random.default_rng(0), (specs.Array((2,), np.float32), specs.DiscreteArray(3))
    settings = {"clip_targets": not plain, "output_scale": 5.0}
    agent = SMCDQN(*spaces, config=SMCDQNConfig(**SMALL, **settings, return_steps=3, discount=0.5, ensemble_size=3))
    points, rewards = rng.normal(size=(9, 2)), np.resize([-1.0, 1.0], 7)
    # Row 1 is off the policy, row 3 ends the return, and row 5 does not begin where row 4 ended.
    starts, discounts, last_rows = [0, 1, 2, 3, 4, 6, 7], [1, 1, 1, 0, 1, 1, 1], [0, 3, 3, 3, 4, 6, 6]
    for start, reward, discount in zip(starts, rewards, discounts, strict=True):
        steps = dm_env.transition(0.0, points[start]), dm_env.transition(reward, points[start + 1], discount)
        agent.update(steps[0], 0, steps[1])
    agent._model.value_range.fit(7)
    targets, networks = agent._model.targets, agent._ensemble.parameters
    agent._model.data.fields["off_policy"][:] = np.arange(1024) == 1
    found = agent._unit * np.asarray(targets(networks, np.arange(7), np.full(7, 3)))
    for row, last in enumerate(last_rows):
        inputs = agent._model.data.next_observations.take(np.array([last]))
        q = agent._unit * agent._network.forward(networks, inputs)[:, 0]
        ahead = np.clip(q.max(1), 2 * rewards.min(), 2 * rewards.max())
        ahead = q.max(1) if plain else ahead
        summed = sum(0.5 ** (each - row) * rewards[each] for each in range(row, last + 1))
        np.testing.assert_allclose(found[:, row], summed + discounts[last] * 0.5 ** (last + 1 - row) * ahead, atol=1e-5)

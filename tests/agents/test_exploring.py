"""Novelty, what it may cost, and the scales that it and the networks go by."""

import dm_env
import numpy as np
import pytest
from dm_env import specs

from ensembayes.agents import SMCDQN, SMCDQNConfig
from ensembayes.agents.budget import Budget
from ensembayes.agents.novelty import MOST_INPUTS, REACH, Novelty
from ensembayes.agents.replay import GrowingReplay, Transition, read_observation
from ensembayes.agents.td.value_range import ValueRange
from ensembayes.samplers.networks.inputs import Inputs

NO_ROWS = np.empty(0, np.int64)


def replay(steps):
    """`steps` are (observation, action, reward, discount, next observation)."""
    data = GrowingReplay(size := len(steps[0][0]))
    for start, *rest, end in steps:
        data.measure(data.record(Transition(read_observation(start, size, 0), *rest, read_observation(end, size, 0))))
    return data


@pytest.mark.parametrize("size", [6, MOST_INPUTS + 6])
def test_novelty_fades_where_steps_were_taken_and_is_passed_back_from_where_none_was(size):
    """Action 0 leads along a line of five states, and action 1 ends the episode. Nothing was tried in the fifth."""
    states = np.eye(6, size, dtype=np.float32)
    steps = [(states[s], a, 0.0, 1.0 - a, states[s + 1]) for s in range(4) for a in range(2)]
    data, rng = replay(steps * 5), np.random.default_rng(0)
    novelty = Novelty(data, size, 2, 0)
    novelty.fit_inputs(data.observations.unscaled(np.arange(8)))
    for _ in range(30):
        novelty.learn(rng, NO_ROWS)
    bonuses = np.array([novelty.optimistic(Inputs(states[s, None]), [0.0, 0.0], 0.0, 1.0) for s in range(5)])
    assert bonuses[4].max() == 1
    np.testing.assert_allclose(bonuses[:4], [[REACH ** (4 - s), 0] for s in range(4)], atol=0.1)


@pytest.mark.parametrize("batch_size", [2, 128])
def test_a_gain_is_a_surprise_until_the_networks_foretell_it_and_a_loss_is_none(batch_size):
    config = SMCDQNConfig(landmarks=0, batch_size=batch_size, target_moves=max(15, 200 // batch_size))
    agent = SMCDQN(specs.Array((4,), np.float32), specs.DiscreteArray(1), config=config)

    def surprises_after(states):
        for state in states:
            here = np.eye(4, dtype=np.float32)[state]
            agent.update(dm_env.restart(here), 0, dm_env.termination([0.01, -0.01, 1.0, -1.0][state], here))
        return agent._model.surprises[agent._model.surprises >= 0].tolist()

    surprises_after([0, 1] * 100)
    found = surprises_after([2, 3] + [0, 1] * 50)
    assert (found[0], 201 in found) == (200, False)
    assert 200 not in surprises_after([0, 1, 2, 3] * 50)


def test_optimism_fades_with_what_is_forgone_in_any_unit_but_not_before_a_reward():
    def optimism(forgone, largest_return):
        (budget := Budget()).fit(largest_return, 0)
        budget.charge(forgone, 0.0, None)
        budget.fit(largest_return, 1000)
        return budget.optimism

    assert 1 == optimism(0, 1) > optimism(100, 1) > optimism(150, 1) > optimism(1000, 1) == 0
    assert optimism(1e-4, 1e-6) == pytest.approx(optimism(100, 1))
    assert optimism(1e9, 0) == 1


@pytest.mark.parametrize("first_unit", [0, 1e4])
def test_charges_from_before_the_first_reward_or_under_a_wild_one_do_not_end_the_search(first_unit):
    (budget := Budget()).fit(first_unit, 1)
    budget.charge(1e4, 0.0, None)
    budget.fit(1e-6, 2)
    assert budget.optimism > 0.99


def test_cells_that_know_only_costs_forgo_nothing():
    (budget := Budget()).charge(-1.0, -1e6, None)
    assert budget.forgone == 0


@pytest.mark.parametrize("repeats", [1, 4, 5])
def test_a_size_of_reward_is_believed_once_five_steps_have_reached_it(repeats):
    here = np.ones(1, np.float32)
    data = replay([(here, 0, reward, 0.0, here) for reward in [1.0] * 20 + [900.0] * repeats])
    for counts in [len(data)], range(1, len(data) + 1):
        value_range = ValueRange(data, 0.9)
        for count in counts:
            value_range.fit(count)
        assert (value_range.peak, value_range.largest_reward) == (900 if repeats == 5 else 1, 900)


def test_the_peak_is_the_largest_discounted_sum_of_an_episode_so_far():
    rewards, here = np.random.default_rng(0).choice([-1.0, 1.0], (20, 10)), np.ones(1, np.float32)
    data = replay([(here, 0, reward, float(t < 9), here) for episode in rewards for t, reward in enumerate(episode)])
    (value_range := ValueRange(data, 0.9)).fit(len(data))
    sums = [np.polyval(episode[:end], 0.9) for episode in rewards for end in range(1, 11)]
    assert (value_range.peak, value_range.longest_episode) == (pytest.approx(np.abs(sums).max()), 10)


def test_scaled_inputs_depend_neither_on_their_units_nor_on_one_wild_value():
    def scaled(points):
        data = replay([(points[t], 0, 0.0, 1.0, points[t + 1]) for t in range(500)])
        data.moments.sample(sample := data.observations.unscaled(rows := np.arange(500)))
        data.fit_inputs(sample)
        return data.observations.take(rows).values

    points = np.random.default_rng(0).normal(size=(501, 2)).astype(np.float32) * [1, 8]
    plain = scaled(points)
    np.testing.assert_allclose(scaled(points * [1e-4, 1e5]), plain, atol=1e-5)
    points[7] = -9999
    spoilt = scaled(points)
    np.testing.assert_allclose(np.delete(spoilt, 7, 0), np.delete(plain, 7, 0), rtol=0.1)
    assert np.abs(spoilt[7]).max() < 4 * np.abs(plain).max()


@pytest.mark.parametrize("forgone", [0.0, 1e9], ids=["exploring", "spent"])
def test_values_are_the_exact_ones_whether_or_not_the_gaps_are_widened(forgone, tmp_path, monkeypatch):
    """Action a leads to state a. The exact values come from value iteration: the gaps are 0.02 and 0.8."""
    monkeypatch.setattr("ensembayes.agents.td.targets.WIDENING_STEPS", 100)
    states, rewards, exact = np.eye(2, dtype=np.float32), np.array([[0.585, 0.2], [0.6, 1.0]]), np.zeros((2, 2))
    for _ in range(50):
        exact = rewards + 0.5 * exact.max(1)
    config = SMCDQNConfig(landmarks=0, discount=0.5, return_steps=1, update_period=8, ensemble_size=4)
    agent = SMCDQN(specs.Array((2,), np.float32), specs.DiscreteArray(2), config=config)
    for state, action in np.random.default_rng(0).integers(2, size=(1000, 2)).tolist():
        agent._budget.forgone = forgone
        agent.update(dm_env.restart(states[state]), action, dm_env.transition(rewards[state, action], states[action]))
    agent.save(tmp_path / "agent.safetensors")
    values = SMCDQN.load(tmp_path / "agent.safetensors").q_values(states).mean(0)
    np.testing.assert_allclose(values, exact, atol=0.03)
    agent._model.targets.widening = 0.0
    widths = np.ptp(agent.q_values(states).mean(0), axis=1) / np.ptp(exact, axis=1)
    assert widths[0] > 5 if forgone else widths[0] < 2
    assert 0.9 < widths[1] < 1.5


@pytest.mark.parametrize("seed", range(4))
def test_an_optimism_that_is_spent_at_once_leaves_the_values_in_their_range(seed):
    """The reward is the cosine between the state's angle and the action's, for three steps."""
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, (100, 4))
    states = np.stack([np.cos(angles), np.sin(angles), np.arange(4) / 2 + 0 * angles], -1).astype(np.float32)
    agent = SMCDQN(specs.Array((3,), np.float32), specs.DiscreteArray(6), config=SMCDQNConfig(landmarks=0), seed=seed)
    for episode, step in np.ndindex(100, 3):
        agent._budget.forgone, seen = 1e9, states[episode, step]
        here = dm_env.transition(0.0, seen) if step else dm_env.restart(seen)
        action = agent.select_action(here)
        reward = np.cos(angles[episode, step] - action * np.pi / 3)
        agent.update(here, action, dm_env.transition(reward, states[episode, step + 1], float(step < 2)))
        if episode >= 30 and not step:
            assert np.abs(agent.q_values(states[:, :3].reshape(-1, 3))).max() < 12  # the true ones are under 3


def test_the_bonus_keeps_up_with_values_that_are_far_above_any_return(monkeypatch):
    """As under a time limit, where an episode holds a small part of what a loop pays."""
    here, scales = np.ones(1, np.float32), []
    agent = SMCDQN(specs.Array((1,), np.float32), specs.DiscreteArray(1), config=SMCDQNConfig(landmarks=0))
    for _ in range(200):
        agent.update(dm_env.restart(here), 0, middle := dm_env.transition(1.0, here))
        agent.update(middle, 0, dm_env.truncation(1.0, here))
    monkeypatch.setattr(Novelty, "optimistic", lambda _, __, values, ___, scale: scales.append(scale) or values)
    agent.select_action(dm_env.restart(here))
    assert agent._model.value_range.peak < 2
    assert scales[0] / agent.config.novelty_scale == pytest.approx(agent.q_values(here).mean(), rel=0.2)
    assert scales[0] > 50

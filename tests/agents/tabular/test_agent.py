from dataclasses import replace

import numpy as np
import pytest
import torch
from dm_env import specs

from ensembayes.agents import SMCDQN, SMCDQNConfig, TabularConfig
from ensembayes.envs import load


class Altered:
    """An environment with its rewards scaled, and its observations multiplied by a matrix."""

    def __init__(self, env, scale, matrix):
        self.env, self.scale, self.matrix = env, scale, matrix

    def reset(self):
        return self.altered(self.env.reset())

    def step(self, action):
        return self.altered(self.env.step(action))

    def altered(self, timestep):
        observation = timestep.observation.ravel() @ self.matrix
        return timestep._replace(reward=self.scale * (timestep.reward or 0), observation=observation)

    def agent(self, **settings):
        spec = specs.Array(self.matrix.shape[1:], np.float32)
        return SMCDQN(spec, self.env.action_spec(), config=TabularConfig(**settings))


def on_deep_sea(size, config=None, seed=0):
    env = load("deep_sea", seed=seed, args={"size": size})
    return SMCDQN(env.observation_spec(), env.action_spec(), config=config or TabularConfig(), seed=seed), env


def test_it_reweights_and_replaces_particles(play):
    agent, env = on_deep_sea(10)
    lowest_ess, fewest_ancestors = 10, 10
    for _ in range(80):
        play(agent, env, 1)
        metrics = agent.metrics()
        lowest_ess = min(lowest_ess, metrics["smc/ess"])
        fewest_ancestors = min(fewest_ancestors, metrics["smc/distinct_ancestors"])
    assert 4 < lowest_ess < 5
    assert 1 < fewest_ancestors < 10
    assert metrics["smc/particles_replaced"] >= metrics["smc/resamplings"] >= 2


@pytest.mark.slow
def test_it_explores_a_deep_sea_that_dithering_cannot(play):
    # Random play would find the treasure once in 2¹⁴ episodes.
    agent, env = on_deep_sea(14)
    play(agent, env, 150)
    assert sum(total > 0.9 for _, total in play(agent, env, 30)) >= 15


@pytest.mark.slow
def test_it_explores_as_deeply_when_observations_are_dense(play):
    matrix = np.random.default_rng(0).normal(size=(144, 48)) / 48**0.5
    env = Altered(load("deep_sea", args={"size": 12}), 1, matrix)
    agent = env.agent()
    play(agent, env, 180)
    assert sum(total > 0.9 for _, total in play(agent, env, 30)) >= 15


@pytest.mark.parametrize(("name", "size", "episodes"), [("catch/0", 50, 15), ("cartpole/0", 6, 3)])
def test_the_rewards_units_make_no_difference(play, name, size, episodes):
    # Powers of two scale without rounding.
    runs = []
    for scale in 2.0**-20, 2.0**20:
        env = Altered(load(name), scale, np.eye(size))
        agent = env.agent(target_moves=3, data_moves=3)
        actions = [actions for actions, _ in play(agent, env, episodes)]
        runs.append((actions, (agent.q_values(np.ones(size)) / scale).tolist()))
    assert runs[0] == runs[1]


def test_a_likelihood_in_the_rewards_units_fixes_the_output_scale(play):
    agent, env = on_deep_sea(6, TabularConfig(likelihood_sd=0.5))
    play(agent, env, 6)
    assert (agent._unit, agent._model.likelihood.sd) == (1, 0.5)
    assert agent._passes.layout.gains[-1] == pytest.approx(10 * (2 / 50) ** 0.5)


@pytest.mark.parametrize(
    ("slowdown", "expected"),
    [(0, [*range(4, 41, 4)]), (16, [4, 8, 12, 16, 24, 36]), (9, [4, 8, 16, 24, 32, 40]), (3, [*range(4, 41, 4)])],
)
def test_updates_slow_down(monkeypatch, slowdown, expected):
    env = load("mountain_car/0")
    config = TabularConfig(update_period=4, slowdown_steps=slowdown, target_moves=1, data_moves=1)
    agent, timestep, updates = SMCDQN(env.observation_spec(), env.action_spec(), config=config), env.reset(), []
    monkeypatch.setattr(agent, "_note_last_move", lambda target: updates.append(agent._steps))
    for _ in range(40):
        agent.update(timestep, 0, timestep := env.step(0))
    assert updates == expected


def test_the_paper_preset_tempers_both_passes(play):
    config = replace(SMCDQNConfig.paper(), data_moves=5, target_moves=5)
    agent, env = on_deep_sea(8, config)
    play(agent, env, 16)
    metrics = agent.metrics()
    assert metrics["smc/stages"] == 2 * config.max_stages > 2
    assert metrics["smc/resamplings"] == metrics["smc/stages"]
    assert metrics["smc/ess"] == pytest.approx(10 * config.ess_target, rel=0.01)


@pytest.mark.slow
def test_the_paper_preset_learns_a_small_deep_sea(play):
    # Random play finds the treasure once in 16 episodes.
    agent, env = on_deep_sea(4, SMCDQNConfig.paper())
    play(agent, env, 352)
    assert sum(total > 0.9 for _, total in play(agent, env, 64)) >= 24


def test_the_paper_preset_holds_the_published_values():
    published = {
        "ensemble_size": 10,
        "hidden_sizes": (50, 50),
        "prior_sd": 1.0,
        "likelihood_sd": 0.1,
        "batch_size": 128,
        "update_period": 128,
        "data_moves": 100,
        "target_moves": 100,
        "learning_rate": 1e-3,
        "cycle_length": 20,
        "momentum_decay": 0.98,
        "temperature": 1.0,
    }
    assert published.items() <= vars(SMCDQNConfig.paper()).items()


def test_a_clone_takes_its_ancestors_target_networks(play):
    agent, env = on_deep_sea(6)
    play(agent, env, 10)
    state = agent._population.particles, agent._target_parameters, agent._next_target_parameters
    ancestors = [tensor[3].clone() for tensor in state]
    agent._population.reweight(torch.where(torch.arange(10) == 3, 0.0, -torch.inf))
    agent._population.resample()
    for tensor, ancestor in zip(state, ancestors, strict=True):
        assert torch.equal(tensor, ancestor.expand_as(tensor))


@pytest.mark.parametrize(("asked", "untried_value", "jitter"), [(0.0, 0, 0.0), (0.6, 0, 0.6), (0.6, 1, 0.0)])
def test_clones_come_apart_and_keep_the_prior(play, asked, untried_value, jitter):
    agent, env = on_deep_sea(20, TabularConfig(clone_jitter=asked, untried_value=untried_value, update_period=1000))
    play(agent, env, 10)
    particles, seen = agent._population.particles, torch.from_numpy(agent._seen_inputs)
    before = particles.clone()
    agent._separate_clones(torch.arange(1, 10))

    (old, *old_rest), (new, *new_rest) = map(agent._network.layers, (before, particles))
    assert torch.equal(particles[0], before[0])
    assert all(map(torch.equal, old_rest, new_rest))
    for rows, correlation in (~seen, 0.0), (seen, (1 - jitter**2) ** 0.5):
        x, y = old[1:, :-1][:, rows].flatten(), new[1:, :-1][:, rows].flatten()
        four_standard_errors = 4 * (2 / len(x)) ** 0.5
        assert abs((x * y).mean() - correlation) < four_standard_errors
        assert abs(y.square().mean() - 1) < four_standard_errors


def test_without_jitter_a_clones_predictions_on_the_data_do_not_change(play):
    agent, env = on_deep_sea(8, TabularConfig(clone_jitter=0))
    play(agent, env, 5)
    inputs, seen = torch.eye(64), torch.from_numpy(agent._seen_inputs)
    before = agent._network(inputs)
    agent._separate_clones(torch.arange(10))
    after = agent._network(inputs)
    assert torch.equal(before[:, seen], after[:, seen])
    assert (before[:, ~seen] != after[:, ~seen]).all()

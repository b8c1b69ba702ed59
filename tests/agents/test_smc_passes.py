"""SMC-DQN's two passes, in every configuration."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import StudentT

from ensembayes.agents import SMCDQN, BootDQNConfig, SMCDQNConfig
from ensembayes.envs import load
from ensembayes.samplers import LaplacePrior, PSGLDKernel

SMALL = {"hidden_sizes": (8,), "batch_size": 16, "target_moves": 2, "update_period": 8, "sweeps": 2}
BOTH_PASSES = {"data_moves": 2, "reweight_networks": True, "resample_below": 1.0}
CONFIGS = {
    "default": SMCDQNConfig(**SMALL, resample_below=1.0),
    "networks": SMCDQNConfig(**SMALL, **BOTH_PASSES, landmarks=0),
    "everything": SMCDQNConfig(**SMALL, **BOTH_PASSES),
    "paper": replace(SMCDQNConfig.paper(), **SMALL, data_moves=2),
    "paper-with-cells": replace(SMCDQNConfig.paper(), **SMALL, data_moves=2, landmarks=64),
}
in_every_configuration = pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)


def on_deep_sea(size, config, agent_class=SMCDQN, **parts):
    env = load("deep_sea", args={"size": size})
    return agent_class(env.observation_spec(), env.action_spec(), config=config, **parts), env


def student_t(q_values, targets):
    return StudentT(4.0, q_values, 0.1).log_prob(targets)


def linear(shape, actions):
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), actions))


class Counting(SMCDQN):
    calls: Counter

    def data_pass(self):
        self.calls["data"] += 1
        super().data_pass()

    def target_pass(self):
        self.calls["target"] += 1
        super().target_pass()

    def move(self, posterior):
        self.calls["move"] += 1
        return super().move(posterior)


@in_every_configuration
@pytest.mark.parametrize("parts", [{}, {"likelihood": student_t}], ids=["built-in", "likelihood"])
def test_a_subclass_s_passes_and_moves_are_the_ones_that_run(play, config, parts):
    agent, env = on_deep_sea(4, replace(config, early_updates=False), Counting, **parts)
    agent.calls = Counter()
    play(agent, env, 6)
    assert type(agent) is Counting
    assert (agent.calls["data"], agent.calls["target"]) == (3 * bool(config.data_moves), 3)
    assert agent.calls["move"] >= agent.calls["data"] + agent.calls["target"]


@in_every_configuration
@pytest.mark.parametrize(
    "change",
    [
        {"prior": LaplacePrior(0.7)},
        {"likelihood": student_t},
        {"network": linear},
        {"resampling": "multinomial"},
        {"likelihood_sd": 3.0},
        {"precondition": False, "max_drift": 0.05},
    ],
    ids=lambda change: next(iter(change)),
)
def test_each_part_and_setting_changes_what_is_learned_and_nothing_else(play, config, change):
    parts = {key: value for key, value in change.items() if key in ("prior", "likelihood", "network")}
    changed = replace(config, **{key: value for key, value in change.items() if key not in parts})
    (plain, env), (agent, other_env) = on_deep_sea(4, config), on_deep_sea(4, changed, **parts)
    play(plain, env, 8)
    play(agent, other_env, 8)
    assert np.isfinite(agent.q_values(env.reset().observation)).all()
    assert not torch.equal(agent.population.particles, plain.population.particles)
    assert agent.config == changed
    assert ("scales/cells" in agent.metrics()) == bool(config.landmarks)


def test_another_kernel_can_take_the_place_of_the_built_in_one(play, tmp_path):
    class Preconditioned(SMCDQN):
        def __init__(self, *specs, **options):
            super().__init__(*specs, **options)
            self.kernel = PSGLDKernel(self.population, 1e-4, seed=self.seed)

    agent, env = on_deep_sea(4, CONFIGS["networks"], Preconditioned)
    play(agent, env, 8)
    agent.save(tmp_path)
    loaded, before = Preconditioned.load(tmp_path), agent.population.particles.clone()
    assert play(agent, env, 4) == play(loaded, env, 4)
    assert torch.equal(agent.population.particles, loaded.population.particles)
    assert not torch.equal(agent.population.particles, before)


@pytest.mark.parametrize(
    ("settings", "least", "most"),
    [
        ({}, 1, 1),
        ({"flatten_weights": True}, 1e-12, 0.1),
        ({"flatten_weights": True, "likelihood_sd": 1e4}, 1, 1),
        ({"reweight": False}, 0, 0),
    ],
    ids=str,
)
def test_it_logs_how_much_of_each_path_the_weights_cover(play, settings, least, most):
    agent, env = on_deep_sea(4, replace(CONFIGS["paper"], **settings))
    play(agent, env, 4)
    metrics = agent.metrics()
    assert all(least <= metrics[f"smc/{name}_lambda_covered"] <= most for name in ("data", "target"))
    assert most or (metrics["smc/resamplings"], metrics["smc/ess"]) == (0, pytest.approx(10))


def test_the_default_s_weights_are_a_power_of_each_network_s_forecast_density(play):
    agent, env = on_deep_sea(4, replace(CONFIGS["default"], resample_below=0))
    play(agent, env, 5)
    model, networks, rows = agent._model, agent.population.particles, np.arange(12, 20)
    found = model.forecast(networks, rows).log_weights
    errors = torch.from_numpy(model.targets.one_step_errors(networks, rows)[0])
    expected = StudentT(4.0, 0.0, model.errors.sd).log_prob(errors).mean(1) * 2 * 0.1  # two episodes, and a power
    torch.testing.assert_close(found - found[0], expected - expected[0], atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"slowdown_steps": 0}, [*range(4, 41, 4)]),
        ({"slowdown_steps": 16}, [4, 8, 12, 20, 28, 40]),
        ({"early_updates": True}, [*range(1, 32), 33, 35, 37, 39]),
    ],
    ids=str,
)
def test_the_schedule_of_updates(settings, expected):
    env, updates = load("mountain_car/0"), []
    config = replace(CONFIGS["paper"], update_period=4, data_moves=0, **settings)
    agent, timestep = SMCDQN(env.observation_spec(), env.action_spec(), config=config), env.reset()
    agent.target_pass = lambda: updates.append(agent._steps)
    for _ in range(40):
        agent.update(timestep, 0, timestep := env.step(0))
    assert updates == expected


@pytest.mark.parametrize("config", [CONFIGS["default"], CONFIGS["networks"]], ids=["default", "networks"])
def test_a_likelihood_counts_in_the_rewards_units(play, config):
    runs = []
    for scale in 1, 2.0**10:  # powers of two scale without rounding
        agent, env = on_deep_sea(4, replace(config, likelihood_sd=0.01 * scale))
        step, env.step = env.step, lambda action: (new := step(action))._replace(reward=scale * (1 + new.reward))  # noqa: B023
        runs.append(([actions for actions, _ in play(agent, env, 10)], agent.population.particles.tolist()))
    assert runs[0] == runs[1]


def test_another_agent_s_config_and_too_few_cells_are_refused():
    with pytest.raises(ValueError, match="takes an SMCDQNConfig, not a BootDQNConfig"):
        on_deep_sea(4, BootDQNConfig())
    with pytest.raises(ValueError, match="landmarks must be 0, or at least 16"):
        SMCDQNConfig(landmarks=15)


def test_the_paper_preset_tempers_both_passes(play):
    config = replace(SMCDQNConfig.paper(), data_moves=5, target_moves=5)
    agent, env = on_deep_sea(8, config)
    play(agent, env, 16)
    metrics = agent.metrics()
    assert metrics["smc/stages"] == 2
    assert metrics["smc/resamplings"] == metrics["smc/stages"]
    assert metrics["smc/data_lambda_covered"] == metrics["smc/target_lambda_covered"] == 1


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
    agent, env = on_deep_sea(6, CONFIGS["paper"])
    play(agent, env, 10)
    state = agent._population.particles, agent._target_parameters, agent._old_target_parameters
    ancestors = [tensor[3].clone() for tensor in state]
    agent._population.reweight(torch.where(torch.arange(10) == 3, 0.0, -torch.inf))
    agent._population.resample()
    for tensor, ancestor in zip(state, ancestors, strict=True):
        assert torch.equal(tensor, ancestor.expand_as(tensor))


@pytest.mark.parametrize("jitter", [0.0, 0.6])
def test_clones_come_apart_and_keep_the_prior(play, jitter):
    agent, env = on_deep_sea(20, replace(SMCDQNConfig.paper(), clone_jitter=jitter, update_period=1000))
    play(agent, env, 10)
    particles, seen = agent._population.particles, torch.from_numpy(agent._seen_inputs)
    before = particles.clone()
    agent._separate_clones(torch.arange(1, 10))

    (old, *old_rest), (new, *new_rest) = map(agent._ensemble.layers, (before, particles))
    assert torch.equal(particles[0], before[0])
    assert all(map(torch.equal, old_rest, new_rest))
    for rows, correlation in (~seen, 0.0), (seen, (1 - jitter**2) ** 0.5):
        x, y = old[1:, :-1][:, rows].flatten(), new[1:, :-1][:, rows].flatten()
        four_standard_errors = 4 * (2 / len(x)) ** 0.5
        assert abs((x * y).mean() - correlation) < four_standard_errors
        assert abs(y.square().mean() - 1) < four_standard_errors


def test_without_jitter_a_clones_predictions_on_the_data_do_not_change(play):
    agent, env = on_deep_sea(8, CONFIGS["networks"])
    play(agent, env, 5)
    inputs, seen = torch.eye(64), torch.from_numpy(agent._seen_inputs)
    before = agent._ensemble(inputs)
    agent._separate_clones(torch.arange(10))
    after = agent._ensemble(inputs)
    assert torch.equal(before[:, seen], after[:, seen])
    assert (before[:, ~seen] != after[:, ~seen]).all()

"""The agents with a user's network, prior and likelihood: learning, files and refusals."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from bsuite.environments.catch import Catch
from torch import nn
from torch.distributions import Gamma, StudentT

from ensembayes.agents import SMCDQN, BootDQN, BootDQNConfig, SMCDQNConfig
from ensembayes.envs import load
from ensembayes.experiments import evaluate, train
from ensembayes.samplers import DivergenceWarning, GaussianLikelihood, GaussianPrior, LaplacePrior

ROOT = Path(__file__).parents[2]
QUICK = replace(SMCDQNConfig.paper(), ensemble_size=3, data_moves=2, target_moves=2, update_period=10)


def mlp(shape, actions, middle=nn.ReLU, width=16):
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), width), middle(), nn.Linear(width, actions))


def cnn(shape, actions):
    convolution = nn.Unflatten(1, (1, shape[0])), nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*convolution, nn.Linear(4 * math.prod(shape), 16), nn.ReLU(), nn.Linear(16, actions))


def student_t(q_values, targets, scale=0.05):
    return StudentT(4.0, q_values, scale).log_prob(targets)


PARTS = {"network": mlp, "prior": StudentT(5.0), "likelihood": student_t}
OTHERS = {
    "network": lambda shape, actions: mlp(shape, actions, nn.LeakyReLU),
    "prior": StudentT(6.0),
    "likelihood": lambda q, y: student_t(q, y, 0.051),
}


def make(agent_class=SMCDQN, env=None, **arguments):
    env = env or load("catch/0")
    return agent_class(env.observation_spec(), env.action_spec(), **arguments)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent_class", "parts", "episodes"),
    [
        (SMCDQN, {"network": cnn, "likelihood": student_t}, 140),
        (SMCDQN, {"prior": LaplacePrior(0.7), "likelihood": student_t}, 140),
        (SMCDQN, {"network": mlp}, 140),
        (BootDQN, {"network": mlp}, 250),
    ],
)
def test_it_learns_a_small_catch_at_default_settings(play, agent_class, parts, episodes):
    env = Catch(rows=4, columns=3, seed=0)
    agent = make(agent_class, env, **parts)
    play(agent, env, episodes)
    assert set(evaluate(agent, env, episodes=20, progress=False)) == {1.0}


def test_gaussian_parts_compute_what_the_same_settings_do(play, platform):
    by_settings = make(config=SMCDQNConfig(prior_sd=0.5, likelihood_sd=0.2), **platform)
    by_parts = make(prior=GaussianPrior(0.5), likelihood=GaussianLikelihood(0.2), **platform)
    for agent in by_settings, by_parts:
        play(agent, load("catch/0"), 3)
    torch.testing.assert_close(by_parts._ensemble.parameters, by_settings._ensemble.parameters, rtol=0, atol=1e-3)


@pytest.mark.parametrize("network", [None, mlp])
@pytest.mark.parametrize("config", [SMCDQNConfig(), SMCDQNConfig.paper()], ids=["default", "paper"])
def test_the_particles_start_as_draws_from_the_prior(network, config):
    sizes = make(config=config, network=network, prior=LaplacePrior(3.0))._ensemble.parameters.abs()
    assert sizes.mean() == pytest.approx(3, rel=0.05)
    assert sizes.median() == pytest.approx(3 * math.log(2), rel=0.05)


@pytest.mark.parametrize("network", [None, mlp])
def test_a_diverged_particle_is_replaced_although_torchs_distributions_refuse_nan(play, network):
    agent = make(config=QUICK, **PARTS | {"network": network})
    agent.select_action = lambda timestep: 0
    agent._ensemble.parameters[1] = math.nan
    with pytest.warns(DivergenceWarning, match="1 of 3"):
        play(agent, load("catch/0"), 2)
    assert agent._ensemble.parameters.isfinite().all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent_class", "settings", "parts"),
    [
        (SMCDQN, {"config": QUICK, "stretch_likelihood": False}, PARTS | {"network": cnn}),
        (SMCDQN, {"config": QUICK}, {"likelihood": student_t}),
        (
            SMCDQN,
            {"config": SMCDQNConfig(ensemble_size=3, target_moves=2, batch_size=16)},
            {"network": cnn, "prior": StudentT(5.0)},
        ),
        (BootDQN, {"config": BootDQNConfig(ensemble_size=2, min_replay_size=8)}, {"network": cnn}),
    ],
)
def test_a_resumed_run_and_a_loaded_agent_go_on_exactly(play, tmp_path, agent_class, settings, parts):
    def run(folder, episodes):
        agent = make(agent_class, **settings, **parts)
        return agent, train(agent, load("catch/0"), episodes=episodes, out=tmp_path / folder, progress=False)

    unbroken, _ = run("whole", 4)
    run("parts", 2)
    resumed, summary = run("parts", 4)
    assert summary["resumed_from_step"] == 18
    loaded = agent_class.load(tmp_path / "parts", **parts)
    for agent in unbroken, resumed, loaded:
        play(agent, load("catch/0"), 2)
        assert torch.equal(agent._ensemble.parameters, unbroken._ensemble.parameters)


@pytest.mark.parametrize("kind", PARTS)
def test_a_missing_different_or_extra_part_is_named(tmp_path, kind):
    def run(folder, episodes, parts):
        agent = make(config=QUICK, backend="torch", **parts)
        train(agent, load("catch/0"), episodes=episodes, out=tmp_path / folder, progress=False)

    without, different = PARTS | {kind: None}, PARTS | {kind: OTHERS[kind]}
    run("with", 1, PARTS)
    run("without", 1, without)
    for folder, parts, message in [
        ("with", without, f"pass {kind}=... to load"),
        ("with", different, f"a different {kind}"),
        ("without", PARTS, f"made without {kind}="),
    ]:
        with pytest.raises(ValueError, match=message):
            SMCDQN.load(tmp_path / folder, **parts)
        for episodes in 1, 2:
            with pytest.raises(FileExistsError, match=rf"different run \(.*{kind}"):
                run(folder, episodes, parts)


def test_a_stored_agent_with_its_own_parts_opens_and_goes_on(play):
    parts = PARTS | {"network": lambda shape, actions: mlp(shape, actions, width=2)}
    agent, env = SMCDQN.load(ROOT / "tests/fixtures/own_parts_v1.safetensors", **parts), load("bandit/0")
    before = agent.q_values(env.reset().observation)
    np.testing.assert_allclose(before[:, 0], [2.9268, 24.2982], atol=1e-3)
    play(agent, env, 10)
    assert (agent.q_values(env.reset().observation) != before).any()


def ending_with(layer):
    return lambda shape, actions: nn.Sequential(mlp(shape, actions), layer)


SHARED = mlp((10, 5), 3)


@pytest.mark.parametrize(
    ("agent_class", "arguments", "message"),
    [
        (SMCDQN, {"network": lambda shape, actions: mlp(shape, 4)}, r"shape \[7, 3\] .* gave .* \[7, 4\]"),
        (BootDQN, {"network": ending_with(nn.Softmax(dim=0))}, "mixes the examples"),
        (SMCDQN, {"network": ending_with(nn.Dropout())}, r"Dropout\) is in training mode"),
        (BootDQN, {"network": ending_with(nn.BatchNorm1d(3))}, r"BatchNorm1d\) is in training mode"),
        (BootDQN, {"network": mlp, "backend": "numba"}, "numba backend runs only the built-in MLP"),
        (SMCDQN, {"network": SHARED}, "must be a function"),
        (SMCDQN, {"network": lambda shape, actions: None}, "must return an nn.Module"),
        (BootDQN, {"network": lambda shape, actions: SHARED}, "same initial weights"),
        (SMCDQN, {"prior": Gamma(1.0, 1.0)}, "whole real line"),
        (SMCDQN, {"likelihood": lambda q, y: student_t(q, y).sum()}, r"each example's log density, but gave \[\]"),
        (SMCDQN, {"likelihood": lambda q, y: (q - y) ** 2}, "a log density, not a loss"),
        (SMCDQN, {"likelihood": lambda q, y: (1 - (q - y) ** 2).log()}, "not finite"),
        (SMCDQN, {"likelihood": GaussianLikelihood(learn=True)}, "fixed sd"),
    ],
)
def test_a_mistake_is_named_at_construction(agent_class, arguments, message):
    with pytest.raises(ValueError, match=message):
        make(agent_class, **arguments)


def test_an_error_in_a_users_part_says_what_it_was_given():
    with pytest.raises(ValueError, match=r"fails on .* \[10, 5\]"):
        make(SMCDQN, network=lambda shape, actions: nn.Linear(50, actions))
    with pytest.raises(ValueError, match=r"fails on .* shape \[n\]"):
        make(SMCDQN, likelihood=lambda q, y: student_t(q[:, 0], y))

"""What must hold for every agent."""

import math

import dm_env
import numpy as np
import pytest
import torch
from bsuite.baselines import experiment

from ensembayes.envs import load
from ensembayes.samplers import DivergenceError, DivergenceWarning


@pytest.mark.slow
def test_it_learns_a_small_deep_sea_in_bsuites_own_loop(make_agent, platform):
    env = load("deep_sea", seed=1, args={"size": 3})
    agent = make_agent(env, **platform)
    experiment.run(agent, env, 200)
    before = env.bsuite_info()["denoised_return"]
    experiment.run(agent, env, 30)
    assert env.bsuite_info()["denoised_return"] - before >= 27


@pytest.mark.slow
def test_it_learns_from_dense_observations(make_agent, play):
    env = load("umbrella_length", args={"chain_length": 1})
    returns = [total for _, total in play(make_agent(env), env, 1000)]
    assert np.mean(returns[-100:]) > 0.8


@pytest.mark.parametrize(("truncate", "value"), [(True, 2.0), (False, 1.0)])
def test_a_truncated_return_is_bootstrapped_and_a_terminated_one_is_not(make_agent, play, loop, truncate, value):
    env = loop(truncate)
    agent = make_agent(env, discount=0.5, hidden_sizes=(16,), batch_size=32)
    play(agent, env, 1000)
    np.testing.assert_allclose(agent.q_values(np.ones(1)), value, atol=0.1)


def test_only_the_seed_decides_a_run(make_agent, play, platform):
    def run(seed, global_seed):
        torch.manual_seed(global_seed)
        env = load("catch/0")
        return play(make_agent(env, seed=seed, brief=True, **platform), env, 5)

    assert run(1, global_seed=0) == run(1, global_seed=1) != run(2, global_seed=0)


def test_the_global_generator_is_left_alone(make_agent, play):
    state, env = torch.get_rng_state(), load("catch/0")
    play(make_agent(env, brief=True), env, 5)
    assert torch.equal(state, torch.get_rng_state())


def test_one_member_acts_for_a_whole_episode(make_agent):
    env = load("deep_sea/0")
    agent, states = make_agent(env), np.eye(100, dtype=np.float32)
    policies = agent.q_values(states.reshape(-1, 10, 10)).argmax(-1).tolist()
    acted = set()
    for _ in range(100):
        timesteps = [dm_env.restart(states[0]), *(dm_env.transition(0.0, state) for state in states[1:])]
        acted.add(tuple(agent.select_action(timestep) for timestep in timesteps))
    assert acted == set(map(tuple, policies))


def test_ties_are_broken_at_random(make_agent):
    env = load("catch/0")
    agent = make_agent(env)
    for parameters in agent._ensemble.parameters, agent._ensemble.prior_parameters:
        if parameters is not None:
            parameters.zero_()
    assert {agent.select_action(env.reset()) for _ in range(60)} == {0, 1, 2}


@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("field", ["reward", "observation"])
def test_a_value_that_is_not_finite_is_named_with_its_step(make_agent, play, loop, field, bad):
    env = loop(truncate=False)
    agent = make_agent(env)
    play(agent, env, 6)
    timestep = env.reset()
    broken = env.step(0)._replace(**{field: bad if field == "reward" else np.array([bad])})
    with pytest.raises(ValueError, match=f"the {field} at step 7 is"):
        agent.update(timestep, 0, broken)


def test_it_refuses_to_act_on_nan(make_agent, loop):
    with pytest.raises(ValueError, match="observation at step 0"):
        make_agent(loop(truncate=False)).select_action(dm_env.restart(np.array([math.nan])))


@pytest.mark.parametrize("survivors", [1, 9])
def test_diverged_members_are_replaced_with_a_warning(make_agent, play, platform, survivors):
    env = load("catch/0")
    agent = make_agent(env, brief=True, networks_act=True, **platform)
    play(agent, env, 3)
    state = agent.state_dict()
    state["population"]["particles"][survivors:] = math.nan
    agent.load_state_dict(state)
    with pytest.warns(DivergenceWarning, match=f"{10 - survivors} of 10"):
        play(agent, env, 3)
    play(agent, env, 3)
    assert np.isfinite(agent.state_dict()["population"]["particles"]).all()
    assert math.isfinite(agent.metrics()["losses/td_loss"])


@pytest.mark.parametrize("mid_episode", [False, True])
def test_if_all_diverge_it_stops_and_names_a_setting(make_agent, play, loop, mid_episode):
    env = loop(truncate=True)
    agent = make_agent(env, brief=True, networks_act=True)
    play(agent, env, 20)
    timestep = env.reset()
    agent._ensemble.parameters.fill_(math.nan)
    act = (lambda: agent.update(timestep, 0, env.step(0))) if mid_episode else (lambda: agent.select_action(timestep))
    with pytest.raises(DivergenceError, match="learning_rate"):
        [act() for _ in range(5)]


def test_a_device_that_is_not_there_is_refused(make_agent, loop):
    with pytest.raises(ValueError, match="cuda:99 is not available"):
        make_agent(loop(truncate=False), device="cuda:99")


@pytest.mark.parametrize(
    "setting",
    [
        {"ensemble_size": 0},
        {"hidden_sizes": (50, 0)},
        {"discount": 1.1},
        {"learning_rate": math.nan},
        {"batch_size": 2.5},
    ],
    ids=str,
)
def test_an_impossible_setting_is_named(make_agent, loop, setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} must be"):
        make_agent(loop(truncate=False), **setting)

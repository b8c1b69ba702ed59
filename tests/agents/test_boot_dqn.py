import math
from dataclasses import replace

import dm_env
import numpy as np
import pytest
import torch
from dm_env import specs

from ensembayes.agents import DQN, BootDQN, BootDQNConfig
from ensembayes.envs import load
from ensembayes.experiments import evaluate, train


@pytest.mark.parametrize("published", [True, False])
def test_updates_equal_q_learning_by_autograd_and_torchs_adam(platform, published):
    """With a replay of one transition, every minibatch is known."""
    config = BootDQNConfig.paper() if published else BootDQNConfig()
    config = replace(config, ensemble_size=3, hidden_sizes=(7,), replay_capacity=1, min_replay_size=1, discount=0.9)
    agent = BootDQN(specs.Array((4,), np.float32), specs.DiscreteArray(3), config=config, **platform)
    network = agent._ensemble
    parameters, priors = network.parameters.cpu().clone().requires_grad_(), network.prior_parameters.cpu()
    targets, optimizer = parameters.detach().clone(), torch.optim.Adam([parameters], 1e-3)

    def q_values(trained, x):
        def mlp(flat):
            first, second = network.layers(flat)
            return torch.nn.functional.leaky_relu(x @ first[:-1] + first[-1]) @ second[:-1] + second[-1]

        return torch.stack([mlp(member) + 5 * mlp(prior) for member, prior in zip(trained, priors, strict=True)])

    states = 2 * torch.randn(41, 4, generator=torch.Generator().manual_seed(0))
    states[6] = states[5]
    unit, limit, waits = (1, math.inf, 0) if published else (1.5 / float(states[0].norm()), 1, 0)
    for step in range(40):
        action, reward, discount = step % 3, step / 200, step % 2
        after = dm_env.transition(reward, states[step + 1].numpy(), discount)
        agent.update(dm_env.restart(states[step].numpy()), action, after)

        values, limit = q_values(targets, states[step + 1]), max(limit, reward / unit / (1 - 0.9 * discount))
        ahead = values[:, action] if step == 5 and not published else values.amax(-1)
        target = reward / unit + 0.9 * discount * ahead.clamp(-limit, limit)
        optimizer.zero_grad()
        (q_values(parameters, states[step])[:, action] - target).square().sum().backward()
        optimizer.step()
        if step % 4 == 3 and step != 31 and ahead.abs().max() > limit > 1:
            waits += 1
        elif step % 4 == 3:
            targets = parameters.detach().clone()
    assert bool(waits) != published
    np.testing.assert_allclose(
        agent.q_values(states[0].numpy()), unit * q_values(parameters, states[0]).detach(), atol=1e-3
    )
    np.testing.assert_allclose(agent.state_dict()["population"]["particles"], parameters.detach(), rtol=0, atol=1e-5)


def test_masks_and_reward_noise_are_off_by_default_and_drawn_for_each_member(play, loop):
    def stored(**settings):
        env = loop(truncate=False)
        config = BootDQNConfig(prior_scale=0, min_replay_size=1000, **settings)
        agent = BootDQN(env.observation_spec(), env.action_spec(), config=config)
        play(agent, env, 500)
        return agent._replay.fields["weight"][:500] > 0, agent._replay.fields["offset"][:500] - 1

    masks, noise = stored()
    assert masks.all()
    assert not noise.any()
    masks, noise = stored(mask_probability=0.3, reward_noise=2.0)
    assert masks.mean() == pytest.approx(0.3, abs=4 * math.sqrt(0.21 / masks.size))
    assert noise.var(1, ddof=1).mean() == pytest.approx(4, abs=4 * 4 * math.sqrt(2 / 9 / 500))


@pytest.mark.slow
@pytest.mark.parametrize("agent_class", [BootDQN, DQN])
def test_values_stay_within_the_largest_return_on_cartpole(agent_class, tmp_path):
    agent = agent_class((env := load("CartPole-v1")).observation_spec(), env.action_spec())
    train(agent, env, steps=10_000, out=tmp_path, progress=False)
    assert agent.q_values(np.zeros(4)).max() < 110
    assert np.mean(evaluate(agent, env, episodes=3, progress=False)) > 100


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*mission")
def test_it_finds_the_way_through_minigrids_empty_room(tmp_path):
    pytest.importorskip("minigrid")
    agent = BootDQN((env := load("MiniGrid-Empty-5x5-v0")).observation_spec(), env.action_spec())
    train(agent, env, steps=25_000, out=tmp_path, progress=False)
    assert agent.q_values(env.reset().observation).max() < 1.2
    assert evaluate(agent, env, episodes=1, progress=False)[0] > 0.9


def test_priors_make_it_explore_deep_sea(play):
    env = load("deep_sea/0", seed=0)
    play(BootDQN(env.observation_spec(), env.action_spec()), env, 200)
    assert env.bsuite_info()["total_bad_episodes"] < 0.9 * 200


def test_priors_added_in_batches_give_the_same_updates_as_priors_added_at_once(monkeypatch):
    def trained():
        config = BootDQNConfig(batch_size=2, replay_capacity=40, min_replay_size=35)
        agent = BootDQN(specs.Array((4,), np.float32), specs.DiscreteArray(3), config=config)
        states = np.random.default_rng(0).normal(size=(101, 4))
        for step in range(100):
            agent.update(dm_env.restart(states[step]), step % 3, dm_env.transition(1.0, states[step + 1]))
        return agent._ensemble.parameters

    in_batches = trained()
    monkeypatch.setattr("ensembayes.agents.boot_dqn._PRIOR_BATCH", 1)
    torch.testing.assert_close(in_batches, trained(), rtol=0, atol=1e-4)


@pytest.mark.parametrize(("entries", "next_entries", "batch_size"), [(2, 3, 70), (24, 24, 70), (2, 24, 5)])
def test_the_fused_update_equals_torchs_on_sparse_and_dense_replay(entries, next_entries, batch_size):
    settings = {"batch_size": batch_size, "min_replay_size": 6, "mask_probability": 0.7, "reward_noise": 0.5}
    config = BootDQNConfig(ensemble_size=3, hidden_sizes=(20, 9), **settings)

    def trained(backend):
        agent = BootDQN(specs.Array((24,), np.float32), specs.DiscreteArray(3), config=config, backend=backend)
        rng = np.random.default_rng(0)
        for step in range(16):
            now, then = (rng.normal(size=24) * (rng.permutation(24) < count) for count in (entries, next_entries))
            agent.update(dm_env.restart(now), step % 3, dm_env.transition(step / 10, then, step % 2))
        return agent._ensemble.parameters, torch.as_tensor(agent._residuals)

    torch.testing.assert_close(trained("numba"), trained("torch"), rtol=0, atol=1e-4)

import copy
import itertools

import dm_env
import gymnasium
import numpy as np
import pytest
import torch
from dm_env import specs

from ensembayes.agents import DQN, SMCDQN, BootDQN, BootDQNConfig, DQNConfig, SMCDQNConfig
from ensembayes.envs import from_gymnasium, load
from ensembayes.experiments import evaluate
from ensembayes.support.timesteps import MaskedTimeStep


class Vault(gymnasium.Env):
    """From the hall, action 0 pays 0.5 and ends. Action 1 leads to a vault, where action 1 pays 1 and action 0 nothing.

    Action 2 is never allowed, and the vault's action 1 in a share `chance` of visits, the first among
    them. Only the mask shows which.
    """

    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(3)

    def __init__(self, chance=0.1):
        self.chance, self.visits = chance, itertools.count()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.room, self.mask = 0, [1, 1, 0]
        return 0, {"action_mask": self.mask}

    def step(self, action):
        assert self.mask[action]
        if self.room == 0 and action == 1:
            self.room, self.mask = 1, np.array([True, next(self.visits) % 10 < 10 * self.chance, False])
            return 1, 0.0, False, False, {"action_mask": self.mask}
        return self.room, float(action) if self.room else 0.5, True, False, {"action_mask": np.zeros(3, np.int8)}


SMALL = {"hidden_sizes": (8,), "discount": 0.9}
ENSEMBLE = SMALL | {"ensemble_size": 2}
ADAM = {"learning_rate": 0.01, "min_replay_size": 8}
AGENTS = {
    "cells": (SMCDQN, SMCDQNConfig(**ENSEMBLE, target_moves=5)),
    "networks": (SMCDQN, SMCDQNConfig(**ENSEMBLE, target_moves=5, landmarks=0)),
    "plain-targets": (SMCDQN, SMCDQNConfig(**ENSEMBLE, target_moves=5, landmarks=0, return_steps=1)),
    "bootdqn-prior": (BootDQN, BootDQNConfig(**ENSEMBLE, **ADAM)),
    "dqn": (DQN, DQNConfig(**SMALL, **ADAM, epsilon=0.5)),
}


@pytest.mark.parametrize("part", AGENTS)
def test_a_barred_action_is_neither_taken_nor_counted_on(part):
    agent_class, config = AGENTS[part]
    chance = 0 if part == "cells" else 0.1  # a cell counts on any action that it has tried
    env, rng = from_gymnasium(Vault(chance)), np.random.default_rng(0)
    agent = agent_class(env.observation_spec(), env.action_spec(), config=config)
    for _ in range(300):
        timestep = env.reset()
        while not timestep.last():
            assert timestep.action_mask[agent.select_action(timestep)]
            action = rng.choice(np.flatnonzero(timestep.action_mask))
            agent.update(timestep, action, timestep := env.step(action))
    # Entering is worth 0.9 · chance, and would be worth at least 0.9 if the barred action counted.
    assert agent.q_values([1, 0]).mean(0)[1] < 0.4
    assert evaluate(agent, Vault(chance), episodes=5, progress=False) == [0.5] * 5


def test_an_agent_with_masks_goes_on_exactly_from_its_state(make_agent, platform, play):
    agent, other = (make_agent(from_gymnasium(Vault()), seed=seed, brief=True, **platform) for seed in (0, 1))
    play(agent, from_gymnasium(Vault()), 20)
    other.load_state_dict(agent.state_dict())
    assert play(other, from_gymnasium(Vault()), 10) == play(agent, from_gymnasium(Vault()), 10)


def test_taxi_s_mask_stays_with_a_timestep_that_is_still_a_tuple_of_four():
    env = load(max(name for name in gymnasium.registry if name.startswith("Taxi")))
    _, _, _, observation = timestep = env.reset()
    for each in timestep, timestep._replace(reward=1.0), copy.deepcopy(timestep):
        np.testing.assert_array_equal(each.action_mask, env.unwrapped.action_mask(observation.argmax()))


def test_a_forced_action_costs_no_optimism_and_a_mask_may_be_a_tensor():
    agent = SMCDQN(specs.Array((1,), np.float32), specs.DiscreteArray(2), config=AGENTS["cells"][1])
    for action in [0, 1] * 50:
        start = MaskedTimeStep.of(dm_env.restart(np.ones(1)), torch.arange(2) == action)
        assert agent.select_action(start) == action
        agent.update(start, action, MaskedTimeStep.of(dm_env.termination(action, np.ones(1)), start.action_mask))
    assert agent.metrics()["scales/optimism"] == 1


def test_a_mask_for_each_of_several_spaces_is_ignored():
    env = Vault()
    env.reset = lambda seed: (0, {"action_mask": (np.ones(1), np.ones(3))})
    with pytest.warns(UserWarning, match="does not fit"):
        assert from_gymnasium(env).reset().first()


def test_a_mask_of_other_actions_is_ignored_with_one_warning():
    env = from_gymnasium(gymnasium.wrappers.TransformAction(Vault(), int, gymnasium.spaces.Discrete(2)))
    with pytest.warns(UserWarning, match="for each of the 2 actions") as caught:
        timesteps = env.reset(), env.step(0)
    assert not any(hasattr(timestep, "action_mask") for timestep in timesteps)
    assert len(caught) == 1

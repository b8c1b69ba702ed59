import dm_env
import numpy as np
import pytest
from dm_env import specs

from ensembayes.agents import SMCDQN, BootDQN, BootDQNConfig, SMCDQNConfig

# The paper's algorithm, with the default's quicker moves.
_BOTH_PASSES = {"landmarks": 0, "data_moves": 2, "reweight_networks": True, "flatten_weights": True}
_PLAIN_TARGETS = {"return_steps": 1, "clip_targets": False}
_OWN_UNITS = {"scale_inputs": False, "scale_values": False, "output_scale": 1.0, "likelihood_sd": 0.1}
AGENTS = {
    "smc-dqn": (SMCDQN, SMCDQNConfig, {}),
    "weighted-networks": (SMCDQN, SMCDQNConfig, _BOTH_PASSES | _PLAIN_TARGETS | _OWN_UNITS),
    "bootdqn-prior": (BootDQN, BootDQNConfig, {}),
    "bootdqn": (BootDQN, BootDQNConfig, {"prior_scale": 0}),
}
# For tests that need updates but no learning.
_SMALL = {"hidden_sizes": (12, 8), "batch_size": 16, "target_moves": 2}
BRIEF = {
    SMCDQNConfig: _SMALL | {"sweeps": 2},
    BootDQNConfig: {"min_replay_size": 16},
}


class Loop(dm_env.Environment):
    """One state that pays 1 a step. An episode is one step, and ends by truncation or by termination."""

    def __init__(self, truncate):
        self.end = dm_env.truncation if truncate else dm_env.termination

    def reset(self):
        return dm_env.restart(np.ones(1, np.float32))

    def step(self, action):
        return self.end(1.0, np.ones(1, np.float32))

    def observation_spec(self):
        return specs.Array((1,), np.float32)

    def action_spec(self):
        return specs.DiscreteArray(1)


@pytest.fixture
def loop():
    return Loop


@pytest.fixture(params=AGENTS)
def make_agent(request):
    """Builds each agent in turn for an environment. Keywords that are not the agent's own are settings."""
    agent_class, config_class, defaults = AGENTS[request.param]

    def make(env, *, seed=0, device="cpu", backend="auto", brief=False, networks_act=False, **settings):
        if networks_act and agent_class is SMCDQN:
            settings["landmarks"] = 0
        if brief:
            settings = BRIEF[config_class] | settings
        config = config_class(**defaults | settings)
        return agent_class(
            env.observation_spec(), env.action_spec(), config=config, seed=seed, device=device, backend=backend
        )

    return make


@pytest.fixture
def play():
    def episodes(agent, env, count):
        """Each episode's actions and return."""
        history = []
        for _ in range(count):
            timestep, actions, total = env.reset(), [], 0.0
            while not timestep.last():
                actions.append(agent.select_action(timestep))
                new_timestep = env.step(actions[-1])
                agent.update(timestep, actions[-1], new_timestep)
                timestep, total = new_timestep, total + new_timestep.reward
            history.append((actions, total))
        return history

    return episodes

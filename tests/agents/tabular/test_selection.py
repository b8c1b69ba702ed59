"""Programs from when the tabular agent was the default."""

import copy
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch.distributions import Normal

from ensembayes.agents import SMCDQN, BootDQNConfig, SMCDQNConfig, TabularConfig, TabularSMCDQN
from ensembayes.agents.tabular.selection import DEFAULT_ONLY, TABULAR_ONLY
from ensembayes.envs import load
from ensembayes.experiments import train
from ensembayes.support import ResumeWarning

RUN_V2 = Path(__file__).parents[2] / "fixtures" / "run_v2"


def make(agent_class=SMCDQN, env=None, **arguments):
    env = env or load("bandit/0")
    return agent_class(env.observation_spec(), env.action_spec(), **arguments)


def gaussian(q_values, targets):
    return Normal(q_values, 0.1).log_prob(targets)


class Counting(SMCDQN):
    def __init__(self, observation_spec, action_spec, **options):
        self.updates = 0
        super().__init__(observation_spec, action_spec, **options)

    def update(self, *step):
        self.updates += 1
        super().update(*step)


def test_each_of_its_own_settings_selects_it_and_can_be_read_from_any_config():
    for name in TABULAR_ONLY:
        setting = {name: getattr(SMCDQNConfig(), name)}
        for config in SMCDQNConfig(batch_size=7, **setting), replace(SMCDQNConfig(batch_size=7), **setting):
            assert config == replace(SMCDQNConfig.tabular(), batch_size=7)


def test_other_settings_leave_the_default():
    for config in SMCDQNConfig(batch_size=7), replace(SMCDQNConfig(), batch_size=7), copy.deepcopy(SMCDQNConfig()):
        assert type(config) is SMCDQNConfig
    assert type(make(config=config, stretch_likelihood=False)) is SMCDQN


def test_its_config_and_agent_pass_for_the_defaults():
    for agent in make(config=SMCDQNConfig.tabular()), make(config=SMCDQNConfig.paper()), make(likelihood=gaussian):
        assert type(agent) is TabularSMCDQN
        assert isinstance(agent, SMCDQN)
        assert isinstance(agent.config, SMCDQNConfig)
    assert not isinstance(BootDQNConfig(), SMCDQNConfig)
    assert make(config=SMCDQNConfig(discount=0.5), likelihood=gaussian).config == TabularConfig(discount=0.5)


def test_settings_of_both_agents_are_refused():
    for name in DEFAULT_ONLY:
        setting = {name: getattr(SMCDQNConfig(), name)}
        with pytest.raises(ValueError, match=f"data_moves selects the tabular SMC-DQN, which has no {name}"):
            SMCDQNConfig(data_moves=3, **setting)
        with pytest.raises(ValueError, match=f"{name} is not a setting of the tabular"):
            replace(SMCDQNConfig.paper(), **setting)
    with pytest.raises(ValueError, match=r"data_moves selects .* no reweight"):
        replace(SMCDQNConfig(reweight=False), data_moves=3)
    with pytest.raises(ValueError, match=r"likelihood= selects .* no reweight"):
        make(config=SMCDQNConfig(reweight=False), likelihood=gaussian)


def test_a_subclass_keeps_its_methods_and_runs_the_tabular_agents(play, tmp_path):
    own, plain = (make(kind, config=SMCDQNConfig(data_moves=2, target_moves=2)) for kind in (Counting, SMCDQN))
    for agent in own, plain:
        play(agent, load("bandit/0"), 20)
    assert own.updates == 20
    assert own.metrics() == plain.metrics()
    assert torch.equal(own._network.parameters, plain._network.parameters)
    own.save(tmp_path)
    for loaded in Counting.load(tmp_path), type(own).load(tmp_path):
        assert isinstance(loaded, Counting)
        assert loaded.metrics() == own.metrics()


def test_the_two_agents_files_are_not_confused(tmp_path):
    default, tabular = make(), make(TabularSMCDQN)
    default.save(tmp_path)
    assert type(SMCDQN.load(tmp_path)) is SMCDQN
    assert type(SMCDQN.load(RUN_V2)) is TabularSMCDQN
    with pytest.raises(ValueError, match="TabularSMCDQN cannot load"):
        TabularSMCDQN.load(tmp_path)
    with pytest.raises(ValueError, match="state is of another agent"):
        default.load_state_dict(tabular.state_dict())


@pytest.mark.parametrize("agent_class", [SMCDQN, Counting])
def test_the_script_that_began_a_run_of_format_2_extends_it(tmp_path, agent_class):
    folder, env = shutil.copytree(RUN_V2, tmp_path / "old"), load("deep_sea", seed=1, args={"size": 4})
    agent = make(agent_class, env, config=SMCDQNConfig(ensemble_size=2, hidden_sizes=(8,)), seed=1)
    with pytest.warns(ResumeWarning, match="earlier, tabular defaults"):
        summary = train(agent, env, out=folder, episodes=20, progress=False)
    assert (summary["resumed_from_step"], summary["steps"]) == (56, 80)
    assert agent.config == TabularConfig(ensemble_size=2, hidden_sizes=(8,))
    assert isinstance(agent, agent_class)
    assert agent.metrics() == SMCDQN.load(folder).metrics()

from pathlib import Path

import numpy as np
import pytest

from ensembayes.agents import BootDQN, RunawayValuesWarning
from ensembayes.envs import load
from ensembayes.experiments.cli import main

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def _checks_are_frequent(monkeypatch):
    monkeypatch.setattr("ensembayes.agents.base.CHECK_PERIOD", 10)


def test_the_size_and_spread_are_those_of_the_members_best_values(make_agent, play):
    env = load("bandit/0")
    agent = make_agent(env, brief=True)
    assert "values/size" not in agent.metrics()
    play(agent, env, 20)
    best, metrics = agent.q_values(env.reset().observation).max(-1), agent.metrics()
    assert (metrics["values/size"], metrics["values/spread"]) == pytest.approx(
        (np.abs(best).mean(), best.std()), 1e-4, 1e-6
    )


@pytest.mark.usefixtures("_checks_are_frequent")
@pytest.mark.filterwarnings("error::ensembayes.agents.RunawayValuesWarning")
@pytest.mark.parametrize(("name", "episodes"), [("deep_sea/5", 10), ("catch/0", 20)])
def test_a_prior_far_above_the_rewards_is_no_cause_for_a_warning(make_agent, play, name, episodes):
    play(make_agent(env := load(name)), env, episodes)


@pytest.mark.usefixtures("_checks_are_frequent")
@pytest.mark.filterwarnings("error::ensembayes.agents.RunawayValuesWarning")
@pytest.mark.parametrize("discount", [0.9, 1.0])
def test_runaway_values_get_one_warning_however_often_the_agent_is_loaded(make_agent, play, loop, tmp_path, discount):
    def loaded(agent):
        agent.save(tmp_path)
        return type(agent).load(tmp_path)

    env = loop(truncate=True)
    agent = make_agent(env, discount=discount, update_period=1000, brief=True, networks_act=True)
    play(agent, env, 15)
    agent._ensemble.parameters.mul_(100)
    agent = loaded(agent)
    with pytest.warns(RunawayValuesWarning, match=f"by step 20, .* at most {10 if discount < 1 else 20}, ") as caught:
        play(agent, env, 30)
    assert len(caught) == 1
    play(loaded(agent), env, 30)


@pytest.mark.usefixtures("_checks_are_frequent")
def test_one_wild_member_is_enough_for_the_warning(make_agent, play, loop):
    agent = make_agent(env := loop(truncate=True), discount=0.9, update_period=1000, brief=True, networks_act=True)
    play(agent, env, 19)
    agent._ensemble.parameters[0].abs_().mul_(100)
    with pytest.warns(RunawayValuesWarning, match="by step 20,"):
        play(agent, env, 1)


def test_an_older_file_takes_its_largest_reward_from_its_replay():
    state = BootDQN.load(FIXTURES / "bootdqn_v1.safetensors").state_dict()
    assert state["value_check"]["largest_reward"] == state["replay"]["fields"]["reward"].max() > 0


@pytest.mark.usefixtures("_checks_are_frequent")
def test_the_command_shows_the_warning_as_one_line(tmp_path, capsys):
    flags = (
        "CartPole-v1 --agent bootdqn-prior --preset paper --learning-rate 0.1 --target-update-period 1 --episodes 20"
    )
    assert main(["train", *flags.split(), "--out", str(tmp_path)]) == 0
    (line,) = [line for line in capsys.readouterr().err.splitlines() if not line.startswith("episode")]
    assert line.startswith("warning: the agent's values have reached")
    assert "target_update_period" in line

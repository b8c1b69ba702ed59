import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from dm_env import specs
from safetensors import safe_open

from ensembayes.agents import SMCDQN, BootDQN
from ensembayes.envs import load
from ensembayes.samplers.networks.inputs import Inputs

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize(
    ("name", "episodes"), [("catch/0", 0), ("deep_sea_stochastic/0", 17), ("umbrella_length/4", 31)]
)
def test_a_loaded_agent_goes_on_exactly_as_the_saved_one(make_agent, play, platform, tmp_path, name, episodes):
    agent = make_agent(env := load(name), brief=True, **platform)
    play(agent, env, episodes)
    agent.save(tmp_path / "agent")
    loaded = type(agent).load(tmp_path / "agent", device=platform["device"])
    assert (loaded.config, loaded.backend, loaded.metrics()) == (agent.config, agent.backend, agent.metrics())
    assert play(agent, load(name, seed=1), 8) == play(loaded, load(name, seed=1), 8)
    torch.testing.assert_close(loaded._ensemble.parameters, agent._ensemble.parameters, **exact_on_cpu(platform))
    assert loaded.metrics() == pytest.approx(agent.metrics(), rel=1e-2)


def exact_on_cpu(platform):
    return {"rtol": 0, "atol": 0 if platform["device"] == "cpu" else 1e-2}


def test_q_values_are_those_that_the_members_act_by(make_agent, platform):
    env = load("catch/0")
    agent, timestep = make_agent(env, **platform), env.reset()
    values = agent.q_values(timestep.observation)
    assert (values.shape, agent.weights.sum()) == ((10, 3), pytest.approx(1))
    assert {agent.select_action(timestep) for _ in range(200)} == set(values.argmax(-1))
    batch = agent.q_values([np.zeros((10, 5)), timestep.observation])
    np.testing.assert_allclose(batch[:, 1], values, atol=1e-4)
    with pytest.raises(ValueError, match=r"must have shape \(10, 5\)"):
        agent.q_values(np.zeros(7))


@pytest.mark.parametrize(
    "damage", [lambda data: data[:0], lambda data: data[:-1], lambda data: data[:-9] + b"123456789"]
)
def test_a_damaged_file_is_named(make_agent, tmp_path, damage):
    agent, path = make_agent(load("bandit/0")), tmp_path / "mine.safetensors"
    agent.save(path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=r"mine\.safetensors is cut or corrupt"):
        type(agent).load(path)


@pytest.mark.parametrize(
    ("metadata", "message"), [(None, "not a checkpoint"), ({"ensembayes_format_version": "99"}, "upgrade ensembayes")]
)
def test_a_foreign_or_newer_file_is_named(tmp_path, metadata, message):
    safetensors.numpy.save_file({"x": np.zeros(1)}, tmp_path / "file", metadata)
    with pytest.raises(ValueError, match=message):
        SMCDQN.load(tmp_path / "file")


def test_the_other_agents_file_is_refused():
    with pytest.raises(ValueError, match="holds a smc-dqn agent"):
        BootDQN.load(FIXTURES / "run_v1")


def test_an_agent_of_format_1_opens_whole(play):
    path = FIXTURES / "bootdqn_v1.safetensors"
    agent, env = BootDQN.load(path), load("bandit/0")
    with safe_open(path, "numpy") as file:
        assert json.loads(file.metadata()["state"])["agent"]["steps"] == agent._steps == len(agent._replay) == 40
        np.testing.assert_array_equal(agent._ensemble.parameters, file.get_tensor("agent/population/particles"))
    before = agent.q_values(env.reset().observation)
    play(agent, env, 1)
    assert 0 < abs(agent.q_values(env.reset().observation) - before).max() < 0.1


def stored_state(name):
    """As the release that wrote the file gave it from `state_dict`."""
    with safe_open(FIXTURES / name, "numpy") as file:
        return json.loads(
            file.metadata()["state"],
            object_hook=lambda item: file.get_tensor(item["tensor"]) if "tensor" in item else item,
        )["agent"]


def dense(table, size):
    return Inputs(table["values"], table["columns"]).dense(size, "cpu").numpy()


@pytest.mark.parametrize(
    "name",
    [
        "run_v1/checkpoint.safetensors",
        "smc_dqn_v2.safetensors",
        "sweep_v5/smc-dqn_tabular/seed0/deep_sea-0/checkpoint.safetensors",
        "sweep_v5/smc-dqn_tabular/seed0/mountain_car-0/checkpoint.safetensors",
        "sweep_v5/smc-dqn_paper/seed0/catch-0/checkpoint.safetensors",
    ],
)
def test_a_preset_s_replay_has_a_row_for_every_step_again(name):
    stored, agent = stored_state(name), SMCDQN.load(FIXTURES / name)
    old, new, size = stored["data"], agent.state_dict()["model"]["data"], len(stored["seen_inputs"])
    assert new["added"] == stored["steps"] == agent.conversion["converted_at_step"]

    def steps(tables, fields, counts):
        rows = np.column_stack([*tables, *(fields[key] for key in ("action", "reward", "discount"))])
        return Counter({tuple(row): counts[(rows == row).all(1)].sum() for row in rows})

    names, follows = ("observations", "next_observations"), new["fields"]["follows"]
    starts, ends = (getattr(agent._model.data, name).unscaled(np.arange(new["added"])) for name in names)
    visits = old["fields"].get("visits", np.ones(old["added"]))
    expected = steps([dense(old[name], size) for name in names], old["fields"], visits)
    assert steps((starts, ends), new["fields"], np.ones(new["added"])) == expected
    np.testing.assert_array_equal(starts[follows], ends[np.flatnonzero(follows) - 1])
    np.testing.assert_array_equal(new["input_counts"], np.count_nonzero(starts, 0))
    np.testing.assert_allclose(new["input_energy"], np.square(starts).sum(0), rtol=1e-5)


def test_the_default_agent_of_format_3_goes_on(play):
    agent, env = SMCDQN.load(FIXTURES / "smc_dqn_v3.safetensors"), load("deep_sea_stochastic", args={"size": 3})
    play(agent, env, 6)
    assert agent._cells._partition.counts.visits.sum() == agent._steps == 54


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_an_earlier_format_keeps_its_networks_cells_and_replay_and_goes_on(play, backend):
    stored = safetensors.numpy.load_file(FIXTURES / "smc_dqn_v5.safetensors")
    agent = SMCDQN.load(FIXTURES / "smc_dqn_v5.safetensors", backend=backend)
    state = agent.state_dict()
    kept = state["population"]["particles"], state["cells"]["partition"]["visits"], state["cells"]["values"]["values"]
    for array in *kept, state["model"]["data"]["fields"]["reward"]:
        assert any(np.array_equal(array, each) for each in stored.values())
    agent = SMCDQN.load(FIXTURES / "smc_dqn_v3.safetensors", backend=backend)
    play(agent, load("deep_sea_stochastic", args={"size": 3}), 10)
    assert agent.state_dict()["cells"]["partition"]["visits"].sum() > 30


def test_a_state_dict_is_a_copy_from_which_any_like_agent_goes_on_exactly(make_agent, play):
    agent, other = (make_agent(load("catch/0"), seed=seed, brief=True) for seed in (0, 1))
    play(agent, load("catch/0"), 5)
    state = agent.state_dict()
    expected, parameters = play(agent, load("catch/1"), 4), agent._ensemble.parameters.clone()
    for each in other, agent:
        each.load_state_dict(state)
        assert play(each, load("catch/1"), 4) == expected
        assert torch.equal(each._ensemble.parameters, parameters)


@pytest.mark.parametrize(
    "name",
    ["smc_dqn_v3.safetensors", "smc_dqn_v5.safetensors", "sweep_v5/smc-dqn_paper/seed0/catch-0/best.safetensors"],
)
def test_a_state_dict_of_an_earlier_release_loads(name):
    loaded, state = SMCDQN.load(FIXTURES / name), stored_state(name)
    shape, actions = (state["made_with"][key] for key in ("observation_shape", "num_actions"))
    agent = SMCDQN(specs.Array(shape, np.float32), specs.DiscreteArray(actions), config=loaded.config, seed=9)
    agent.load_state_dict(state)
    np.testing.assert_array_equal(agent.q_values(np.ones(shape)), loaded.q_values(np.ones(shape)))
    assert state.keys() == stored_state(name).keys()


def test_the_state_of_an_unlike_agent_is_refused(make_agent):
    agent = make_agent(load("catch/0"))
    for state, message in [
        (make_agent(load("catch/0"), discount=0.5).state_dict(), r"discount is 0\.5 there and 0\.99 here"),
        (make_agent(load("bandit/0")).state_dict(), "observation_shape is"),
        ({}, "not an agent's state"),
    ]:
        with pytest.raises(ValueError, match=message):
            agent.load_state_dict(state)

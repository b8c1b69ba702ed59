import json
import shutil
import sys
from collections import deque, namedtuple
from pathlib import Path
from types import SimpleNamespace

import dm_env
import numpy as np
import pytest
import torch
from dm_env import specs

from ensembayes.agents.migrations import read_checkpoint, write_checkpoint
from ensembayes.envs import load
from ensembayes.experiments import train
from ensembayes.experiments.cli import main
from ensembayes.experiments.rl.runs.own_state import packed, unpacked
from ensembayes.support import InputError, ResumeWarning

pytestmark = pytest.mark.usefixtures("own_agents")


def command(text):
    return main(text.split())


def holder(state):
    methods = {"select_action": lambda _: 0, "update": lambda *_: None, "load_state_dict": lambda _: None}
    return SimpleNamespace(state_dict=lambda: state, **methods)


def test_a_state_comes_back_with_its_types():
    network = torch.nn.Linear(2, 2)
    tensors = [dict(network.state_dict()), network.weight.grad, torch.tensor(1j), torch.ones(2, 3).T.bfloat16()]
    tensors += [torch.tensor(True), torch.zeros(0, 2), torch.arange(6)[::2], torch.Generator().get_state()]
    plain = {
        (1, b"\0k"): [None, True, 2**100, float("inf"), "é", ("dict",), {3}, frozenset()],
        7: deque([(np.float32(0.1), np.arange(6).reshape(2, 3).T, np.zeros((0, 2), bool))], maxlen=5),
        "tensor": [
            np.array(1.5),
            np.float64(2),
            np.bool_(True),
            np.array(["ab"]),
            np.int8(-1),
        ],
    }
    write_checkpoint(Path("file"), {"agent": packed(holder([plain, tensors]))})
    found = unpacked(read_checkpoint(Path("file"))["agent"])
    assert repr(found[0]) == repr(plain)
    torch.testing.assert_close(found[1], tensors, rtol=0, atol=0)


@pytest.mark.parametrize("structure", [["array", [0, 8], "O", [1]], ["eval", "1"], ["tensor", [0, 8], "load", [1]]])
def test_a_state_of_anything_but_data_is_refused(structure):
    with pytest.raises(InputError, match="damaged"):
        unpacked(
            {"structure": np.frombuffer(json.dumps(structure).encode(), np.uint8), "numbers": np.ones(8, np.uint8)}
        )


def test_a_state_that_needs_a_pickle_costs_only_the_checkpoints():
    agent = holder({"replay": [namedtuple("Step", "reward")(1.0)]})
    with pytest.warns(ResumeWarning, match=r"state_dict\(\)\['replay'\] holds a value of type Step"):
        assert train(agent, load("bandit/0"), out="run", episodes=3, progress=False)["episodes"] == 3
    assert not Path("run/checkpoint.safetensors").exists()


def test_a_script_extends_its_agent_even_with_continuous_actions():
    env = SimpleNamespace(reset=lambda: dm_env.restart({"a": 0}), step=lambda _: dm_env.termination(1.0, {"a": 0}))
    env.action_spec = lambda: specs.Array((2,), float)
    train(holder({}), env, out="run", steps=2, progress=False)
    with pytest.warns(ResumeWarning, match="new episode"):
        assert train(holder({}), env, out="run", steps=4, progress=False)["resumed_from_step"] == 2


def test_a_stored_run_extends_as_if_unbroken_and_imports_only_what_is_named(capsys):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/own_agent_v3", "parts")
    again = "train --config parts/config.json --steps 60"
    assert command("evaluate parts") == command(again) == command("sweep catch/0 --config parts/config.json") == 2
    assert capsys.readouterr().err.count("add --agent 'own_agents:Averager'") == 3
    assert command("score parts") == 0
    assert "own_agents" not in sys.modules

    for out in "parts", "whole":
        assert command(f"{again} --agent own_agents:Averager --out {out}") == 0
    assert "Resumed from step 20" in capsys.readouterr().out
    assert Path("parts/returns.tsv").read_text() == Path("whole/returns.tsv").read_text()
    assert command("evaluate parts --agent own_agents:Averager --episodes 3 --json") == 0
    assert json.loads(capsys.readouterr().out)["returns"] == [1.0] * 3  # the bandit's best arm
    assert command("evaluate parts --agent own_agents:Averager --member 0") == 2


@pytest.mark.usefixtures("no_workers")
def test_a_sweep_runs_own_agents_beside_ours(capsys):
    agents = "--agents own_agents:Averager own_agents:Forgetful dqn"
    sweep = f"sweep bandit/0 {agents} --agent-arg epsilon=0 --epsilon 1 --workers 1 --out out"
    assert command(f"{sweep} --steps 9") == 0
    configs = {path.parts[1]: json.loads(path.read_text()) for path in Path("out").rglob("config.json")}
    epsilons = {name: config["agent_config"].get("epsilon") for name, config in configs.items()}
    assert epsilons == {"own_agents-Averager": 0, "own_agents-Forgetful": None, "dqn": 1}

    Path("out/own_agents-Forgetful/seed0/bandit-0/summary.json").unlink()  # as if it was stopped
    assert command(f"{sweep} --steps 9") == 0
    assert "1 runs done, 2 already finished" in capsys.readouterr().out
    assert command(f"{sweep} --steps 12") == 1
    assert "Forgetful on bandit/0, seed 0: " in (printed := capsys.readouterr().out)
    assert "no checkpoint to extend" in printed
    assert command("evaluate out/dqn/seed0/bandit-0 --episodes 1") == 0


def test_an_edited_agent_is_noticed(capsys):
    run = "train bandit/0 --agent own_agents:Averager --steps 2"
    assert command(run) == 0
    Path("own_agents.py").write_text(Path("own_agents.py").read_text().replace("1e-9", "1e-10"))
    del sys.modules["own_agents"]
    assert command(run) == 0
    assert "has changed since a run began" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--agent absent.inner:Agent", "there is no module absent.inner"),
        ("--agent own_agents:Absent", "has no class Absent"),
        ("--agent own_agents.py:Averager", "my_agents:Sarsa for my_agents.py"),
        ("--agent own_agents:Averager --agent-arg rte=1", "unexpected keyword argument 'rte'"),
        ("--agent own_agents:Averager --agent-arg seed=1", "use --seed"),
        ("--agent own_agents:Averager --epsilon 1", "by --agent-arg"),
        ("--agent dqn --agent-arg epsilon=1", "an agent of your own"),
        ("--agent dqn --ensemble-size 3", "not a setting of dqn"),
    ],
)
@pytest.mark.parametrize("name", ["train", "sweep"])
def test_a_mistake_gets_one_line_and_leaves_nothing(capsys, name, flags, message):
    assert command(f"{name} bandit/0 {flags}") == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not Path("runs").exists()

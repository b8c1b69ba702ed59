"""A script's own agent has no settings to compare, so it is recognised by what it holds."""

import json
import logging
from pathlib import Path

import numpy as np
import pytest
import torch

from ensembayes.envs import load
from ensembayes.experiments import train
from ensembayes.support import FolderError, ResumeWarning

pytestmark = pytest.mark.usefixtures("own_agents")


class Weights(torch.nn.Module):
    def __init__(self, seed=0, rate=0.1, epsilon=0.5):
        super().__init__()
        self.values = torch.nn.Parameter(torch.zeros(11))
        self.optimizer = torch.optim.SGD(self.parameters(), rate, momentum=0.5)
        self.rng, self.epsilon, self.log = np.random.default_rng(seed), epsilon, logging.getLogger("agent")

    def select_action(self, timestep):
        return self.rng.integers(11) if self.rng.random() < self.epsilon else int(self.values.argmax())

    def update(self, timestep, action, new_timestep):
        self.optimizer.zero_grad()
        (self.values[action] - new_timestep.reward).square().backward()
        self.optimizer.step()


class Whole(Weights):
    def state_dict(self):
        return super().state_dict(), self.optimizer.state_dict(), self.rng.bit_generator.state

    def load_state_dict(self, state):
        super().load_state_dict(state[0])
        self.optimizer.load_state_dict(state[1])
        self.rng.bit_generator.state = state[2]


class Unwritten(Weights):
    def state_dict(self):
        raise NotImplementedError


def run(agent, steps, out="run", **options):
    return train(agent, load("bandit/0"), steps=steps, out=out, progress=False, **options)


def test_the_same_agent_goes_on_whether_new_or_trained():
    run(Whole(), 5)
    run(parts := Whole(), 10)
    assert run(parts, 15)["resumed_from_step"] == 10
    run(whole := Whole(), 15, "whole")
    assert torch.equal(parts.values, whole.values)


@pytest.mark.parametrize(("setting", "name"), [("seed", "rng"), ("rate", "optimizer"), ("epsilon", "epsilon")])
def test_another_agent_of_the_class_is_refused(setting, name):
    run(Weights(), 5)
    for steps in 5, 10:
        with pytest.raises(FolderError, match=f"different agent .{name} is"):
            run(Weights(**{setting: 1}), steps)


@pytest.mark.filterwarnings("error::ensembayes.support.ResumeWarning")
def test_text_tells_agents_apart_but_is_not_stored_and_a_run_that_stored_it_goes_on(monkeypatch):
    def agent(token):
        (made := Whole()).token = token
        return made

    run(agent("hunter2"), 5)
    assert not [file for file in Path("run").iterdir() if b"hunter2" in file.read_bytes()]
    with monkeypatch.context() as patch:
        patch.setattr("ensembayes.experiments.rl.runs.fingerprint.without_text", dict)
        run(stopped := agent("hunter2"), 5, "old")
    assert "hunter2" in Path("old/config.json").read_text()
    assert run(stopped, 8, "old")["resumed_from_step"] == 5
    for folder in "run", "old":
        with pytest.raises(FolderError, match=r"different agent .token is"):
            run(agent("other"), 10, folder)
        assert run(agent("hunter2"), 10, folder)["resumed_from_step"] > 0


def test_what_a_state_leaves_out_is_named():
    run(Weights(), 5)
    with pytest.warns(ResumeWarning, match="in optimizer, rng: "):
        run(Weights(), 10)


def test_a_stopped_run_with_no_fingerprint_is_not_written_over():
    run(Weights(), 5)
    config = json.loads(Path("run/config.json").read_text())
    Path("run/config.json").write_text(json.dumps(config | {"agent_fingerprint": None}))
    for name in "summary.json", "checkpoint.safetensors":
        Path("run", name).unlink()
    with pytest.raises(FolderError, match="may be another run's"):
        run(Weights(), 5)


def test_a_state_dict_that_raises_costs_only_the_checkpoints():
    with pytest.warns(ResumeWarning, match="NotImplementedError"):
        assert run(Unwritten(), 5)["steps"] == 5


def test_the_best_agent_is_on_record_after_a_crash():
    with pytest.raises(ZeroDivisionError):
        run(Whole(), 20, eval_every=4, eval_episodes=1, callbacks=[lambda step: 1 / (step.steps - 5)])
    assert run(Whole(), 6, eval_every=4, eval_episodes=1)["resumed_from_step"] == 4


def test_a_script_that_failed_in_its_first_episode_can_be_mended():
    with pytest.raises(TypeError):
        run(Weights(epsilon="0.1"), 5)
    assert run(Weights(epsilon=0.1), 5)["steps"] == 5

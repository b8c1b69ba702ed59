"""Environments as people write them: plain, wrapped and drawn."""

import json
import shutil
import sys
import threading
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.wrappers import NormalizeObservation, RecordEpisodeStatistics, TransformReward
from gymnasium.wrappers.utils import RunningMeanStd
from PIL import Image, ImageSequence

from ensembayes.agents import DQN
from ensembayes.envs import from_gymnasium
from ensembayes.experiments import evaluate, train
from ensembayes.experiments.cli import main
from ensembayes.experiments.rl.runs.saved_wrappers import capture_wrappers, restore_wrappers
from ensembayes.support import FolderError, InputError, ResumeWarning

FIXTURES = Path(__file__).parents[1] / "fixtures"
AGENT = "--agent own_environments:Threshold"
TRAIN = f"train own_environments:Signs-v0 {AGENT}"
NORMALIZE, CENTRE = "gymnasium.wrappers:NormalizeObservation", "own_environments:Centred"


@pytest.fixture(autouse=True)
def own(own_agents):
    shutil.copy(FIXTURES / "own_environments.py", ".")
    sys.path.append(str(Path.cwd()))
    yield import_module("own_environments")
    del sys.modules["own_environments"], gymnasium.registry["Signs-v0"]


def command(text):
    return main(text.split())


def returns(capsys, flags):
    capsys.readouterr()
    assert command(f"evaluate {flags} {AGENT} --episodes 20 --json") == 0
    return json.loads(capsys.readouterr().out)["returns"]


@pytest.mark.parametrize("wrapper", [NORMALIZE, CENTRE])
def test_a_wrapper_is_restored_wherever_the_agent_plays(capsys, wrapper):
    run = f"{TRAIN} --wrapper {wrapper} --eval-every 90"
    assert command(f"{run} --steps 50 --out parts") == command(f"{run} --steps 100 --out whole") == 0
    assert command(f"train --config parts/config.json {AGENT} --steps 100 --out parts") == 0
    assert not capsys.readouterr().err.count("arning")
    assert Path("parts/returns.tsv").read_text() == Path("whole/returns.tsv").read_text()
    assert json.loads(Path("parts/summary.json").read_text())["last_evaluation"] == 4
    assert returns(capsys, "parts") == returns(capsys, "parts --best") == [4] * 20
    assert command(f"{TRAIN} --eval-every 90 --steps 100 --out parts") == 2


def test_a_stored_run_keeps_its_wrapper(capsys):
    assert returns(capsys, FIXTURES / "wrapped_run_v3") == [4] * 20


def test_a_script_gets_its_wrappers_back_and_evaluation_leaves_them(own):
    def make():
        return RecordEpisodeStatistics(NormalizeObservation(own.Centred(own.Signs())))

    def state(env):
        return env.env.obs_rms.count, env.env.obs_rms.var.item(), env.env.env.running.mean.item(), env.env.env.seen

    agent, quiet = own.Threshold(seed=3), {"progress": False}
    train(agent, whole := make(), steps=200, out="whole", **quiet)
    train(agent, parts := make(), steps=50, out="parts", **quiet)
    train(agent, parts, steps=200, out="parts", **quiet)
    train(agent, skipped := make(), steps=200, out="parts", **quiet)
    assert json.loads(Path("parts/config.json").read_text())["env_seed"] == 3
    with pytest.warns(ResumeWarning, match="wrappers_from"):
        assert sum(evaluate(agent, make(), episodes=5, **quiet)) < 20
    evaluate(agent, loaded := make(), episodes=5, wrappers_from="parts", **quiet)
    assert state(whole) == state(parts) == state(skipped) == state(loaded)
    assert state(loaded)[0] == pytest.approx(250, abs=0.01)  # steps and resets
    assert loaded.env.update_running_mean
    assert len(loaded.return_queue) == 5


def test_a_wrapper_is_restored_though_the_environment_does_not_repeat(own, monkeypatch):
    monkeypatch.setattr(
        own.Signs, "draw", lambda self, draw=own.Signs.draw: draw(self) + np.random.default_rng().random()
    )
    train(own.Threshold(), first := own.Centred(own.Signs()), steps=8, out="run", progress=False)
    second = own.Centred(own.Signs())
    with pytest.warns(ResumeWarning, match="new episode"):
        train(own.Threshold(), second, steps=9, out="run", progress=False)
    assert second.seen.total() == first.seen.total() + 2


@pytest.mark.usefixtures("no_workers")
def test_a_sweep_keeps_wrapped_tasks_apart_whatever_their_spelling(capsys):
    sweep = f"sweep own_environments:Signs-v0 {AGENT} --steps 8 --out out"
    for wrapper in "", f"--wrapper {CENTRE}(rate=0.5)", f"--wrapper {CENTRE}(rate=.50,)", f"--wrapper {CENTRE}":
        assert command(f"{sweep} {wrapper}") == 0
    capsys.readouterr()
    assert command("score out --json") == 0
    assert len(json.loads(capsys.readouterr().out)["returns"]) == len(list(Path("out").rglob("config.json"))) == 3


def test_a_video_has_every_frame_of_the_first_episode(capsys):
    assert command(f"{TRAIN} --steps 4 --out run") == 0
    assert returns(capsys, "run --video") == returns(capsys, "run")
    with Image.open("run/video.gif") as video:
        greys = [frame.convert("L").getpixel((0, 0)) for frame in ImageSequence.Iterator(video)]
        assert (greys, video.size, video.info["duration"]) == ([0, 60, 120, 180, 240], (240, 120), 250)

    assert command("train catch/0 --agent own_agents:Averager --steps 1 --out catch") == 0
    assert command("evaluate catch --agent own_agents:Averager --episodes 2 --video films/catch.gif") == 0
    with Image.open("films/catch.gif") as video:
        balls = [np.array(frame.convert("L")).any(1).argmax() for frame in ImageSequence.Iterator(video)]
    assert balls == list(range(0, 240, 24))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"catch/0 --wrapper {NORMALIZE}", "is a bsuite task"),
        ("CartPole-v1 --wrapper NormalizeObservation", "as module:Class"),
        (f"CartPole-v1 --wrapper {CENTRE}(rate=float(1))", "as plain values"),
        ("CartPole-v1 --wrapper absent:Wrapper", "no module absent"),
        ("CartPole-v1 --wrapper builtins:print", "no subclass of gymnasium.Wrapper"),
        ("CartPole-v1 --wrapper gymnasium.wrappers:FrameStackObservation", "stack_size"),
        ("CartPole-v1 --wrapper gymnasium.wrappers:GrayscaleObservation", "cannot apply"),
    ],
)
@pytest.mark.parametrize("name", ["train", "sweep"])
def test_a_wrong_wrapper_gets_one_line(capsys, name, flags, message):
    assert command(f"{name} {flags}") == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_state_is_found_inside_containers_but_not_in_machinery(own):
    def make():
        wrapper = gymnasium.Wrapper(own.Signs())
        wrapper.by_key, wrapper.network = {"x": [RunningMeanStd()]}, torch.nn.Linear(1, 1)
        wrapper.writer, wrapper.itself = SimpleNamespace(lock=threading.Lock(), lines=0), wrapper
        return wrapper

    first, second = make(), make()
    first.by_key["x"][0].update(np.full(9, 7.0))
    first.writer.lines = 5
    restore_wrappers(from_gymnasium(second), capture_wrappers(from_gymnasium(first)))
    assert second.by_key["x"][0].mean == pytest.approx(7, abs=1e-3)
    assert (second.network.weight, second.writer.lines) == (first.network.weight, 0)


def test_a_reward_is_one_number(own):
    env = from_gymnasium(TransformReward(own.Signs(), lambda reward: reward.repeat(2)))
    env.reset()
    with pytest.raises(InputError, match="one number"):
        env.step(0)


class Subtract(gymnasium.ObservationWrapper):
    """Its argument is state too: the middle entry learns the first observation."""

    def __init__(self, env, mean):
        super().__init__(env)
        self.mean = mean

    def observation(self, observation):
        middle = len(self.mean) // 2
        self.mean[middle] = self.mean[middle] or float(observation[0])
        return observation - float(self.mean[middle])


@pytest.mark.parametrize("zeros", [np.zeros, torch.zeros])
def test_an_argument_that_has_learned_stays_in_the_checkpoint(own, zeros):
    trained, quiet = Subtract(own.Signs(), zeros(2000)), {"progress": False}  # too long for repr to show its middle
    for steps in 4, 8:
        train(own.Threshold(), trained, steps=steps, out="run", **quiet)
        evaluate(own.Threshold(), new := Subtract(own.Signs(), zeros(2000)), episodes=1, wrappers_from="run", **quiet)
        assert new.mean[1000] == trained.mean[1000] > 0


def test_evaluation_leaves_a_wrapper_sharing_what_it_was_given(own):
    env = Subtract(own.Signs(), mean := [100.0])
    assert evaluate(own.Threshold(), env, episodes=5, progress=False) == [4] * 5
    mean[0] = 200.0
    assert sum(evaluate(own.Threshold(), env, episodes=5, progress=False)) < 20


@pytest.mark.parametrize("reward", [np.nan, -np.inf, 1e308])
def test_a_reward_that_is_not_finite_fails_the_run_under_any_agent(own, reward):
    env = TransformReward(own.Signs(), lambda _: reward)
    with pytest.raises(InputError, match="not finite"):
        train(own.Threshold(), env, steps=8, out="run", progress=False)
    with pytest.raises(InputError, match="not finite"):
        evaluate(own.Threshold(), env, progress=False)
    assert not Path("run/summary.json").exists()


@pytest.mark.filterwarnings("ignore:.*resumes with other packages")
@pytest.mark.parametrize(("name", "unit"), [("clipped_run_v6", 0.5), ("clipped_run_v6_task", 1)])
def test_a_stored_run_goes_on_in_the_unit_that_it_has_logged(capsys, name, unit):
    shutil.copytree(FIXTURES / name, "old")
    for steps in 60, 80:
        assert command(f"train --config old/config.json {AGENT} --steps {steps} --out old") == 0
    assert "cannot be restored" not in capsys.readouterr().err
    summary = json.loads(Path("old/summary.json").read_text())
    assert summary["mean_return_last_100"] == summary["last_evaluation"] == 4 * unit
    assert returns(capsys, "old") == [4] * 20


class Client(gymnasium.Wrapper):
    def __init__(self, env, login):
        super().__init__(env)
        self.token, self.session = login, SimpleNamespace(keys={login.encode()}, calls=0)
        self.request, self.phase = {"headers": [("token", login)], "sent": 0}, "first"

    def step(self, action):
        observation, *rest = self.env.step(action)
        observation, self.phase = observation + (self.phase == "first"), "later"
        self.session.calls = self.request["sent"] = self.request["sent"] + 1
        return observation, *rest


@pytest.mark.filterwarnings("error")
def test_text_that_has_not_changed_stays_out_of_the_run(own):
    trained, second = Client(own.Signs(), "hunter2"), Client(own.Signs(), "other")
    for steps in 4, 8:  # the second replays from the first phase
        train(own.Threshold(), trained, steps=steps, eval_every=4, eval_env=second, out="run", progress=False)
    assert not [path for path in Path("run").iterdir() if b"hunter2" in path.read_bytes()]
    assert (trained.token, second.token, second.session.keys) == ("hunter2", "other", {b"other"})
    evaluate(own.Threshold(), new := Client(own.Signs(), "new"), episodes=1, wrappers_from="run", progress=False)
    assert (new.request, new.session.calls) == ({"headers": [("token", "new")], "sent": 12}, 12)


@pytest.mark.filterwarnings("error", "ignore:.*resumes with other packages")
def test_a_stored_run_knows_its_first_agent_and_takes_the_wrappers_own_text(own):
    shutil.copytree(FIXTURES / "pretrained_run_v10", "old")
    env, other = Client(own.Signs(), "new"), DQN.load("old/first.safetensors")
    state = other.state_dict()
    state["population"]["particles"] += 1
    other.load_state_dict(state)
    with pytest.raises(FolderError, match="has learned elsewhere"):
        train(other, env, steps=8, out="old", progress=False)
    assert train(DQN.load("old/first.safetensors"), env, steps=8, out="old", progress=False)["resumed_from_step"] == 4
    assert env.request == {"headers": [("token", "new")], "sent": 8}

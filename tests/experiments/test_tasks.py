"""A run is never taken for another task's, and its returns are its task's own."""

import copy
import json
import shutil
import time
from datetime import date
from enum import Enum
from functools import partial
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pandas as pd
import pytest
from bsuite.environments.catch import Catch
from gymnasium.wrappers import ClipReward, MaxAndSkipObservation, NormalizeReward, TimeLimit, TransformReward

from ensembayes.envs import from_gymnasium, load
from ensembayes.experiments import evaluate, train
from ensembayes.experiments.cli import main
from ensembayes.experiments.rl.runs.task import TaskRecord
from ensembayes.support import FolderError, InputError, ResumeWarning

pytestmark = [pytest.mark.usefixtures("own_agents"), pytest.mark.filterwarnings("error::UserWarning")]

AGENT = "--agent own_agents:Averager"


class Walk(gymnasium.Env):
    """Four steps that each pay `pay`. Its settings lie beside its state, and beside a graph."""

    def __init__(self, pay=2.0, noise=0.0):
        self.observation_space, self.action_space = gymnasium.spaces.Box(0, 9, (1,)), gymnasium.spaces.Discrete(2)
        self.world = SimpleNamespace(table=np.array([pay]), noise=noise, place=np.random.default_rng().random())
        self.rooms = [SimpleNamespace() for _ in range(20)]
        for room in self.rooms:
            room.doors = list(self.rooms)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.world.place = 0
        return self.show(), {}

    def show(self):
        return np.float32([self.np_random.integers(2) + self.world.noise * np.random.default_rng().random()])

    def step(self, action):
        self.world.place += 1
        return self.show(), self.world.table[0], self.world.place == 4, False, {}


class Stamped(Walk):
    def __init__(self, pay=2.0):
        super().__init__(pay)
        self.made_at = time.time_ns()


class Bonus(gymnasium.RewardWrapper):
    def __init__(self, env, amount):
        super().__init__(env)
        self.extra = amount

    def reward(self, reward):
        return reward + self.extra


class LookingAhead(gymnasium.Wrapper):
    def step(self, action):
        copy.deepcopy(self.env).step(action)
        return super().step(action)


class Still:
    select_action, state_dict = staticmethod(lambda _: 0), dict
    update = load_state_dict = staticmethod(lambda *_: None)


@pytest.fixture
def register():
    yield partial(gymnasium.register, "Task-v0")
    del gymnasium.registry["Task-v0"]


def run(env, steps=8, **options):
    return train(Still(), env, steps=steps, out="run", progress=False, **options)


def command(text):
    return main(text.split())


def with_gravity(gravity):
    (env := gymnasium.make("CartPole-v1")).unwrapped.gravity = gravity
    return env


VARIANTS = {
    "argument": Walk,
    "stamped": Stamped,
    "clipped away": lambda value: ClipReward(Walk(value), 0, 1),
    "wrapper": lambda value: Bonus(Walk(), value),
    "closure": lambda value: TransformReward(Walk(), lambda reward: reward * value),
    "set after make": with_gravity,
    "dm_env": lambda value: Catch(rows=value + 1, seed=0),
}


@pytest.mark.parametrize("make", VARIANTS.values(), ids=VARIANTS)
def test_the_same_environment_goes_on_and_another_is_refused(make):
    assert run(make(2)) == run(make(2))
    for steps in 8, 12:
        with pytest.raises(FolderError, match="another environment"):
            run(make(3), steps)
    assert run(make(2), 12)["resumed_from_step"] == 8


class Reading(Walk):
    """Its noise never repeats, so only its constants can tell that it is the same."""

    def __init__(self, held):
        super().__init__(noise=1)
        self.held = held


class Rate:
    def __init__(self, value):
        self.value = value

    def get(self):
        return self.value


Level = Enum("Level", "EASY FAIR HARD")
HOLDERS = {
    "enum": Level,
    "frame": lambda value: pd.DataFrame({"name": ["a", "b"], "price": [1.0, value]}),
    "path": lambda value: Path(f"{value}.csv"),
    "date": lambda value: date(2020, 1, value),
    "range": range,
    "class": lambda value: type("Rule", (), {"pay": value}),
    "long array": lambda value: np.pad([value], (1, 300_000)),
    "long list": lambda value: [0, value, *[0] * 1000],
    "method": lambda value: Rate(value).get,
    "closures": lambda value: [lambda: value],
    "space": gymnasium.spaces.Discrete,
    "environment": Walk,
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_an_argument_is_seen_whatever_holds_it(hold):
    envs = [Reading(hold(value)) for value in (2, 2, 3)]
    if hold is Walk:
        for env in envs:
            env.held.reset()
    assert run(envs[0]) == run(envs[1])
    with pytest.raises(FolderError, match=r"Reading\.held"):
        run(envs[2])


def test_a_table_that_is_only_read_stays_a_constant():
    def trading(price):
        prices = pd.DataFrame({"price": [1.0, price]}, pd.date_range("2020", periods=2))
        return TransformReward(Walk(), lambda _: prices.loc["2020-01-02", "price"] + prices.iloc[0]["price"])

    assert run(trading(2)) == run(trading(2))
    with pytest.raises(FolderError, match="prices"):
        run(trading(3))


def scripted(pay=1, scale=1, sign="+", steps=8):
    """As a script that is edited and run again. Its global `steps` is only named as an attribute is."""
    text = f"""
PAY, steps = {pay}, {steps}
class Edited(Walk):
    scale, steps = {scale}, 0
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward {sign} PAY * self.scale + self.steps, *rest
"""
    exec(text, names := {"Walk": Walk, "__name__": "script"})
    return names["Edited"](noise=1)


@pytest.mark.parametrize("edit", [{"pay": 2}, {"scale": 2}, {"sign": "-"}], ids=str)
def test_so_are_a_global_a_class_attribute_and_a_method(edit):
    assert run(scripted()) == run(scripted(steps=9))
    with pytest.raises(FolderError, match="another environment"):
        run(scripted(**edit))


def test_a_record_of_format_1_keeps_its_numbers():
    saved = {"version": 1, "constants": {"Walk.world.noise": "1", "Walk.world.table": "#0"}, "wrapped_returns": False}
    record = TaskRecord.of({"task": saved})
    assert [bool(record.difference(from_gymnasium(Walk(noise=noise)))) for noise in (1, 2)] == [False, True]


def test_so_it_is_with_noise_that_never_repeats():
    run(used := Walk(noise=1))
    for steps, env in (12, used), (16, Walk(noise=1)):
        with pytest.warns(ResumeWarning, match="new episode"):
            assert run(env, steps)["resumed_from_step"] == steps - 4
    with pytest.raises(FolderError, match=r"Walk\.world\.table is"):
        run(Walk(3, noise=1), 16)


@pytest.mark.usefixtures("no_workers")
def test_a_sweep_sees_other_registered_arguments(register, capsys):
    register(Walk, kwargs={"pay": 1})
    assert command(f"sweep Task-v0 {AGENT} --steps 4") == 0
    gymnasium.registry["Task-v0"].kwargs["pay"] = 5
    assert command(f"sweep Task-v0 {AGENT} --steps 4") == 2
    assert "pay is 1 there and 5 here" in capsys.readouterr().err


@pytest.mark.usefixtures("no_workers")
@pytest.mark.parametrize("target", ["own_agents:Task-v0", "Task-v0 --wrapper gymnasium.wrappers:FlattenObservation"])
def test_a_sweep_does_not_keep_the_finished_runs_of_an_edited_environment(register, capsys, target):
    code = {"pay": 1}
    register(lambda: Stamped(code["pay"]))
    assert [command(f"sweep {target} {AGENT} --steps 4") for _ in range(2)] == [0, 0]
    assert "0 runs done, 1 already finished" in capsys.readouterr().out
    code["pay"] = 5
    assert command(f"sweep {target} {AGENT} --steps 4 --seeds 2") == 2
    assert "the run had another environment" in capsys.readouterr().err
    assert not list(Path("runs/sweep").glob("*/seed1"))
    assert command(f"sweep {target} {AGENT} --steps 4 --label edited") == 0


def test_a_task_that_its_constructor_draws_is_trained_on_but_no_other_is_evaluated(register, capsys):
    register(lambda draws=count(1): Walk(next(draws)))  # noqa: B008
    assert [command(f"train Task-v0 {AGENT} --steps 8 --out run") for _ in range(2)] == [0, 2]
    assert command(f"evaluate run {AGENT}") == command(f"train Task-v0 {AGENT} --steps 8 --eval-every 4") == 2
    assert capsys.readouterr().err.count("another environment (Walk.world.table") == 3
    shutil.rmtree("run")
    with pytest.raises(InputError, match="eval_env"):
        run(load("Task-v0"), 300, eval_every=10**6)


def test_copies_that_differ_in_what_does_not_matter_are_evaluated_with_their_own_seed(register, capsys):
    register(Stamped)
    assert run(load("Task-v0"), 20, eval_every=4)["last_evaluation"] == 8
    assert command(f"train Task-v0 {AGENT} --steps 8 --eval-every 4 --out other") == 0
    capsys.readouterr()
    assert command(f"evaluate other {AGENT} --best --json") == 0
    assert json.loads(capsys.readouterr().out)["seed"] == 1


@pytest.mark.parametrize(
    ("wrap", "expected"),
    [
        (NormalizeReward, 8),
        (lambda env: Bonus(LookingAhead(env), 1), 8),
        (lambda env: TimeLimit(Bonus(env, 1), 3), 6),
        (lambda env: ClipReward(MaxAndSkipObservation(env, 2), 0, 1), 8),
    ],
)
def test_returns_are_the_task_s_own_and_the_agent_gets_the_wrapped_rewards(wrap, expected):
    seen = []
    for steps in 6, 12:
        summary = run(wrap(Walk()), steps, eval_every=6, eval_env=wrap(Walk()), callbacks=[seen.append])
    assert summary["mean_return_last_100"] == summary["best_evaluation"] == expected
    assert set(np.loadtxt("run/returns.tsv", skiprows=1)[:, 2]) == {expected}
    assert 2 not in {step.timestep.reward for step in seen}


def test_registered_wrappers_are_part_of_the_task_unless_their_unit_drifts(register):
    register(lambda: NormalizeReward(Bonus(Walk(), 1)))
    for env in load("Task-v0"), Bonus(gymnasium.make("Task-v0"), 5):
        assert run(env)["mean_return_last_100"] == 12
        shutil.rmtree("run")


def test_a_wrapper_that_makes_the_reward_finite_is_heeded():
    assert evaluate(Still(), ClipReward(Walk(np.inf), 0, 1), episodes=1, progress=False) == [4]

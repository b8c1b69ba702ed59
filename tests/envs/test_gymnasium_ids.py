import json
import sys
import warnings
from dataclasses import dataclass

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import ClipReward, TimeLimit

from ensembayes.envs import from_gymnasium, load
from ensembayes.envs.loading import check
from ensembayes.support import EnsembayesError, InputError


class Counter(gymnasium.Env):
    """Shows how often it has been reset, which no seed undoes."""

    def __init__(self, option=None):
        self.observation_space, self.action_space, self.resets = spaces.Discrete(1000), spaces.Discrete(2), 0

    def reset(self, *, seed=None, options=None):
        self.resets += 1
        return self.resets, {}

    def step(self, action):
        return 0, 5.0, True, False, {}


def needs_a_package():
    raise gymnasium.error.DependencyNotInstalled("Physics is not installed,\nrun `pip install physics`")


@dataclass
class Layout:
    width: int


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    before = dict(gymnasium.registry)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    gymnasium.register("tests/Counter-v1", Counter, kwargs={"option": lambda: 1})
    gymnasium.register("SelfClipped-v0", lambda: ClipReward(Counter(), 0, 1))
    gymnasium.register(
        "Clipped-v0", Counter, additional_wrappers=(ClipReward.wrapper_spec(min_reward=0, max_reward=1),)
    )
    gymnasium.register("NeedsPackage-v0", needs_a_package)
    gymnasium.register("catch", Counter)
    yield
    gymnasium.registry.clear()
    gymnasium.registry.update(before)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("CartPole-v1", {}),
        ("CartPole-v1", {"max_episode_steps": 7, "sutton_barto_reward": True}),
        ("CartPole-v1", {"max_episode_steps": -1}),
        ("FrozenLake-v1", {"desc": ["SFF", "FHG"], "map_name": None}),
        ("tests/Counter-v1", {}),
        ("tests/Counter-v1", {"option": np.int64(3)}),
        ("SelfClipped-v0", {}),
        ("Clipped-v0", {"max_episode_steps": 3}),
    ],
)
def test_what_gymnasium_made_can_be_loaded_again(name, args, trace):
    env = from_gymnasium(gymnasium.make(name, **args), seed=2)
    assert (env.name, env.args, env.bsuite_id, env.experiment, env.default_episodes) == (name, args, None, None, 1000)
    saved_args, saved_settings = json.loads(json.dumps([env.args, env.settings], allow_nan=False))
    again = load(env.name, seed=env.seed, args=saved_args)
    assert (again.args, again.settings, trace(again)) == (saved_args, saved_settings, trace(env))


def test_an_environment_stripped_of_its_time_limit_is_loaded_without_it():
    env = from_gymnasium(gymnasium.make("CartPole-v1").unwrapped)
    assert load(env.name, args=env.args).settings == {"gymnasium_id": "CartPole-v1", "max_episode_steps": None}


@pytest.mark.parametrize(
    "make",
    [
        CartPoleEnv,
        lambda: ClipReward(gymnasium.make("CartPole-v1"), 0, 0.5),
        lambda: TimeLimit(ClipReward(gymnasium.make("CartPole-v1"), 0, 0.5), 9),
        lambda: gymnasium.make("SelfClipped-v0").unwrapped,
        lambda: ClipReward(gymnasium.make("Clipped-v0").env, 0, 2),
        lambda: gymnasium.make("tests/Counter-v1", option=lambda: 2),
        lambda: gymnasium.make("tests/Counter-v1", option=(1, 2)),
        lambda: gymnasium.make(EnvSpec("CartPole-v1", Counter)),
        lambda: gymnasium.make("catch"),
    ],
)
def test_what_cannot_be_made_again_is_refused_by_name(make):
    env = from_gymnasium(make())
    with pytest.raises(ValueError, match="was built in a script"):
        load(env.name, seed=env.seed, args=env.args)


def test_settings_tell_tasks_apart_and_hold_no_address():
    def all_settings():
        options = [1, (1, 2), {"b", "a"}, {1: np.inf}, np.eye(2), np.ones((2, 2)), Layout(1), Layout(2), object(), min]
        envs = [gymnasium.make("tests/Counter-v1", option=option) for option in options]
        envs += [ClipReward(Counter(), 0, 1), ClipReward(Counter(), 0, 2), TimeLimit(Counter(), 5), Counter()]
        return [json.dumps(from_gymnasium(env).settings, allow_nan=False) for env in envs]

    settings = all_settings()
    assert len(set(settings)) == len(settings)
    assert settings == all_settings()
    assert "0x" not in "".join(settings)


def test_rewinding_a_loaded_environment_clears_state_that_outlives_resets(trace):
    env = load("tests/Counter-v1")
    steps = trace(env)
    env.rewind()
    assert trace(env) == steps


def test_a_module_in_the_current_directory_is_found_but_shadows_nothing(tmp_path, monkeypatch):
    registration = "import gymnasium\ngymnasium.register('Mine-v0', 'gymnasium.envs.toy_text:FrozenLakeEnv')\n"
    (tmp_path / "my_own_tasks.py").write_text(registration)
    (tmp_path / "colorsys.py").write_text(registration)
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=r"colorsys\.py.* does not register Mine-v0"):
        load("colorsys:Mine-v0")
    env = load("my_own_tasks:Mine-v0")
    del sys.modules["my_own_tasks"]
    assert (env.name, env.observation_spec().shape) == ("my_own_tasks:Mine-v0", (16,))


def test_an_unversioned_id_warns_and_records_its_version():
    with pytest.warns(UserWarning, match="latest versioned"):
        assert load("CartPole").settings["gymnasium_id"] == "CartPole-v1"


@pytest.mark.parametrize("function", [load, check])
@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("cartpole-v1", {}, r"did you mean CartPole-v1\?"),
        ("FrozenLak-v1", {}, r"did you mean FrozenLake-v1\?"),
        ("MountainCar/3", {}, r"did you mean mountain_car/3\?"),
        ("ALE/Pong-v5", {}, "or module:Id"),
        ("CartPole-v9", {}, "v1"),
        ("tests/Counter-v0", {}, "deprecated.*tests/Counter-v1"),
        ("NeedsPackage-v0", {}, "pip install physics"),
        ("no_such.module:Task-v0", {}, "there is no module no_such.module"),
        ("CartPole-v1", {"gravity": 3}, "unexpected keyword argument 'gravity'"),
        ("tests/Counter-v1", {"optoin": 3}, "unexpected keyword argument 'optoin'"),
        ("FrozenLake-v1", {"desc": ["SF", "FHG"], "reward_schedule": 1}, "FrozenLake-v1 with"),
        ("CartPole-v1", {"max_episode_steps": 0}, "max_episode_steps"),
        ("FrozenLake-v1", {"map_name": "9x9"}, "map_name.*9x9"),
        ("tests/Counter-v1", {"option": min}, "option must be .* use from_gymnasium"),
        ("Pendulum-v1", {}, "Pendulum-v1 has continuous actions"),
    ],
)
def test_a_mistake_is_one_line_and_no_warning(function, name, args, message):
    with (
        warnings.catch_warnings(record=True, action="always") as shown,
        pytest.raises(InputError, match=message) as got,
    ):
        function(name, args=args)
    assert (len(str(got.value).splitlines()), shown) == (1, [])


@pytest.mark.parametrize("kind", [ValueError, TypeError, gymnasium.error.InvalidBound])
@pytest.mark.parametrize("method", ["__init__", "reset", "step"])
def test_an_error_in_a_users_environment_keeps_its_class(method, kind, trace, monkeypatch):
    def fail(*_, seed=None, options=None, option=None):
        raise kind("a bug")

    monkeypatch.setattr(Counter, method, fail)
    with pytest.raises(kind, match="a bug") as got:
        trace(load("tests/Counter-v1"))
    assert not isinstance(got.value, EnsembayesError)


@pytest.mark.parametrize(
    ("source", "kind"), [("int('x')", ValueError), ("import not_there", ModuleNotFoundError), ("def", SyntaxError)]
)
def test_an_error_in_a_users_module_keeps_its_class(source, kind, tmp_path, monkeypatch):
    (tmp_path / "my_broken_tasks.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(kind) as got:
        load("my_broken_tasks:Mine-v0")
    assert not isinstance(got.value, EnsembayesError)

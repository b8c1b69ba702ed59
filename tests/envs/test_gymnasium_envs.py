from contextlib import nullcontext

import gymnasium
import numpy as np
import pytest
from dm_env import StepType
from gymnasium import spaces

from ensembayes.envs import from_gymnasium, load


class Scripted(gymnasium.Env):
    """Always shows one observation, and ends each step as told."""

    def __init__(self, observation_space=None, observation=0, action_space=None, terminated=False, truncated=False):
        self.observation_space = spaces.Discrete(2) if observation_space is None else observation_space
        self.action_space = action_space or spaces.Discrete(2)
        self.observation, self.ending = observation, (terminated, truncated)
        self.seeds, self.actions, self.closed = [], [], False

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        return self.observation, {}

    def step(self, action):
        self.actions.append(action)
        return self.observation, np.float32(0.5), *self.ending, {}

    def close(self):
        self.closed = True


NESTED = spaces.Dict(a=spaces.Box(0, 9, (1,)), b=spaces.Tuple([spaces.Discrete(2, start=5), spaces.MultiBinary(2)]))


@pytest.mark.parametrize(
    ("space", "observation", "flat"),
    [
        (spaces.Box(0, 255, (2, 2), np.uint8), np.array([[1, 2], [3, 255]], np.uint8), [1, 2, 3, 255]),
        (spaces.Box(-1, 1, (), np.float64), 0.25, [0.25]),
        (spaces.Box(0, 255, (3,), np.uint8), np.array([0.25, -3, 300]), [0.25, -3, 300]),
        (spaces.MultiBinary(1), [0.5], [0.5]),
        (spaces.Box(np.array([-2e9, 0]), np.array([-2e9 + 60, np.inf]), dtype=float), [-2e9 + 7.5, 3], [7.5, 3]),
        (spaces.Box(np.finfo(np.float32).min, np.finfo(np.float32).max, (1,), float), [0.5], [0.5]),
        (spaces.Box(10**12, 10**12 + 9, (1,), np.int64), [10**12 + 4], [4]),
        (spaces.Box(10**6, 10**6 + 9, (1,), np.int64), [10**6 + 4], [10**6 + 4]),
        (spaces.Discrete(3), 1, [0, 1, 0]),
        (spaces.Discrete(3, start=-1), -1, [1, 0, 0]),
        (spaces.MultiDiscrete([2, 3], start=[1, -1]), np.array([2, 1]), [0, 1, 0, 0, 1]),
        (spaces.MultiBinary([1, 3]), [[1, 0, 1]], [1, 0, 1]),
        (NESTED, {"b": (6, [1, 0]), "a": [7]}, [7, 0, 1, 1, 0]),
    ],
)
def test_observations_become_one_float32_array(space, observation, flat):
    env = from_gymnasium(Scripted(space, observation))
    for timestep in env.reset(), env.step(0):
        assert env.observation_spec().validate(timestep.observation).tolist() == flat
    assert env.observation_spec().dtype == np.float32


def test_a_reused_buffer_is_copied():
    buffer = np.zeros(2, np.float32)
    env = from_gymnasium(Scripted(spaces.Box(0, 1, (2,)), buffer))
    first = env.reset()
    buffer += 1
    assert (first.observation.tolist(), env.step(0).observation.tolist()) == ([0, 0], [1, 1])


def test_actions_count_from_the_start_of_their_space():
    inner = Scripted(action_space=spaces.Discrete(3, start=-1))
    env = from_gymnasium(inner)
    env.reset()
    for action in np.arange(env.action_spec().num_values):
        env.step(action)
    assert inner.actions == [-1, 0, 1]
    with pytest.raises(ValueError, match="must be from 0 to 2"):
        env.step(-1)


@pytest.mark.parametrize(
    ("terminated", "truncated", "step_type", "discount"),
    [
        (False, False, StepType.MID, 1),
        (False, True, StepType.LAST, 1),
        (True, False, StepType.LAST, 0),
        (True, True, StepType.LAST, 0),
    ],
)
def test_only_termination_ends_the_return(terminated, truncated, step_type, discount):
    env = from_gymnasium(Scripted(terminated=terminated, truncated=truncated))
    assert env.step(0).first()
    assert env.step(0)[:3] == (step_type, 0.5, discount)
    assert env.step(0).first() == (terminated or truncated)


def test_a_time_limit_keeps_the_true_last_observation():
    env, reference = load("CartPole-v1", seed=3, args={"max_episode_steps": 2}), gymnasium.make("CartPole-v1")
    assert env.reset().observation.tolist() == reference.reset(seed=3)[0].tolist()
    for action in 0, 1:
        timestep = env.step(action)
        assert timestep.observation.tolist() == reference.step(action)[0].tolist()
    assert (timestep.last(), timestep.discount) == (True, 1)


def test_the_seed_reaches_the_first_reset_and_the_action_space():
    inner = Scripted(action_space=spaces.Discrete(1000))
    env = from_gymnasium(inner, seed=7)
    for _ in range(2):
        assert inner.action_space.sample() == spaces.Discrete(1000, seed=7).sample()
        env.reset()
        env.reset()
        env.rewind()
    assert inner.seeds == [7, None, 7, None]


@pytest.mark.parametrize("name", ["CartPole-v1", "FrozenLake-v1", "Blackjack-v1"])
@pytest.mark.parametrize("make", [load, lambda name, seed: from_gymnasium(gymnasium.make(name), seed=seed)])
def test_the_seed_fixes_all_randomness_and_rewinding_repeats_it(make, name, trace):
    env = make(name, seed=1)
    steps = trace(env)
    env.rewind()
    assert steps == trace(env) == trace(make(name, seed=1)) != trace(make(name, seed=2))


def test_closing_closes_the_environment():
    inner = Scripted()
    from_gymnasium(inner).close()
    assert inner.closed


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Scripted(action_space=spaces.Box(-1, 1, (2,))), "continuous actions"),
        (Scripted(action_space=spaces.MultiDiscrete([2, 2])), "MultiDiscrete actions"),
        (Scripted(action_space=spaces.Discrete(10**6 + 1)), "1,000,001 actions"),
        (Scripted(spaces.Sequence(spaces.Discrete(2))), "Sequence observations"),
        (Scripted(spaces.Dict(mission=spaces.Text(9))), "Text observations"),
        (Scripted(spaces.Dict()), "flatten to 0 numbers"),
        (Scripted(spaces.Discrete(10**15)), "take from 1 to 1,000,000"),
        (Scripted(spaces.Tuple([spaces.Discrete(10**6), spaces.MultiBinary(1)])), "flatten to 1,000,001 numbers"),
        (gymnasium.make_vec("CartPole-v1", 2), "not a vector environment"),
        ("CartPole-v1", "for an id, use load"),
        (Scripted, "takes an instance"),
    ],
)
def test_what_the_agents_cannot_use_is_refused(env, message):
    with pytest.raises(ValueError, match=message):
        from_gymnasium(env)


@pytest.mark.parametrize(
    ("space", "observation"),
    [
        (spaces.Discrete(3, start=1), 0),
        (spaces.Discrete(3), 3),
        (spaces.MultiDiscrete([2, 2]), np.array([2, 1])),
        (spaces.Box(0, 1, (2,)), np.zeros(3)),
        (NESTED, {"a": [7], "b": (4, [1, 0])}),
        (NESTED, {"a": [7]}),
    ],
)
def test_an_observation_outside_its_space_is_named(space, observation):
    with pytest.raises(ValueError, match=r"Scripted.* does not fit its observation_space"):
        from_gymnasium(Scripted(space, observation)).reset()


@pytest.mark.parametrize(
    ("start", "spread", "is_lost"),
    [(1.7e9, 600, True), (-1e6, 0.01, True), (0, 1e-60, True), (3e9, 1e8, False), (1.7e9, 0, False), (1, 1e-9, False)],
)
def test_a_number_that_float32_would_wipe_out_is_refused(start, spread, is_lost):
    inner = Scripted(spaces.Box(-np.inf, np.inf, (2,), np.float64))
    env = from_gymnasium(inner)
    with pytest.raises(ValueError, match=r"number 1 .* float32") if is_lost else nullcontext():
        for inner.observation in [0, start] + [1, spread] * np.random.default_rng(0).random((200, 2)):
            env.step(0)


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: gymnasium.wrappers.TimeLimit(env, 9)])
def test_old_gym_s_answers_are_told_so(wrap):
    inner = Scripted()
    inner.step = lambda action: (0, 1.0, False, {})
    (env := from_gymnasium(wrap(inner))).reset()
    with pytest.raises(ValueError, match="four values, as in old Gym"):
        env.step(0)
    inner.reset = lambda **_: np.zeros(2)
    with pytest.raises(ValueError, match="no info, as in old Gym"):
        env.reset()


@pytest.mark.parametrize("source", ["observation", "method"])
def test_a_mask_may_come_outside_info(source):
    mask = np.int8([0, 1])
    inner = Scripted(spaces.Dict(action_mask=spaces.MultiBinary(2)), {"action_mask": mask})
    if source == "method":
        inner = Scripted(observation=1)
        inner.action_masks = lambda: mask
    env = from_gymnasium(gymnasium.wrappers.TimeLimit(inner, 1))
    for timestep in env.reset(), env.step(1):
        assert (timestep.action_mask.tolist(), timestep.observation.tolist()) == ([False, True], [0, 1])

import bsuite
import numpy as np
import pytest
from bsuite import sweep
from bsuite.utils import datasets

from ensembayes.envs import load

EXPERIMENTS = sorted({bsuite_id.partition("/")[0] for bsuite_id in sweep.SWEEP})


@pytest.fixture(autouse=True)
def _made_up_mnist(monkeypatch):
    rng = np.random.default_rng(0)
    data = rng.integers(100, size=(50, 28, 28), dtype=np.int8), rng.integers(10, size=50, dtype=np.uint8)
    monkeypatch.setattr(datasets, "load_mnist", lambda: (data, data))


def trace(env, steps=150):
    """What an agent would see under one fixed sequence of actions."""
    timesteps = [env.reset()]
    for action in np.random.default_rng(0).integers(env.action_spec().num_values, size=steps):
        timesteps.append(env.reset() if timesteps[-1].last() else env.step(int(action)))
    return [(timestep.reward, timestep.discount, timestep.observation.tobytes()) for timestep in timesteps]


def test_every_id_loads_with_its_published_settings():
    assert len(sweep.SWEEP) == 468
    for bsuite_id in sweep.SWEEP:
        env = load(bsuite_id, seed=3)
        published = {key: value for key, value in sweep.SETTINGS[bsuite_id].items() if key != "seed"}
        assert published.items() <= env.settings.items()
        assert (env.bsuite_id, env.bsuite_num_episodes) == (bsuite_id, sweep.EPISODES[bsuite_id])
        assert env.reset().observation.shape == env.observation_spec().shape


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_the_seed_fixes_all_randomness(experiment):
    first, again, other = (trace(load(f"{experiment}/1", seed=seed)) for seed in (1, 1, 2))
    assert first == again
    deterministic = experiment in ("bandit", "bandit_scale", "deep_sea", "discounting_chain")
    assert (first == other) == deterministic


@pytest.mark.parametrize("bsuite_id", ["deep_sea/3", "bandit/7", "discounting_chain/2"])
def test_a_deterministic_id_is_bsuites_own_task(bsuite_id):
    assert trace(load(bsuite_id, seed=5)) == trace(bsuite.load_from_id(bsuite_id))


def test_arguments_override_an_id_and_a_changed_task_loses_the_id():
    assert load("deep_sea/0", args={"mapping_seed": 7}).bsuite_id == "deep_sea/0"
    env = load("deep_sea/0", args={"size": 5})
    assert (env.bsuite_id, env.observation_spec().shape) == (None, (5, 5))


def test_an_experiment_takes_its_mapping_from_the_seed():
    assert trace(load("deep_sea", seed=1, args={"size": 8})) != trace(load("deep_sea", seed=2, args={"size": 8}))


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("deepsea/5", {}, "did you mean deep_sea/5"),
        ("Catch/0", {}, "did you mean catch/0"),
        ("deep_sea/21", {}, "did you mean deep_sea/20"),
        ("zzzz", {}, "use a bsuite id"),
        ("deep_sea", {}, "needs the argument size"),
        ("deep_sea", {"sise": 3}, "no argument 'sise'"),
        ("deep_sea", {"size": 10**6}, "size must be a whole number from 1 to 1000"),
        ("catch_noise/0", {"noise_scale": "much"}, "noise_scale must be a finite number"),
    ],
)
def test_a_mistake_is_named(name, args, message):
    with pytest.raises(ValueError, match=message):
        load(name, args=args)

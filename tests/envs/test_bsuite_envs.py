import bsuite
import pytest
from bsuite import sweep

from ensembayes.envs import load
from ensembayes.envs.loading import check

EXPERIMENTS = sorted({bsuite_id.partition("/")[0] for bsuite_id in sweep.SWEEP})


def test_every_id_loads_with_its_published_settings(data_dir):
    assert len(sweep.SWEEP) == 468
    for bsuite_id in sweep.SWEEP:
        env = load(bsuite_id, seed=3, data_dir=data_dir)
        published = {key: value for key, value in sweep.SETTINGS[bsuite_id].items() if key != "seed"}
        assert published.items() <= env.settings.items()
        assert (env.bsuite_id, env.bsuite_num_episodes) == (bsuite_id, sweep.EPISODES[bsuite_id])
        assert (env.experiment, env.default_episodes) == (bsuite_id.partition("/")[0], env.bsuite_num_episodes)
        assert env.reset().observation.shape == env.observation_spec().shape


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_the_seed_fixes_all_randomness(experiment, trace, data_dir):
    first, again, other = (trace(load(f"{experiment}/1", seed=seed, data_dir=data_dir)) for seed in (1, 1, 2))
    assert first == again
    deterministic = experiment in ("bandit", "bandit_scale", "deep_sea", "discounting_chain")
    assert (first == other) == deterministic


@pytest.mark.parametrize("bsuite_id", ["deep_sea/3", "bandit/7", "discounting_chain/2"])
def test_a_deterministic_id_is_bsuites_own_task(bsuite_id, trace):
    assert trace(load(bsuite_id, seed=5)) == trace(bsuite.load_from_id(bsuite_id))


def test_arguments_override_an_id_and_a_changed_task_loses_the_id():
    assert load("deep_sea/0", args={"mapping_seed": 7}).bsuite_id == "deep_sea/0"
    env = load("deep_sea/0", args={"size": 5})
    assert (env.bsuite_id, env.observation_spec().shape) == (None, (5, 5))


def test_an_experiment_takes_its_mapping_from_the_seed(trace):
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
        ("mnist/0", {"fraction": 1.5}, "fraction must be above 0 and at most 1"),
    ],
)
@pytest.mark.parametrize("function", [load, check])
def test_a_mistake_is_named(function, name, args, message):
    with pytest.raises(ValueError, match=message):
        function(name, args=args)


@pytest.mark.parametrize("function", [load, check])
@pytest.mark.parametrize("name", ["catch/3", "CartPole-v1"])
@pytest.mark.parametrize("seed", [-1, 2**32, 0.5, None])
def test_a_bad_seed_is_named(function, name, seed):
    with pytest.raises(ValueError, match="seed must be a whole number from 0"):
        function(name, seed=seed)


def test_checking_builds_no_task(monkeypatch):
    monkeypatch.delattr("ensembayes.envs.loading.BsuiteEnvironment")
    assert [check(bsuite_id, seed=1) for bsuite_id in sweep.SWEEP] == [None] * 468


def test_repeated_ids_and_seeds_all_differ(trace):
    traces = {tuple(trace(load(f"catch/{index}", seed=seed))) for index in range(20) for seed in range(3)}
    assert len(traces) == 60


def test_only_later_ids_derive_their_seed():
    assert load("catch", seed=7).settings == load("catch/0", seed=7).settings == {"seed": 7}
    assert load("catch/5", seed=7, args={"seed": 2}).settings == {"seed": 2}
    # Saved runs depend on this number.
    assert load("deep_sea/3").settings == {"seed": 2613022947, "mapping_seed": 42, "size": 16}


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_rewinding_and_replaying_restores_the_counters(experiment, trace, data_dir):
    env = load(f"{experiment}/1", seed=1, data_dir=data_dir)
    at_start, steps, at_end = env.bsuite_info(), trace(env), env.bsuite_info()
    env.rewind()
    assert (env.bsuite_info(), trace(env), env.bsuite_info()) == (at_start, steps, at_end)

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ensembayes.experiments.classification.presets import PRESETS
from ensembayes.experiments.classification.settings import Schedule, settings_from


def schedule(examples, preset=None, **settings):
    return Schedule.of(settings_from(settings, preset).resolved(examples), examples)


def test_the_mnist_preset_in_steps():
    plan = schedule(60_000, "fnn-mnist")
    assert list(plan.sampled_steps) == list(range(700, 60_001, 100))
    assert [plan.step_size(step) for step in (1, 12_000, 12_001, 60_000)] == [1e-3, 1e-3, 5e-4, 1e-3 / 16]


def test_optimisers_keep_their_last_weights_and_plain_methods_their_own_step():
    plan = schedule(60_000, "fnn-mnist", method="sgd")
    assert (list(plan.sampled_steps), plan.step_size(1)) == ([60_000], 0.1)


def test_all_14_presets_adapt_to_a_short_run():
    assert len(PRESETS) == 14
    for name in PRESETS:
        plan = schedule(10_000, name, epochs=2)
        assert len(plan.sampled_steps) >= 10
        assert plan.step_size(plan.steps) >= plan.step_size(1) / 16


@given(st.integers(2, 10**7), st.none() | st.integers(1, 1000))
def test_defaults_adapt_to_any_length_of_run(examples, epochs):
    plan = schedule(examples, epochs=epochs)
    assert plan.sampled_steps[-1] == plan.steps
    assert min(10, plan.steps // 4) <= len(plan.sampled_steps) <= 45
    assert plan.sampled_steps[0] >= plan.steps // 3
    assert plan.step_size(min(plan.steps, 150)) == plan.step_size(1) <= 16 * plan.step_size(plan.steps)


@given(st.integers(2, 500), st.integers(2, 600))
def test_no_batch_has_a_lone_example(examples, batch_size):
    assert examples // schedule(examples, batch_size=batch_size).steps_per_epoch >= 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epochs": 2.5}, "--epochs must be a whole number"),
        ({"step_size": float("nan")}, "--step-size must be a positive number"),
        ({"temperature": "hot"}, "--temperature must be auto or 1/N or"),
        ({"hidden_sizes": [3, 0]}, "--hidden-sizes must be"),
        ({"lr": 0.1}, "'lr' is not a setting"),
        ({"epochs": 5, "burn_in": 5}, "lower --burn-in"),
        ({"preset": "mnist"}, "--preset must be one of fnn-mnist"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        schedule(100, **settings)

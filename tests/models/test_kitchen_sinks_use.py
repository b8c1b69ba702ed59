"""The kitchen sinks' files, and what they say of a user's mistakes."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from ensembayes.models import KitchenSinks

FIXTURES = Path(__file__).parents[1] / "fixtures"
X = np.array([0.0, 1.0, 2.0])
Y = np.array([0.5, 1.5, 1.0])


def product(latents):
    return latents.prod(-1)


def fitted(frequencies, covariance, **more):
    options = {"num_frequencies": frequencies, "covariance": covariance, "prior_mean": 1, "learn": False}
    options |= {"length_scale": 1, "noise_sd": 0.2}
    return KitchenSinks(product, 2, **options | more).fit(X, Y, progress=False)


@pytest.fixture(scope="module")
def models():
    return {
        "primal": fitted(1, "factorised"),
        "dual": fitted(3, "factorised"),
        "joint": fitted(None, "joint", correct=False),
        "sampled": fitted(None, "joint", noise_sd=0.6, noise_shape=6, learn="noise_sd"),
    }


@pytest.mark.parametrize("name", ["primal", "dual", "joint", "sampled"])
def test_a_saved_fit_predicts_the_same(tmp_path, models, name):
    model, path = models[name], tmp_path / "fit.safetensors"
    model.save(path)
    loaded = KitchenSinks.load(path, product)
    torch.testing.assert_close(loaded.predict(X + 0.5, draws=6), model.predict(X + 0.5, draws=6))
    torch.testing.assert_close(loaded.sample_latent(X, draws=3), model.sample_latent(X, draws=3))
    assert (loaded.log_evidence, loaded.converged) == (model.log_evidence, True)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        loaded.save(path)
    with pytest.raises(ValueError, match=r"pass it to KitchenSinks\.load"):
        KitchenSinks.load(path).predict(X)


@pytest.mark.parametrize(("name", "frequencies"), [("primal", 1), ("dual", 3)])
def test_files_of_version_1_still_load(name, frequencies):
    loaded = KitchenSinks.load(FIXTURES / "kitchen_sinks_v1" / f"{name}.safetensors")
    expected = fitted(frequencies, "factorised").predict_latent(X + 0.5)
    torch.testing.assert_close(loaded.predict_latent(X + 0.5), expected, atol=0.01, rtol=0.01)
    draws = loaded.sample_latent(X + 0.5, draws=4000)
    torch.testing.assert_close(draws.var(0), expected[1], atol=0, rtol=4 * (2 / 4000) ** 0.5)


@pytest.mark.parametrize("name", ["primal", "dual", "joint", "sampled"])
def test_a_seed_fixes_the_functions_that_are_drawn(models, name):
    model, x, state = models[name], np.linspace(0, 2, 5000), torch.get_rng_state()
    draws = model.sample_latent(x, draws=3, seed=1)
    assert draws.shape == (3, 5000, 2)
    torch.testing.assert_close(model.sample_latent(x[-2:], draws=3, seed=1), draws[:, -2:])
    assert not torch.allclose(model.sample_latent(x[-2:], draws=3, seed=2), draws[:, -2:])
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("options", "message"),
    [({"draws": 0}, "draws must be"), ({"draws": 10**9}, "lower draws"), ({"seed": 0.5}, "seed must be")],
)
def test_impossible_draws_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fitted(1, "factorised").sample_latent(X, **options)


def plane(rows=40):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (rows, 2))
    return x, np.c_[np.sin(x[:, 0]) + x[:, 1] ** 2 / 3, np.cos(x[:, 1])] + 0.1 * rng.normal(size=(rows, 2))


@pytest.mark.parametrize("method", ["eks", "uks"])
def test_a_fit_is_the_same_in_other_units_and_offsets(method):
    x, y = plane()
    mean, variance = KitchenSinks(lambda f: f, 2, method).fit(x, y).predict_latent(x + 0.3)
    other_x, scale, offset = np.c_[1e5 * x[:, 0] + 1.7e9, -1e-4 * x[:, 1], np.full(40, 0.1)], [1e-5, 3e4], [1, -1e7]
    model = KitchenSinks(lambda f: f, 2, method).fit(other_x, y * scale + offset)
    again = KitchenSinks(lambda f: f, 2, method, **model.hyperparameters, learn=False).fit(other_x, y * scale + offset)
    new = other_x + np.array([0.3e5, -0.3e-4, 0])
    other_mean, other_variance = (part.numpy() for part in model.predict_latent(new))
    assert (abs((other_mean - offset) / scale - mean.numpy()) < 0.05 * variance.sqrt().numpy()).all()
    np.testing.assert_allclose(other_variance / np.square(scale), variance, rtol=0.1)
    assert (abs(again.predict_latent(new)[0].numpy() - other_mean) < np.sqrt(other_variance)).all()


def test_the_units_of_a_nonlinear_models_outputs_do_not_matter():
    x, y = plane()
    plain = KitchenSinks(torch.exp, correct=False).fit(x, np.exp(y[:, 0]))
    other = KitchenSinks(lambda f: 1e6 * f.exp() - 5e8, correct=False).fit(x, 1e6 * np.exp(y[:, 0]) - 5e8)
    torch.testing.assert_close(other.predict_latent(x), plain.predict_latent(x), atol=1e-4, rtol=1e-2)


def test_a_fit_is_the_same_however_its_arrays_are_held():
    x, y = plane(12)
    y[3, 1], buffers = np.nan, [np.empty((12, 2)), torch.empty(12, 2, dtype=torch.float64)]

    def answers(forward, x=x, y=y):
        model = KitchenSinks(forward, 2, "uks", noise_sd=0.1, learn=False).fit(x, y)
        return *model.predict_latent(x), *model.predict(x, draws=6)

    expected = answers(lambda f: 2 * f)
    for forward in (
        lambda f: np.multiply(f.numpy(), 2, out=buffers[0]),
        lambda f: buffers[1].copy_(2 * f),
        lambda f: f.mul_(2),
        lambda f: (2 * f.numpy()[::-1].copy())[::-1],
        lambda f: pd.DataFrame(2 * f.numpy()),
    ):
        torch.testing.assert_close(answers(forward), expected)
    for held in np.ma.masked_equal(np.nan_to_num(y, nan=-999), -999), pd.DataFrame(y).convert_dtypes(), y.tolist():
        torch.testing.assert_close(answers(lambda f: 2 * f, np.asfortranarray(x), held), expected)


def test_a_dataframes_columns_go_by_name_even_from_a_file(tmp_path):
    x, y = plane()
    frame = pd.DataFrame(x, columns=["east", "north"])
    model = KitchenSinks(lambda f: f).fit(frame, y[:, 0])
    model.save(tmp_path / "fit.safetensors")
    shuffled = frame.assign(site="a")[["site", "north", "east"]]
    for each in model, KitchenSinks.load(tmp_path / "fit.safetensors"):
        torch.testing.assert_close(each.predict_latent(shuffled), model.predict_latent(x))
        with pytest.raises(ValueError, match="no column 'north'"):
            each.predict_latent(frame.rename(columns={"north": "n"}))


def test_another_kind_of_file_is_refused():
    with pytest.raises(ValueError, match="not a kitchen sinks fit"):
        KitchenSinks.load(FIXTURES / "posterior_v1.safetensors")


@pytest.mark.parametrize(
    ("forward", "method", "message"),
    [
        (lambda f: f.repeat(1, 2), "eks", r"must give shape \[3, 1\].*but gave \[3, 2\]"),
        (lambda f: f.sum(), "uks", r"must give shape \[3, 1\]"),
        (torch.log, "eks", r"is NaN or infinite at the latents \(0\), in row 0"),
        (torch.sqrt, "eks", "has a gradient that is NaN or infinite"),
        (torch.sqrt, "uks", r"is NaN or infinite at the latents \(-1.225\)"),
        (lambda f: np.exp(f.numpy()), "eks", 'use method="uks"'),
        (lambda f: f.detach(), "eks", 'use method="uks"'),
        (lambda f: f @ torch.ones(1, 1), "eks", r"call \.double\(\)"),
        (lambda f: f.cumsum(0), "eks", "that row's latents alone"),
        (lambda f: f + torch.rand_like(f), "uks", "that row's latents alone"),
    ],
)
def test_a_faulty_forward_model_is_named(forward, method, message):
    with pytest.raises(ValueError, match=message):
        KitchenSinks(forward, method=method).fit(X, Y)


def test_an_error_in_the_forward_model_says_what_it_was_given():
    with pytest.raises(ValueError, match="fails on 1 latents"):
        KitchenSinks(lambda f: f[:, 1]).fit(X, Y)


@pytest.mark.parametrize(
    ("options", "x", "y", "message"),
    [
        ({"method": "mcmc"}, X, Y, "method must be one of eks, uks"),
        ({"learn": ["noise"]}, X, Y, "learn must be one of"),
        ({"noise_sd": 0}, X, Y, "noise_sd must be positive"),
        ({"prior_mean": [1, 2]}, X, Y, "one for each latent; it has 2"),
        ({}, X, Y[:2], "x has 3 rows, but y has 2"),
        ({}, [0, np.nan, 1], Y, "x is not finite in row 1"),
        ({}, X, [0, 1, np.inf], "y is not finite in row 2"),
        ({}, X, [np.nan] * 3, "every observation is missing"),
        ({}, [], [], "not be empty"),
        ({"num_frequencies": 10**12}, X, Y, "past the limit"),
        ({"num_latents": 10**5}, X, Y, "past the limit"),
        ({"noise_shape": 0.5}, X, Y, "at least 1"),
        ({"noise_shape": 6}, X, Y, "give its mode as noise_sd"),
        ({}, pd.DataFrame({"a": X, "site": list("abc")}), Y, "column 'site' must be real numbers"),
        ({}, pd.date_range("2020", periods=3), Y, "must be real numbers"),
        ({}, pd.DataFrame(np.c_[X, X], columns=["a", "a"]), Y, "two columns are named 'a'"),
        ({"num_latents": 60, "num_frequencies": 100}, np.zeros(10_001), np.zeros(10_001), "at most 83 frequencies"),
    ],
)
def test_bad_input_is_named(options, x, y, message):
    with pytest.raises(ValueError, match=message):
        KitchenSinks(torch.exp, **options).fit(x, y)


def test_prediction_needs_a_fit_with_the_same_columns():
    with pytest.raises(ValueError, match="not fitted"):
        KitchenSinks(torch.exp).predict_latent(X)
    with pytest.raises(ValueError, match="must have 1 columns"):
        fitted(1, "factorised").predict_latent(np.zeros((3, 2)))


@pytest.mark.parametrize(
    ("forward", "options", "reason"),
    [(torch.exp, {"max_steps": 1}, "still moving after 1"), (torch.square, {}, "flat in latent 0")],
)
def test_a_fit_that_does_not_converge_says_so(forward, options, reason):
    with pytest.warns(RuntimeWarning, match=f"has not converged: .*{reason}"):
        model = KitchenSinks(forward, learn=False, correct=False, **options).fit(X, 10 * Y)
    assert not model.converged

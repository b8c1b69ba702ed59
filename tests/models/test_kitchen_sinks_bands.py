"""The kitchen sinks' bands against the exact Gaussian process and quadrature, and the published method's warnings."""

import re
from itertools import product

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.special import softmax
from scipy.stats import norm

from ensembayes.models import KitchenSinks

pytestmark = pytest.mark.filterwarnings("error")

X = np.linspace(0, 6, 30)


def linear(matrix):
    return lambda latents: latents @ torch.tensor(matrix, dtype=torch.float64).T


def kernel(length_scale):
    return np.exp(-(((X[:, None] - X) / length_scale) ** 2) / 2)


def stated_coverage(caught):
    (warning,) = caught
    return int(re.search(r"about (\d+)%", str(warning.message))[1]) / 100


@pytest.mark.parametrize("sds", [[1, 1], [3e3, 2e-3, 1]], ids=["two latents", "three, in other units"])
def test_default_bands_are_the_exact_ones_and_factorised_ones_say_what_they_hold(sds):
    sds = np.array(sds, float)
    matrix = np.array([[1, 0.8, 0.3], [0.6, 1, -0.5]])[:, : len(sds)] / sds
    prior, design = np.kron(kernel(1), np.diag(sds**2)), np.kron(np.eye(30), matrix)
    gain = np.linalg.solve(design @ prior @ design.T + 0.09 * np.eye(60), design @ prior).T
    exact = (prior - gain @ design @ prior).diagonal().reshape(30, -1)
    options = {"length_scale": 1, "prior_variance": sds**2, "noise_sd": 0.3, "learn": False}

    def coverage(**more):
        model = KitchenSinks(linear(matrix), len(sds), **options, **more).fit(X, np.zeros((30, 2)))
        return (2 * norm.cdf(1.96 * np.sqrt(model.predict_latent(X)[1].numpy() / exact)) - 1).mean(0)

    np.testing.assert_allclose(coverage(), 0.95, atol=1e-4)
    with pytest.warns(RuntimeWarning, match='use covariance="joint"') as caught:
        factorised = coverage(covariance="factorised", num_frequencies=1000)
    assert stated_coverage(caught) == pytest.approx(factorised.min(), abs=0.03)


@pytest.mark.parametrize(("unit", "batch"), [(1, 96), (1e4, 7)])
def test_too_few_features_say_what_the_bands_hold(unit, batch, monkeypatch):
    monkeypatch.setattr("ensembayes.models.kitchen_sinks.band_checks._VALUES_IN_A_BATCH", 256 * batch)
    options = {"length_scale": 0.3 * unit, "prior_variance": unit**2, "noise_sd": 0.2 * unit, "learn": False}
    with pytest.warns(RuntimeWarning, match="raise num_frequencies") as caught:
        model = KitchenSinks(lambda f: f, num_frequencies=6, **options).fit(unit * X, 0 * X)
    phases = X[:, None] / 0.3 @ model._fit.components[0].basis.frequencies.numpy().T
    rough = np.cos(phases[:, None] - phases).mean(-1)
    smoother = np.linalg.solve(rough + 0.04 * np.eye(30), rough)
    missed = np.eye(30) - smoother
    errors = (missed @ kernel(0.3) @ missed.T + 0.04 * smoother @ smoother).diagonal()
    coverage = 2 * norm.cdf(1.96 * np.sqrt(0.04 * smoother.diagonal() / errors)) - 1
    assert stated_coverage(caught) == pytest.approx(coverage.mean(), abs=0.07)
    KitchenSinks(lambda f: f, num_frequencies=500, **options).fit(unit * X, 0 * X)


def exact_process(x, y, new, length_scale, noise_sd, variance=1.0):
    """The mean and covariance at `new`, and the log evidence."""
    points = np.concatenate([x, new]).reshape(len(x) + len(new), -1) / length_scale
    prior, n = variance * np.exp(-cdist(points, points, "sqeuclidean") / 2), len(x)
    seen = prior[:n, :n] + noise_sd**2 * np.eye(n)
    gain = np.linalg.solve(seen, prior[:n, n:]).T
    evidence = -(y @ np.linalg.solve(seen, y) + np.linalg.slogdet(seen)[1] + n * np.log(2 * np.pi)) / 2
    return gain @ y, prior[n:, n:] - gain @ prior[:n, n:], evidence


@pytest.mark.parametrize(
    ("rows", "columns", "length_scale", "noise_sd"),
    [(40, 1, 0.2, 1e-3), (700, 1, 0.006, 0.1), (700, 2, 0.3, 0.05), (150, 8, 0.7, 0.01)],
    ids=["little noise", "a long line", "a plane", "many columns"],
)
def test_the_features_that_the_data_choose_give_the_exact_process(rows, columns, length_scale, noise_sd):
    rng = np.random.default_rng(0)
    x, new = rng.random((rows, columns)), rng.uniform(-0.3, 1.3, (12, columns))
    y = np.sin(x.sum(-1) / length_scale) + noise_sd * rng.normal(size=rows)
    mean, covariance, _ = exact_process(x, y, new, length_scale, noise_sd)
    model = KitchenSinks(lambda f: f, length_scale=length_scale, noise_sd=noise_sd, learn=False).fit(x, y)
    found, variance = (part[:, 0].numpy() for part in model.predict_latent(new))
    assert (abs(found - mean) < 0.2 * np.sqrt(variance)).all()
    np.testing.assert_allclose(variance, covariance.diagonal(), rtol=0.1)
    draws, sds = model.sample_latent(new, draws=2000)[..., 0].numpy(), np.sqrt(covariance.diagonal())
    assert (abs(np.cov(draws.T) - covariance) < (0.1 + 4 * np.sqrt(2 / 2000)) * sds * sds[:, None]).all()
    np.testing.assert_allclose(model.predict(new)[1][:, 0], variance, rtol=4 * np.sqrt(2 / 500))


def test_at_the_limit_of_features_the_bands_still_hold_and_the_fit_says_so(monkeypatch):
    monkeypatch.setattr("ensembayes.models.kitchen_sinks.limits._MOST_CHOSEN", 100)
    rng, x = np.random.default_rng(0), np.arange(800) / 2
    truth = np.linalg.cholesky(np.exp(-((x[:, None] - x) ** 2) / 2) + 1e-9 * np.eye(800)) @ rng.normal(size=800)
    with pytest.warns(RuntimeWarning, match="wider than they need be"):
        model = KitchenSinks(lambda f: f, length_scale=1, noise_sd=0.2, learn=False).fit(x, rng.normal(truth, 0.2))
    mean, variance = (part[:, 0].numpy() for part in model.predict_latent(x + 1e-9))
    assert np.mean(abs(mean - truth) < 1.96 * np.sqrt(variance)) > 0.95 - 4 * np.sqrt(0.05 * 0.95 / 300)


def transmission(latents):
    return (-latents.exp()).exp()


def fussy_black_box(latents):
    if latents.abs().max() > 7:
        raise ValueError("out of range")
    return np.exp(-np.exp(latents.numpy()))


@pytest.mark.parametrize(
    ("method", "forward"), [("eks", transmission), pytest.param("uks", fussy_black_box, marks=pytest.mark.slow)]
)
def test_through_a_map_that_saturates_the_posterior_is_that_of_quadrature(method, forward):
    """The sites are too far apart to inform each other."""
    x, y, grid = 100.0 * np.arange(5), np.array([0.0, 0.02, 0.4, 0.9, 1.0]), torch.linspace(-7, 7, 4001).double()
    weights = (-grid.square() / 2 - (torch.tensor(y)[:, None] - transmission(grid)).square() / 0.005).softmax(-1)
    options = {"method": method, "length_scale": 1, "noise_sd": 0.05, "learn": False}
    model = KitchenSinks(forward, **options).fit(x, y, progress=False)
    for found, values in (model.predict_latent(x), grid), (model.predict(x), transmission(grid)):
        mean = weights @ values
        variance, fourth = ((weights * (values - mean[:, None]) ** power).sum(-1) for power in (2, 4))
        assert ((found[0][:, 0] - mean).abs() < 4 * (variance / 200).sqrt()).all()
        assert ((found[1][:, 0] - variance).abs() < 4 * ((fourth - variance**2) / 200).sqrt()).all()
    torch.testing.assert_close(
        model.sample_latent(x, draws=1024).mean(0), model.predict_latent(x)[0], atol=1e-4, rtol=0
    )
    linearised, mean = KitchenSinks(forward, correct=False, **options).fit(x, y).predict_latent(x), weights @ grid
    assert (
        (weights @ grid.square() - 2 * mean * linearised[0][:, 0] + linearised[0][:, 0] ** 2) / linearised[1][:, 0]
    ).max() > 1.3


def test_doubt_about_the_hyperparameters_widens_the_bands_as_quadrature_does():
    """Two latents are seen only in their sum, so the ratio of their variances stays as uncertain as its prior."""
    y = 5 * np.sin(X) + 0.5 * np.random.default_rng(0).normal(size=30)
    options = {
        "prior_variance": [8, 8],
        "length_scale": 1.5,
        "noise_sd": 0.5,
        "learn": "prior_variance",
        "prior_mean": 0,
    }
    fits = [KitchenSinks(linear([[1, 1]]), 2, correct=each, **options).fit(X, y) for each in (True, False)]
    mode = fits[0].hyperparameters["prior_variance"].numpy()
    logs, densities, means, variances = np.linspace(-6, 6, 31), [], [], []
    for first, second in product(8 * np.exp(logs), repeat=2):
        mean, covariance, evidence = exact_process(X, y, X, 1.5, 0.5, total := first + second)
        densities.append(
            evidence
            + np.log(first**2 / (8 / 30 + first) * second**2 / (8 / 30 + second)) / 2
            - 2 * np.log1p((np.log(first / second) / 1.5) ** 2)
            + norm(np.log(mode), 1.5).logpdf(np.log([first, second])).sum()  # which bounds a flat evidence
        )
        means.append(first / total * mean)
        variances.append(first * second / total + (first / total) ** 2 * covariance.diagonal())
    weights = softmax(densities)
    exact = weights @ (np.array(variances) + np.square(means)) - (weights @ means) ** 2
    found, plain = (fit.predict_latent(X)[1][:, 0].numpy() for fit in fits)
    np.testing.assert_allclose(found, exact, rtol=0.1)
    assert abs(found - exact).mean() < abs(plain - exact).mean() / 2
    assert mode[0] / mode[1] == pytest.approx(1, rel=0.05)


def test_data_without_a_signal_leave_a_band_about_their_level():
    y = 7 + np.random.default_rng(1).normal(size=30)
    with pytest.warns(RuntimeWarning, match="explains almost none"):
        _, variance = (
            KitchenSinks(lambda f: f, length_scale=3, learn=["prior_variance", "noise_sd"]).fit(X, y).predict_latent(X)
        )
    assert (variance > 0.7 * y.var() / 30).all()


def test_variances_that_the_data_do_tell_apart_leave_their_ratio():
    sds = np.array([30, 0.3])
    y = (sds * np.stack([np.sin(2 * X), np.cos(2 * X)], -1)) + 0.1 * np.random.default_rng(0).normal(size=(30, 2))
    options = {"length_scale": 1, "noise_sd": 0.1, "prior_variance": 1, "learn": "prior_variance"}
    first, second = KitchenSinks(lambda f: f, 2, **options).fit(X, y).hyperparameters["prior_variance"]
    assert 1e3 < first / second < 1e5

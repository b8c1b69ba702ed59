"""The kitchen sinks against closed forms, an optimiser and HMC."""

from unittest import mock

import numpy as np
import pytest
import torch
from scipy.linalg import block_diag
from scipy.optimize import least_squares
from scipy.stats import gamma, multivariate_normal

from ensembayes.models import KitchenSinks
from ensembayes.models.kitchen_sinks.linear_gaussian import LinearGaussian
from ensembayes.samplers import sample
from ensembayes.samplers.posteriors.diagnostics import effective_sample_size

pytestmark = pytest.mark.filterwarnings("error:the fit has not converged")

METHODS = ["eks", "uks"]
NEW_INPUTS = np.linspace(-2.5, 2.5, 7)


def features(model, x, length_scale):
    phases = np.reshape(x, (len(x), -1)) / length_scale @ model._fit.components[0].basis.frequencies.numpy().T
    return np.hstack([np.cos(phases), np.sin(phases)]) / np.sqrt(phases.shape[1])


def noisy(function, rows, noise_sd):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, rows)
    clean = np.asarray(function(torch.from_numpy(x)))
    return x, clean + noise_sd * rng.normal(size=clean.shape)


def coupled(latents):
    first, second = latents.unbind(-1)
    return torch.stack([first * second, first + second.square() / 4], -1)


def coupled_data(rows, noise_sd):
    return noisy(lambda x: coupled(torch.stack([3 + x.sin() / 2, 1 + x.cos() / 2], -1)), rows, noise_sd)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("rows", [5, 40], ids=["dual", "primal"])
@pytest.mark.parametrize(("latents", "covariance"), [(1, "factorised"), (2, "joint"), (2, "factorised")])
def test_a_linear_model_is_bayesian_linear_regression(method, rows, latents, covariance):
    rng = np.random.default_rng(1)
    x, y, matrix = rng.normal(size=(rows, 2)), rng.normal(size=(rows, 3)), rng.normal(size=(3, latents))
    y[0, 1] = y[3] = np.nan
    scale, noise_sd = np.array([0.7, 2.0]), np.array([0.2, 0.5, 1.0])
    prior_mean, prior_variance = np.array([1.0, -2.0])[:latents], np.array([0.5, 3.0])[:latents]
    given = {"length_scale": scale, "noise_sd": noise_sd, "prior_mean": prior_mean, "prior_variance": prior_variance}
    options = {"num_frequencies": 10, "covariance": covariance, "learn": False}
    model = KitchenSinks(lambda f: f @ torch.from_numpy(matrix).T + 4, latents, method, **given, **options).fit(x, y)

    seen = ~np.isnan(y).ravel()
    design = np.einsum("pq,nd->npqd", matrix, features(model, x, scale)).reshape(3 * rows, -1)[seen]
    targets, noise = (y - matrix @ prior_mean - 4).ravel()[seen], np.tile(noise_sd**2, rows)[seen]
    prior = np.repeat(prior_variance, 20)
    precision = np.diag(1 / prior) + design.T / noise @ design
    weights = np.linalg.solve(precision, design.T @ (targets / noise))
    evidence = multivariate_normal(cov=design * prior @ design.T + np.diag(noise)).logpdf(targets)
    if latents == 2 and covariance == "factorised":
        blocks = block_diag(precision[:20, :20], precision[20:, 20:])
        evidence -= (np.linalg.slogdet(blocks)[1] - np.linalg.slogdet(precision)[1]) / 2  # the KL to the posterior
        precision = blocks
    new = rng.normal(size=(4, 2))
    readout = np.einsum("qr,nd->nqrd", np.eye(latents), features(model, new, scale)).reshape(4, latents, -1)

    mean, variance = model.predict_latent(new)
    np.testing.assert_allclose(mean, prior_mean + readout @ weights, atol=1e-8)
    np.testing.assert_allclose(variance, (readout @ np.linalg.inv(precision) * readout).sum(-1), rtol=1e-8)
    assert model.log_evidence == pytest.approx(evidence, abs=1e-8)

    count, flat = 4000, readout.reshape(4 * latents, -1)
    exact = flat @ np.linalg.inv(precision) @ flat.T
    draws = (model.sample_latent(new, draws=count) - mean).flatten(1).numpy()
    whitened = np.linalg.solve(np.linalg.cholesky(exact), draws.T)
    assert (abs(whitened.mean(1)) < 4.5 / np.sqrt(count)).all()
    identity = np.eye(len(exact))
    assert (abs(whitened @ whitened.T / count - identity) < 4.5 * np.sqrt((1 + identity) / count)).all()
    # Many rows at once take another route, through the inverse of the precision.
    many = np.tile(new, (12, 1))
    torch.testing.assert_close(model.predict_latent(many)[1][-4:], variance)
    torch.testing.assert_close(model.predict(many, draws=2)[1][-4:], model.predict(new, draws=2)[1])


def test_many_frequencies_give_the_squared_exponential_process():
    count, x = 20_000, np.linspace(-2, 2, 9)
    model = KitchenSinks(lambda f: f, num_frequencies=count, length_scale=0.8, noise_sd=1, learn=False).fit([0], [2])
    # One observation of 2, with as much noise as signal, leaves the kernel itself as the mean.
    np.testing.assert_allclose(model.predict_latent(x)[0][:, 0], np.exp(-((x / 0.8) ** 2) / 2), atol=4 / count**0.5)


LINEARISED = {"learn": False, "correct": False}
COUPLED = {"num_frequencies": 4, "length_scale": 1.5, "prior_mean": [3, 1], "prior_variance": 0.25} | LINEARISED


def coupled_residuals(model, x, y, noise_sd):
    """A function of whitened weights `[K, 16]`, whose squares sum to twice the negative log posterior."""
    basis, y = torch.from_numpy(features(model, x, 1.5)), torch.from_numpy(y)

    def residuals(weights):
        latents = torch.tensor([3, 1]) + 0.5 * basis @ weights.view(-1, 8, 2)
        return torch.cat([((y - coupled(latents)) / noise_sd).flatten(1), weights], -1)

    return residuals


def test_extended_means_are_the_joint_mode():
    x, y = coupled_data(30, 0.05)
    model = KitchenSinks(coupled, 2, noise_sd=0.05, **COUPLED).fit(x, y)
    residuals = coupled_residuals(model, x, y, 0.05)
    mode = least_squares(lambda weights: residuals(torch.from_numpy(weights)[None])[0], np.zeros(16)).x
    mean, variance = model.predict_latent(NEW_INPUTS)
    expected = [3, 1] + 0.5 * features(model, NEW_INPUTS, 1.5) @ mode.reshape(8, 2)
    assert (abs(mean.numpy() - expected) < 0.02 * variance.sqrt().numpy()).all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("rows", [6, 30], ids=["dual", "primal"])
def test_a_large_fit_reaches_the_same_posterior_with_fewer_factorisations(monkeypatch, method, rows):
    x, y = coupled_data(rows, 0.05)
    y[1, 0] = np.nan

    def fit():
        with mock.patch.object(torch.linalg, "cholesky_ex", wraps=torch.linalg.cholesky_ex) as factorise:
            model = KitchenSinks(coupled, 2, method, noise_sd=0.05, **COUPLED).fit(x, y)
        return *model.predict_latent(NEW_INPUTS), factorise.call_count

    mean, variance, factorisations = fit()
    monkeypatch.setattr("ensembayes.models.kitchen_sinks.gauss_newton._COSTLY_FACTORISATION", 0)
    cheap_mean, cheap_variance, fewer = fit()
    assert ((cheap_mean - mean).abs() < 0.03 * variance.sqrt()).all()
    torch.testing.assert_close(cheap_variance, variance, rtol=0.02, atol=0)
    assert fewer == 1 < factorisations if method == "eks" else fewer <= factorisations


def test_two_coupled_latents_agree_with_hmc():
    x, y = coupled_data(12, 0.3)
    fits = [KitchenSinks(coupled, 2, name, noise_sd=0.3, **COUPLED).fit(x, y) for name in METHODS]
    residuals = coupled_residuals(fits[0], x, y, 0.3)
    # Chains from further apart also find a second mode, which is negligible.
    start = 0.01 * torch.randn(24, 16, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    options = {"method": "hmc", "chains": 24, "burn_in": 50, "draws": 40, "max_leapfrog_steps": 24}
    posterior = sample(lambda w: -residuals(w).square().sum(-1) / 2, start, **options)
    basis = torch.from_numpy(features(fits[0], NEW_INPUTS, 1.5))
    draws = torch.tensor([3, 1]) + 0.5 * basis @ posterior.particles.view(24, 40, 8, 2)
    sd, ess = draws.std((0, 1)), effective_sample_size(draws)
    assert ess.min() > 200
    for fit in fits:
        mean, variance = fit.predict_latent(NEW_INPUTS)
        # Four standard errors, and a tenth of an sd for the linearisation.
        assert ((mean - draws.mean((0, 1))).abs() < sd * (4 / ess.sqrt() + 0.1)).all()
        assert ((variance.sqrt() / sd - 1).abs() < 4 / (2 * ess).sqrt() + 0.1).all()


def test_an_unscented_black_box_ends_where_its_sigma_points_reproduce_it():
    x, y = noisy(lambda x: x.sin().exp(), 15, 0.5)
    options = {"num_frequencies": 5, "length_scale": 1, "noise_sd": 0.5} | LINEARISED
    model = KitchenSinks(lambda f: np.exp(f.numpy()), method="uks", **options).fit(x, y)
    mean, variance = (part.numpy()[:, 0] for part in model.predict_latent(x))
    points = mean[:, None] + np.sqrt(1.5 * variance)[:, None] * [-1, 0, 1]
    slopes, intercepts = np.transpose([np.polyfit(row, np.exp(row), 1) for row in points])
    basis = features(model, x, 1)
    design = slopes[:, None] * basis / 0.5
    covariance = np.linalg.inv(np.eye(10) + design.T @ design)
    np.testing.assert_allclose(mean, basis @ covariance @ design.T @ (y - intercepts) / 0.5, atol=0.005)
    np.testing.assert_allclose(variance, (basis @ covariance * basis).sum(-1), rtol=0.02)


@pytest.mark.parametrize("method", METHODS)
def test_the_line_search_survives_a_step_that_overflows(method):
    options = {"num_frequencies": 3, "noise_sd": 1} | LINEARISED
    model = KitchenSinks(torch.exp, method=method, **options).fit([0], [1e4])
    assert model.predict_latent([0])[0].item() == pytest.approx(np.log(1e4), abs=1e-3)


def test_learning_maximises_the_evidence():
    x, y = noisy(lambda x: 30 * (3 * x).sin(), 60, 2.0)
    model = KitchenSinks(lambda f: f, num_frequencies=20, prior_mean=0, covariance="factorised").fit(x, y)

    def evidence(length_scale, prior_variance, noise_sd):
        basis = features(model, x, length_scale)
        return multivariate_normal(cov=prior_variance * basis @ basis.T + noise_sd**2 * np.eye(60)).logpdf(y)

    learned = np.array([value.item() for value in model.hyperparameters.values()])
    assert model.log_evidence == pytest.approx(evidence(*learned), abs=1e-6)
    for step in [*np.eye(3), *-np.eye(3)]:
        assert evidence(*learned * 1.1**step) < model.log_evidence
    assert learned[2] == pytest.approx(2.0, rel=4 / np.sqrt(2 * 60))


@pytest.mark.parametrize("rows", [2, 9], ids=["dual", "primal"])
def test_the_joint_evidence_has_the_gradient_of_finite_differences(rows):
    rng = np.random.default_rng(0)
    parts = [torch.tensor(rng.normal(size=shape), requires_grad=True) for shape in [(rows, 3), (rows, 2, 2)]]
    assert torch.autograd.gradcheck(lambda *parts: LinearGaussian.of(*parts).half_log_determinant, parts)


@pytest.mark.parametrize("method", METHODS)
def test_only_what_is_asked_for_is_learned(method):
    noise_sd = np.array([0.05, 0.4])
    x, y = coupled_data(150, noise_sd)
    model = KitchenSinks(coupled, 2, method, **COUPLED | {"learn": "noise_sd", "num_frequencies": 15}).fit(x, y)
    np.testing.assert_allclose(model.hyperparameters["noise_sd"], noise_sd, rtol=4 / np.sqrt(2 * 150))
    assert model.hyperparameters["length_scale"].tolist() == [1.5]
    assert model.hyperparameters["prior_variance"].tolist() == [0.25, 0.25]


def test_outputs_through_exp_are_log_normal():
    x, y = noisy(lambda x: x.sin().exp(), 10, 0.3)
    model = KitchenSinks(torch.exp, length_scale=1, prior_variance=0.3, noise_sd=0.3, **LINEARISED).fit(x, y)
    latent_mean, latent_variance = model.predict_latent(NEW_INPUTS)
    exact = torch.distributions.LogNormal(latent_mean, latent_variance.sqrt())
    mean, variance = model.predict(NEW_INPUTS, draws=2000)
    assert ((mean - exact.mean).abs() < 4 * (exact.variance / 1000).sqrt()).all()
    kurtosis = (4 * latent_variance).exp() + 2 * (3 * latent_variance).exp() + 3 * (2 * latent_variance).exp() - 3
    assert ((variance / exact.variance - 1).abs() < 4 * ((kurtosis - 1) / 1000).sqrt()).all()
    torch.testing.assert_close(model.predict(NEW_INPUTS, draws=2000, noise=True)[1], variance + 0.09)


def test_joint_predictions_keep_the_covariance_between_latents():
    model = KitchenSinks(lambda f: f.sum(-1), 2, noise_sd=0.1, learn=False).fit([0], [1])
    assert model.predict([0])[1].item() == pytest.approx(1 / (1 / 2 + 1 / 0.01), rel=4 * np.sqrt(2 / 500))


def test_a_seed_fixes_the_fit_and_the_global_generator_is_left_alone(device):
    x, y = (torch.from_numpy(part).to(device) for part in noisy(torch.sin, 10, 0.1))
    state = torch.get_rng_state()
    fits = [KitchenSinks(lambda f: f, learn=False, seed=seed).fit(x, y) for seed in (1, 1, 2)]
    first, again, other = (fit.predict(x, draws=4)[0] for fit in fits)
    assert first.device == x.device
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("given", [{"prior_mean": 0}, {"prior_mean": 0, "prior_variance": 1}])
@pytest.mark.parametrize(("scale", "offset"), [(1000, 0), (1, 300)])
def test_learning_leaves_a_start_of_the_wrong_size(scale, offset, given):
    x, y = noisy(lambda x: offset + scale * (2 * x).sin(), 100, 0.1 * scale)
    mean, _ = KitchenSinks(lambda f: f, **given).fit(x, y).predict_latent(x)
    assert np.std(mean[:, 0].numpy() - scale * np.sin(2 * x)) < 0.1 * scale


def test_a_gamma_prior_on_the_noise_gives_the_mode_of_its_posterior():
    x, y = noisy(torch.sin, 8, 0.5)
    kernel, sds = np.exp(-((x[:, None] - x) ** 2) / 2), np.linspace(0.05, 1, 400)
    likelihoods = np.array([multivariate_normal(cov=kernel + sd**2 * np.eye(8)).logpdf(y) for sd in sds])
    for shape in 2, 6:
        densities = likelihoods + gamma(shape, scale=0.1 / (shape - 1)).logpdf(sds)
        model = KitchenSinks(lambda f: f, length_scale=1, noise_sd=0.1, noise_shape=shape, learn="noise_sd").fit(x, y)
        assert model.hyperparameters["noise_sd"].item() == pytest.approx(sds[densities.argmax()], rel=0.03)


def test_many_rows_are_learned_from_a_part_though_the_forward_model_sees_them_all(monkeypatch):
    monkeypatch.setattr("ensembayes.models.kitchen_sinks.hyperparameters._FIRST_OBSERVATIONS", 60)
    rng = np.random.default_rng(0)
    x, gains = np.linspace(0, 30, 1000), torch.from_numpy(rng.uniform(1, 2, (1000, 1)))
    y = gains.numpy() * np.sin(x)[:, None] + [0.2, 0.1] * rng.normal(size=(1000, 2))
    y[np.arange(1000) % 50 > 0, 1] = np.nan
    model = KitchenSinks(lambda f: gains * f.expand(-1, 2), correct=False).fit(x, y)
    assert (abs(model.hyperparameters["noise_sd"].numpy() / [0.2, 0.1] - 1) < 4 / np.sqrt([800, 40])).all()
    assert np.std(model.predict_latent(x)[0][:, 0].numpy() - np.sin(x)) < 0.04


@pytest.mark.parametrize("rows", [2, 9], ids=["dual", "primal"])
def test_colouring_is_a_square_root_of_the_covariance(rows):
    rng = np.random.default_rng(0)
    basis, slopes = rng.normal(size=(rows, 3)), rng.normal(size=(rows, 2, 2))
    gaussian, axes = LinearGaussian.of(torch.tensor(basis), torch.tensor(slopes)), torch.eye(6).double().view(6, 2, 3)
    design, root = np.einsum("npq,nd->npqd", slopes, basis).reshape(-1, 6), gaussian.coloured(axes).flatten(1).T
    np.testing.assert_allclose(root @ root.T, np.linalg.inv(np.eye(6) + design.T @ design), atol=1e-12)
    torch.testing.assert_close(gaussian.coloured(axes, transposed=True).flatten(1), root)


def test_a_fit_that_explains_nothing_says_so():
    x, y = np.random.default_rng(0).normal(size=(2, 300))
    with pytest.warns(RuntimeWarning, match="explains almost none"):
        KitchenSinks(lambda f: f, num_frequencies=10, learn=["noise_sd"]).fit(x, y)

"""Without hidden layers the model is a line, whose posterior has a closed form."""

import numpy as np
import pytest
import torch
from scipy import stats

from ensembayes.experiments.regression.architecture import Architecture
from ensembayes.experiments.regression.comparison.problem import Problem
from ensembayes.experiments.regression.comparison.study import fit
from ensembayes.experiments.regression.settings import ComparisonSettings

POINTS = torch.tensor([[-3.0], [0.0], [2.0]])
# Few and noisy data, so that the prior and the likelihood both matter.
LINE = {"hidden_sizes": (), "train_size": 6, "noise_sd": 0.8, "prior_sd": 0.5}


def exact(problem, settings):
    x, y = (part.double().numpy() for part in problem.train)
    design, at = (np.column_stack([values, np.ones(len(values))]) for values in (x, POINTS.numpy()))
    covariance = np.linalg.inv(design.T @ design / settings.noise_sd**2 + np.eye(2) / settings.prior_sd**2)
    mean = covariance @ design.T @ y[:, 0] / settings.noise_sd**2
    return at @ mean, np.sqrt(np.diag(at @ covariance @ at.T))


def fitted_moments(method, settings):
    problem = Problem.draw(settings, 0)
    prediction = fit(method, problem.train, settings, 0).predict(POINTS)
    sd = (prediction.weights @ (prediction.outputs - prediction.mean)[..., 0].square()).sqrt()
    return prediction, prediction.mean.flatten().numpy(), sd.numpy(), *exact(problem, settings)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("prior-ensemble", {"prior_ensemble_steps": 300, "adam_rate": 0.05}),
        ("hmc", {"chains": 100, "draws": 20, "burn_in": 60, "max_leapfrog_steps": 8}),
        ("smc", {}),
        ("smc-paper", {"langevin_rate": 0.05, "langevin_steps": 40, "momentum_decay": 0.8}),
    ],
)
def test_a_line_gets_the_exact_posterior(method, options):
    settings = ComparisonSettings(**LINE, particles=1000, **options)
    _, mean, sd, exact_mean, exact_sd = fitted_moments(method, settings)
    # The members are independent. The samplers' draws are correlated or weighted, so count half as many.
    count = 1000 if method == "prior-ensemble" else 500
    assert (np.abs(mean - exact_mean) < 4 * exact_sd / np.sqrt(count)).all()
    assert (np.abs(sd / exact_sd - 1) < 4 / np.sqrt(2 * count)).all()


def test_a_plain_ensemble_with_the_priors_decay_collapses_on_the_mode():
    settings = ComparisonSettings(**LINE, particles=10, ensemble_steps=500, ensemble_decay=1, adam_rate=0.05)
    prediction, _, _, exact_mean, _ = fitted_moments("ensemble", settings)
    np.testing.assert_allclose(prediction.outputs[..., 0], np.tile(exact_mean, (10, 1)), atol=0.01)


def test_a_plain_ensemble_without_decay_is_least_squares():
    settings = ComparisonSettings(**LINE, particles=3, ensemble_steps=500, adam_rate=0.05)
    prediction = fitted_moments("ensemble", settings)[0]
    x, y = (part.flatten() for part in Problem.draw(settings, 0).train)
    np.testing.assert_allclose(prediction.mean, np.polyval(np.polyfit(x, y, 1), POINTS), atol=0.01)


def test_the_inputs_follow_the_papers_mixture():
    inputs = Problem.draw(ComparisonSettings(train_size=3000), 0).train[0].flatten()
    assert stats.kstest(inputs, lambda x: stats.norm.cdf(x[:, None], [-1, 0, 1], 0.25).mean(1)).pvalue > 1e-3


@pytest.mark.parametrize(("noise", "sd"), [({"noise_sd": 0.25}, 0.25), ({"noise_sd": 0.1, "data_noise_sd": 0.5}, 0.5)])
def test_the_data_are_the_true_function_plus_the_chosen_noise(noise, sd):
    problem = Problem.draw(ComparisonSettings(hidden_sizes=(), train_size=1000, **noise), 0)
    line = np.polyfit(problem.grid.flatten(), problem.truth, 1)
    for x, y in problem.train, problem.test, problem.far_test:
        assert stats.kstest((y.numpy() - np.polyval(line, x)).flatten() / sd, "norm").pvalue > 1e-3


def test_the_far_points_lie_beyond_the_data():
    problem = Problem.draw(ComparisonSettings(), 0)
    x, far = problem.train[0], problem.far_test[0]
    assert ((far < x.min()) | (far > x.max())).all()
    assert problem.inside[((problem.grid >= x.min()) & (problem.grid <= x.max())).flatten()].all()


@pytest.mark.parametrize("method", ["ensemble", "prior-ensemble", "smc-paper"])
def test_no_method_starts_at_the_true_function(method):
    idle = {"adam_rate": 1e-12, "ensemble_steps": 1, "prior_ensemble_steps": 1, "langevin_rate": 1e-12}
    settings = ComparisonSettings(particles=4, noise_sd=1e3, **idle)
    problem = Problem.draw(settings, 0)
    outputs = fit(method, problem.train, settings, 0).predict(problem.grid).outputs[..., 0]
    assert (outputs - problem.truth).abs().amax(1).min() > 0.1


def test_no_scaling_is_the_papers_literal_prior():
    assert Architecture.of(ComparisonSettings(scaling="none")).gains == (1, 1, 1)
    assert Architecture.of(ComparisonSettings()).gains == pytest.approx([1, (2 / 100) ** 0.5, (2 / 10) ** 0.5])

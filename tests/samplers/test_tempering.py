import math
import pickle

import numpy as np
import pytest
import torch
from scipy import stats

from ensembayes.samplers import (
    DivergenceError,
    DivergenceWarning,
    Population,
    StageLimitError,
    SymplecticEuler,
    Target,
    temper,
)


class Tempered(Target):
    """N(0, I) times the likelihood to a power."""

    def __init__(self, likelihood, power):
        self.likelihood, self.power = likelihood, power

    def log_prior(self, particles):
        return -0.5 * particles.square().sum(-1)

    def log_likelihood(self, particles):
        return self.power * self.likelihood(particles)


class LikelihoodPath:
    def __init__(self, likelihood):
        self.likelihood = likelihood

    def target(self, position):
        return Tempered(self.likelihood, position)

    def log_ratio(self, particles, position):
        values = self.likelihood(particles).double()
        return lambda step: step * values


def temper_in_place(log_likelihoods, **options):
    """Particles that never move, each of which is its own log likelihood."""
    population = Population(torch.as_tensor(log_likelihoods, dtype=torch.float64)[:, None].clone())
    path = LikelihoodPath(lambda particles: particles[:, 0])
    return population, temper(population, path, lambda _: torch.zeros(len(population), dtype=torch.bool), **options)


@pytest.mark.slow
@pytest.mark.parametrize("resample_below", [0.5, 1.0])
def test_it_recovers_a_conjugate_regression(platform, resample_below):
    rng, noise_sd, device = np.random.default_rng(0), 0.7, platform["device"]
    x = rng.normal(size=(12, 2)) @ [[1, 0.6], [0, 1]]
    y = x @ [1.0, -0.5] + noise_sd * rng.normal(size=12)
    precision = np.eye(2) + x.T @ x / noise_sd**2
    mean = np.linalg.solve(precision, x.T @ y / noise_sd**2)
    log_evidence = stats.multivariate_normal(cov=x @ x.T + noise_sd**2 * np.eye(12)).logpdf(y)
    inputs, outputs = (torch.tensor(array, dtype=torch.float32, device=device) for array in (x, y))

    def likelihood(particles):
        errors = (particles @ inputs.T - outputs) / noise_sd
        return (-0.5 * errors.square() - math.log(noise_sd * math.sqrt(2 * math.pi))).sum(-1)

    class ByHand(Tempered):
        """Autograd would take most of the test's time."""

        def gradient(self, particles, out):
            out.copy_(self.power / noise_sd**2 * (outputs - particles @ inputs.T) @ inputs - particles)

    path, estimates = LikelihoodPath(likelihood), []
    path.target = lambda position: ByHand(likelihood, position)
    for seed in range(16):
        start = torch.randn(500, 2, generator=torch.Generator().manual_seed(seed))
        population = Population(start.to(device), seed=seed)
        kernel = SymplecticEuler(population, 0.02, momentum_decay=0.8, seed=seed, backend=platform["backend"])
        report = temper(
            population,
            path,
            lambda target, kernel=kernel: kernel.move(target, 25),
            ess_target=0.8,
            resample_below=resample_below,
        )
        assert report.stages[-1].position == 1
        assert all(stage.resampled for stage in report.stages) == (resample_below == 1)
        weights, errors = population.weights.numpy(), population.particles.cpu().numpy() - mean
        covariance = errors.T * weights @ errors
        estimates.append([*weights @ errors, *covariance.ravel(), math.exp(report.log_evidence - log_evidence)])
    expected = [0, 0, *np.linalg.inv(precision).ravel(), 1]
    assert stats.sem(estimates)[-1] < 0.05
    # The standard errors come from 16 runs, so the chance of 4 true ones takes Student's quantile.
    limit = stats.t(len(estimates) - 1).isf(stats.norm.sf(4))
    np.testing.assert_array_less(np.abs(np.mean(estimates, 0) - expected), limit * stats.sem(estimates))


def test_evidence_without_any_resampling_is_the_mean_likelihood():
    values = 2 * torch.randn(200, generator=torch.Generator().manual_seed(0)).double()
    population, report = temper_in_place(values, resample_below=0)
    assert len(report.stages) > 5
    assert report.log_evidence == pytest.approx(values.exp().mean().log().item())
    torch.testing.assert_close(population.weights, values.softmax(0))


@pytest.mark.parametrize("scale", [10, 1e6, 1e15, 1e100])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("ess_target", [0.5, 0.9])
def test_a_stage_leaves_the_target_ess_on_skewed_likelihoods_of_any_size(scale, sign, ess_target):
    values = sign * scale * np.random.default_rng(0).lognormal(size=300)
    options = {"ess_target": ess_target, "resample_below": 0, "max_stages": 1, "on_limit": "flatten"}
    population, _ = temper_in_place(values, **options)
    weights = population.weights.numpy()
    assert 1 / (weights @ weights) == pytest.approx(300 * ess_target, rel=0.01)
    assert weights.argmax() == values.argmax()


def test_the_stage_limit_raises_or_is_reported():
    values = -50 * torch.linspace(0, 1, 100).double()
    with pytest.raises(StageLimitError, match="in 2 stages") as raised:
        temper_in_place(values, max_stages=2)
    error = pickle.loads(pickle.dumps(raised.value))
    assert (str(error), error.max_stages, 0 < error.position < 1) == (str(raised.value), 2, True)
    assert StageLimitError("a message alone").position is None

    population, report = temper_in_place(values, max_stages=2, on_limit="jump", resample_below=0)
    assert (report.hit_stage_limit, len(report.stages)) == (True, 2)
    torch.testing.assert_close(population.weights, values.softmax(0))

    population, report = temper_in_place(values, max_stages=2, on_limit="flatten")
    assert report.hit_stage_limit
    assert math.isnan(report.log_evidence)
    assert population.ess == pytest.approx(81, rel=0.01)

    assert not temper_in_place(values / 1000, max_stages=1)[1].hit_stage_limit


def test_zero_likelihood_counts_in_the_evidence_and_does_not_stall():
    population, report = temper_in_place([0, -math.inf, -math.inf, 0])
    assert report.log_evidence == pytest.approx(math.log(0.5))
    assert not population.particles.any()


def test_a_nan_likelihood_is_replaced_with_a_warning():
    with pytest.warns(DivergenceWarning):
        population, report = temper_in_place([0.0] * 9 + [math.nan])
    assert population.particles.isfinite().all()
    assert report.stages[0].distinct_ancestors == 9
    with pytest.raises(DivergenceError):
        temper_in_place([math.nan] * 3)


def test_a_particle_that_diverges_in_the_last_move_is_replaced_and_separated():
    population, separated = Population(torch.zeros(4, 1)), []

    def move(target):
        population.particles[2] = math.nan
        return population.particles[:, 0].isnan()

    with pytest.warns(DivergenceWarning):
        temper(population, LikelihoodPath(lambda particles: particles[:, 0]), move, separate_clones=separated.extend)
    assert population.particles.isfinite().all()
    assert separated == [2]


def test_a_log_ratio_of_the_wrong_shape_is_named():
    with pytest.raises(ValueError, match=r"shape \[3\], not \[3, 1\]"):
        temper(Population(torch.zeros(3, 1)), LikelihoodPath(lambda particles: particles), None)

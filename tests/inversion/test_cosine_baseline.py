import math

import numpy as np
import pytest
import torch
from scipy import stats

from ensembayes.experiments.inversion.seismic.cosine_baseline import CosineModel, cosine_bumps, sample_baseline
from ensembayes.experiments.inversion.seismic.layers import LayerPrior
from ensembayes.experiments.inversion.seismic.survey import Survey
from ensembayes.experiments.inversion.settings import SeismicSettings

SETTINGS = SeismicSettings(
    prior_depth=(200,), prior_velocity=(2000,), noise_sd=(0.02,), bases=2, chains=32, burn_in=100, draws=60
)
PRIOR = LayerPrior.of(SETTINGS)
SURVEY = Survey(torch.tensor([0, 250, 500, 1000]).double(), torch.tensor([[0.23], [0.24], [math.nan], [0.18]]).double())
BUMPS = np.array([[1, 0], [(2 + 2**0.5) / 4, (2 - 2**0.5) / 4], [0.5, 0.5], [0, 1]])


def log_likelihood(depths, velocities, noise_sd):
    """Of the bumps' weights `[K, 2]` and the noise `[K]`."""
    times = 2 * (depths @ BUMPS.T) / (velocities @ BUMPS.T)
    return np.nansum(stats.norm(times, noise_sd[:, None]).logpdf(SURVEY.times.numpy().T), -1)


def test_bumps_sum_to_one():
    bumps = cosine_bumps(torch.linspace(-3, 17, 50, dtype=torch.float64), 7)
    torch.testing.assert_close(bumps.sum(1), torch.ones(50).double())
    assert bumps.amax(0).min() > 0.98


def test_the_density_is_that_of_the_model():
    points = np.random.default_rng(0).normal(size=(6, 5))
    depths, velocities, noise_sd = (
        200 + 30 * points[:, 0:4:2],
        2000 + 200 * points[:, 1:4:2],
        0.02 * np.exp(points[:, 4]),
    )
    priors = stats.norm.logpdf(points[:, :4]).sum(-1) + stats.gamma(6, scale=0.02 / 5).logpdf(noise_sd)
    expected = log_likelihood(depths, velocities, noise_sd) + priors + np.log(noise_sd)
    found = CosineModel(SURVEY, PRIOR, 2).log_density(torch.from_numpy(points)).numpy()
    np.testing.assert_allclose(found - found[0], expected - expected[0], atol=1e-8)


@pytest.mark.filterwarnings("ignore:the chains have not converged")
def test_hmc_agrees_with_importance_sampling_from_the_prior():
    rng, count = np.random.default_rng(0), 200_000
    depths, velocities = rng.normal(200, 30, (count, 2)), rng.normal(2000, 200, (count, 2))
    weights = np.exp(log_likelihood(depths, velocities, rng.gamma(6, 0.02 / 5, count)))
    latents = np.stack([depths @ BUMPS.T, velocities @ BUMPS.T], -1)
    mean = np.average(latents, 0, weights)
    sd = np.sqrt(np.average((latents - mean) ** 2, 0, weights))

    section, diagnostics = sample_baseline(SURVEY, PRIOR, SETTINGS)
    assert diagnostics["min_ess"] > 300
    error = np.sqrt(1 / diagnostics["min_ess"] + (weights**2).sum() / weights.sum() ** 2)
    assert (abs(section.mean.numpy() - mean) < 4 * error * sd).all()
    np.testing.assert_allclose(section.sd, sd, rtol=4 * error)

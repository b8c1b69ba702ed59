"""Chains that are extended, and an `OnlineSMC` that is saved and restored."""

import math
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import HalfNormal, Normal, Weibull, constraints

from ensembayes.samplers import HMC, GaussianLikelihood, ModuleTarget, OnlineSMC, Posterior, cosine_cycles, sample
from ensembayes.support import FolderError

FIXTURES = Path(__file__).parents[1] / "fixtures"
START, POSITIVE = {"mu": torch.zeros(2), "sigma": 1.0}, {"sigma": constraints.positive}
PRIORS = {"mu": Normal(0.0, 1.0), "sigma": HalfNormal(1.0)}
BATCHES = torch.tensor([[0.3, -0.8], [1.5, 0.4], [0.1, 0.9]])
METHODS = {
    "hmc": {"max_leapfrog_steps": 4},
    "mala": {"step_size": np.float32(0.3)},
    "sgld": {"step_size": torch.tensor([0.01, 0.02]), "schedule": cosine_cycles(7)},
    "psgld": {"step_size": 0.05},
    "sghmc": {"step_size": 0.05, "cycle_length": 7},
}


def log_density(p):
    return -p["mu"].square().sum(-1) - p["sigma"]


def log_likelihood(p, y):
    return -0.5 * ((y - p["mu"][:, None]) / p["sigma"][:, None]).square().sum(-1) - len(y) * p["sigma"].log()


@pytest.mark.parametrize("method", METHODS)
def test_extended_chains_are_the_unbroken_ones(method, tmp_path):
    options = {"constraints": POSITIVE, "method": method, "chains": 2, "burn_in": 36, "thin": 2, **METHODS[method]}
    whole, first = (sample(log_density, START, draws=draws, **options) for draws in (6, 2))
    first.extend(1).save(tmp_path / "first")
    loaded = Posterior.load(tmp_path / "first")
    for longer in (
        first.extend(4),
        first.extend(4, log_density),
        loaded.extend(3, log_density, constraints=POSITIVE, schedule=options.get("schedule")),
    ):
        assert torch.equal(longer.particles, whole.particles)
        torch.testing.assert_close(longer.statistics, whole.statistics, rtol=0, atol=0)


def test_nuts_goes_on_from_a_file_of_version_2_with_its_tuning():
    posterior = Posterior.load(FIXTURES / "posterior_chains_v2.safetensors")
    longer = posterior.extend(3, log_density, constraints=POSITIVE)
    assert posterior.keys() == ["mu", "sigma"]
    np.testing.assert_array_equal(longer.arrays()["sigma"][:, :-3], posterior.arrays()["sigma"])
    assert (longer.statistics["step_size"] == posterior.statistics["step_size"][:, :1]).all()
    assert longer.acceptance > 0.5
    with pytest.raises(ValueError, match="give extend the target"):
        posterior.extend(3)
    with pytest.raises(ValueError, match="same functions, constraints and data"):
        posterior.extend(3, log_density)
    with pytest.raises(ValueError, match="no schedule"):
        posterior.extend(3, log_density, constraints=POSITIVE, schedule=cosine_cycles(3))
    with pytest.raises(ValueError, match="format 1"):
        Posterior.load(FIXTURES / "posterior_v1.safetensors").extend(3, log_density)


def test_a_posterior_still_pickles_whatever_its_density():
    posterior = sample(lambda x: -x.square().sum(-1), torch.zeros(1), draws=2, burn_in=0, step_size=0.5)
    assert torch.equal(pickle.loads(pickle.dumps(posterior)).particles, posterior.particles)


@pytest.mark.parametrize("case", ["priors", "module", "own kernel"])
def test_a_restored_online_smc_goes_on_as_an_unbroken_one(case, tmp_path):
    model, batches, kernel = (PRIORS, log_likelihood), [(batch,) for batch in BATCHES], None
    if case == "module":
        batches = [(batch[:, None], batch.flip(0)) for batch in BATCHES]
        model = (ModuleTarget(nn.Linear(1, 1), batches[2], GaussianLikelihood()),)
    if case == "own kernel":
        kernel = lambda population: HMC(population, max_leapfrog_steps=2)  # noqa: E731
    online = OnlineSMC(*model, particles=150, steps=1, ess_target=0.5, seed=3, kernel=kernel)
    online.update(*batches[0])
    online.save(tmp_path / "online")
    restored = OnlineSMC.load(tmp_path / "online", *model, kernel=kernel)
    assert torch.equal(restored.posterior.particles, online.posterior.particles)
    unbroken, broken = online.update(*batches[1]), restored.update(*batches[1])
    assert torch.equal(broken.particles, unbroken.particles)
    assert (broken.log_evidence, broken.log_evidence_error) == (unbroken.log_evidence, unbroken.log_evidence_error)
    with pytest.raises(FolderError):
        online.save(tmp_path / "online")


def test_a_saved_online_smc_of_version_1_opens_but_not_with_another_model():
    path = FIXTURES / "online_smc_v1.safetensors"
    online = OnlineSMC.load(path, PRIORS, log_likelihood)
    before = online.posterior.log_evidence
    assert online.update(torch.tensor([3.0])).log_evidence < before - 1
    with pytest.raises(ValueError, match="other log densities"):
        OnlineSMC.load(path, PRIORS | {"mu": Normal(0.0, 2.0)}, log_likelihood)
    with pytest.raises(ValueError, match="default kernel"):
        OnlineSMC.load(path, PRIORS, log_likelihood, kernel=HMC)
    with pytest.raises(ValueError, match="not a saved OnlineSMC"):
        OnlineSMC.load(FIXTURES / "posterior_v1.safetensors", PRIORS, log_likelihood)


def test_version_1_keeps_its_own_coordinates_through_another_save(tmp_path):
    """A Weibull's were the logarithms of its values, and are now those of its exponential base."""
    priors = PRIORS | {"sigma": Weibull(2.0, 3.0)}
    online = OnlineSMC.load(FIXTURES / "online_smc_weibull_v1.safetensors", priors, log_likelihood)
    assert online.posterior.mean.tolist() == pytest.approx([-0.1989786, 1.616155], abs=1e-5)
    online.save(tmp_path / "again")
    again = OnlineSMC.load(tmp_path / "again", priors, log_likelihood)
    assert torch.equal(again.posterior.particles, online.posterior.particles)
    assert math.isnan(again.update(BATCHES[1]).log_evidence_error)

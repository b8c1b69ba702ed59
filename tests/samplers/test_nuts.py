import math
import warnings

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch.distributions import Exponential, Normal

from ensembayes.samplers import (
    NUTS,
    DivergenceWarning,
    GaussianLikelihood,
    ModuleTarget,
    Population,
    Target,
    sample,
    smc,
)
from ensembayes.samplers.kernels.exact.fisher_mass import Mass, fitted_mass
from ensembayes.samplers.kernels.exact.trajectory import Trajectories


class Gaussian(Target):
    def __init__(self, mean, root):
        self.mean, self.precision, self.calls = mean, (root.double() @ root.double().T).inverse().to(mean), 0

    def log_prior(self, particles):
        return -0.5 * ((particles - self.mean) @ self.precision * (particles - self.mean)).sum(-1)

    def log_likelihood(self, particles):
        return particles.new_zeros(len(particles))

    def gradient(self, particles, out):
        self.calls += 1
        torch.mm(self.mean - particles, self.precision, out=out)


@pytest.mark.parametrize(("step", "doublings"), [(1.0, 6), (0.3, 6), (0.3, 2)])
def test_a_trajectory_keeps_a_skewed_distribution(step, doublings):
    """The logarithm of a Gamma(2) variable. At a step of 1, the energy's errors are large."""
    random, count = np.random.default_rng(0), 10_000
    x = np.log(random.gamma(2, size=(count, 1)))
    ends = np.tile(x, 2)

    def evaluate():
        return (2 * x - np.exp(x))[:, 0], 2 - np.exp(x)

    mass, left = Mass.diagonal(torch.ones(1).double()), count
    trajectories = Trajectories(x, evaluate, mass, None, np.ones(count), doublings, random)
    for chain in range(count):
        trajectories.start(chain, step)
    while left:
        for chain, draw in trajectories.advance():
            ends[chain, 1], left = draw.state[0, 0], left - 1
    before, after = stats.norm.ppf(stats.gamma(2).cdf(np.exp(ends))).T
    assert np.corrcoef(before, after)[0, 1] < 0.85
    assert abs(after.mean()) < 4 / math.sqrt(count)
    assert abs(after.var() - 1) < 4 * math.sqrt(2 / count)


@pytest.mark.slow
def test_the_default_tunes_itself_to_a_ridge_in_any_units_and_chains_do_not_wait(device):
    scales = torch.tensor([1e-4, 1.0, 1e4])
    root = (scales[:, None] * torch.tensor([[1, 0, 0], [1, 0.02, 0], [-1, 0.5, 0.5]])).to(device)
    target = Gaussian(3 * scales.to(device), root)
    posterior = sample(target, torch.zeros(3, device=device), burn_in=120, draws=5, temperature=2.0)
    target.calls = 0
    posterior = posterior.extend(195)
    whitened = (posterior.particles - target.mean) @ root.inverse().T / math.sqrt(2)
    assert posterior.ess().min() > 400
    assert whitened.mean(0).abs().max() < 4 / math.sqrt(400)
    assert (whitened.T.cov().cpu() - torch.eye(3)).abs().max() < 4 * math.sqrt(2 / 300)
    assert abs(posterior.kinetic_temperature / 2 - 1) < 4 * math.sqrt(2 / (3 * 400))
    steps = posterior.statistics["leapfrog_steps"]
    assert steps.float().mean() < 8
    assert target.calls <= steps[:, 5:].sum(1).max() + 16


def test_the_mass_is_dense_only_where_it_pays():
    def inverse_mass(root, steps):
        normals = torch.randn(steps, 4, len(root), generator=torch.Generator().manual_seed(0), dtype=torch.float64)
        mass = fitted_mass(normals @ root.T, -normals @ root.inverse(), Mass.diagonal(root[0]), 1e4, True, root.dtype)
        found = mass.scale[:, None] * (torch.eye(len(root)) + mass.directions * mass.stretches @ mass.directions.T)
        return found @ found.T, len(mass.stretches)

    root = torch.tensor([[100, 0, 0], [1, 0.01, 0], [0, 3, 2]], dtype=torch.float64)
    torch.testing.assert_close(inverse_mass(root, 6)[0], root @ root.T, rtol=1e-3, atol=1e-3)
    root = torch.logspace(-3, 3, 30, dtype=torch.float64).diag()
    found, rank = inverse_mass(root, 20)
    assert rank == 0
    torch.testing.assert_close(found, root**2)


def test_the_bound_on_steps_is_kept_and_named():
    with pytest.warns(RuntimeWarning, match="raise max_leapfrog_steps, which cut 100%"):
        posterior = sample(
            Gaussian(torch.zeros(9), torch.eye(9)), torch.zeros(9), burn_in=0, draws=8, max_leapfrog_steps=6
        )
    assert (posterior.statistics["leapfrog_steps"] == 3).all()


def test_a_parameter_that_is_stuck_or_has_no_prior_is_warned_of():
    with pytest.warns(RuntimeWarning, match="never moved.*float64"):
        sample(lambda x: -x[:, 0].square(), torch.tensor([0, 1e12]), method="mala", burn_in=0, draws=8)
    mass = Mass.diagonal(torch.ones(1).double())
    for _ in range(20):
        wandering = 100 * mass.scale * torch.arange(10.0).view(10, 1, 1)
        mass = fitted_mass(wandering, 0 * wandering, mass, 1e4, True, torch.float32)
    assert wandering.float().norm().isfinite()


def test_as_a_kernel_it_starts_where_the_population_is():
    population = Population(torch.zeros(3, 2))
    kernel, target = NUTS(population, 1e-3, max_leapfrog_steps=3), Gaussian(torch.zeros(2), torch.eye(2))
    kernel.move(target, 2)
    population.particles += 5
    kernel.move(target, 2)
    assert ((population.particles - 5).abs() < 0.1).all()


@pytest.mark.parametrize(
    ("module", "options", "nuts"),
    [
        (nn.Linear(2, 1), {}, True),
        (nn.Sequential(nn.Linear(2, 3), nn.ReLU(), nn.Linear(3, 1)), {"parameters": ["2"]}, True),
        (nn.Sequential(nn.Linear(2, 3), nn.ReLU(), nn.Linear(3, 1)), {}, False),
    ],
)
def test_nuts_is_the_default_where_the_outputs_are_linear_in_the_weights(module, options, nuts, linear_regression):
    model = linear_regression()
    target = ModuleTarget(module, (model.x, model.y), GaussianLikelihood(), **options)
    short = {"draws": 1, "burn_in": 0, "step_size": 1e-3, "max_leapfrog_steps": 1}
    assert ("leapfrog_steps" in sample(target, **short).statistics) == nuts
    assert "leapfrog_steps" not in sample(target, trajectory_length=1.0, **short).statistics


def above_zero(x):
    """N(0, 1) cut at 0, below which a Cholesky factor fails."""
    torch.linalg.cholesky(x.detach()[..., None])
    return -0.5 * x.square().sum(-1)


@pytest.mark.parametrize("method", ["nuts", "hmc", "mala"])
def test_a_proposal_at_which_the_model_raises_is_rejected_for_that_chain_alone(method):
    def cut(x):
        return (-0.5 * x.square().sum(-1)).where(x[:, 0] > 0, -math.inf)

    options = {"method": method, "burn_in": 0, "draws": 12, "step_size": 0.7}
    options |= {"max_leapfrog_steps": 1} if method == "hmc" else {}
    with pytest.warns(DivergenceWarning, match="model raised, last with .*LinAlgError"):
        raising = sample(above_zero, torch.ones(5, 1), **options)
    with pytest.warns(DivergenceWarning):
        silent = sample(cut, torch.ones(5, 1), **options)
    assert torch.equal(raising.particles, silent.particles)
    assert 0 < raising.divergences == silent.divergences < 50


def test_smc_counts_such_proposals_and_stays_right():
    particles = Exponential(1.0).icdf((torch.arange(60.0)[:, None] + 0.5) / 60)
    with pytest.warns(DivergenceWarning, match="model raises"):
        result = smc(
            lambda x: Exponential(1.0).log_prob(x).sum(-1), lambda x: -x.sum(-1), particles, ess_target=0.5, steps=3
        )
    assert result.divergences > 0
    assert abs(result.mean - 0.5) < 4 * 0.5 / math.sqrt(30)


def test_an_error_that_no_proposal_causes_still_stops():
    with pytest.raises(ValueError, match="scale"):
        sample(lambda x: Normal(0.0, x).log_prob(x).sum(-1), -torch.ones(1))
    calls = []

    def breaks_later(x):
        calls.append(1)
        if len(calls) > 8:
            raise RuntimeError("the simulator is gone")
        return -x.square().sum(-1)

    with pytest.raises(RuntimeError, match="simulator"):
        sample(breaks_later, torch.ones(1), compile=False)


@pytest.mark.slow
def test_the_default_thins_until_the_chains_pass_and_poorer_ones_are_warned_of():
    target, options = (
        Gaussian(torch.zeros(1), torch.eye(1)),
        {"burn_in": 0, "draws": 120, "step_size": 1.0, "chains": 8},
    )
    with pytest.warns(RuntimeWarning, match=r"R-hat 1\.0.* posterior\.extend\(\d+00?\).*float64"):
        short = sample(target, torch.zeros(1), thin=1, **options)
    with warnings.catch_warnings(action="error"):
        longer = sample(target, torch.zeros(1), **options)
    assert longer.particles.shape == short.particles.shape
    assert longer.statistics["leapfrog_steps"].sum() > 1.8 * short.statistics["leapfrog_steps"].sum()

import math

import numpy as np
import pytest
import torch

from ensembayes.samplers import (
    HMC,
    NUTS,
    DivergenceError,
    DivergenceWarning,
    GaussianLikelihood,
    ModuleTarget,
    Population,
    PSGLDKernel,
    SGLDKernel,
    Target,
    block_decay,
    cosine_cycles,
    sample,
)
from ensembayes.samplers.target import Support
from ensembayes.support import ConvergenceWarning

METHODS = {"nuts": {"max_leapfrog_steps": 7}, "hmc": {}, "mala": {}} | {
    name: {"step_size": 0.1} for name in ("sgld", "psgld", "sghmc")
}


def standard_normal(particles):
    return -0.5 * particles.square().sum(-1)


class StandardNormal(Target):
    log_prior = staticmethod(standard_normal)

    def log_likelihood(self, particles):
        return particles.new_zeros(len(particles))


def test_hmc_tunes_itself_to_scales_ten_thousand_apart():
    scales = torch.logspace(-2, 2, 4)
    posterior = sample(
        lambda x: standard_normal(x / scales), torch.ones(4), method="hmc", draws=200, max_leapfrog_steps=64
    )
    assert posterior.ess().min() > 400
    assert ((posterior.std / scales - 1).abs() < 4 / math.sqrt(2 * 400)).all()
    assert 0.75 < posterior.acceptance < 0.95
    assert abs(posterior.kinetic_temperature - 1) < 4 * math.sqrt(2 / (4 * 800))
    assert posterior.divergences == 0


@pytest.mark.slow
def test_hmc_lengthens_its_trajectories_along_a_ridge():
    """With the length set by the marginal sds alone, the ESS is about 50."""
    precision = (0.9 * torch.ones(16, 16) + 0.1 * torch.eye(16)).inverse()
    posterior = sample(
        lambda x: -0.5 * (x @ precision * x).sum(-1), torch.zeros(16), method="hmc", burn_in=120, draws=100
    )
    assert posterior.ess().min() > 150


def starts(target, start, **options):
    return sample(target, start, method="sgld", step_size=0.0, **{"burn_in": 1, "draws": 1} | options).particles


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e4])
def test_chains_from_one_point_start_in_both_modes_whatever_the_units(unit):
    def log_density(x):
        return -30 * (x[:, 0].abs() / unit - 2).square() + standard_normal(x[:, 1:] / 1e-8)

    start = torch.tensor([unit, 0.0])
    points = starts(log_density, start, chains=200)
    assert torch.equal(points[0], start)
    assert len(points.unique(dim=0)) == 200
    assert (points[:, 0] < 0).float().mean() > 0.25
    assert log_density(points).min() >= log_density(start[None]) - 27


def test_r_hat_tells_of_a_mode_that_the_start_does_not_lead_to():
    with pytest.warns(ConvergenceWarning, match="separate modes"):
        sample(lambda x: -80 * (x[:, 0].abs() - 1).square(), torch.full((16, 1), 0.4), method="mala", draws=50)


def test_a_chain_that_the_spreading_strands_in_a_negligible_mode_is_put_back():
    def log_density(x):
        return torch.logaddexp(-200 * (x[:, 0] - 2).square(), -200 * (x[:, 0] + 2).square() - 100)

    start = torch.ones(1)
    assert (
        sample(log_density, start, chains=40, method="sgld", step_size=1e-3, burn_in=50, draws=1).particles > 0
    ).all()


def test_starts_are_spread_only_where_the_model_works_and_if_they_repeat():
    def log_density(x):
        if (x[:, 0] < 0).any():
            raise ValueError("negative")
        return standard_normal(x).where(x[:, 1] > 0, -math.inf)

    points = starts(log_density, torch.ones(2), chains=30)
    assert len(points.unique(dim=0)) == 30
    assert (points > 0).all()
    assert torch.equal(starts(log_density, points), points)
    assert (starts(log_density, torch.ones(2), burn_in=0) == 1).all()


def test_a_modules_chains_start_apart_and_keep_its_fit():
    x, module = torch.randn(50, 2000, generator=torch.Generator().manual_seed(0)), torch.nn.Linear(2000, 1)
    target = ModuleTarget(module, (x, module(x).detach()), GaussianLikelihood(0.01), batch_size=10)
    points = starts(target, "weights")
    assert len(points.unique(dim=0)) == 4
    assert (target.log_density(points) >= target.log_density(points[:1]) - 225).all()


@pytest.mark.filterwarnings("ignore:More chains")
@pytest.mark.parametrize("method", ["hmc", "mala"])
def test_arviz_gets_each_draws_energy(method):
    """Less the potential, it is the kinetic energy of 3 standard normal momenta."""
    posterior = sample(standard_normal, torch.zeros(3), method=method, chains=500, burn_in=30, draws=2, temperature=2.0)
    kinetic = posterior.statistics["energy"].flatten() + standard_normal(posterior.particles) / 2
    assert kinetic.min() > 0
    assert abs(kinetic.mean() - 1.5) < 4 * math.sqrt(1.5 / 1000)
    np.testing.assert_array_equal(posterior.to_arviz().sample_stats["energy"], posterior.statistics["energy"])


def test_divergences_are_counted_between_kept_draws_too():
    with pytest.warns(DivergenceWarning, match="60 of 60 trajectories"):
        posterior = sample(standard_normal, torch.ones(2, 3), burn_in=0, draws=10, thin=3, step_size=100.0)
    assert posterior.acceptance == 0
    assert (posterior.particles == 1).all()


def test_a_wild_trajectory_never_shows_nan_to_the_density():
    def quartic(particles):
        assert particles.isfinite().all()
        return -particles.pow(4).sum(-1)

    with pytest.warns(DivergenceWarning):
        sample(quartic, torch.ones(2), burn_in=0, draws=5, step_size=10.0, trajectory_length=500)


def test_an_unstable_langevin_chain_raises():
    with pytest.raises(DivergenceError, match="lower step_size"):
        sample(standard_normal, torch.ones(2), method="sgld", step_size=10.0)


@pytest.mark.parametrize("method", METHODS)
def test_a_seed_fixes_the_chains_and_thinning_picks_from_them(method, device):
    def run(**options):
        start = torch.zeros(3, 2, device=device)
        return sample(standard_normal, start, method=method, burn_in=5, **METHODS[method], **options).arrays()["theta"]

    state, whole = torch.get_rng_state(), run(draws=12)
    np.testing.assert_array_equal(run(draws=4, thin=3), whole[:, 2::3])
    assert not np.array_equal(run(draws=12, seed=1), whole)
    assert not np.array_equal(whole[0], whole[1])
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [(None, [1] * 5), (block_decay(2), [1, 1, 0.5, 0.5, 0.25]), (cosine_cycles(3, 0.2), [1, 0.6, 0.2, 1, 0.6])],
)
@pytest.mark.parametrize("method", ["sgld", "sghmc"])
def test_schedules_scale_the_step(method, schedule, factors):
    """Up a slope of 1 with no noise, each step's length shows its factor."""
    options = {"step_size": 1.0, "temperature": 0.0, "schedule": schedule, "burn_in": 0, "draws": 5}
    path = sample(lambda x: x.sum(-1), torch.zeros(1, 1), method=method, **options).particles[:, 0]
    expected, momentum = [], 0.0
    for factor in factors:
        momentum = (1 - 0.1 * factor) * momentum + factor
        expected.append(factor * (momentum if method == "sghmc" else 1))
    torch.testing.assert_close(path, torch.tensor(expected).cumsum(0).float())


@pytest.mark.parametrize("warm_up", [0, 10])
def test_psgld_settles_its_preconditioner_with_or_without_a_warm_up(warm_up):
    """One that went on following the particles would give a variance above 1.4."""
    population = Population(torch.randn(1, 8000, generator=torch.Generator().manual_seed(0)))
    kernel = PSGLDKernel(population, 0.02, decay=0.9, damping=0.1)
    kernel.warm_up(StandardNormal(), warm_up)
    kernel.move(StandardNormal(), 3000)
    assert abs(population.particles.var() - 1) < 0.01 + 4 * math.sqrt(2 / 8000)


@pytest.mark.parametrize("kind", [SGLDKernel, PSGLDKernel, HMC, NUTS])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_kernels_move_only_the_support(kind, dtype):
    target, population = StandardNormal(), Population(torch.ones(2, 5, dtype=dtype))
    touched = np.array([True, False, False, True, True])
    target.support = Support(touched)
    kind(population, 0.1).move(target, 5)
    assert (population.particles != 1).tolist() == [touched.tolist()] * 2


@pytest.mark.parametrize(
    ("density", "options", "message"),
    [
        (lambda x: -x.square(), {}, r"shape \[4\]"),
        (lambda x: standard_normal(x).detach(), {}, "no gradient"),
        (lambda x: (x - 1).log().sum(-1), {}, "NaN"),
        (lambda x: x.log().sum(-1), {}, "-inf"),
        (standard_normal, {"method": "gibbs"}, "method must be one of"),
        (standard_normal, {"method": "sgld"}, "give step_size"),
        (standard_normal, {"thin": 0}, "thin must be"),
        (standard_normal, {"draws": 10**9}, "past the limit"),
        (standard_normal, {"temperature": 0}, "temperature must be"),
        (standard_normal, {"start": "prior"}, "start must be a tensor"),
        (standard_normal, {"start": torch.zeros(2, 2), "chains": 3}, "start must have shape"),
    ],
)
def test_bad_input_is_named_before_sampling(density, options, message):
    with pytest.raises(ValueError, match=message):
        sample(density, **{"start": torch.zeros(2)} | options)

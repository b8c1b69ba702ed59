import math

import numpy as np
import pytest
import torch

from ensembayes.samplers import (
    HMC,
    NUTS,
    DivergenceError,
    DivergenceWarning,
    Population,
    PSGLDKernel,
    SGLDKernel,
    Target,
    block_decay,
    cosine_cycles,
    sample,
)
from ensembayes.samplers.target import Support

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

import math

import pytest
import torch
from scipy import stats
from torch import nn

from ensembayes.samplers import (
    MALA,
    GaussianLikelihood,
    ModuleTarget,
    OnlineSMC,
    Population,
    StageLimitError,
    SymplecticEuler,
    smc,
)


def normals(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def standard_normal(particles):
    return -0.5 * particles.square().sum(-1)


def evidence_error(posterior):
    """Each stage adds about (1 / 0.95 - 1) / ESS to the variance."""
    return math.sqrt((0.053 / posterior.statistics["weight_ess"]).sum())


@pytest.mark.slow
@pytest.mark.parametrize(("noise_sd", "seed"), [(1.0, 0), (0.1, 1)])
def test_defaults_give_a_ten_dimensional_evidence_within_three_tenths(linear_regression, noise_sd, seed, device):
    model = linear_regression(9, 60, noise_sd, seed)
    data = model.x.to(device), model.y.to(device)
    particles = model.prior_draws(1000, seed).to(device)
    result = smc(model.log_prior, lambda particles: model.log_likelihood(particles, *data), particles, seed=seed)
    assert abs(result.log_evidence - model.log_evidence) < 0.3
    model.assert_posterior(result, result.weight_ess)


@pytest.mark.slow
def test_two_modes_of_unlike_widths_get_their_weights():
    def log_prior(particles):
        return particles.square().sum(-1) / -32 - math.log(32 * math.pi)

    def log_likelihood(particles):
        """Chosen so that the posterior is the mixture, and the evidence 1."""
        left, right = (
            (particles - centre).square().sum(-1) / (-2 * sd**2) + math.log(share / (2 * math.pi * sd**2))
            for centre, sd, share in [(-4, 0.1, 0.3), (4, 0.6, 0.7)]
        )
        return left.logaddexp(right) - log_prior(particles)

    runs = [smc(log_prior, log_likelihood, 4 * normals(1000, 2, seed=seed), seed=seed) for seed in range(8)]
    left = torch.stack([run.weights[run.particles[:, 0] < 0].sum() for run in runs])
    evidences = torch.tensor([run.log_evidence for run in runs])
    assert left.std() < 2 * math.sqrt(0.3 * 0.7 / 700)
    assert abs(left.mean() - 0.3) < 4 * left.std() / math.sqrt(8)
    assert abs(evidences.mean()) < 4 * evidences.std() / math.sqrt(8)


@pytest.mark.slow
@pytest.mark.parametrize("step_size", [0.4, 0.02])
def test_the_evidences_standard_error_is_its_spread_even_if_the_moves_are_poor(step_size):
    options, runs = {"kernel": lambda population: MALA(population, step_size), "steps": 3, "ess_target": 0.8}, 40
    results = [
        smc(standard_normal, lambda x: 6 * standard_normal(x - 0.5), normals(500, 2, seed=seed), seed=seed, **options)
        for seed in range(runs)
    ]
    exact = -math.log(7) - 1.5 / 7
    scores = torch.tensor([(result.log_evidence - exact) / result.log_evidence_error for result in results])
    assert abs(scores.square().mean().log() / 2) < 3 / math.sqrt(2 * runs)


@pytest.mark.parametrize(
    "options",
    [
        {"resampling": "stratified"},
        {"resampling": "multinomial"},
        {"kernel": lambda population: SymplecticEuler(population, 0.02), "steps": 40},
        {"kernel": lambda population: MALA(population, 0.2), "steps": 20},
    ],
)
def test_other_resamplers_and_kernels(linear_regression, options):
    model = linear_regression()
    result = smc(model.log_prior, model.log_likelihood, model.prior_draws(500), **options)
    assert abs(result.log_evidence - model.log_evidence) < 4 * evidence_error(result)
    model.assert_posterior(result, result.weight_ess)


def test_a_flat_bounded_prior_and_a_likelihood_that_is_zero_in_places():
    def log_prior(particles):
        return torch.where(((particles > 0) & (particles < 1)).all(-1), 0.0, -math.inf)

    def log_likelihood(particles):
        return torch.where(particles > 0.5, 3 * particles.log() + 6 * (1 - particles).log(), -math.inf)[:, 0]

    result = smc(log_prior, log_likelihood, torch.rand(2000, 1, generator=torch.Generator().manual_seed(0)))
    beta = stats.beta(4, 7)
    mean = beta.expect(lb=0.5, conditional=True)
    assert abs(result.mean - mean) < 4 * result.std / math.sqrt(result.weight_ess)
    # Losing half of the particles at once adds 1 / K to the variance.
    error = math.hypot(evidence_error(result), 2000**-0.5)
    assert abs(result.log_evidence - math.log(beta.sf(0.5) / 840)) < 4 * error


def test_it_repeats_and_leaves_its_input_and_the_global_generator_alone(linear_regression):
    model, state = linear_regression(), torch.get_rng_state()
    particles = model.prior_draws(50)
    first, again, other = (smc(model.log_prior, model.log_likelihood, particles, seed=seed) for seed in (1, 1, 2))
    assert torch.equal(first.particles, again.particles)
    assert not torch.equal(first.particles, other.particles)
    assert torch.equal(particles, model.prior_draws(50))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("through", ["functions", "module"])
def test_batches_that_arrive_in_turn_give_the_posterior_of_all_so_far(linear_regression, through):
    model = linear_regression(examples=24)
    first = model.x[:3], model.y[:3]
    if through == "module":
        online = OnlineSMC(ModuleTarget(nn.Linear(2, 1), first, GaussianLikelihood(1.0)), particles=500)
    else:
        online = OnlineSMC(model.log_prior, model.log_likelihood, model.prior_draws(500))
        online.update(*first)
    variance, kept = evidence_error(online.posterior) ** 2, online.posterior
    before = kept.particles.clone()
    for start, stop in (3, 4), (4, 12), (12, 24):
        result, so_far = online.update(model.x[start:stop], model.y[start:stop]), linear_regression(examples=24)
        so_far.x, so_far.y = model.x[:stop], model.y[:stop]
        variance += evidence_error(result) ** 2
        assert abs(result.log_evidence - so_far.log_evidence) < 4 * math.sqrt(variance)
        so_far.assert_posterior(result, result.weight_ess)
    assert torch.equal(kept.particles, before)


def test_a_failed_update_loses_nothing(linear_regression):
    model = linear_regression(examples=2)
    online = OnlineSMC(model.log_prior, model.log_likelihood, model.prior_draws(500), max_stages=15)
    online.update(model.x[:1], model.y[:1])
    with pytest.raises(StageLimitError):
        online.update(model.x, model.y + 100)
    with pytest.raises(ValueError, match="earlier ones had"):
        online.update(model.x[:, :1], model.y)
    with pytest.raises(ValueError, match="empty"):
        online.update(model.x[:0], model.y[:0])
    result = online.update(model.x[1:], model.y[1:])
    model.assert_posterior(result, result.weight_ess)
    assert abs(result.log_evidence - model.log_evidence) < 4 * math.sqrt(2) * evidence_error(result)


def test_it_raises_rather_than_stop_short():
    with pytest.raises(StageLimitError, match="reached only"):
        smc(standard_normal, lambda particles: 1e6 * standard_normal(particles), normals(100, 2), max_stages=3)


@pytest.mark.parametrize("role", ["log_prior", "log_likelihood"])
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda particles: -particles.square(), r"must give a tensor of shape \[20\].* not \[20, 2\]"),
        (lambda particles: -particles.square().sum(), r"must give a tensor of shape \[20\]"),
        (lambda particles: 0.0, "must give a tensor .* not float"),
        (lambda particles: standard_normal(particles.detach()), "has no gradient"),
        (lambda particles: torch.from_numpy(-(particles.numpy() ** 2).sum(-1)), "has no gradient"),
        (lambda particles: particles.log().sum(-1), "is NaN"),
        (lambda particles: (0 * particles).sqrt().sum(-1), "has a gradient that is NaN"),
        (lambda particles: particles.sum(-1) - math.inf, "is -inf"),
    ],
)
def test_a_bad_density_is_named_before_sampling(role, function, message):
    densities = {"log_prior": standard_normal, "log_likelihood": standard_normal} | {role: function}
    with pytest.raises(ValueError, match=f"{role} {message}"):
        smc(**densities, particles=normals(20, 2))


@pytest.mark.parametrize(
    ("particles", "message"),
    [(normals(20), "shape"), (normals(0, 2), "shape"), (torch.zeros(9, 2), "all the same"), (100, "from the prior")],
)
def test_bad_particles_are_named(particles, message):
    with pytest.raises(ValueError, match=message):
        smc(standard_normal, standard_normal, particles)


@pytest.mark.parametrize("scheme", ["systematic", "stratified", "multinomial"])
def test_resampling_is_unbiased_with_each_schemes_own_variance(scheme):
    weights, rounds = torch.tensor([0.125, 0.25, 0.0, 0.625], dtype=torch.float64), 2000
    population, counts = Population(torch.zeros(4, 1), resampling=scheme), []
    for _ in range(rounds):
        population.particles[:, 0] = torch.arange(4)
        population.reweight(weights.log())
        population.resample()
        counts.append(population.particles[:, 0].long().bincount(minlength=4))
    counts = torch.stack(counts).double()
    assert ((counts.mean(0) - 4 * weights).abs() <= 4 * counts.std(0) / math.sqrt(rounds)).all()
    # The second particle covers half of each of two strata.
    squares = (counts[:, 1] - 1).square()
    expected = {"systematic": 0.0, "stratified": 0.5, "multinomial": 0.75}[scheme]
    assert abs(squares.mean() - expected) <= 4 * squares.std() / math.sqrt(rounds)

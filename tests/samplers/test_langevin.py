import math

import numpy as np
import pytest
import torch
from scipy.linalg import solve_discrete_lyapunov

from ensembayes.samplers import Population, SymplecticEuler, Target
from ensembayes.samplers.target import Support

STANDARD_ERRORS = 4


class Gaussian(Target):
    """N(0, 1 / precision) on every coordinate."""

    def __init__(self, precision=1.0, mass=None):
        self.precision, self.mass = precision, mass

    def log_prior(self, particles):
        return -0.5 * self.precision * particles.square().sum(-1)

    def log_likelihood(self, particles):
        return particles.new_zeros(len(particles))

    def curvature(self, particles):
        return None if self.mass is None else particles.new_full((), self.mass)


class MeanOfData(Target):
    """The posterior of a unit Gaussian's mean under a flat prior, from minibatches. Each coordinate is one chain."""

    exact = False

    def __init__(self, data, batch_size):
        self.data, self.batch_size = data, batch_size
        self.generator = torch.Generator().manual_seed(1)

    def log_prior(self, particles):
        return particles.new_zeros(len(particles))

    def log_likelihood(self, particles):
        rows = torch.randint(len(self.data), (*particles.shape, self.batch_size), generator=self.generator)
        return -0.5 * len(self.data) * (self.data[rows].to(particles) - particles[..., None]).square().mean(-1).sum(-1)


def exact_variance(step, decay, precision=1.0, temperature=1.0, mass=1.0, gradient_variance=0.0):
    """The stationary variance of θ under the scheme's linear recursion in (θ, m)."""
    drift = np.array([[1 - step**2 * precision / mass, step * decay / mass], [-step * precision, decay]])
    kick = np.array([step / mass, 1.0])
    kick_variance = 2 * (1 - decay) * temperature * mass + step**2 * gradient_variance
    return solve_discrete_lyapunov(drift, kick_variance * np.outer(kick, kick))[0, 0]


def run_chains(platform, target, shape, steps, step_size, **options):
    population = Population(torch.zeros(shape, device=platform["device"]))
    diverged = SymplecticEuler(population, step_size, backend=platform["backend"], **options).move(target, steps)
    assert not diverged.any()
    return population.particles.cpu().double()


def assert_variance(samples, expected):
    standard_error = expected * math.sqrt(2 / samples.numel())
    assert samples.square().mean().item() == pytest.approx(expected, abs=STANDARD_ERRORS * standard_error)


def test_the_oracle_gives_the_known_value():
    assert exact_variance(0.1, 0.9) == pytest.approx(1.003, abs=5e-4)


@pytest.mark.parametrize(
    ("step", "decay", "precision", "temperature", "mass"),
    [
        (0.1, 0.9, 1.0, 1.0, None),
        (1.0, 0.5, 1.0, 1.0, None),  # the discretisation adds half to the variance
        (0.5, 0.0, 1.0, 1.0, None),
        (0.1, 0.8, 25.0, 1.0, None),
        (0.3, 0.8, 1.0, 0.25, None),
        (0.6, 0.8, 400.0, 4.0, 400.0),
    ],
)
def test_stationary_variance_is_the_exact_discrete_value(platform, step, decay, precision, temperature, mass):
    target = Gaussian(precision, mass)
    samples = run_chains(platform, target, (8, 5000), 200, step, momentum_decay=decay, temperature=temperature)
    assert_variance(samples, exact_variance(step, decay, precision, temperature, mass or 1.0))


def test_step_size_and_temperature_may_differ_between_particles(platform):
    steps, temperatures = [0.3, 1.0], [3.0, 0.5]
    options = {"momentum_decay": 0.6, "temperature": torch.tensor(temperatures)}
    samples = run_chains(platform, Gaussian(), (2, 20_000), 100, torch.tensor(steps), **options)
    for row, step, temperature in zip(samples, steps, temperatures, strict=True):
        assert_variance(row, exact_variance(step, 0.6, temperature=temperature))


def test_friction_shrinks_with_the_step_along_the_cycle(platform):
    """Friction or noise that ignored the cycle's factor would heat or cool the chain by tens of percent."""
    samples = run_chains(platform, Gaussian(), (8, 2000), 600, 0.1, momentum_decay=0.95, cycle_length=20)
    covariance = np.diag([0.0, 1.0])
    for index in range(600):
        factor = 0.001 + 0.999 * math.cos(math.pi / 2 * (index % 20) / 19) ** 2
        step, keep = 0.1 * factor, 1 - 0.05 * factor
        drift, kick = np.array([[1 - step**2, step * keep], [-step, keep]]), np.array([step, 1.0])
        covariance = drift @ covariance @ drift.T + 2 * (1 - keep) * np.outer(kick, kick)
    assert covariance[0, 0] == pytest.approx(1, abs=0.02)
    assert_variance(samples, covariance[0, 0])


@pytest.mark.parametrize(("size", "batch_size"), [(16, 8), (64, 8), (64, 32)])
def test_posterior_variance_falls_as_one_over_the_data_size_at_any_batch_size(platform, size, batch_size):
    data = torch.linspace(-0.5, 0.5, size)
    samples = run_chains(platform, MeanOfData(data, batch_size), (4, 1000), 250, 0.1 / math.sqrt(size))
    noise = size**2 * data.var(correction=0).item() / batch_size
    expected = exact_variance(0.1 / math.sqrt(size), 0.9, size, gradient_variance=noise)
    assert expected == pytest.approx(1 / size, rel=0.05)
    assert_variance(samples, expected)


def test_without_noise_it_follows_the_update_equations(platform):
    start = torch.tensor([[1.0, -2.0, 30.0]])
    population = Population(start.clone().to(platform["device"]))
    options = {"momentum_decay": 0.7, "temperature": 0.0, "max_drift": 0.5, "backend": platform["backend"]}
    SymplecticEuler(population, 0.4, **options).move(Gaussian(3.0, mass=5.0), 6)
    theta, momentum = start.double(), 0.0
    for _ in range(6):
        largest_gradient = 0.5 * 5.0 / 0.4**2
        momentum = 0.7 * momentum + 0.4 * (-3.0 * theta).clamp(-largest_gradient, largest_gradient)
        theta = theta + 0.4 * momentum / 5.0
    torch.testing.assert_close(population.particles.cpu(), theta.float())


def test_coordinates_outside_the_support_stay(platform):
    touched = np.array([False, True, True, False, True, False, False, True])
    target = Gaussian()
    target.support = Support(touched, platform["device"])
    samples = run_chains(platform, target, (3000, 8), 100, 0.5, momentum_decay=0.5)
    assert not samples[:, ~touched].any()
    assert_variance(samples[:, touched], exact_variance(0.5, 0.5))


def test_a_seed_fixes_the_chain(platform):
    first, again, other = (run_chains(platform, Gaussian(), (3, 7), 5, 0.1, seed=seed) for seed in (4, 4, 5))
    assert torch.equal(first, again)
    assert (first != other).all()


def test_the_noise_is_independent_of_particles_drawn_from_the_same_seed(platform):
    device = platform["device"]
    start = torch.randn(10, 1000, generator=torch.Generator(device).manual_seed(0), device=device)
    population = Population(start.clone(), seed=0)
    SymplecticEuler(population, 1.0, seed=0, backend=platform["backend"]).move(Gaussian(precision=0.0), 1)
    assert abs(((population.particles - start) * start).mean()) < STANDARD_ERRORS / math.sqrt(start.numel())


def test_only_unstable_particles_are_reported(platform):
    population = Population(torch.ones(3, 4, device=platform["device"]))
    kernel = SymplecticEuler(population, torch.tensor([0.1, 50.0, 0.1]), backend=platform["backend"])
    assert kernel.move(Gaussian(), 60).tolist() == [False, True, False]


def test_momentum_follows_its_particle(platform):
    population = Population(torch.arange(4.0, device=platform["device"])[:, None])
    kernel = SymplecticEuler(population, 0.3, temperature=0.0, backend=platform["backend"])
    kernel.move(Gaussian(), 3)
    population.reweight(torch.tensor([-math.inf, -math.inf, 0, -math.inf]))
    population.resample()
    kernel.move(Gaussian(), 3)
    assert len(population.particles.unique()) == 1


@pytest.mark.parametrize(
    "setting",
    [
        {"step_size": -1},
        {"step_size": torch.ones(2)},
        {"temperature": math.nan},
        {"momentum_decay": 1},
        {"cycle_length": 0},
        {"max_drift": 0},
        {"backend": "jax"},
    ],
    ids=str,
)
def test_an_impossible_setting_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        SymplecticEuler(Population(torch.zeros(3, 2)), **{"step_size": 0.1} | setting)

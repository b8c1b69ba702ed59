from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.distributions import Normal, StudentT

from ensembayes.agents import SMCDQNConfig
from ensembayes.agents.replay import GrowingReplay, Transition, read_observation
from ensembayes.agents.td.model import TDModel
from ensembayes.agents.td.paths import DataPath, TargetPath
from ensembayes.models import EnsembleMLP
from ensembayes.samplers.networks.likelihoods import GaussianLikelihood
from ensembayes.samplers.networks.stretched import scalar_likelihood
from ensembayes.samplers.prior import GaussianPrior

ROWS, OLD_ROWS, SD, PRIOR_SD = 12, 8, 0.5, 2.0


class Problem:
    """A small data set, with its posterior written out plainly in float64."""

    def __init__(self, platform, batch_size=128, likelihood=None, stretch=False, unit=1.0, **settings):
        rng = np.random.default_rng(0)
        self.network, *others = (EnsembleMLP((3, 5, 2), 4, weight_sd=1.0, seed=seed, **platform) for seed in range(3))
        self.particles, (self.old, self.new) = self.network.parameters, (other.parameters for other in others)
        self.states, self.rewards = torch.tensor(rng.normal(size=(ROWS + 1, 3))), torch.tensor(rng.normal(size=ROWS))
        self.actions, self.discounts = torch.tensor(rng.integers(2, size=(2, ROWS)))
        data = GrowingReplay(3)
        for row in range(ROWS):
            before, after = (read_observation(state.numpy(), 3, 0) for state in self.states[row : row + 2])
            data.record(Transition(before, self.actions[row], self.rewards[row], self.discounts[row], after))
        config = replace(SMCDQNConfig.paper(), discount=0.9, batch_size=batch_size, **settings)
        chosen = scalar_likelihood(likelihood or GaussianLikelihood(SD), self.particles.device, stretch)
        self.model = TDModel(self.network.network, GaussianPrior(PRIOR_SD), chosen, data, config, rng)
        self.model.targets.unit = self.unit = unit
        self.leaves = self.particles.cpu().double().requires_grad_()

    def q_values(self, parameters, states):
        first, second = self.network.layers(parameters.cpu().double())
        hidden = torch.nn.functional.leaky_relu(states @ first[:, :-1] + first[:, -1:])
        return self.unit * (hidden @ second[:, :-1] + second[:, -1:])

    def log_likelihoods(self, target_parameters, likelihood=lambda q, y: -((q - y) ** 2) / 2 / SD**2):
        """`[K, rows]`."""
        targets = self.rewards + 0.9 * self.q_values(target_parameters, self.states[1:]).amax(-1) * self.discounts
        return likelihood(self.q_values(self.leaves, self.states[:-1])[:, range(ROWS), self.actions], targets)

    def expected_gradient(self, log_likelihood):
        return torch.autograd.grad(log_likelihood.sum() - (self.leaves**2).sum() / 2 / PRIOR_SD**2, self.leaves)[0]

    def gradient(self, target):
        out = torch.full_like(self.particles, torch.nan)
        target.gradient(self.particles, out)
        return out.cpu().double()


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected.detach(), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("unit", [1.0, 0.3])
def test_the_data_path_tempers_only_the_new_rows(platform, unit):
    problem = Problem(platform, unit=unit)
    path, terms = DataPath(problem.model, problem.old, OLD_ROWS), problem.log_likelihoods(problem.old)
    old, new = terms[:, :OLD_ROWS].sum(-1), terms[:, OLD_ROWS:].sum(-1)
    ratio = path.log_ratio(problem.particles, 0.3)(0.2)
    assert_close(ratio - ratio[0], 0.2 * (new - new[0]))  # the weights do not depend on a constant
    assert_close(problem.gradient(path.target(0.3)), problem.expected_gradient(old + 0.3 * new))


def test_the_target_path_is_the_geometric_mixture_of_both_likelihoods(platform):
    problem = Problem(platform)
    path = TargetPath(problem.model, problem.old, problem.new)
    old, new = (problem.log_likelihoods(parameters).sum(-1) for parameters in (problem.old, problem.new))
    assert_close(path.log_ratio(problem.particles, 0.3)(0.2), 0.2 * (new - old))
    assert_close(problem.gradient(path.target(0.3)), problem.expected_gradient(0.7 * old + 0.3 * new))


def student_t(q_values, targets):
    """Its scale depends on Q, so swapping the two arguments would show."""
    return StudentT(3.0, q_values, SD * (1 + q_values.sigmoid())).log_prob(targets)


@pytest.mark.parametrize("unit", [1.0, 3.0])
def test_both_paths_mix_the_log_densities_of_another_likelihood(platform, unit):
    problem = Problem(platform, likelihood=student_t, unit=unit)
    old, new = (problem.log_likelihoods(parameters, student_t) for parameters in (problem.old, problem.new))
    path = TargetPath(problem.model, problem.old, problem.new)
    assert_close(path.log_ratio(problem.particles, 0.3)(0.2), 0.2 * (new - old).sum(-1))
    assert_close(problem.gradient(path.target(0.3)), problem.expected_gradient(0.7 * old + 0.3 * new))

    path, terms = DataPath(problem.model, problem.old, OLD_ROWS), problem.log_likelihoods(problem.old, student_t)
    old, new = terms[:, :OLD_ROWS].sum(-1), terms[:, OLD_ROWS:].sum(-1)
    assert_close(path.log_ratio(problem.particles, 0.3)(0.2), 0.2 * new)
    assert_close(problem.gradient(path.target(0.3)), problem.expected_gradient(old + 0.3 * new))


@pytest.mark.parametrize("unit", [1.0, 3.0])
def test_a_gaussian_given_as_a_function_has_the_built_in_gradient_and_mass_however_stretched(platform, unit):
    built_in = Problem(platform, unit=unit)
    given = Problem(platform, likelihood=lambda q, y: Normal(q, SD).log_prob(y), stretch=True, unit=unit)
    expected, target = (TargetPath(each.model, each.old, each.new).target(0.3) for each in (built_in, given))
    assert_close(given.gradient(target), built_in.gradient(expected))
    assert target.stretch.min() > 5
    assert_close(target.residuals.cpu(), torch.as_tensor(expected.residuals).cpu())
    # The width is found on a grid with steps of 2.3%.
    torch.testing.assert_close(
        target.curvature(given.particles), expected.curvature(given.particles), rtol=0.05, atol=0
    )


@pytest.mark.parametrize("batch_size", [1, 5])
def test_minibatch_gradients_are_unbiased(batch_size):
    problem = Problem({"backend": "numba"}, batch_size)
    path = TargetPath(problem.model, problem.old, problem.new)
    estimates = torch.stack([problem.gradient(path.target(1.0)) for _ in range(1000)])
    errors = estimates.mean(0) - problem.expected_gradient(problem.log_likelihoods(problem.new))
    assert (errors.abs() < 4.5 * estimates.std(0) / 1000**0.5 + 1e-4).all()


def test_a_minibatch_of_many_new_rows_is_unbiased():
    problem = Problem({"backend": "numba"}, update_period=2)
    path, terms = DataPath(problem.model, problem.old, OLD_ROWS), problem.log_likelihoods(problem.old)
    assert path.target(0.5).rows.shape[1] == OLD_ROWS + 2
    estimates = torch.stack([problem.gradient(path.target(0.5)) for _ in range(500)])
    errors = estimates.mean(0) - problem.expected_gradient(terms[:, :OLD_ROWS].sum() + 0.5 * terms[:, OLD_ROWS:].sum())
    assert (errors.abs() < 4.5 * estimates.std(0) / 500**0.5 + 1e-3).all()


@pytest.mark.parametrize("available", [200, 5001, 10**12])
def test_minibatches_have_a_bounded_size_and_cover_small_data(available):
    batches = Problem({"backend": "numba"}).model.minibatches(available, 25)
    assert batches.rows.shape == (25, 128)
    assert (len(np.unique(batches.rows)) == available) == (available <= 25 * 128)
    assert 0.9 * available < batches.rows.max() < available
    np.testing.assert_allclose(batches.factors.sum(1), available, rtol=1e-5)

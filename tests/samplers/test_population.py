import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ensembayes.samplers import DivergenceError, DivergenceWarning, Population
from ensembayes.samplers.prior import GaussianPrior
from ensembayes.samplers.weights import Weights, systematic_ancestors

EDGE_OFFSETS = [0.0, 1e-45, 1 - 2**-24, 1 - 2**-53]


def numbered(size, seed=0):
    return Population(torch.arange(float(size))[:, None], seed=seed)


@given(
    st.lists(st.just(0.0) | st.floats(1e-30, 1), min_size=1, max_size=40).filter(any),
    st.sampled_from(EDGE_OFFSETS) | st.floats(0, 1, exclude_max=True),
    st.sampled_from([torch.float32, torch.float64]),
)
def test_systematic_counts_are_within_one_of_their_means(masses, offset, dtype):
    weights = torch.tensor(masses, dtype=dtype) / sum(masses)
    counts = systematic_ancestors(weights, torch.tensor(offset, dtype=dtype)).bincount(minlength=len(weights))
    assert len(counts) == counts.sum() == len(weights)
    assert ((counts - len(weights) * weights).abs() < 1 + 1e-5).all()
    assert not counts[weights == 0].any()


@pytest.mark.parametrize("offset", EDGE_OFFSETS)
def test_no_index_is_out_of_range_when_float32_weights_sum_below_one(offset):
    weights = torch.cat([torch.zeros(1), torch.full((100_000,), 0.9999e-5), torch.zeros(1)])
    ancestors = systematic_ancestors(weights, torch.tensor(offset, dtype=torch.float32))
    assert (ancestors.min(), ancestors.max()) == (1, 100_000)


def test_resampling_is_unbiased():
    weights, runs = torch.tensor([0.05, 0.5, 0.15, 0.3]), 20_000
    ancestors = systematic_ancestors(
        weights.expand(runs, -1), torch.rand(runs, generator=torch.Generator().manual_seed(0))
    )
    counts = torch.nn.functional.one_hot(ancestors).sum(1).double()
    assert ((counts.mean(0) - 4 * weights).abs() <= 4 * counts.std(0) / math.sqrt(runs) + 1e-6).all()


def test_weights_act_on_the_last_axis():
    factors = torch.tensor([[1.0, 1.0, 2.0], [6.0, 0.0, 0.0]])
    weights, log_mean = Weights.uniform(2, 3).reweighted(factors.log())
    torch.testing.assert_close(weights.normalised.float(), factors / factors.sum(-1, keepdim=True))
    torch.testing.assert_close(log_mean.exp().float(), factors.mean(-1))
    torch.testing.assert_close(weights.ess.float(), torch.tensor([16 / 6, 1.0]))


def test_a_huge_common_factor_keeps_the_earlier_weights():
    population = numbered(2)
    population.reweight(torch.tensor([1.0, 3.0]).log())
    population.reweight(torch.tensor([-1e18, -1e18]))
    assert population.weights.tolist() == pytest.approx([0.25, 0.75])


def test_factors_that_are_not_finite_give_zero_weight():
    population = numbered(5)
    population.reweight(torch.tensor([math.nan, 0, -math.inf, 0, math.inf]))
    assert population.weights.tolist() == pytest.approx([0, 0.5, 0, 0.5, 0])
    with pytest.raises(DivergenceError):
        population.reweight(torch.tensor([0, math.nan, 0, -math.inf, 0]))


@given(st.lists(st.floats(-5, 5), min_size=2, max_size=12), st.integers(0, 1000))
def test_carried_state_follows_its_ancestor(log_factors, seed):
    size = len(log_factors)
    population = numbered(size, seed)
    state = population.carry(10 * torch.arange(size)[:, None, None].repeat(1, 2, 3))
    population.reweight(torch.tensor(log_factors))
    expected_counts = size * population.weights
    clones = population.resample()
    ancestors = population.particles[:, 0].long()
    assert (state == 10 * ancestors[:, None, None]).all()
    assert ((ancestors.bincount(minlength=size) - expected_counts).abs() < 1 + 1e-9).all()
    assert population.distinct_ancestors == len(ancestors.unique()) == size - population.replaced
    assert clones.tolist() == [slot for slot in range(size) if ancestors[slot] != slot]
    assert population.ess == pytest.approx(size)


def test_a_discarded_particle_is_replaced_with_a_warning():
    population = numbered(3)
    with pytest.warns(DivergenceWarning, match="1 of 3"):
        population.discard(torch.tensor([False, True, False]))
    population.resample()
    assert set(population.particles.flatten().tolist()) == {0, 2}


def test_the_prior_is_normalised_and_refreshing_preserves_it():
    prior, generator = GaussianPrior(3.0), torch.Generator().manual_seed(0)
    draws = 3 * torch.randn(4, 10_000, generator=generator)
    expected = torch.distributions.Normal(0, 3.0).log_prob(draws.double()).sum(-1)
    torch.testing.assert_close(prior.log_density(draws), expected)
    refreshed = prior.refreshed(draws, 0.6, generator)
    standard_error = 9 * math.sqrt(2 / draws.numel())
    assert refreshed.square().mean() == pytest.approx(9, abs=4 * standard_error)
    assert (refreshed * draws).mean() == pytest.approx(0.8 * 9, abs=4 * standard_error)

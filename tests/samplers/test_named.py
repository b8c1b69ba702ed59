"""Named and constrained parameters, and the priors that SMC starts from."""

import math
import warnings

import pytest
import torch
from scipy import special, stats
from torch.distributions import Bernoulli, Beta, Cauchy, Dirichlet, ExpTransform, Gamma, Normal, constraints

from ensembayes.samplers import DivergenceWarning, Posterior, sample, smc
from ensembayes.samplers.named import NamedParameters
from ensembayes.support import ConvergenceWarning

POSITIVE = {"sigma": constraints.positive}
COUNTS = torch.tensor([5.0, 1.0, 3.0])


@pytest.mark.parametrize(
    ("constraint", "shape", "size", "independent"),
    [
        (constraints.positive, (2, 2), 4, slice(None)),
        (constraints.interval(torch.tensor([-1.0, 5.0]), torch.tensor([1.0, 9.0])), (2,), 2, slice(None)),
        (constraints.less_than(3.0), (), 1, slice(None)),
        (constraints.simplex, (2, 3), 4, [0, 1, 3, 4]),
        (constraints.corr_cholesky, (3, 3), 3, [3, 6, 7]),
        (
            constraints.interval(torch.tensor([-math.inf, 1, 2, -math.inf]), torch.tensor([0, math.inf, 3, math.inf])),
            (4,),
            4,
            slice(None),
        ),
        (constraints.positive_definite, (3, 3), 6, [0, 3, 4, 6, 7, 8]),
        ("ordered", (4,), 4, slice(None)),
        (ExpTransform(), (3,), 3, slice(None)),
    ],
)
def test_the_jacobian_is_autograds(constraint, shape, size, independent):
    parameters = NamedParameters.of({"x": shape}, {"x": constraint})
    free = torch.randn(3, size, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    jacobians = [
        torch.autograd.functional.jacobian(lambda row: parameters.flat_values(row[None])[0, independent], row)
        for row in free
    ]
    found = parameters.with_jacobian(lambda values: values["x"].new_zeros(3))(free)
    torch.testing.assert_close(found, torch.stack(jacobians).det().abs().log())
    torch.testing.assert_close(parameters.free(parameters.values(free)), free)


def test_chains_draw_on_the_constrained_scale(device, tmp_path):
    def log_density(p):
        return 2 * p["sigma"].log() - p["sigma"] / 100 + p["shares"].log() @ (COUNTS.to(device) - 1)

    start, count = {"sigma": 200, "shares": torch.ones(3, device=device) / 3}, 1000
    given = POSITIVE | {"shares": constraints.simplex}
    options = {"chains": count, "burn_in": 0, "draws": 1, "thin": 60, "method": "mala", "step_size": 0.6}
    posterior = sample(log_density, start, constraints=given, **options)
    assert stats.kstest(posterior["sigma"].cpu(), stats.gamma(3, scale=100).cdf).pvalue > 1e-4
    assert stats.kstest(posterior["shares"][:, 2].cpu(), stats.beta(3, 6).cdf).pvalue > 1e-4
    torch.testing.assert_close(posterior.mean[1:], posterior["shares"].mean(0))
    posterior.save(tmp_path / "named")
    assert {name: part.shape for name, part in dict(Posterior.load(tmp_path / "named")).items()} == {
        "sigma": (count,),
        "shares": (count, 3),
    }
    with pytest.raises(KeyError, match="sigma, shares"):
        posterior["Sigma"]


def test_each_chain_may_have_its_own_start_and_the_widest_float_is_kept():
    starts = [{"sigma": 0.1, "mu": torch.zeros(2).double()}, {"mu": torch.ones(2).double(), "sigma": 7}]
    options = {"burn_in": 0, "draws": 1, "method": "sgld", "step_size": 0.0}
    posterior = sample(lambda p: p["mu"].sum(-1) - p["sigma"], starts, constraints=POSITIVE, **options)
    torch.testing.assert_close(posterior.particles, torch.tensor([[0.1, 0, 0], [7, 1, 1]], dtype=torch.float64))


@pytest.mark.parametrize(
    ("start", "given", "message"),
    [
        ({"sigma": 0.0}, POSITIVE, "strictly inside"),
        ({"sigma": [2.0, 1.0]}, {"sigma": "ordered"}, "strictly inside"),
        ({"sigma": [0.5, 0.6]}, {"sigma": constraints.simplex}, "strictly inside"),
        ({"sigma": 1.0}, {"Sigma": constraints.positive}, "parameters are sigma"),
        ({"sigma": 1.0}, {"sigma": constraints.boolean}, "Sum discrete"),
        ({"sigma": 1.0}, {"sigma": constraints.simplex}, "no bijection"),
        ({"sigma": 1.0}, {"sigma": constraints.interval(torch.zeros(4), 5)}, "no bijection"),
        ({"sigma": torch.eye(2)}, {"sigma": torch.distributions.LowerCholeskyTransform()}, "no bijection"),
        ({"sigma": 50.0}, {"sigma": constraints.interval(2.0, 5.0)}, "strictly inside"),
        ({"sigma": "one"}, None, "number or a tensor"),
        ({"sigma": [1.0, 2.0]}, POSITIVE, r"shape \[4\], one number for each particle, not \[4, 2\]"),
        ([{"sigma": 1.0}, {"sigma": [1.0]}], None, "same names and shapes"),
        (torch.ones(1), POSITIVE, "dict of values"),
    ],
)
def test_mistakes_are_named(start, given, message):
    with pytest.raises(ValueError, match=message):
        sample(lambda p: -p["sigma"], start, constraints=given)


def test_a_dict_of_priors_gives_conjugate_posteriors_and_their_evidence():
    def log_likelihood(p):
        return p["shares"].log() @ COUNTS + 4 * p["rate"].log() - 3 * p["rate"]

    state, count = torch.get_rng_state(), 400
    priors = {"shares": Dirichlet(torch.ones(3)), "rate": Gamma(2.0, 1.0)}
    result = smc(priors, log_likelihood, count, ess_target=0.7, steps=2)
    assert torch.equal(torch.get_rng_state(), state)
    assert result.weight_ess == pytest.approx(count)
    for draws, exact in (result["rate"], stats.gamma(6, scale=1 / 4)), (result["shares"][:, 0], stats.beta(6, 6)):
        assert abs(draws.mean() - exact.mean()) < 4 * exact.std() / math.sqrt(count / 2)
    evidence = math.log(2) + special.gammaln([6, 2, 4, 6]).sum() - special.gammaln(12) - 6 * math.log(4)
    # Each stage adds (1 / ess_target - 1) / K to the variance of independent draws, and we allow twice that.
    assert abs(result.log_evidence - evidence) < 4 * math.sqrt(2 * len(result.statistics["power"]) * 0.43 / count)


@pytest.mark.parametrize(
    ("priors", "options", "message"),
    [
        ({"x": 1.0}, {}, "torch distribution"),
        ({"x": Bernoulli(0.5)}, {}, "Sum discrete"),
        ({"x": Beta(1.0, 1.0)}, {"particles": torch.rand(5, 1)}, "give their number"),
        ({"x": Beta(1.0, 1.0)}, {"constraints": {"x": constraints.positive}}, "own constraints"),
        ({"x": Normal(torch.zeros(10**6), 1.0)}, {}, "past the limit"),
        (lambda p: -p["x"], {"particles": {"x": torch.ones(3), "y": torch.ones(4)}}, "one K"),
    ],
)
def test_mistakes_in_priors_are_named(priors, options, message):
    with pytest.raises(ValueError, match=message):
        smc(priors, lambda p: -p["x"], **options)


def test_the_temperature_acts_on_the_constrained_density():
    options = {"chains": 1000, "burn_in": 0, "draws": 1, "thin": 30, "method": "mala", "step_size": 0.8}
    posterior = sample(
        lambda p: 2 * p["sigma"].log() - p["sigma"], {"sigma": 4}, constraints=POSITIVE, temperature=2, **options
    )
    assert abs(posterior.mean - 4) < 4 * math.sqrt(8 / 1000)  # Gamma(2, scale 2)


def test_a_few_of_its_own_draws_may_make_the_model_raise():
    def log_likelihood(p, bound):
        if (p["x"] > bound).any():
            raise RuntimeError("no factor")
        return 0 * p["x"]

    with pytest.warns(DivergenceWarning) as caught:
        result = smc({"x": Normal(0.0, 1.0)}, lambda p: log_likelihood(p, 1.645), 200, steps=2)
    assert ["no weight: no factor" in str(each.message) for each in caught] == [True, False]
    assert "leaves them out" in str(caught[1].message)
    assert 0 < 1 - math.exp(result.log_evidence) < 0.05 + 4 * math.sqrt(0.05 * 0.95 / 200)
    assert result["x"].max() < 1.645
    with pytest.raises(RuntimeError, match="no factor"):
        smc({"x": Normal(0.0, 1.0)}, lambda p: log_likelihood(p, 0.0), 200)


def normal(x):
    return -0.5 * x.square().sum(-1)


def box(x):
    return torch.where(((x > 0) & (x < 1)).all(-1), 0.0, -math.inf)


@pytest.mark.parametrize(
    ("log_prior", "draw", "right"),
    [
        (normal, lambda: torch.randn(60, 300), True),
        (box, lambda: torch.rand(400, 2), True),
        (lambda x: -(x / 1e5).square().log1p().sum(-1), lambda: Cauchy(0.0, 1e5).sample((400, 2)), True),
        (normal, lambda: torch.rand(400, 2), False),
        (normal, lambda: 0.01 * torch.randn(100, 30), False),
        (normal, lambda: torch.randn(400, 5) * torch.tensor([1, 1, 1, 1, 30]), False),
        (lambda x: normal(x / 2e-4), lambda: 1e-4 * torch.randn(400, 2), False),
        (box, lambda: 0.5 + 0.05 * torch.randn(400, 2), False),
    ],
)
def test_smc_notices_particles_that_are_not_the_priors(log_prior, draw, right):
    with torch.random.fork_rng(), warnings.catch_warnings(record=True, action="always") as caught:
        torch.manual_seed(0)
        smc(log_prior, lambda x: 0 * x[:, 0], draw(), steps=1)
    assert [each.category for each in caught] == [ConvergenceWarning] * (not right)

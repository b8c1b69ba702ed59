"""Every continuous torch distribution as a prior of `smc`."""

import math
import warnings

import pytest
import torch
from scipy import stats
from torch import distributions as dist
from torch import tensor

from ensembayes.samplers import smc
from ensembayes.samplers.free_prior import free_prior
from ensembayes.samplers.prior import as_prior

COUNT = 2000
SQUARE = tensor([[2.0, 0.6], [0.6, 0.5]])


def mixed(parts):
    return dist.MixtureSameFamily(dist.Categorical(tensor([0.3, 0.7]).expand(parts.batch_shape)), parts)


def mapped(base, *transforms):
    return dist.TransformedDistribution(base, list(transforms))


UNIFORMS = dist.Uniform(tensor([0.0, 5.0]), tensor([1.0, 9.0]))
PRIORS = {
    "beta": dist.Beta(0.05, 0.1),
    "cauchy": dist.Cauchy(3.0, 1e4),
    "chi2": dist.Chi2(0.1),
    "continuous bernoulli": dist.ContinuousBernoulli(0.99),
    "dirichlet": dist.Dirichlet(tensor([[0.02, 0.05, 0.03], [5, 1, 0.1]])),
    "exponential": dist.Exponential(1e-6),
    "f": dist.FisherSnedecor(0.5, 1.0),
    "gamma": dist.Gamma(1e-3, 1e-3),
    "generalized pareto": dist.GeneralizedPareto(1.0, 2.0, tensor([-0.5, 0.0, 2.0])),
    "gumbel": dist.Gumbel(1.0, 2.0),
    "half cauchy": dist.HalfCauchy(5.0),
    "half normal": dist.HalfNormal(1e-5),
    "independent": dist.Independent(UNIFORMS, 1),
    "inverse gamma": dist.InverseGamma(0.1, 1.0),
    "kumaraswamy": dist.Kumaraswamy(0.3, 0.2),
    "laplace": dist.Laplace(-1.0, 3.0),
    "log normal": dist.LogNormal(0.0, 20.0),
    "logistic normal": dist.LogisticNormal(torch.zeros(2), 8.0),
    "low rank": dist.LowRankMultivariateNormal(torch.ones(2), SQUARE[:, :1], torch.ones(2)),
    "multivariate": dist.MultivariateNormal(torch.ones(2), SQUARE),
    "normal": dist.Normal(1e3, 0.1),
    "pareto": dist.Pareto(2.0, 0.05),
    "relaxed bernoulli": dist.RelaxedBernoulli(tensor(0.1), 0.3),
    "relaxed categorical": dist.RelaxedOneHotCategorical(tensor(0.2), tensor([0.2, 0.3, 0.5])),
    "student": dist.StudentT(0.5),
    "uniform": dist.Uniform(1000.0, 1000.1),
    "von mises": dist.VonMises(tensor([0.0, 3.0, 9.0]), tensor([0.1, 2.0, 50.0])),
    "weibull": dist.Weibull(2.0, 0.1),
    "wishart": dist.Wishart(tensor(3.5), SQUARE),
    "log uniform": mapped(dist.Uniform(-3.0, 3.0), dist.ExpTransform()),
    "tanh": mapped(dist.Normal(0.0, 6.0), dist.TanhTransform()),
    "mirrored": mapped(dist.HalfNormal(1.0), dist.AffineTransform(2.0, -3.0)),
    "mixed uniforms": mixed(UNIFORMS),
    "mixed boxes": mixed(dist.Independent(dist.Uniform(-SQUARE, SQUARE), 1)),
    "batch of mixtures": mixed(dist.Uniform(-SQUARE, SQUARE)),
    "mixed paretos": mixed(dist.Pareto(tensor([1.0, 4.0]), 2.0)),
    "mixed weibulls": mixed(dist.Weibull(tensor([1.0, 4.0]), tensor([0.5, 3.0]))),
    "mixed betas": mixed(dist.Beta(tensor([0.1, 9.0]), tensor([0.1, 3.0]))),
    "mixed dirichlets": mixed(dist.Dirichlet(SQUARE)),
    "mixed angles": mixed(dist.VonMises(tensor([0.0, 3.0]), 4.0)),
    "mixed wisharts": mixed(dist.Wishart(tensor([4.0, 7.0]), torch.stack([SQUARE, torch.eye(2)]))),
    "mixed and mapped": mapped(mixed(mapped(UNIFORMS, dist.ExpTransform())), dist.PowerTransform(tensor(-1.0))),
}


def flat(p):
    return 0 * p["x"].reshape(len(p["x"]), -1)[:, 0]


def test_no_continuous_distribution_is_left_out():
    kinds = {kind for kind in vars(dist).values() if isinstance(kind, type) and issubclass(kind, dist.Distribution)}
    kinds -= {*map(type, PRIORS.values()), dist.LKJCholesky, dist.Distribution, dist.ExponentialFamily}
    assert [kind for kind in kinds if not kind.support.is_discrete] == []


@pytest.mark.filterwarnings("ignore:Singular sample")
@pytest.mark.parametrize("name", PRIORS)
def test_a_flat_likelihood_gives_the_priors_own_draws(name):
    with warnings.catch_warnings(action="error"):
        result = smc({"x": PRIORS[name]}, flat, COUNT, steps=6)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        own = PRIORS[name].sample((10 * COUNT,))
    assert result.log_evidence == pytest.approx(0, abs=1e-9)
    assert result["x"].shape[1:] == own.shape[1:]
    # Samplers differ in how they round the last few numbers before 0 and 1.
    ours, own = (draws.reshape(len(draws), -1).clamp(-1e30, 1e30) for draws in (result["x"], own))
    ours, own = (x.where(x.abs() > 1e-30, 0).where((x - 1).abs() > 1e-6, 1) for x in (ours, own))
    assert stats.ks_2samp(ours, own, method="asymp").pvalue.min() > 1e-4


# torch's density of these raises at a value that is not in every component.
UNLIKE_SUPPORTS = {"mixed uniforms", "mixed boxes", "batch of mixtures", "mixed paretos", "mixed and mapped"}


@pytest.mark.parametrize("name", [name for name in PRIORS if name not in UNLIKE_SUPPORTS])
def test_the_free_density_is_the_priors_own_with_its_jacobian(name):
    """Moves that seldom succeed would keep right draws under a wrong density."""
    prior, form = PRIORS[name], free_prior(name, PRIORS[name])
    with torch.random.fork_rng():
        torch.manual_seed(0)
        points = form.free.sample((400,))
    points = points[points.reshape(400, -1).abs().amax(-1).argsort()[:3]]  # torch's density rounds badly further out
    for point in points:
        jacobian = torch.autograd.functional.jacobian(form.onto, point)
        if prior.support.event_dim == 2:
            jacobian = jacobian[*torch.tril_indices(2, 2)]
        elif jacobian.shape != point.shape * 2:  # the last share follows from the others
            jacobian = jacobian.narrow(point.ndim - 1, 0, point.shape[-1])
        expected = prior.log_prob(form.onto(point)).sum()
        expected += jacobian.reshape(point.numel(), -1).double().slogdet().logabsdet
        assert float(form.free.log_prob(point).sum()) == pytest.approx(float(expected), abs=0.01)


@pytest.mark.parametrize("concentration", [0.1, 2.0])
def test_every_correlation_of_an_lkj_prior_has_its_beta_marginal(concentration):
    root = smc({"x": dist.LKJCholesky(4, concentration)}, flat, COUNT, steps=6)["x"]
    correlations = (root @ root.mT)[:, *torch.tril_indices(4, 4, -1)]
    marginal = stats.beta(concentration + 1, concentration + 1, loc=-1, scale=2)
    assert stats.kstest(correlations, marginal.cdf).pvalue.min() > 1e-4


@pytest.mark.parametrize(
    ("prior", "grid", "density"),
    [
        (dist.VonMises(2.0, 0.5), (-math.pi, math.pi), stats.vonmises(0.5, 2.0).pdf),
        (mixed(UNIFORMS), (0, 9), lambda x: 0.3 * stats.uniform.pdf(x) + 0.7 * stats.uniform(5, 4).pdf(x)),
        (PRIORS["mixed paretos"], (1, 12), lambda x: 0.3 * stats.pareto.pdf(x, 2) + 0.7 * stats.pareto.pdf(x, 2, 0, 4)),
    ],
)
def test_the_posterior_and_evidence_are_those_of_quadrature(prior, grid, density):
    def log_likelihood(p):
        return -((p["x"] - 3.2) ** 2)

    result, grid = smc({"x": prior}, log_likelihood, COUNT), torch.linspace(*grid, 20_001, dtype=torch.float64)
    joint = tensor(density(grid.numpy())) * log_likelihood({"x": grid}).exp()
    evidence = torch.trapezoid(joint, grid)
    assert abs(result.log_evidence - evidence.log()) < 4 * result.log_evidence_error
    assert abs(result.mean - torch.trapezoid(grid * joint, grid) / evidence) < 4 * result.std / math.sqrt(COUNT / 2)


def test_a_vague_gamma_gives_its_evidence_though_most_of_it_underflows():
    result = smc({"x": PRIORS["gamma"]}, lambda p: 7 * p["x"].log() - 3 * p["x"], COUNT)
    exact = 1e-3 * math.log(1e-3) - math.lgamma(1e-3) + math.lgamma(7.001) - 7.001 * math.log(3.001)
    assert abs(result.log_evidence - exact) < 4 * result.log_evidence_error < 1


def test_priors_may_differ_in_precision():
    result = smc({"x": PRIORS["multivariate"], "y": dist.Gamma(tensor(2.0).double(), 1.0)}, flat, 20, steps=1)
    assert result["x"].dtype == torch.float64


@pytest.mark.parametrize("prior", [dist.VonMises(0.0, 1.0), PRIORS["mirrored"], mixed(UNIFORMS), dist.Poisson(1.0)])
def test_a_weights_prior_must_cover_the_real_line_whatever_it_states(prior):
    with pytest.raises(ValueError, match="whole real line"):
        as_prior(prior)

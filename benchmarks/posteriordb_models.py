"""Five posteriors of posteriordb (Magnusson et al.) and two larger ones, for `sample` and for NumPyro."""

import numpy as np
import torch
from torch.distributions import Bernoulli, Beta, Gamma, HalfCauchy, HalfNormal, MultivariateNormal, Normal, constraints

POSITIVE = constraints.positive


def eight_schools(data):
    def log_density(p):
        effects = p["mu"][:, None] + p["tau"][:, None] * p["z"]
        each = Normal(0.0, 1.0).log_prob(p["z"]) + Normal(effects, data["sigma"]).log_prob(data["y"])
        return Normal(0.0, 5.0).log_prob(p["mu"]) + HalfCauchy(5.0).log_prob(p["tau"]) + each.sum(-1)

    return log_density, {"z": torch.zeros(len(data["y"])), "mu": 0.0, "tau": 1.0}, {"tau": POSITIVE}


def kilpisjarvi(data):
    def log_density(p):
        prior = Normal(data["pmualpha"], data["psalpha"]).log_prob(p["alpha"])
        prior = prior + Normal(data["pmubeta"], data["psbeta"]).log_prob(p["beta"])
        line = p["alpha"][:, None] + p["beta"][:, None] * data["x"]
        return prior + Normal(line, p["sigma"][:, None]).log_prob(data["y"]).sum(-1)

    return log_density, {"alpha": 0.0, "beta": 0.0, "sigma": 1.0}, {"sigma": POSITIVE}


def gp_regr(data):
    gaps, eye = (data["x"][:, None] - data["x"]).square(), torch.eye(len(data["x"]))

    def log_density(p):
        rho, alpha, sigma = (p[name][:, None, None] for name in ("rho", "alpha", "sigma"))
        covariance = alpha**2 * (-0.5 * gaps / rho**2).exp() + sigma * eye
        prior = Gamma(25.0, 4.0).log_prob(p["rho"]) + HalfNormal(2.0).log_prob(p["alpha"])
        fit = MultivariateNormal(0 * data["y"], scale_tril=torch.linalg.cholesky(covariance)).log_prob(data["y"])
        return prior + HalfNormal(1.0).log_prob(p["sigma"]) + fit

    names = "rho", "alpha", "sigma"
    return log_density, dict.fromkeys(names, 1.0), dict.fromkeys(names, POSITIVE)


def low_dim_gauss_mix(data):
    def log_density(p):
        prior = (Normal(0.0, 2.0).log_prob(p["mu"]) + HalfNormal(2.0).log_prob(p["sigma"])).sum(-1)
        shares = torch.stack([p["theta"], 1 - p["theta"]], -1).log()
        each = Normal(p["mu"][..., None], p["sigma"][..., None]).log_prob(data["y"]) + shares[..., None]
        return prior + Beta(5.0, 5.0).log_prob(p["theta"]) + each.logsumexp(1).sum(-1)

    start = {"mu": [0.0, 1.0], "sigma": [1.0, 1.0], "theta": 0.5}
    return log_density, start, {"mu": "ordered", "sigma": POSITIVE, "theta": constraints.unit_interval}


def blr(data):
    def log_density(p):
        prior = Normal(0.0, 10.0).log_prob(p["beta"]).sum(-1) + HalfNormal(10.0).log_prob(p["sigma"])
        return prior + Normal(p["beta"] @ data["X"].T, p["sigma"][:, None]).log_prob(data["y"]).sum(-1)

    return log_density, {"beta": torch.zeros(data["X"].shape[1]), "sigma": 1.0}, {"sigma": POSITIVE}


def hierarchical(data):
    """A logistic regression with an intercept for each group."""
    groups = data["group"].long()

    def log_density(p):
        intercepts = p["mu"][:, None] + p["tau"][:, None] * p["z"]
        logits = intercepts[:, groups] + p["beta"] @ data["X"].T
        prior = Normal(0.0, 1.0).log_prob(p["z"]).sum(-1) + Normal(0.0, 2.0).log_prob(p["beta"]).sum(-1)
        prior = prior + Normal(0.0, 2.0).log_prob(p["mu"]) + HalfNormal(1.0).log_prob(p["tau"])
        return prior + Bernoulli(logits=logits).log_prob(data["y"]).sum(-1)

    start = {"z": torch.zeros(int(groups.max()) + 1), "beta": torch.zeros(data["X"].shape[1]), "mu": 0.0, "tau": 1.0}
    return log_density, start, {"tau": POSITIVE}


def state_space(data):
    """Stochastic volatility: the log variance is a latent AR(1) series."""

    def log_density(p):
        h, phi, sigma = p["h"], p["phi"][:, None], p["sigma"][:, None]
        prior = Beta(10.0, 2.0).log_prob(p["phi"]) + HalfNormal(1.0).log_prob(p["sigma"])
        prior = prior + Normal(0.0, 2.0).log_prob(h[:, 0]) + Normal(phi * h[:, :-1], sigma).log_prob(h[:, 1:]).sum(-1)
        return prior + Normal(0.0, (h / 2).exp()).log_prob(data["y"]).sum(-1)

    start = {"h": data["y"].square().add(0.1).log(), "phi": 0.5, "sigma": 1.0}
    return log_density, start, {"phi": constraints.unit_interval, "sigma": POSITIVE}


def simulated():
    """Data for those two: 2,000 rows in 40 groups, and 300 returns."""
    random = np.random.default_rng(7)
    x, group, h = random.normal(size=(2000, 8)), random.integers(40, size=2000), [0.0]
    logits = x @ random.normal(size=8) / 2 + 0.7 * random.normal(size=40)[group]
    for shock in random.normal(size=299):
        h.append(0.9 * h[-1] + shock)
    return {
        "hierarchical": {"data": {"X": x, "group": group, "y": random.logistic(size=2000) < logits}},
        "state_space": {"data": {"y": np.exp(np.array(h) / 2) * random.normal(size=300)}},
    }


_MODELS = eight_schools, kilpisjarvi, gp_regr, low_dim_gauss_mix, blr, hierarchical, state_space
MODELS = {each.__name__: each for each in _MODELS}


def numpyro_model(name, data):
    import jax.numpy as jnp
    import numpyro.distributions as dist
    from numpyro import factor, sample

    if name == "eight_schools":
        z = sample("z", dist.Normal(0 * data["y"], 1))
        effects = sample("mu", dist.Normal(0, 5)) + sample("tau", dist.HalfCauchy(5)) * z
        observed = dist.Normal(effects, data["sigma"])
    elif name == "kilpisjarvi":
        alpha = sample("alpha", dist.Normal(data["pmualpha"], data["psalpha"]))
        line = alpha + sample("beta", dist.Normal(data["pmubeta"], data["psbeta"])) * data["x"]
        observed = dist.Normal(line, sample("sigma", dist.ImproperUniform(dist.constraints.positive, (), ())))
    elif name == "gp_regr":
        rho, alpha = sample("rho", dist.Gamma(25, 4)), sample("alpha", dist.HalfNormal(2))
        kernel = alpha**2 * jnp.exp(-0.5 * (data["x"][:, None] - data["x"]) ** 2 / rho**2)
        observed = dist.MultivariateNormal(0, kernel + sample("sigma", dist.HalfNormal(1)) * jnp.eye(len(kernel)))
    elif name == "low_dim_gauss_mix":
        mu = sample("mu", dist.ImproperUniform(dist.constraints.ordered_vector, (), (2,)))
        factor("mu_prior", dist.Normal(0, 2).log_prob(mu).sum())
        sigma, theta = sample("sigma", dist.HalfNormal(2).expand([2])), sample("theta", dist.Beta(5, 5))
        observed = dist.MixtureSameFamily(dist.Categorical(jnp.stack([theta, 1 - theta])), dist.Normal(mu, sigma))
    elif name == "hierarchical":
        z = sample("z", dist.Normal(0, 1).expand([int(data["group"].max()) + 1]))
        intercepts = sample("mu", dist.Normal(0, 2)) + sample("tau", dist.HalfNormal(1)) * z
        beta = sample("beta", dist.Normal(0, 2).expand([data["X"].shape[1]]))
        observed = dist.Bernoulli(logits=intercepts[data["group"].astype(int)] + data["X"] @ beta)
    elif name == "state_space":
        h = sample("h", dist.ImproperUniform(dist.constraints.real_vector, (), data["y"].shape))
        phi, sigma = sample("phi", dist.Beta(10, 2)), sample("sigma", dist.HalfNormal(1))
        factor("h_prior", dist.Normal(0, 2).log_prob(h[0]) + dist.Normal(phi * h[:-1], sigma).log_prob(h[1:]).sum())
        observed = dist.Normal(0, jnp.exp(h / 2))
    else:
        beta = sample("beta", dist.Normal(0, 10).expand([data["X"].shape[1]]))
        observed = dist.Normal(data["X"] @ beta, sample("sigma", dist.HalfNormal(10)))
    sample("y", observed, obs=data["y"])

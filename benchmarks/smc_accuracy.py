"""The errors of `smc` with 1,000 particles and its default settings, where the answer has a closed form."""

import argparse
import math

import torch
from torch import Tensor
from torch.distributions import MultivariateNormal, Normal

from ensembayes.samplers import smc


def evidence_error(size: int, noise_sd: float, particles: int, seed: int) -> tuple[float, float]:
    """With its stated standard error. Linear regression on 100 examples, with features of correlation 0.5."""
    torch.manual_seed(seed)
    x = (torch.randn(100, size) + torch.randn(100, 1)) / math.sqrt(2)
    y = x @ torch.randn(size) + noise_sd * torch.randn(100)
    result = smc(
        lambda weights: Normal(0.0, 1.0).log_prob(weights).sum(-1),
        lambda weights: Normal(weights @ x.T, noise_sd).log_prob(y).sum(-1),
        torch.randn(particles, size),
        seed=seed,
        progress=False,
    )
    marginal = x.double() @ x.double().T + noise_sd**2 * torch.eye(100)
    exact = float(MultivariateNormal(0 * y.double(), marginal).log_prob(y.double()))
    return result.log_evidence - exact, result.log_evidence_error


def weight_error(size: int, sds: tuple[float, float], particles: int, seed: int) -> tuple[float]:
    """Modes at -4 and 4 on every axis, with weights 0.3 and 0.7."""

    def log_prior(points: Tensor) -> Tensor:
        return Normal(0.0, 4.0).log_prob(points).sum(-1)

    def log_likelihood(points: Tensor) -> Tensor:
        modes = Normal(torch.tensor([-4.0, 4.0]), torch.tensor(sds)).log_prob(points[..., None]).sum(1)
        return (modes + torch.tensor([0.3, 0.7]).log()).logsumexp(-1) - log_prior(points)

    torch.manual_seed(seed)
    result = smc(log_prior, log_likelihood, 4 * torch.randn(particles, size), seed=seed, progress=False)
    return (float(result.weights[result.particles[:, 0] < 0].sum()) - 0.3,)


CASES = {
    "evidence": (evidence_error, 10, 1.0),
    "evidence-sharp": (evidence_error, 10, 0.1),
    "evidence-50": (evidence_error, 50, 1.0),
    "modes": (weight_error, 2, (0.1, 0.6)),
    "modes-10": (weight_error, 10, (0.4, 0.6)),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["evidence", "modes"])
    parser.add_argument("--particles", type=int, default=1000)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(100, 120))
    options = parser.parse_args()
    torch.set_num_threads(1)
    for measure, size, scale in map(CASES.get, options.cases):
        errors, *stated = torch.tensor([measure(size, scale, options.particles, seed) for seed in options.seeds]).T
        summary = f"mean {errors.mean():.3f}, sd {errors.std():.3f}, largest {errors.abs().max():.3f}"
        for each in stated:
            summary += f", stated standard error {each.mean():.3f} ({each.min():.3f} to {each.max():.3f})"
        print(f"{measure.__name__}, {size} dimensions, sd {scale}: {summary}", flush=True)

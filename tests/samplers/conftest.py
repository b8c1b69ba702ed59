import math
from dataclasses import dataclass

import pytest
import torch
from torch.distributions import MultivariateNormal


@dataclass
class LinearRegression:
    """y = x · w + b + N(0, noise_sd²) with a standard normal prior, and its posterior in closed form."""

    x: torch.Tensor
    y: torch.Tensor
    noise_sd: float

    @property
    def design(self):
        return torch.nn.functional.pad(self.x, (0, 1), value=1.0).double()

    @property
    def covariance(self):
        return (torch.eye(self.x.shape[1] + 1) + self.design.T @ self.design / self.noise_sd**2).inverse()

    @property
    def mean(self):
        return self.covariance @ self.design.T @ self.y.double() / self.noise_sd**2

    @property
    def log_evidence(self):
        marginal = self.design @ self.design.T + self.noise_sd**2 * torch.eye(len(self.y))
        return float(MultivariateNormal(0 * self.y.double(), marginal).log_prob(self.y.double()))

    def log_prior(self, particles):
        return -0.5 * particles.square().sum(-1)

    def log_likelihood(self, particles, x=None, y=None):
        x, y = (self.x, self.y) if x is None else (x, y)
        residuals = (particles[:, :-1] @ x.T + particles[:, -1:] - y) / self.noise_sd
        return -0.5 * residuals.square().sum(-1) - len(y) * math.log(self.noise_sd * math.sqrt(2 * math.pi))

    def prior_draws(self, count, seed=0):
        return torch.randn(count, self.x.shape[1] + 1, generator=torch.Generator().manual_seed(seed))

    def assert_posterior(self, posterior, effective_size):
        """Means and sds within 4 standard errors."""
        sd = self.covariance.diag().sqrt()
        assert ((posterior.mean.cpu() - self.mean).abs() < 4 * sd / effective_size**0.5).all()
        assert ((posterior.std.cpu() / sd - 1).abs() < 4 / (2 * effective_size) ** 0.5).all()


@pytest.fixture
def linear_regression():
    def make(features=2, examples=20, noise_sd=1.0, seed=0):
        generator = torch.Generator().manual_seed(1000 + seed)
        x = torch.randn(examples, features, generator=generator) + 0.5 * torch.randn(examples, 1, generator=generator)
        weights, noise = torch.randn(features + 1, generator=generator), torch.randn(examples, generator=generator)
        return LinearRegression(x, x @ weights[:-1] + weights[-1] + noise_sd * noise, noise_sd)

    return make

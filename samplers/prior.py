"""The Gaussian prior, and the move that leaves it invariant."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from .backend import Backend
from .kernels import compiled_updates
from .target import Support


@dataclass(frozen=True)
class GaussianPrior:
    """Independent N(0, sd²) on every coordinate."""

    sd: float = 1.0
    backend: Backend = "torch"

    @property
    def precision(self) -> float:
        return self.sd**-2

    def log_density(self, particles: Tensor) -> Tensor:
        normaliser = particles.shape[-1] * math.log(self.sd * math.sqrt(2 * math.pi))
        return -0.5 * self.precision * particles.double().square().sum(-1) - normaliser

    def gradient(self, particles: Tensor, support: Support, out: Tensor) -> None:
        if self.backend == "numba":
            compiled_updates.scaled_copy(particles.numpy(), -self.precision, support.spans, out.numpy())
        else:
            torch.mul(particles, -self.precision, out=out)

    def refreshed(self, values: Tensor, fraction: float, generator: torch.Generator) -> Tensor:
        """√(1 - ρ²) θ + ρ sd ξ, with ρ = `fraction`.

        This preserves the prior. On coordinates that the likelihood ignores it also preserves the posterior, and
        ρ = 1 is a Gibbs step. On any other coordinate it is an approximation.
        """
        noise = torch.empty_like(values).normal_(std=fraction * self.sd, generator=generator)
        return noise.add_(values, alpha=math.sqrt(1 - fraction**2))

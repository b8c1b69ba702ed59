"""Priors that are independent and alike on every coordinate, and moves that leave them invariant."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.distributions import Distribution

from ..support.errors import InputError
from .factors import Factor
from .free_prior import free_prior
from .seeding import borrowed_global_generator, seeded_generator
from .small_products import scaled_copy
from .target import Support


class Prior(Factor):
    @property
    @abstractmethod
    def precision(self) -> float:
        """1 / variance, or a stand-in of that size."""

    @abstractmethod
    def draw_like(self, values: Tensor, generator: torch.Generator) -> Tensor:
        """New draws in the shape of `values`, on whose device the generator must be."""

    def refreshed(self, values: Tensor, fraction: float, generator: torch.Generator) -> Tensor:
        """Values whose correlation with the old ones is √(1 - ρ²), with ρ = `fraction`.

        This preserves the prior. On coordinates that the likelihood ignores it also preserves the posterior, and
        ρ = 1 is a Gibbs step. On any other coordinate it is an approximation.
        """
        kept = torch.empty_like(values).uniform_(generator=generator) < math.sqrt(1 - fraction**2)
        return values.where(kept, self.draw_like(values, generator))


@dataclass(frozen=True, kw_only=True)
class _LayerOptions(Prior):
    """`ModuleTarget` reads these, since only it knows the layers."""

    fan_in: bool = False
    centred: bool = False
    learn: bool = False


@dataclass(frozen=True)
class GaussianPrior(_LayerOptions):
    """Independent N(0, sd²) on every coordinate. In a `ModuleTarget` it takes three options, in any combination.

    Args:
        sd: the standard deviation.
        fan_in: divide it by the root of the number of inputs that a weight's unit sums. Biases keep `sd`.
        centred: put the mean at the module's own weights, such as pretrained ones.
        learn: infer the scale too, under log scale ~ N(log sd, 1). Its draws are named "prior_scale".
    """

    sd: float = 1.0

    def __post_init__(self) -> None:
        check_positive("the prior's sd", self.sd)

    @property
    def precision(self) -> float:
        return self.sd**-2

    def log_density(self, particles: Tensor) -> Tensor:
        normaliser = particles.shape[-1] * math.log(self.sd * math.sqrt(2 * math.pi))
        return -0.5 * self.precision * particles.double().square().sum(-1) - normaliser

    def gradient(self, particles: Tensor, support: Support | None, out: Tensor) -> None:
        if support and particles.is_cpu and particles.dtype == torch.float32:
            scaled_copy(particles.numpy(), -self.precision, support.spans, out.numpy())
        else:
            torch.mul(particles, -self.precision, out=out)

    def draw_like(self, values: Tensor, generator: torch.Generator) -> Tensor:
        return torch.empty_like(values).normal_(std=self.sd, generator=generator)

    def refreshed(self, values: Tensor, fraction: float, generator: torch.Generator) -> Tensor:
        """A move that keeps the prior: √(1 - ρ²) θ + ρ sd ξ, with ρ = `fraction` and ξ ~ N(0, I)."""
        noise = torch.empty_like(values).normal_(std=fraction * self.sd, generator=generator)
        return noise.add_(values, alpha=math.sqrt(1 - fraction**2))


@dataclass(frozen=True)
class LaplacePrior(_LayerOptions):
    """Independent exp(-|θ| / scale) / (2 scale) on every coordinate. Its sd is √2 · scale.

    It takes the options of `GaussianPrior`.
    """

    scale: float = 1.0

    def __post_init__(self) -> None:
        check_positive("the prior's scale", self.scale)

    @property
    def precision(self) -> float:
        return 0.5 * self.scale**-2

    def log_density(self, particles: Tensor) -> Tensor:
        return -particles.double().abs().sum(-1) / self.scale - particles.shape[-1] * math.log(2 * self.scale)

    def gradient(self, particles: Tensor, support: Support | None, out: Tensor) -> None:
        torch.sign(particles, out=out).div_(-self.scale)

    def draw_like(self, values: Tensor, generator: torch.Generator) -> Tensor:
        first, second = values.new_empty((2, *values.shape)).exponential_(1 / self.scale, generator=generator)
        return torch.sub(first, second)


@dataclass(frozen=True)
class DistributionPrior(Prior):
    """Independent draws of one scalar torch distribution."""

    distribution: Distribution

    @cached_property
    def precision(self) -> float:
        """From the quartiles, since a heavy-tailed prior may have no variance."""
        draws = self.draw_like(torch.empty(10_000), seeded_generator(0, "quartiles"))
        return float((1.349 / (draws.quantile(0.75) - draws.quantile(0.25))) ** 2)

    def log_density(self, particles: Tensor) -> Tensor:
        # torch refuses NaN, which here marks a diverged particle.
        return self.distribution.log_prob(particles.nan_to_num(math.inf)).sum(-1, dtype=torch.float64)

    def draw_like(self, values: Tensor, generator: torch.Generator) -> Tensor:
        with borrowed_global_generator(generator):
            return self.distribution.sample(values.shape).to(values)


def as_prior(prior: Prior | Distribution) -> Prior:
    if isinstance(prior, _LayerOptions) and (prior.fan_in or prior.centred or prior.learn):
        raise InputError("only a ModuleTarget takes a prior with fan_in, centred or learn: leave them out")
    if isinstance(prior, Prior):
        return prior
    if not isinstance(prior, Distribution) or prior.batch_shape or prior.event_shape:
        raise InputError(f"prior must be a GaussianPrior, a LaplacePrior or a scalar torch distribution, not {prior!r}")
    bounds = None if getattr(prior.support, "is_discrete", False) else free_prior("a weight", prior).bounds()
    if not (bounds and all(map(math.isinf, bounds))):
        raise InputError(f"the prior must cover the whole real line, as the weights do, and {prior!r} does not")
    return DistributionPrior(prior)


def check_positive(name: str, value: float) -> None:
    if not 0 < value < math.inf:
        raise InputError(f"{name} must be a positive number, not {value!r}")

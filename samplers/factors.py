"""Targets as products of a prior and powers of likelihoods, which is the form that tempering needs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .target import Support, Target

LogDensity = Callable[[Tensor], Tensor]
"""A function `[K, P] -> [K]`."""


class Factor(ABC):
    """A prior or a likelihood. By default autograd finds its gradient."""

    exact: bool = True
    """False if the gradient is a minibatch estimate."""

    @abstractmethod
    def log_density(self, particles: Tensor) -> Tensor:
        """`[K]`."""

    def gradient(self, particles: Tensor, support: Support | None, out: Tensor) -> None:
        """Write the gradient into `out`, at least on the support."""
        self.add_gradient(particles, 1.0, out.zero_())

    def add_gradient(self, particles: Tensor, power: float, out: Tensor) -> None:
        add_autograd(self.log_density, particles, power, out)


def add_autograd(log_density: LogDensity, particles: Tensor, power: float, out: Tensor) -> None:
    with torch.enable_grad():
        leaves = particles.detach().requires_grad_()
        total = log_density(leaves).sum()
        if total.requires_grad:  # a flat prior has no graph
            out.add_(torch.autograd.grad(total, leaves, materialize_grads=True)[0], alpha=power)


@dataclass(frozen=True)
class FunctionFactor(Factor):
    """A user's function, and what to call it in an error."""

    function: LogDensity
    name: str

    def log_density(self, particles: Tensor) -> Tensor:
        with torch.set_grad_enabled(particles.requires_grad):
            try:
                return self.function(particles)
            except ValueError as error:
                # Turning torch's checks off would not do: Exponential, for one, then gives a density below zero.
                error.add_note(
                    f"Samplers call {self.name} anywhere in R^P. For a bounded parameter, sample its logarithm or "
                    "logit, or give -inf outside the bounds with torch.where and validate_args=False."
                )
                raise


@dataclass(frozen=True, kw_only=True)
class OwnGradientFactor(FunctionFactor):
    """The likelihood of a target that computes its own gradient, from which the prior's is taken away."""

    target: Target

    def add_gradient(self, particles: Tensor, power: float, out: Tensor) -> None:
        gradient, support = torch.zeros_like(particles), self.target.support
        self.target.gradient(particles, gradient)
        add_autograd(self.target.log_prior, particles, -1.0, gradient)
        out.add_(gradient.where(support.mask, 0) if support else gradient, alpha=power)


class Product(Target):
    """prior · Π likelihood^power."""

    def __init__(self, prior: Factor, likelihoods: Sequence[tuple[float, Factor]]) -> None:
        self._prior, self._likelihoods = prior, tuple(likelihoods)
        self.exact = all(factor.exact for _, factor in likelihoods)

    def log_prior(self, particles: Tensor) -> Tensor:
        return self._prior.log_density(particles)

    def log_likelihood(self, particles: Tensor) -> Tensor:
        terms = (power * factor.log_density(particles).double() for power, factor in self._likelihoods)
        return sum(terms, particles.new_zeros(len(particles), dtype=torch.float64))

    def gradient(self, particles: Tensor, out: Tensor) -> None:
        self._prior.gradient(particles, None, out)
        for power, factor in self._likelihoods:
            factor.add_gradient(particles, power, out)

    def prior_and_likelihoods(self) -> tuple[Factor, list[Factor]]:
        return self._prior, [factor for _, factor in self._likelihoods]


def has_own_gradient(target: Target) -> bool:
    return not isinstance(target, Product) and type(target).gradient is not Target.gradient


def factors_of(target: Target) -> tuple[Factor, list[Factor]]:
    """The prior and the likelihoods of a target that is not tempered."""
    if isinstance(target, Product):
        return target.prior_and_likelihoods()
    parts = target.log_likelihood, "log_likelihood"
    likelihood = OwnGradientFactor(*parts, target=target) if has_own_gradient(target) else FunctionFactor(*parts)
    return FunctionFactor(target.log_prior, "log_prior"), [likelihood]

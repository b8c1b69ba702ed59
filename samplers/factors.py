"""Targets as products of a prior and powers of likelihoods, which is the form that tempering needs."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Self

import torch
from torch import Tensor

from .compiler.compiled import Compiled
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

    def density_and_add_gradient(self, particles: Tensor, power: float, out: Tensor) -> Tensor:
        """`log_density` and `add_gradient` together."""
        return add_autograd(self.log_density, particles, power, out)

    def density_and_gradient(self, particles: Tensor, out: Tensor) -> Tensor:
        return self.density_and_add_gradient(particles, 1.0, out.zero_())

    def compiled(self, after: int) -> "Factor":
        """The same factor for one run, in which it replays a trace of itself `after` so many calls, if it can."""
        return self

    def is_stale(self) -> bool:
        """Whether it has replayed a trace that no longer holds."""
        return False


def value_and_gradient(log_density: Callable[..., Tensor], particles: Tensor, *data: Tensor) -> tuple[Tensor, Tensor]:
    with torch.enable_grad():
        leaves = particles.detach().requires_grad_()
        values = log_density(leaves, *data)
        if not values.requires_grad:  # a flat prior has no graph
            return values, torch.zeros_like(particles)
        return values.detach(), torch.autograd.grad(values.sum(), leaves, materialize_grads=True)[0]


def add_autograd(log_density: LogDensity, particles: Tensor, power: float, out: Tensor) -> Tensor:
    """Returns the log densities."""
    values, gradient = value_and_gradient(log_density, particles)
    out.add_(gradient, alpha=power)
    return values


class CompiledFactor(Factor):
    def __init__(self, log_density: LogDensity, after: int) -> None:
        self._value = Compiled(lambda particles: [log_density(particles)], after)
        self._both = Compiled(partial(value_and_gradient, log_density), after)

    def is_stale(self) -> bool:
        return self._value.is_stale() or self._both.is_stale()

    def log_density(self, particles: Tensor) -> Tensor:
        return self._value(particles)[0].clone()

    def gradient(self, particles: Tensor, support: Support | None, out: Tensor) -> None:
        out.copy_(self._both(particles)[1])

    def add_gradient(self, particles: Tensor, power: float, out: Tensor) -> None:
        out.add_(self._both(particles)[1], alpha=power)

    def density_and_add_gradient(self, particles: Tensor, power: float, out: Tensor) -> Tensor:
        values, gradient = self._both(particles)
        out.add_(gradient, alpha=power)
        return values.clone()

    def density_and_gradient(self, particles: Tensor, out: Tensor) -> Tensor:
        values, gradient = self._both(particles)
        out.copy_(gradient)
        return values.clone() if values.dtype == torch.float64 else values.double()


@dataclass(frozen=True)
class FunctionFactor(Factor):
    """A user's function, and what to call it in an error."""

    function: LogDensity
    name: str

    def log_density(self, particles: Tensor) -> Tensor:
        with torch.set_grad_enabled(particles.requires_grad):
            return self.function(particles)

    def compiled(self, after: int) -> Factor:
        return CompiledFactor(self.log_density, after)


@dataclass(frozen=True, kw_only=True)
class OwnGradientFactor(FunctionFactor):
    """The likelihood of a target that computes its own gradient, from which the prior's is taken away."""

    target: Target

    def add_gradient(self, particles: Tensor, power: float, out: Tensor) -> None:
        gradient, support = torch.zeros_like(particles), self.target.support
        self.target.gradient(particles, gradient)
        add_autograd(self.target.log_prior, particles, -1.0, gradient)
        out.add_(gradient.where(support.mask, 0) if support else gradient, alpha=power)

    def density_and_add_gradient(self, particles: Tensor, power: float, out: Tensor) -> Tensor:
        self.add_gradient(particles, power, out)
        return self.log_density(particles)

    def compiled(self, after: int) -> Factor:
        return self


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

    def density_and_gradient(self, particles: Tensor, out: Tensor) -> Tensor:
        if _overrides(type(self)):
            return super().density_and_gradient(particles, out)  # a user's subclass knows best
        total = self._prior.density_and_gradient(particles, out).double()
        for power, factor in self._likelihoods:
            total = total + power * factor.density_and_add_gradient(particles, power, out).double()
        return total

    def prior_and_likelihoods(self) -> tuple[Factor, list[Factor]]:
        return self._prior, [factor for _, factor in self._likelihoods]

    def compiled(self, after: int) -> Self:
        target: Self = copy.copy(self)
        target._prior = self._prior.compiled(after)
        target._likelihoods = tuple((power, factor.compiled(after)) for power, factor in self._likelihoods)
        return target

    def is_stale(self) -> bool:
        return self._prior.is_stale() or any(factor.is_stale() for _, factor in self._likelihoods)


@cache
def _overrides(kind: type) -> bool:
    methods = "gradient", "log_density", "log_likelihood", "log_prior"
    return any(getattr(kind, name) is not getattr(Product, name) for name in methods)


def has_own_gradient(target: Target) -> bool:
    return not isinstance(target, Product) and type(target).gradient is not Target.gradient


def factors_of(target: Target) -> tuple[Factor, list[Factor]]:
    """The prior and the likelihoods of a target that is not tempered."""
    if isinstance(target, Product):
        return target.prior_and_likelihoods()
    parts = target.log_likelihood, "log_likelihood"
    likelihood = OwnGradientFactor(*parts, target=target) if has_own_gradient(target) else FunctionFactor(*parts)
    return FunctionFactor(target.log_prior, "log_prior"), [likelihood]

"""What is wrong with a user's density or starting points, named before any sampling."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .factors import Factor, FunctionFactor, Product, factors_of
from .target import Target

MAX_VALUES = 2**29
"""In a posterior's draws, or in a prediction's outputs: 2 GiB of float32."""


def check_size(what: str, values: int, cure: str) -> None:
    if values > MAX_VALUES:
        raise ValueError(f"{what} would hold {values:,} numbers, past the limit of {MAX_VALUES:,}: {cure}")


def check_count(name: str, value: int, least: int) -> None:
    if not (hasattr(value, "__index__") and value >= least):
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")


def own_copy(particles: Tensor) -> Tensor:
    """Samplers work in place, and must leave the caller's tensor alone."""
    return torch.as_tensor(particles).detach().clone(memory_format=torch.contiguous_format)


def check_chain_start(target: Target, particles: Tensor) -> None:
    prior, likelihoods = factors_of(target)
    uses_autograd = isinstance(target, Product) or type(target).gradient is Target.gradient
    if not check_factors([prior, *likelihoods], particles, uses_autograd).all():
        raise ValueError("a chain starts where the log density is -inf: start each where the density is positive")


def check_factors(factors: Sequence[Factor], particles: Tensor, needs_gradient: bool = True) -> Tensor:
    """Returns `[K]` booleans: which particles have a positive density."""
    if not particles.isfinite().all():
        raise ValueError("the starting particles hold NaN or infinity")
    possible = torch.ones(len(particles), dtype=torch.bool, device=particles.device)
    for factor in factors:
        name = factor.name if isinstance(factor, FunctionFactor) else "the model's log density"
        values = factor.log_density(particles)
        if not isinstance(values, Tensor) or values.shape != (len(particles),):
            given = list(values.shape) if isinstance(values, Tensor) else type(values).__name__
            raise ValueError(
                f"{name} must give a tensor of shape [{len(particles)}], one number for each particle, not {given}"
            )
        if bad := int((values.isnan() | values.isposinf()).sum()):
            raise ValueError(f"{name} is NaN or +inf at the start, for {bad} of {len(particles)} particles")
        possible &= values > -math.inf
        if needs_gradient and isinstance(factor, FunctionFactor):
            _check_gradient(factor, particles, values)
    return possible


def _check_gradient(factor: FunctionFactor, particles: Tensor, values: Tensor) -> None:
    problem = f"{factor.name} has no gradient: write it with torch operations, without NumPy, .item() or .detach()"
    with torch.enable_grad():
        leaves = particles.clone().requires_grad_()
        try:
            total = factor.log_density(leaves).sum()
            gradient = torch.autograd.grad(total, leaves, allow_unused=True)[0] if total.requires_grad else None
        except RuntimeError as error:
            raise ValueError(f"{problem} ({error})") from error
    if gradient is not None:
        finite = values.isfinite()
        if finite.any() and not gradient[finite].isfinite().all(-1).any():
            raise ValueError(f"{factor.name} has a gradient that is NaN or infinite at the start")
        return
    # A density that is flat wherever it is positive, such as a uniform prior, needs none.
    if (particles == particles[0]).all():
        values = torch.cat([values, factor.log_density(particles + 1e-2 * (particles.abs() + 1e-3))])
    values = values[values.isfinite()]
    if (values != values[:1]).any():
        raise ValueError(problem)

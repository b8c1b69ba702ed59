"""A torch distribution as one on all the real numbers, and the map from there to its values.

torch's stated supports can be too wide, and its values round to their bounds far short of a prior's tails: a tenth of
Beta(0.1, 0.1) is 1 in float32. So where a family allows it, draws and densities never pass through the values.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch import distributions as dist
from torch.distributions import Distribution, Transform, constraints
from torch.distributions.relaxed_categorical import ExpRelaxedCategorical
from torch.nn.functional import logsigmoid

from ..support.errors import InputError
from .transforms import Between, LogShares, PositiveDefinite, onto


class FreePrior(NamedTuple):
    """`transforms`, in turn, make draws of `free` into draws of the prior."""

    free: Distribution
    transforms: list[Transform]

    @property
    def onto(self) -> Transform:
        finite = [Between()] if len(self.transforms) > 1 else []
        return dist.ComposeTransform([*self.transforms, *finite])

    def bounds(self) -> tuple[Tensor, Tensor] | None:
        """Each element's, or None if the elements constrain each other."""
        first, *later = self.transforms
        if not isinstance(first, Between) or self.onto.domain.event_dim:
            return None
        one, other = map(dist.ComposeTransform(later), (first.low, first.high))
        return one.minimum(other), one.maximum(other)


def free_prior(name: str, prior: Distribution) -> FreePrior:
    if not isinstance(prior, Distribution):
        raise InputError(f"the prior of {name} must be a torch distribution, not {prior!r}")
    # A subclass with a density of its own is no longer of the family.
    return _FAMILIES.get(type(prior).log_prob, _on_stated_support)(name, prior)


class _Free(Distribution):
    def __init__(
        self, prior: Distribution, event: Any, draw: Callable[[Any], Tensor], log_prob: Callable[[Tensor], Tensor]
    ) -> None:
        super().__init__(prior.batch_shape, torch.Size(event), validate_args=False)
        self._draw, self._log_prob = draw, log_prob

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self._draw(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_prob(value)


def _through_values(prior: Distribution, transform: Any, log_prob: Callable[[Tensor], Tensor]) -> FreePrior:
    def of_free(free: Tensor) -> Tensor:
        jacobian = transform.log_abs_det_jacobian(free, value := transform(free))
        return log_prob(value) + _summed(jacobian, len(prior.event_shape) - transform.codomain.event_dim)

    event = transform.inverse_shape(prior.event_shape)
    return FreePrior(_Free(prior, event, lambda shape: transform.inv(prior.sample(shape)), of_free), [transform])


def _summed(values: Tensor, last_axes: int) -> Tensor:
    return values.flatten(-last_axes).sum(-1) if last_axes else values


def _on_stated_support(name: str, prior: Distribution) -> FreePrior:
    support: Any = prior.support
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    bounds = getattr(support, "lower_bound", -math.inf), getattr(support, "upper_bound", math.inf)
    bounded = hasattr(support, "lower_bound") or hasattr(support, "upper_bound")
    is_interval = support is constraints.real or (bounded and not support.is_discrete)
    return _through_values(prior, Between(*bounds) if is_interval else onto(name, support), prior.log_prob)


def _angle(name: str, prior: Distribution) -> FreePrior:
    return _through_values(prior, Between(-math.pi, math.pi), prior.log_prob)


def _independent(name: str, prior: Any) -> FreePrior:
    free, transforms = free_prior(name, prior.base_dist)
    return FreePrior(dist.Independent(free, prior.reinterpreted_batch_ndims, validate_args=False), transforms)


def _transformed(name: str, prior: Any) -> FreePrior:
    free, transforms = free_prior(name, prior.base_dist)
    return FreePrior(free, [*transforms, *prior.transforms])


def _mixture(name: str, prior: Any) -> FreePrior:
    parts, axes = free_prior(name, prior.component_distribution), len(prior.event_shape)
    transform: Any = parts.onto
    if tuple(transform.forward_shape(parts.free.event_shape)) == prior.event_shape:  # one map serves all components
        return parts._replace(free=dist.MixtureSameFamily(prior.mixture_distribution, parts.free, validate_args=False))
    if not (bounds := parts.bounds()):
        raise InputError(f"the components of {name}'s prior have unlike supports: give it as a function and its draws")
    low, high = (bound.expand(parts.free.batch_shape + parts.free.event_shape) for bound in bounds)

    def log_prob(value: Tensor) -> Tensor:
        value = value.unsqueeze(-1 - axes)
        inside = (low.to(value) <= value) & (value <= high.to(value))
        free = transform.inv(value.where(inside, transform(value.new_zeros(low.shape))))
        each: Tensor = parts.free.log_prob(free) - _summed(transform.log_abs_det_jacobian(free, value), axes)
        possible = _summed(~inside, axes) == 0
        # A finite floor keeps NaN out of the gradient, in a gap between the components.
        each = (each + prior.mixture_distribution.logits).where(possible, torch.finfo(each.dtype).min)
        return torch.where(possible.any(-1), each.logsumexp(-1), -math.inf)

    return _through_values(prior, Between(low.amin(-1 - axes), high.amax(-1 - axes)), log_prob)


def _log_gammas(concentration: Tensor, shape: Any) -> Tensor:
    """Logarithms of Gamma(a, 1) draws, as Gamma(a + 1, 1) · U^(1/a), which cannot underflow."""
    larger = dist.Gamma(concentration + 1, 1.0).sample(shape)
    return larger.log() - torch.empty_like(larger).exponential_() / concentration


def _log_beta(concentrations: Tensor) -> Tensor:
    return concentrations.double().lgamma().sum(-1) - concentrations.double().sum(-1).lgamma()


def _gamma(name: str, prior: Any) -> FreePrior:
    shape, log_rate = prior.concentration, prior.rate.log()

    def log_prob(free: Tensor) -> Tensor:
        logs: Tensor = free.double() + log_rate
        return torch.mul(logs, shape) - logs.exp() - torch.lgamma(shape.double())

    return FreePrior(_Free(prior, (), lambda count: _log_gammas(shape, count) - log_rate, log_prob), [Between(0.0)])


def _beta(name: str, prior: Any) -> FreePrior:
    a, b = prior.concentration1, prior.concentration0
    constant = _log_beta(torch.stack([a, b], -1))
    logits = _Free(
        prior,
        (),
        lambda shape: _log_gammas(a, shape) - _log_gammas(b, shape),
        lambda free: a * logsigmoid(free.double()) + b * logsigmoid(-free.double()) - constant,
    )
    return FreePrior(logits, [Between(0.0, 1.0)])


def _dirichlet(name: str, prior: Any) -> FreePrior:
    counts, logs = prior.concentration, LogShares()
    ratios = _Free(
        prior,
        logs.inverse_shape(prior.event_shape),
        lambda shape: logs.inv(_log_gammas(counts, shape)),
        lambda free: (counts * logs(free.double())).sum(-1) - _log_beta(counts),
    )
    return FreePrior(ratios, [logs, Between(0.0)])


def _relaxed_categorical(name: str, prior: Any) -> FreePrior:
    logs = LogShares()
    event, draw = logs.inverse_shape(prior.event_shape), lambda shape: logs.inv(prior.sample(shape))
    return FreePrior(_Free(prior, event, draw, lambda free: prior.log_prob(logs(free))), [logs])


def _lkj(name: str, prior: Any) -> FreePrior:
    """Its partial correlations are independent Betas on (-1, 1). torch's own draws do not match its density."""
    columns = torch.tril_indices(prior.dim, prior.dim, -1)[1].to(prior.concentration)
    shape = prior.concentration[..., None] + (prior.dim - 2 - columns) / 2
    logits = free_prior(name, dist.Independent(dist.Beta(shape, shape), 1)).free
    return FreePrior(logits, [dist.AffineTransform(0.0, 0.5), dist.CorrCholeskyTransform()])


def _wishart(name: str, prior: Any) -> FreePrior:
    """Bartlett's form: the Cholesky factor is L A, where A has χ variables on its diagonal and normal ones below."""
    scale, square, size = prior.scale_tril, PositiveDefinite(), prior.event_shape[-1]
    rows, log_scale = torch.arange(size).to(scale), scale.diagonal(0, -2, -1).log()
    degrees = prior.df[..., None] - rows
    constant = (degrees / 2 - 1) * math.log(2) + (degrees / 2).lgamma() + rows * (log_scale + math.log(math.tau) / 2)

    def draw(shape: Any) -> Tensor:
        diagonal = dist.Chi2(degrees).sample(shape).sqrt().diag_embed()
        return square.of_root(scale @ (diagonal + torch.randn_like(diagonal).tril(-1)))

    def log_prob(free: Tensor) -> Tensor:
        standard: Tensor = torch.linalg.solve_triangular(scale.double(), square.root(free.double()), upper=False)
        total: Tensor = (degrees * (free[..., :size] - log_scale) - constant).sum(-1)
        return total - standard.square().sum((-2, -1)) / 2

    return FreePrior(_Free(prior, square.inverse_shape(prior.event_shape), draw, log_prob), [square])


_FAMILIES: dict[object, Callable[[str, Any], FreePrior]] = {
    dist.Beta.log_prob: _beta,
    dist.Dirichlet.log_prob: _dirichlet,
    dist.Gamma.log_prob: _gamma,
    dist.Independent.log_prob: _independent,
    dist.LKJCholesky.log_prob: _lkj,
    dist.MixtureSameFamily.log_prob: _mixture,
    dist.TransformedDistribution.log_prob: _transformed,
    dist.VonMises.log_prob: _angle,
    dist.Wishart.log_prob: _wishart,
    ExpRelaxedCategorical.log_prob: _relaxed_categorical,
}

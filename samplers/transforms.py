"""Maps from the real numbers onto constraints, where torch has none."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Transform, biject_to, constraints
from torch.nn.functional import logsigmoid, pad

from ..support.errors import InputError


def onto(name: str, constraint: Any) -> Transform:
    if isinstance(constraint, Transform):
        return constraint
    if constraint == "ordered":
        return _Ordered()
    if constraint is constraints.positive_definite:
        return PositiveDefinite()
    if isinstance(constraint, constraints.interval):  # torch's own gives NaN if a bound is infinite
        return Between(constraint.lower_bound, constraint.upper_bound)
    try:
        transform: Transform = biject_to(constraint)
    except NotImplementedError:
        raise InputError(
            f"{name} cannot be sampled under {constraint!r}: give a continuous constraint that "
            'torch.distributions.biject_to knows, positive_definite, a Transform, or "ordered". Sum discrete '
            "parameters out"
        ) from None
    return transform


class Between(Transform):
    """By a sigmoid, an exponential or the identity, as an element has two, one or no finite bounds.

    A value that would round to its bound stays just inside, where densities are finite.
    """

    domain = codomain = constraints.real
    bijective = True

    def __init__(self, low: float | Tensor = -math.inf, high: float | Tensor = math.inf) -> None:
        super().__init__()
        self.low, self.high = (torch.as_tensor(bound, dtype=torch.float64) for bound in (low, high))
        finite = self.low.isfinite().int() + self.high.isfinite()
        self._one, self._two = (where if where.any() else None for where in (finite == 1, finite == 2))
        self._edge = self.low.where(self.low.isfinite(), self.high).nan_to_num(0, 0, 0)
        self._sign, self._width = 2 * self.low.isfinite().int() - 1, (self.high - self.low).where(finite == 2, 1)

    def _call(self, x: Tensor) -> Tensor:
        y = x
        if self._one is not None:
            y = (self._edge.to(x) + self._sign * x.clamp(max=_largest_log(x)).exp()).where(self._one, y)
        if self._two is not None:
            low, high, width = self.low.to(x), self.high.to(x), self._width.to(x)
            y = torch.where(x < 0, low + width * x.sigmoid(), high - width * (-x).sigmoid()).where(self._two, y)
        return self._inside(y)

    def _inverse(self, y: Tensor) -> Tensor:
        x = y = self._inside(y)
        if self._one is not None:
            x = (self._sign * (y - self._edge.to(y))).where(self._one, 1).log().where(self._one, x)
        if self._two is not None:
            above, below = (gap.where(self._two, 1).log() for gap in (y - self.low.to(y), self.high.to(y) - y))
            x = (above - below).where(self._two, x)
        return x

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        logs = torch.zeros_like(x)
        if self._one is not None:  # where the value has stopped growing, a density must still fall
            logs = x.minimum(2 * _largest_log(x) - x).where(self._one, logs)
        if self._two is not None:
            logs = (self._width.log().to(x) + logsigmoid(x) + logsigmoid(-x)).where(self._two, logs)
        return logs

    def forward_shape(self, shape: Sequence[int]) -> Any:
        return torch.broadcast_shapes(shape, self._width.shape)  # type: ignore[no-untyped-call]

    def _inside(self, y: Tensor) -> Tensor:
        low, high, tiny = self.low.detach().to(y), self.high.detach().to(y), torch.finfo(y.dtype).tiny
        return y.clamp(low.nextafter(high).maximum(low + tiny), high.nextafter(low).minimum(high - tiny))


def _largest_log(like: Tensor) -> float:
    return math.log(torch.finfo(like.dtype).max / 2)


class _Ordered(Transform):
    """Onto vectors that increase along their last axis."""

    domain = codomain = constraints.real_vector
    bijective = True

    def _call(self, x: Tensor) -> Tensor:
        return torch.cat([x[..., :1], x[..., 1:].exp()], -1).cumsum(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return torch.cat([y[..., :1], y.diff().log()], -1)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x[..., 1:].sum(-1)


class LogShares(Transform):
    """Onto the logarithms of shares that sum to 1, from those of their ratios to the last."""

    domain = codomain = constraints.real_vector

    def _call(self, x: Tensor) -> Tensor:
        return pad(x, (0, 1)).log_softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y[..., :-1] - y[..., -1:]

    def forward_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        return *shape[:-1], shape[-1] + 1

    def inverse_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        return *shape[:-1], shape[-1] - 1


class PositiveDefinite(Transform):
    """From the logarithms of the Cholesky factor's diagonal, followed by the entries below it."""

    domain, codomain = constraints.real_vector, constraints.positive_definite
    bijective = True

    def root(self, x: Tensor) -> Tensor:
        size = self.forward_shape(x.shape)[-1]
        root, (rows, columns) = x[..., :size].exp().diag_embed(), torch.tril_indices(size, size, -1)
        root[..., rows, columns] = x[..., size:]
        return root

    def of_root(self, root: Tensor) -> Tensor:
        rows, columns = torch.tril_indices(root.shape[-1], root.shape[-1], -1)
        return torch.cat([root.diagonal(0, -2, -1).log(), root[..., rows, columns]], -1)

    def _call(self, x: Tensor) -> Tensor:
        return (root := self.root(x)) @ root.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return self.of_root(torch.linalg.cholesky_ex(y).L)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        size = y.shape[-1]
        return x[..., :size] @ torch.arange(size + 1, 1, -1).to(x) + size * math.log(2)

    def forward_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        return *shape[:-1], math.isqrt(2 * shape[-1]), math.isqrt(2 * shape[-1])

    def inverse_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        return *shape[:-2], shape[-1] * (shape[-1] + 1) // 2

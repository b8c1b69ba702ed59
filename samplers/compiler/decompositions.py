"""Common operations in terms of the interpreter's few, by ATen's names. Torch runs all others itself.

A rule that gives NotImplemented leaves those arguments to torch, or to the interpreter's own instruction.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, where
from torch.nn.functional import logsigmoid

Axes = list[int] | int | None

# Up to this many multiplications, calling BLAS takes longer than they do.
_SMALL_PRODUCT = 1000


def _pow(x: Any, power: Any) -> Any:
    if isinstance(power, Tensor) or abs(power) not in (0.5, 1, 2, 3, 4):
        return NotImplemented
    result = x.sqrt() if abs(power) == 0.5 else math.prod([x] * (int(abs(power)) - 1), start=x.clone())
    return result if power > 0 else result.reciprocal()


def _clamp(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    for bound, choose in (min, torch.maximum), (max, torch.minimum):
        if bound is not None:
            x = choose(x, bound if isinstance(bound, Tensor) else x.new_full((), bound))
    return x


def _cat(parts: Sequence[Tensor], dim: int = 0) -> Any:
    if len({(part.dtype, part.ndim) for part in parts}) > 1:
        return NotImplemented
    shape, sizes = list(parts[0].shape), [part.shape[dim] for part in parts]
    shape[dim] = sum(sizes)
    whole = parts[0].new_empty(shape)
    for place, part in zip(whole.split_with_sizes(sizes, dim), parts, strict=True):
        place.copy_(part)
    return whole


def _product(x: Tensor, y: Tensor) -> Any:
    return (x[..., None] * y[..., None, :, :]).sum(-2) if x.numel() * y.shape[-1] <= _SMALL_PRODUCT else NotImplemented


def _mean(x: Tensor, dim: Axes = None, keepdim: bool = False, dtype: torch.dtype | None = None) -> Tensor:
    total = x.sum(dim, keepdim, dtype=dtype)
    return total / (x.numel() / total.numel())


def _count(x: Tensor, value: bool, dim: Axes, keepdim: bool) -> Tensor:
    return (x != 0 if value else x == 0).sum(dim, keepdim, dtype=torch.float32)


def _min(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """Constraints on matrices write `all` this way."""
    is_all = x.dtype == torch.bool and dim is not None
    return (x.all(dim, keepdim), x.float().argmin(dim, keepdim)) if is_all else NotImplemented


def _logsumexp(x: Tensor, dim: list[int], keepdim: bool = False) -> Tensor:
    top = x.amax(dim, True)
    top = where(top.abs() == math.inf, 0, top)
    total = (x - top).exp().sum(dim, keepdim)
    return total.log() + top.view_as(total)


def _log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    x = x - x.amax(dim, True)
    return x - x.exp().sum(dim, True).log()


def _log_sigmoid(x: Tensor) -> Tensor:
    return x.clamp(max=0) - (-x.abs()).exp().log1p()


def _cross_entropy(x: Tensor, target: Tensor, weight: Any = None, pos_weight: Any = None, reduction: int = 1) -> Any:
    plain = weight is None and pos_weight is None and not reduction
    return (1 - target) * x - logsigmoid(x) if plain else NotImplemented


def _scaled(combine: Callable[[Any, Any], Tensor]) -> Callable[..., Any]:
    return lambda x, y, alpha=1: NotImplemented if alpha == 1 else combine(x, y * alpha)


DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "add": _scaled(torch.add),
    "sub": _scaled(torch.sub),
    "rsub": lambda x, y, alpha=1: (
        (y if isinstance(y, Tensor) else x.new_full((), y)) - (x if alpha == 1 else x * alpha)
    ),
    "neg": lambda x: x * -1,
    "reciprocal": lambda x: x.new_ones(()) / x,
    "rsqrt": lambda x: x.sqrt().reciprocal(),
    "pow": _pow,
    "addcmul": lambda x, y, z, value=1: x.add(y * z, alpha=value),
    "sgn": lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "isnan": lambda x: x != x,
    "logical_not": lambda x: x == 0,
    "bitwise_not": lambda x: x == 0 if x.dtype == torch.bool else NotImplemented,
    "logical_and": lambda x, y: x & y if x.dtype == y.dtype == torch.bool else NotImplemented,
    "logical_or": lambda x, y: x | y if x.dtype == y.dtype == torch.bool else NotImplemented,
    "any": lambda x, dim=None, keepdim=False: _count(x, True, dim, keepdim) != 0,
    "all": lambda x, dim=None, keepdim=False: _count(x, False, dim, keepdim) == 0,
    "_is_all_true": lambda x: x.all(),
    "_is_any_true": lambda x: x.any(),
    "min": _min,
    "mean": _mean,
    "mm": _product,
    "bmm": _product,
    "cat": _cat,
    "stack": lambda parts, dim=0: _cat([part.unsqueeze(dim) for part in parts], dim),
    "xlogy": lambda x, y: (
        where((x == 0) & (y == y), 0, x * y.log()) if torch.is_tensor(x) and torch.is_tensor(y) else NotImplemented
    ),
    "logsumexp": _logsumexp,
    "_log_softmax": _log_softmax,
    "_log_softmax_backward_data": lambda g, y, dim, dtype: g - y.exp() * g.sum(dim, True),
    "_softmax_backward_data": lambda g, y, dim, dtype: y * (g - (g * y).sum(dim, True)),
    "sigmoid": lambda x: ((-x).exp() + 1).reciprocal(),
    "sigmoid_backward": lambda g, y: g * (1 - y) * y,
    "tanh_backward": lambda g, y: g * (1 - y * y),
    "relu": lambda x: x.clamp(min=0),
    "threshold_backward": lambda g, x, edge: (
        NotImplemented if edge else torch.ops.aten.leaky_relu_backward(g, x, 0, False)
    ),
    "leaky_relu": lambda x, slope=0.01: torch.ops.aten.leaky_relu_backward(x, x, slope, False),
    "log_sigmoid_forward": lambda x: (_log_sigmoid(x), torch.empty_like(x)),
    "log_sigmoid_backward": lambda g, x, buffer: g / (x.exp() + 1),
    "binary_cross_entropy_with_logits": _cross_entropy,
}

"""The user's forward model g, checked at every call, and its two linearisations g(f) ≈ value + slopes · (f - mean)."""

import math
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...support.errors import InputError
from .arrays import as_float64

_KAPPA = 0.5
_NUDGE = 1e-3


class Linearisation(NamedTuple):
    """About `latents` `[N, Q]`, with `values` `[N, P]` and `slopes` `[N, P, Q]`."""

    latents: Tensor
    values: Tensor
    slopes: Tensor


@dataclass
class ForwardModel:
    """Every call passes all N rows in their order, so g may hold data of its own for each row."""

    function: Callable[[Tensor], Any]
    num_outputs: int
    unscented: bool
    _can_map: bool = True

    def __call__(self, latents: Tensor) -> Tensor:
        try:
            result = self.function(latents.clone(memory_format=torch.contiguous_format))
        except IndexError as error:
            raise InputError(f"the forward model fails on {latents.shape[1]} latents: {error}") from error
        outputs = as_float64("the forward model's result", result).to(latents.device)
        wanted = [len(latents), self.num_outputs]
        if list(outputs.shape) != wanted and not (self.num_outputs == 1 and outputs.shape == (len(latents),)):
            raise InputError(
                f"the forward model must give shape {wanted}, as the observations have, for latents of shape "
                f"{list(latents.shape)}, but gave {list(outputs.shape)}"
            )
        return outputs.reshape(wanted)

    def each(self, latents: Tensor) -> Tensor:
        """`[K, N, P]`, for K sets of latents. `vmap` saves K calls, if g is made of operations that it knows."""
        if self._can_map:
            with suppress(Exception), warnings.catch_warnings(action="ignore"):
                return torch.vmap(self)(latents)
            self._can_map = False
        return torch.stack([self._or_nan(part) for part in latents])

    def _or_nan(self, latents: Tensor) -> Tensor:
        """A sampler's proposal may lie where g fails, and is then rejected."""
        with suppress(ValueError, RuntimeError, ArithmeticError), np.errstate(all="ignore"):
            if latents.isfinite().all():
                return self(latents)
        return latents.new_full((len(latents), self.num_outputs), math.nan)

    def on_rows(self, rows: Tensor, others: Tensor) -> "ForwardModel":
        """g for some `rows` alone. The rest are given their latents in `others` `[N, Q]`."""
        return replace(self, function=lambda latents: self(others.index_copy(0, rows, latents))[rows])

    def finite(self, latents: Tensor) -> Tensor:
        return _checked("is", self(latents), latents)

    def check_rows(self, latents: Tensor, prior_sd: Tensor) -> None:
        """A model that mixes rows, or draws random numbers, would give a wrong posterior in silence."""
        try:
            before = self(latents)
        except RuntimeError as error:
            with suppress(RuntimeError):
                self.function(latents.float())
                raise InputError("the forward model gets float64 latents: call .double() on its tensors") from error
            raise
        nudged = latents.clone()
        nudged[::2] += _NUDGE * prior_sd
        change = (self(nudged) - before).nan_to_num(0, 0, 0).abs()
        if (change[1::2] > _NUDGE * change[::2].max()).any():
            raise InputError("each row of the forward model's result must depend on that row's latents alone")

    def expected(self, means: Tensor, variances: Tensor) -> Tensor:
        """The linearisation's values alone. They may be NaN."""
        if not self.unscented:
            return self(means)
        return self._unscented(means, variances, self).values

    def linearised(self, means: Tensor, variances: Tensor) -> Linearisation:
        return self._unscented(means, variances, self.finite) if self.unscented else self._extended(means)

    def _extended(self, means: Tensor) -> Linearisation:
        """Rows are independent, so one backward pass for each output gives all N Jacobians."""
        no_gradient = 'the forward model has no gradient: write it with torch operations, or use method="uks"'
        with torch.enable_grad():
            leaves = means.clone().requires_grad_()
            try:
                values = self.finite(leaves)
            except RuntimeError as error:
                self(means)  # a model that fails anyway raises its own error
                raise InputError(no_gradient) from error
            if not values.requires_grad:
                raise InputError(no_gradient)
            rows = [
                torch.autograd.grad(column.sum(), leaves, retain_graph=True, materialize_grads=True)[0]
                for column in values.T
            ]
        return Linearisation(means, values.detach(), _checked("has a gradient that is", torch.stack(rows, 1), means))

    def _unscented(self, means: Tensor, variances: Tensor, model: Callable[[Tensor], Tensor]) -> Linearisation:
        """With sigma points along the axes, the regression's slopes are central differences."""
        count = means.shape[1]
        reach = math.sqrt(count + _KAPPA) * variances.sqrt()
        shifts = reach * torch.eye(count).to(means)[:, None]
        above, below = (torch.stack([model(means + sign * shift) for shift in shifts], -1) for sign in (1, -1))
        values = (_KAPPA * model(means) + (above + below).sum(-1) / 2) / (count + _KAPPA)
        return Linearisation(means, values, (above - below) / (2 * reach[:, None]))


def _checked(verb: str, values: Tensor, latents: Tensor) -> Tensor:
    if not values.isfinite().all():
        row = int((~values.isfinite()).nonzero()[0, 0])
        point = ", ".join(f"{value:.4g}" for value in latents[row].tolist())
        raise InputError(
            f"the forward model {verb} NaN or infinite at the latents ({point}), in row {row}: "
            "keep the prior inside its domain, or model a transform such as the logarithm"
        )
    return values

"""A target at proposals, which may be so wild that its code raises."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ....support.errors import EnsembayesError, InputError
from ...target import Target

_REJECTIONS = ValueError, RuntimeError, ArithmeticError


class Guard:
    """A point at which the target raises, as torch does for a scale of 0 or a failed Cholesky, has no density.

    `particles` are where the target is known to work. `on_error` is told of each error that is taken for a rejection.
    NaN in a gradient becomes 0, since a Metropolis step is right for any force that depends on the position alone.
    """

    def __init__(self, target: Target, particles: Tensor, on_error: Callable[[str], None]) -> None:
        if not target.exact:
            raise InputError(
                "NUTS, HMC and MALA need exact gradients, but this target estimates them from minibatches: "
                "give it all the data (no batch_size; full_batch=True for a DataLoader), or use a Langevin sampler"
            )
        self._target, self._particles, self._on_error = target, particles, on_error
        self._failed: list[int] = []

    def gradient(self, points: Tensor, out: Tensor) -> None:
        """On the way to a proposal. A row that fails here has no density at the next call that gives one."""
        self._by_halves(self._target.gradient, points, out)
        out.nan_to_num_(0.0, 0.0, 0.0)

    def log_density(self, points: Tensor, gradient: Tensor | None = None) -> Tensor:
        """`[K]` in float64. The gradient is written into `gradient`, if that is given."""
        if gradient is None:
            values: Tensor = self._by_halves(self._target.log_density, points)
        else:
            values = self._by_halves(self._target.density_and_gradient, points, gradient)
            gradient.nan_to_num_(0.0, 0.0, 0.0)
        if self._failed:
            values[self._failed], self._failed = -math.inf, []
        return values.double()

    def _by_halves(self, function: Callable[..., Any], points: Tensor, *outs: Tensor) -> Any:
        if self._failed:  # or they would fail again at every later step of their trajectory
            points[self._failed] = self._particles[self._failed]
        try:
            return function(points, *outs)
        except _REJECTIONS:
            values = points.new_empty(len(points), dtype=torch.float64)

        def evaluate(rows: slice) -> None:
            if (found := function(points[rows], *(out[rows] for out in outs))) is not None:
                values[rows] = found

        for row, error in failing_rows(evaluate, len(points)):
            if not self._failed:
                self._target.log_density(self._particles[:1])  # if this raises too, the fault does not lie with a point
            self._failed.append(row)
            self._on_error(f"{type(error).__name__}: {error}")
        return values


def failing_rows(evaluate: Callable[[slice], object], count: int) -> Iterator[tuple[int, Exception]]:
    """Evaluates all rows at once, or if that raises, each half of them, and so on."""
    pending = [(0, count)]
    while pending:
        first, end = pending.pop()
        try:
            evaluate(slice(first, end))
        except (EnsembayesError, torch.OutOfMemoryError, NotImplementedError):
            raise
        except _REJECTIONS as error:
            if end - first == 1:
                yield first, error
            else:
                pending += (first, (first + end) // 2), ((first + end) // 2, end)

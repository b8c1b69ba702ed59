"""Features φ whose products approximate the kernel exp(-|x - x′|² / 2ℓ²)."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ...samplers.seeding import seeded_generator

# The share of the posterior's variance that the features may leave out, and the bounds on that of the prior's.
_NEGLIGIBLE, _LEAST_LEFT, _MOST_LEFT = 0.01, 1e-11, 1e-4
_ROWS_AT_ONCE, _CANDIDATES, _JITTER = 600, 256, 1e-13
_FREQUENCIES_OF_A_DRAW = 256


@dataclass(frozen=True)
class Fourier:
    """The paper's random features: a cosine and a sine for each of the `frequencies` `[R, d]`."""

    frequencies: Tensor
    length_scale: Tensor

    @property
    def points(self) -> Tensor:
        return self.frequencies

    def __call__(self, inputs: Tensor) -> Tensor:
        phases = inputs @ (self.frequencies / self.length_scale).T
        return torch.cat([phases.cos(), phases.sin()], -1).div_(math.sqrt(len(self.frequencies)))


@dataclass(frozen=True)
class Nystrom:
    """The kernel at the `centres` `[D, d]`, whitened. What it leaves out has variance 1 - |φ|², or 0 there."""

    centres: Tensor
    length_scale: Tensor

    @property
    def points(self) -> Tensor:
        return self.centres

    def __call__(self, inputs: Tensor) -> Tensor:
        return self.whitened(_kernel(inputs, self.centres, self.length_scale))

    def whitened(self, values: Tensor) -> Tensor:
        """The weights `[..., D]` of functions that have these `values` at the centres."""
        weights: Tensor = torch.linalg.solve_triangular(self._root.T, values, upper=True, left=False)
        return weights

    def random_features(self, generator: torch.Generator) -> Fourier:
        """Fresh ones, with which to draw whole functions from the prior."""
        shape = _FREQUENCIES_OF_A_DRAW, self.centres.shape[1]
        frequencies = torch.randn(shape, dtype=torch.float64, generator=generator)
        return Fourier(frequencies.to(self.centres), self.length_scale)

    @cached_property
    def _root(self) -> Tensor:
        kernel = _kernel(self.centres, self.centres, self.length_scale)
        root: Tensor = torch.linalg.cholesky(kernel + _JITTER * torch.eye(len(kernel)).to(kernel))
        return root


def left_out(features: Tensor) -> Tensor:
    """`[N]`: the share of the prior's variance that the features lack. Random ones lack none."""
    return (1 - features.square().sum(-1)).clamp(min=0)


@torch.no_grad()
def choose_centres(inputs: Tensor, length_scale: Tensor, information: float, most: int) -> Tensor:
    """Rows of `inputs`, by pivoted Cholesky, until the data could not notice what is left out, or there are `most`.

    `information` is the data's total precision, in units of the prior's. D features then have a posterior variance
    of about D / `information`. Pivots come from a block of candidates at a time, so that the cost is linear in N.
    """
    from scipy.linalg.lapack import dpstrf  # slow to load, and the agents import this package

    # These spread the candidates, and break the ties of a grid, which rounding would break otherwise in other units.
    lots = torch.rand(len(inputs), dtype=torch.float64, generator=seeded_generator(0, "centres")).to(inputs)
    chosen, blocks, left = inputs[:0], list[Tensor](), torch.ones_like(lots)
    candidates = len(inputs) if len(inputs) <= _ROWS_AT_ONCE else _CANDIDATES
    while len(chosen) < most:
        enough = min(max(_NEGLIGIBLE * max(len(chosen), 1) / (information or 1.0), _LEAST_LEFT), _MOST_LEFT)
        if left.max() <= 2 * enough:
            break
        # A draw in proportion to what is left, which always holds the worst row.
        rows = (left / -lots.log()).index_fill(0, (left * (1 + lots)).argmax(), math.inf).topk(candidates).indices
        block = _kernel(inputs[rows], inputs[rows], length_scale) - sum(part[rows] @ part[rows].T for part in blocks)
        if candidates < len(inputs):  # small pivots must wait for the larger ones of other rows, or rounding grows
            enough = max(enough, 0.03 * float(left.max()))
        tilt = 1 + 1e-3 * lots[rows]
        root, order, rank, _ = dpstrf((tilt * block * tilt[:, None]).cpu().numpy(), tol=enough, lower=True)
        order = torch.from_numpy(order[: min(rank, most - len(chosen))] - 1).to(rows)
        rows, root = rows[order], torch.from_numpy(root[: len(order), : len(order)]).to(inputs) / tilt[order, None]
        chosen = torch.cat([chosen, inputs[rows]])
        if candidates == len(inputs):
            break
        links = _kernel(inputs, inputs[rows], length_scale)
        for part in blocks:
            links.addmm_(part, part[rows].T, alpha=-1)
        blocks.append(torch.linalg.solve_triangular(root.T, links, upper=True, left=False))
        left = left - blocks[-1].square().sum(-1)
    return chosen


def _kernel(first: Tensor, second: Tensor, length_scale: Tensor) -> Tensor:
    first, second = ((points - second[0]) / length_scale for points in (first, second))
    lengths = second.square().sum(-1)
    if first.shape[1] > 3 and lengths.max() < 100:  # a product is far quicker, but its rounding grows with the lengths
        return (first @ second.T - (first.square().sum(-1)[:, None] + lengths) / 2).exp()
    squares = sum(((one[:, None] - other).square() for one, other in zip(first.T, second.T, strict=True)), start=0.0)
    # Products of smaller numbers underflow, which is slow.
    return (torch.as_tensor(squares).clamp(max=200) / -2).exp()

"""What a sampler needs to know about the distribution that it samples."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


class Support:
    """The coordinates of a particle that data have touched. Kernels leave the others as they are.

    `spans` holds them as `[S, 2]` half-open ranges for Numba, and `mask` as `[P]` booleans for torch.
    """

    def __init__(self, touched: NDArray[np.bool_], device: torch.device | str = "cpu") -> None:
        edges = np.flatnonzero(np.diff(touched, prepend=False, append=False))
        self.spans = edges.reshape(-1, 2)
        self.size = int(np.count_nonzero(touched))
        self.mask = torch.tensor(touched, device=device)

    @classmethod
    def everything(cls, particles: Tensor) -> "Support":
        return cls(np.ones(particles.shape[-1], dtype=bool), particles.device)


def spans_of(support: Support | None, particles: Tensor) -> NDArray[np.intp]:
    return support.spans if support else np.array([[0, particles.shape[1]]], np.int64)


class Block(NamedTuple):
    """A matrix within each particle, from coordinate `start` on, and a `root` R `[K or 1, rows, rows]`.

    Down each of its columns, the inverse mass is RᵀR times that of the diagonal, which must be constant on the block.
    """

    start: int
    columns: int
    root: Tensor
    lower: bool = False
    """Whether R is known to be lower triangular, which saves work."""

    def of(self, particles: Tensor) -> Tensor:
        """A view `[..., rows, columns]`."""
        rows = self.root.shape[-1]
        return particles.narrow(-1, self.start, rows * self.columns).view(*particles.shape[:-1], rows, self.columns)


class Target(ABC):
    """An unnormalised density over K particles of P numbers, `[K, P]`. A subclass gives its prior and likelihood."""

    exact: bool = True
    """False if the likelihood and the gradient are minibatch estimates."""

    support: Support | None = None
    """The coordinates that the likelihood depends on; None means all."""

    @abstractmethod
    def log_prior(self, particles: Tensor) -> Tensor:
        """`[K]`: each particle's log prior density, up to a constant."""

    @abstractmethod
    def log_likelihood(self, particles: Tensor) -> Tensor:
        """`[K]`: each particle's log likelihood, summed over the data."""

    def log_density(self, particles: Tensor) -> Tensor:
        """`[K]`: the sum of the two in float64, since a large likelihood would swallow the prior in float32."""
        return self.log_prior(particles).double() + self.log_likelihood(particles).double()

    def gradient(self, particles: Tensor, out: Tensor) -> None:
        """Write the log density's gradient into `out`, at least on the support. By default autograd finds it."""
        with torch.enable_grad():
            leaves = particles.detach().requires_grad_()
            out.copy_(torch.autograd.grad(self.log_density(leaves).sum(), leaves)[0])

    def density_and_gradient(self, particles: Tensor, out: Tensor) -> Tensor:
        """`log_density` and `gradient` together. A subclass may find both in one pass."""
        self.gradient(particles, out)
        return self.log_density(particles)

    def curvature(self, particles: Tensor) -> Tensor | None:
        """A positive diagonal to use as the mass, broadcastable to `[K, P]`; None keeps the kernel's own."""
        return None

    def mass_blocks(self, particles: Tensor) -> Sequence[Block]:
        """Where that mass is not diagonal. Only `SymplecticEuler` makes use of it."""
        return ()

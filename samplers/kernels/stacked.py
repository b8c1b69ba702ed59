"""The kernels of R independent populations as one, on `[R, K, P]`.

The kernels must have the same settings and the torch back end. Each keeps working on its own part, and keeps its own
step count and generator. `prepare` does the host's share of a step, and `step` is fit for a CUDA graph.
"""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from ..target import Block, Target
from . import torch_updates
from .adam import Adam
from .langevin import SymplecticEuler
from .whitening import Whitened

# The rate, both decays and ε with which a step of Adam changes nothing.
_ADAM_AT_REST = 0.0, 1.0, 1.0, 1.0


def stacked(tensors: Sequence[Tensor]) -> Tensor:
    """As `torch.stack`, but each of the tensors becomes a view of its part of the result."""
    whole = torch.stack(list(tensors))
    for tensor, part in zip(tensors, whole, strict=True):
        tensor.set_(part)
    return whole


class StackedAdam:
    """Callers add into `gradient`, which must be finite for the populations at rest."""

    def __init__(self, optimizers: Sequence[Adam]) -> None:
        self._optimizers = optimizers
        self.particles = stacked([each._particles for each in optimizers])
        self.gradient = stacked([each.gradient for each in optimizers])
        self._mean = stacked([each._mean for each in optimizers])
        self._square = stacked([each._square for each in optimizers])
        self._scalars = self.particles.new_zeros(len(optimizers), len(_ADAM_AT_REST))

    def prepare(self, moving: Collection[int]) -> None:
        scalars = [each._advance() if index in moving else _ADAM_AT_REST for index, each in enumerate(self._optimizers)]
        self._scalars.copy_(torch.tensor(scalars))

    def step(self) -> None:
        scalars = self._scalars.T[..., None, None]
        torch_updates.adam(self.particles, self._mean, self._square, self.gradient, *scalars)


class StackedLangevin:
    """Callers write `gradient`, and mark in `support` `[R, 1, P]` the coordinates that may move."""

    def __init__(self, kernels: Sequence[SymplecticEuler]) -> None:
        self._kernels = kernels
        self.particles = stacked([each._particles for each in kernels])
        self.gradient = stacked([each._gradient for each in kernels])
        self._momentum = stacked([each._momentum for each in kernels])
        self._inverse_root_mass = stacked([each._inverse_root_mass for each in kernels])
        self.support = torch.ones_like(self.particles[:, :1], dtype=torch.bool)
        self._noise = torch.zeros_like(self.particles)
        self._noises = self._noise.unbind()
        self._cycle_factors = self.particles.new_zeros(len(kernels))
        self._blocks: dict[int, Block] = {}

    def take_mass(self, index: int, target: Target) -> bool:
        """For one kernel's next move. Returns whether `step` now reads tensors that it did not before."""
        own = {block.start: block for block in self._kernels[index]._take_mass(target)}
        new = {start: block for start, block in own.items() if start not in self._blocks}
        for start, block in new.items():
            roots = _identity_like(block.root).repeat(len(self._kernels), len(block.root), 1, 1)
            self._blocks[start] = block._replace(root=roots)
        for start, block in self._blocks.items():
            block.root[index] = own[start].root if start in own else _identity_like(block.root)
        return bool(new)

    def prepare(self, moving: Collection[int]) -> None:
        factors = [0.0] * len(self._kernels)
        for index in moving:
            kernel = self._kernels[index]
            self._noises[index].normal_(generator=kernel._generator)
            factors[index] = kernel._advance()
        self._cycle_factors.copy_(torch.tensor(factors), non_blocking=True)

    def step(self) -> None:
        settings, factors = self._kernels[0], self._cycle_factors[:, None, None]
        with Whitened(list(self._blocks.values()), self.particles, self.gradient, "torch"):
            torch_updates.symplectic_euler(
                self.particles,
                self._momentum,
                self.gradient,
                self._inverse_root_mass,
                self._noise,
                settings._step_size[:, None],
                settings._temperature[:, None],
                factors,
                settings._friction,
                settings._max_drift,
                self.support & (factors > 0),
            )


def _identity_like(roots: Tensor) -> Tensor:
    return torch.eye(roots.shape[-1], dtype=roots.dtype, device=roots.device)

"""Outputs that share a common part, as the actions' values do in Wang et al.'s (2016) dueling network."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from ..samplers.networks.inputs import Array, Inputs
from ..samplers.networks.network import Network
from ..samplers.target import Block
from .mlp.network import MLP


class Dueling(Network):
    """The last output of an MLP or CNN, times `strength`, is added to each of the others.

    Independent weights then give correlated outputs, so an output that has few data follows the others, and not 0.
    """

    def __init__(self, network: MLP, strength: float) -> None:
        self._network, self.backend, self.input_size = network, network.backend, network.input_size
        self.shapes, self.fixed, self._strength = network.shapes, network.fixed, float(strength)
        *_, self._last = self.shapes.values()

    def outputs(self, particles: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        return self._combined(self._network.outputs(particles, inputs))  # type: ignore[no-any-return]

    def forward(self, parameters: Tensor, inputs: Inputs) -> Array:
        return self._combined(self._network.forward(parameters, inputs))  # type: ignore[no-any-return]

    def add_gradient(
        self, parameters: Tensor, inputs: Inputs, heads: Array, slopes: Callable[[Tensor], Tensor], out: Tensor
    ) -> Tensor:
        with self._folded(parameters, out):
            return self._network.add_gradient(parameters, inputs, heads, slopes, out)

    def add_fit_gradient(
        self, parameters: Tensor, inputs: Inputs, heads: Array, targets: Array, weights: Array, out: Tensor
    ) -> Array:
        with self._folded(parameters, out):
            return self._network.add_fit_gradient(parameters, inputs, heads, targets, weights, out)

    def curvature(
        self, parameters: Tensor, inputs: Inputs, heads: Array, total_weight: float, input_energy: Tensor, whiten: bool
    ) -> Tensor:
        with self._folded(parameters):
            curvature = self._network.curvature(parameters, inputs, heads, total_weight, input_energy, whiten)
        # An output's own weights bear only its own data, so a rare one can move through its wide posterior. The
        # margin is for minibatches in which it is commoner than in this one.
        counts = torch.as_tensor(heads).to(parameters.device).bincount(minlength=self._last[1])
        shares = ((counts + 4) ** 2 / (2 * len(heads))).clamp(max=4)
        shares[-1] = self._strength**2
        curvature[:, -math.prod(self._last) :].view(-1, *self._last).mul_(shares)
        return curvature

    def mass_blocks(self, parameters: Tensor, inputs: Inputs) -> Sequence[Block]:
        return self._network.mass_blocks(parameters, inputs)

    def place(self, array: NDArray[Any], parameters: Tensor) -> Array:
        return self._network.place(array, parameters)

    def first_weights(self, parameters: Tensor) -> Tensor:
        return self._network.first_weights(parameters)

    def input_rows(self, parameters: Tensor) -> Tensor | None:
        return self._network.input_rows(parameters)

    @contextmanager
    def _folded(self, parameters: Tensor, gradient: Tensor | None = None) -> Iterator[None]:
        """For a while the last layer holds the common part, so that the plain network's kernels do all the work."""
        layer, slopes = self._last_layer(parameters), None if gradient is None else self._last_layer(gradient)
        kept, before = 1 * layer, None if slopes is None else slopes.sum(-1)
        layer[..., :-1] = self._combined(layer)
        try:
            yield
        finally:
            layer[:] = kept
        if slopes is not None:
            slopes[..., -1] += self._strength * (slopes.sum(-1) - before)

    def _last_layer(self, parameters: Tensor) -> Any:
        values: Any = parameters.numpy() if self.backend == "numba" else parameters
        return values[:, -math.prod(self._last) :].reshape(-1, *self._last)

    def _combined(self, values: Any) -> Any:
        return values[..., :-1] + self._strength * values[..., -1:]

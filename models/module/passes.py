"""The passes of a user's `nn.Module`, through `torch.func` and autograd."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ...samplers.networks.network import Network
from ..inputs import Array, Inputs
from ..passes import TensorPasses, at_heads
from .layout import ModuleLayout

# A move's TD targets cover thousands of observations, whose activations need not all be held at once.
_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class ModulePasses(TensorPasses):
    """With a `scaling` of centres and gains `[P]`, the module's parameters are centre + gain · θ."""

    network: Network
    layout: ModuleLayout
    observation_shape: tuple[int, ...]
    scaling: tuple[Tensor, Tensor] | None
    output_scale: float

    def forward(self, parameters: Tensor, inputs: Inputs) -> Tensor:
        weights = parameters if self.scaling is None else torch.addcmul(*self.scaling, parameters)
        starts = range(0, len(inputs.values), _ROWS_AT_ONCE)
        parts = (self._observations(inputs.take(slice(row, row + _ROWS_AT_ONCE)), weights.device) for row in starts)
        return self.output_scale * torch.cat([self.network.outputs(weights, [part]) for part in parts], 1)

    def add_fit_gradient(
        self, parameters: Tensor, inputs: Inputs, heads: Array, targets: Array, weights: Array, out: Tensor
    ) -> Tensor:
        wanted, factors = (torch.as_tensor(array, device=parameters.device) for array in (targets, weights))
        return wanted - self.add_gradient(parameters, inputs, heads, lambda chosen: factors * (wanted - chosen), out)

    def add_gradient(
        self, parameters: Tensor, inputs: Inputs, heads: Array, slopes: Callable[[Tensor], Tensor], out: Tensor
    ) -> Tensor:
        with torch.enable_grad():
            leaves = parameters.detach().requires_grad_()
            chosen = at_heads(self.forward(leaves, inputs), heads)
        out.add_(torch.autograd.grad(chosen, leaves, slopes(chosen.detach()))[0])
        return chosen.detach()

    def _observations(self, inputs: Inputs, device: torch.device) -> Tensor:
        """Dense, in their own shape, and never a view of the replay, which a module might change in place."""
        dense = inputs.dense(math.prod(self.observation_shape), device)
        return dense.view(len(dense), *self.observation_shape).clone()

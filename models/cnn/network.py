"""The CNN as matrix products, on any device. All members share the patches."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...samplers.networks.inputs import Array, Inputs
from ..mlp.network import MLP
from .patches import Patches


class CNN(MLP):
    """The first layer is applied to every patch. Its outputs, filter by filter, are the second layer's inputs.

    `widths` are the number of filters, then those of the hidden layers and the output.
    """

    _has_input_rows = False

    def __init__(self, patches: Patches, widths: Sequence[int], gains: Sequence[float], negative_slope: float) -> None:
        super().__init__((patches.size, *widths), gains, negative_slope, patches.fan_ins(widths))
        self.patches = patches

    def forward(self, parameters: Tensor, inputs: Inputs) -> Array:
        return torch.cat([self._activations(parameters, part)[-1] for part in inputs.chunks()], 1)

    def _maps(self, layer: int) -> int:
        return self.sizes[1] if layer == 1 else 1

    def _first_inputs(self, inputs: Inputs, device: torch.device) -> Tensor:
        return self.patches(inputs, device).flatten(1).T

    def _first_layer(self, layer: Tensor, inputs: Inputs) -> Tensor:
        products = layer.mT.flatten(0, 1) @ self._first_inputs(inputs, layer.device).T
        return products.view(len(layer), -1, len(inputs.values)).mT

    def _add_first_gradient(self, gradient: Tensor, inputs: Inputs, error: Tensor) -> None:
        by_filter = error.mT.reshape(len(error) * gradient.shape[-1], -1) @ self._first_inputs(inputs, error.device)
        gradient.add_(by_filter.view(gradient.mT.shape).mT)

    def _first_trace(self, inputs: Inputs, error: Tensor) -> Tensor:
        patches = self.patches(inputs, error.device)
        gradients = torch.einsum("kbcl,flb->bkcf", error.reshape(*error.shape[:2], -1, patches.shape[1]), patches)
        return gradients.square().sum((2, 3)).mean(0)

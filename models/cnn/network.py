"""The CNN as matrix products, on any device. All members share the patches."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...samplers.networks.inputs import Array, Inputs
from ..mlp.network import MLP
from .patches import Patches

_PATCH_ENTRIES_AT_ONCE = 2**21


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
        filters, parts = layer.mT.flatten(0, 1), map(inputs.take, self._parts(inputs, layer.device))
        maps = [
            (filters @ self._first_inputs(part, layer.device).T).view(len(layer), -1, len(part[0])) for part in parts
        ]
        return (torch.cat(maps, -1) if len(maps) > 1 else maps[0]).mT

    def _add_first_gradient(self, gradient: Tensor, inputs: Inputs, error: Tensor) -> None:
        for part in self._parts(inputs, error.device):
            by_filter = error[:, part].mT.reshape(len(error) * gradient.shape[-1], -1)
            gradient.add_((by_filter @ self._first_inputs(inputs.take(part), error.device)).view(gradient.mT.shape).mT)

    def _first_trace(self, inputs: Inputs, error: Tensor) -> Tensor:
        error, squares = error.reshape(*error.shape[:2], -1, self.patches.places.shape[1]), []
        for part in self._parts(inputs, error.device):
            gradients = torch.einsum("kbcl,flb->bkcf", error[:, part], self.patches(inputs.take(part), error.device))
            squares.append(gradients.square().sum((2, 3)))
        return torch.cat(squares).mean(0)

    def _parts(self, inputs: Inputs, device: torch.device) -> list[slice]:
        """Of a batch. The patches of a byte are 16 bytes, so a CPU makes those of a few large images at a time."""
        images = len(inputs.values)
        count = max(_PATCH_ENTRIES_AT_ONCE // self.patches.places.size, 1) if device.type == "cpu" else images
        return [slice(first, first + count) for first in range(0, images, count)]

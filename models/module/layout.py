"""What the coordinates of a particle mean for a user's `nn.Module`: their layers, their scales and their inputs."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ...samplers.networks.network import Shapes, split_by_name

_WEIGHTED = nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d
_SMALL_GAIN = 0.1


class ModuleLayout:
    """Found by calling the module once on `observations`, which should be random.

    `first_weight` names the weight of the first linear or convolutional layer that is called and not frozen.
    `has_input_rows` says that this is an `nn.Linear` on the flattened observation itself, so that each input has
    weights of its own.
    """

    def __init__(self, module: nn.Module, shapes: Shapes, observations: Tensor) -> None:
        self.shapes, self._module = shapes, module
        self._layers = {name: layer for name, layer in module.named_modules() if isinstance(layer, _WEIGHTED)}
        calls = self._calls(observations)
        self._input_layer = calls[0][0] if calls else None
        first = next((name for name, _ in calls if name in self._layers and _weight_name(name) in shapes), None)
        self.first_weight = None if first is None else _weight_name(first)
        first_inputs = [given for name, given in calls if name == first]
        self.has_input_rows = (
            first is not None
            and isinstance(self._layers[first], nn.Linear)
            and len(first_inputs) == 1
            and torch.equal(first_inputs[0], observations.reshape(len(observations), -1))
        )

    def blocks(self, parameters: Tensor) -> dict[str, Tensor]:
        """Each parameter tensor as a flat view into `[..., P]`."""
        return split_by_name(parameters, {name: (math.prod(shape),) for name, shape in self.shapes.items()})

    def first_weights(self, parameters: Tensor) -> Tensor | None:
        """A view into `[..., P]` of the first layer's weights, without its bias."""
        return None if self.first_weight is None else split_by_name(parameters, self.shapes)[self.first_weight]

    def input_rows(self, parameters: Tensor) -> Tensor | None:
        """A view `[..., inputs, fan_out]` into `[..., P]`, if each input has weights of its own."""
        weights = self.first_weights(parameters)
        return weights.mT if weights is not None and self.has_input_rows else None

    def spread(self, per_input: NDArray[Any], elsewhere: Any) -> NDArray[Any]:
        """`[P]` holding each input's value along its row, if it has one, and `elsewhere` in every other place."""
        values = np.full(sum(map(math.prod, self.shapes.values())), elsewhere, per_input.dtype)
        if (rows := self.input_rows(torch.from_numpy(values))) is not None:
            rows[:] = torch.from_numpy(per_input)[:, None]
        return values

    def fan_in_scaling(self) -> tuple[Tensor, Tensor]:
        """Centres and gains `[P]`: the module's parameters are centre + gain · θ, for θ of about unit size.

        Linear and convolutional layers scale as the built-in MLP's do. Zero may be a poor centre for any other
        parameter, such as a LayerNorm's weight, so those stay near their initial values.
        """
        centres, gains = [], []
        for name in self.shapes:
            initial, (owner, _, role) = self._module.get_parameter(name).detach().flatten(), name.rpartition(".")
            layer = self._layers.get(owner)
            # A convolution adds its bias at every position, where a large one would drown a sparse image.
            if layer is None or (role == "bias" and not isinstance(layer, nn.Linear)):
                gain = _SMALL_GAIN
            else:
                gain = 1.0 if owner == self._input_layer else math.sqrt(2 / layer.weight[0].numel())
            centres.append(initial if layer is None else torch.zeros_like(initial))
            gains.append(torch.full_like(initial, gain))
        return torch.cat(centres), torch.cat(gains)

    def _calls(self, observations: Tensor) -> list[tuple[str, Any]]:
        """The innermost layers with parameters, in the order of their calls, each with its input."""
        names = {
            layer: name
            for name, layer in self._module.named_modules()
            if name in self._layers or (list(layer.parameters()) and not list(layer.children()))
        }
        calls: list[tuple[str, Any]] = []

        def record(layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            calls.append((names[layer], next(iter((*args, *kwargs.values())), None)))

        hooks = [layer.register_forward_pre_hook(record, with_kwargs=True) for layer in names]
        with torch.no_grad():
            self._module(observations.clone())
        for hook in hooks:
            hook.remove()
        return calls


def _weight_name(layer: str) -> str:
    return f"{layer}.weight" if layer else "weight"

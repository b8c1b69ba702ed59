"""A user's module that is nothing but linear layers and leaky ReLUs, on the built-in MLP's arithmetic."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ...samplers.backend import Backend, Floats, compiled_without_memory
from ...samplers.networks.data.tape import record
from ...samplers.networks.inputs import Array, Inputs
from ...samplers.networks.network import Network, split_by_name
from ..mlp.network import MLP
from ..mlp.numba_network import NumbaMLP
from .network import ScaledModule

_RESHAPES = torch.flatten, torch.reshape, Tensor.flatten, Tensor.reshape, Tensor.view, Tensor.float
_RELUS = functional.relu, torch.relu, Tensor.relu


def fastest_form(module: ScaledModule, observations: Tensor, backend: Backend) -> Network:
    found = _layers_and_slope(module, observations)
    return Perceptron(module, *found, backend) if found else module


class Perceptron(Network):
    """Particles keep the module's order of parameters, and are put in the MLP's for each pass."""

    def __init__(self, module: ScaledModule, layers: list[tuple[int, int]], slope: float, backend: Backend) -> None:
        self.shapes, self.weights, self.fixed = module.shapes, module.weights, module.fixed
        self._module, self.input_size, self.backend = module, module.input_size, backend
        places = list(split_by_name(torch.arange(self.size, device=self.weights.device), self.shapes).values())
        matrices = [torch.cat([places[weight].T, places[bias][None]]) for weight, bias in layers]
        gains = [float(module.gains[matrix[0, 0]]) if module.is_scaled else 1.0 for matrix in matrices]
        gains[-1] *= module.output_scale
        sizes = [self.input_size, *(matrix.shape[1] for matrix in matrices)]
        self._mlp = (NumbaMLP if backend == "numba" else MLP)(sizes, gains, slope)
        self._order = torch.cat([matrix.flatten() for matrix in matrices])
        self._order_back = self._order.argsort()

    def outputs(self, particles: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        return self._module.outputs(particles, inputs)

    def first_weights(self, parameters: Tensor) -> Tensor | None:
        return self._module.first_weights(parameters)

    def input_rows(self, parameters: Tensor) -> Tensor | None:
        return self._module.input_rows(parameters)

    def forward(self, parameters: Tensor, inputs: Inputs) -> Array:
        return self._mlp.forward(self._taken(parameters, self._order), inputs)

    def highest_output(self, parameters: Tensor, inputs: Inputs, shifts: Array | None = None) -> Array:
        return self._mlp.highest_output(self._taken(parameters, self._order), inputs, shifts)

    def place(self, array: NDArray[Any], parameters: Tensor) -> Array:
        return self._mlp.place(array, parameters)

    def add_gradient(
        self, parameters: Tensor, inputs: Inputs, heads: Array, slopes: Callable[[Tensor], Tensor], out: Tensor
    ) -> Tensor:
        gradient = torch.zeros_like(out)
        chosen = self._mlp.add_gradient(self._taken(parameters, self._order), inputs, heads, slopes, gradient)
        out += self._taken(gradient, self._order_back)
        return chosen

    def add_fit_gradient(
        self, parameters: Tensor, inputs: Inputs, heads: Array, targets: Array, weights: Array, out: Tensor
    ) -> Array:
        gradient, ordered = torch.zeros_like(out), self._taken(parameters, self._order)
        residuals = self._mlp.add_fit_gradient(ordered, inputs, heads, targets, weights, gradient)
        out += self._taken(gradient, self._order_back)
        return residuals

    def curvature(
        self, parameters: Tensor, inputs: Inputs, heads: Array, total_weight: float, input_energy: Tensor, whiten: bool
    ) -> Tensor:
        ordered = self._taken(parameters, self._order)
        return self._taken(
            self._mlp.curvature(ordered, inputs, heads, total_weight, input_energy, False), self._order_back
        )

    def _taken(self, rows: Tensor, columns: Tensor) -> Tensor:
        if self.backend == "torch":
            return rows.index_select(-1, columns)
        out = rows.new_empty(rows.shape)
        _take(rows.contiguous().numpy(), columns.numpy(), out.numpy())
        return out


@compiled_without_memory
def _take(rows: Floats, columns: NDArray[np.int64], out: Floats) -> None:
    for k in range(len(rows)):
        for i in range(len(columns)):
            out[k, i] = rows[k, np.uint64(columns[i])]


def _layers_and_slope(network: ScaledModule, observations: Tensor) -> tuple[list[tuple[int, int]], float] | None:
    """Which parts are each layer's weight and bias, if the calls that the module makes are those of an MLP."""
    with torch.inference_mode(False), torch.enable_grad():
        parts = split_by_name(network.weights[0].clone().requires_grad_(), network.shapes)
        arguments = [*parts.values(), observations.clone()]
        recorded = record(lambda given: network.call(given[-1:], given[:-1]), arguments, [])
    # A call without gradients lies under `no_grad`, or in an autograd function with a backward pass of its own.
    if recorded is None or recorded[1] or ":False" in recorded[0].route:
        return None
    tape, latest, shape = recorded[0], len(arguments) - 1, observations.shape
    layers, slopes = list[tuple[int, int]](), list[float]()
    for operation, args, kwargs in tape.steps:
        if not args or getattr(args[0], "index", None) != latest:
            return None
        latest += 1
        if operation is functional.linear and len(layers) == len(slopes) and len(args) == 3 and args[2]:
            layers.append((args[1].index, args[2].index))
        elif operation in (*_RELUS, functional.leaky_relu) and len(layers) == len(slopes) + 1:
            slopes.append(0.0 if operation in _RELUS else kwargs["negative_slope"])
        elif layers or operation not in _RESHAPES:
            return None
    uses_each_once = sorted(index for layer in layers for index in layer) == list(range(len(network.shapes)))
    is_whole = uses_each_once and tape.output.index == latest and len(layers) == len(slopes) + 1
    if not is_whole or arguments[layers[0][0]].shape[1:] != (shape[1:].numel(),) or len(set(slopes)) > 1:
        return None
    if min(slopes, default=0) < 0 or not all(_is_layer(network, *layer) for layer in layers):
        return None
    return layers, slopes[0] if slopes else 0.0


def _is_layer(network: ScaledModule, weight: int, bias: int) -> bool:
    """The MLP has a bias for each output, one gain for a whole layer, and no centres."""
    gains, centres = (list(split_by_name(each, network.shapes).values()) for each in (network.gains, network.centres))
    if gains[weight].shape[:-1] != gains[bias].shape:
        return False
    is_centred = not (centres[weight].any() or centres[bias].any())
    return not network.is_scaled or (is_centred and bool((gains[weight] == gains[bias][..., None]).all()))

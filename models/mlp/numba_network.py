"""The MLP on the Numba back end."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy import float32 as f32
from numpy.typing import NDArray
from torch import Tensor

from ...samplers.backend import Floats
from ...samplers.networks.inputs import Array, Inputs, on_host
from ...samplers.small_products import aligned, padded
from ...samplers.target import Block
from ...support.errors import InputError
from . import kernels
from .kernels import GRADIENT, MOMENTS, NO_COLUMNS, OUTPUTS, TRACES, Batch, Fit, Layers, Workspace
from .network import MLP

# Past this many weights in a layer, BLAS is the faster.
_LARGEST_LAYER = 2**17

_NO_FIT: Fit = np.empty(0, np.int64), np.empty((0, 0), f32), np.empty((0, 0), f32), np.empty((0, 0), f32)
_NO_SHIFTS = np.empty((0, 0, 0), f32)


class NumbaMLP(MLP):
    """Where it has no kernel, it computes as the torch form does."""

    backend = "numba"
    _chunk = 64

    def __init__(self, *architecture: Any) -> None:
        super().__init__(*architecture)
        self._workspaces: dict[tuple[int, bool], Workspace] = {}

    @cached_property
    def kernel_layers(self) -> Layers:
        sizes, offsets = np.array(self.sizes, np.int64), np.array(self._offsets, np.int64)
        return sizes, offsets, np.array(self.gains, f32), self.negative_slope

    def has_kernel(self, task: int, sparse: bool) -> bool:
        return max(self._lengths[sparse:], default=0) <= _LARGEST_LAYER

    def workspace(self, examples: int, sparse: bool) -> Workspace:
        """A kernel holds the GIL and leaves nothing there that the next one needs, so all can share it."""
        key = min(self._chunk, padded(examples)), sparse
        if key not in self._workspaces:
            self._workspaces[key] = kernels.make_workspace(self.kernel_layers[0], *key)
        return self._workspaces[key]

    def forward(self, parameters: Tensor, inputs: Inputs) -> Floats:
        if not self.has_kernel(OUTPUTS, inputs.columns is not None):
            return np.asarray(super().forward(parameters, inputs))
        members = parameters.shape[0]
        outputs = np.empty((members, len(inputs.values), self.sizes[-1]), f32)
        self._run(OUTPUTS, parameters, inputs, _NO_FIT, outputs.reshape(members, -1))
        return outputs

    def highest_output(self, parameters: Tensor, inputs: Inputs, shifts: Array | None = None) -> Floats:
        outputs = self.forward(parameters, inputs)
        highest = np.empty(outputs.shape[:2], f32)
        kernels.write_highest(outputs, _NO_SHIFTS if shifts is None else np.asarray(shifts), highest)
        return highest

    def place(self, array: NDArray[Any], parameters: Tensor) -> NDArray[Any]:
        return array

    def add_fit_gradient(
        self, parameters: Tensor, inputs: Inputs, heads: Array, targets: Array, weights: Array, out: Tensor
    ) -> Floats:
        if not self.has_kernel(GRADIENT, inputs.columns is not None):
            return np.asarray(super().add_fit_gradient(parameters, inputs, heads, targets, weights, out))
        residuals = np.empty(targets.shape, f32)
        fit = (
            on_host(heads),
            np.ascontiguousarray(on_host(targets), f32),
            np.ascontiguousarray(on_host(weights)),
            residuals,
        )
        self._run(GRADIENT, parameters, inputs, fit, out.numpy())
        return residuals

    def layer_traces(self, parameters: Tensor, inputs: Inputs, heads: Array) -> Array:
        if not self.has_kernel(TRACES, inputs.columns is not None):
            return super().layer_traces(parameters, inputs, heads)
        traces = np.zeros((parameters.shape[0], len(self.gains)), f32)
        self._run(TRACES, parameters, inputs, (np.asarray(heads), *_NO_FIT[1:]), traces)
        return traces

    def mass_blocks(self, parameters: Tensor, inputs: Inputs) -> list[Block]:
        if not self.has_kernel(MOMENTS, inputs.columns is not None):
            return super().mass_blocks(parameters, inputs)
        layers, blocks = self._whitened_layers(inputs), []
        moments = self._input_moments(parameters, inputs, [layer for layer in layers if layer])
        if 0 in layers:
            with_bias = self._first_inputs(inputs, parameters.device)
            rows = with_bias.shape[1]
            moments.insert(0, aligned(1, rows, padded(rows)))
            moments[0][..., :rows] = with_bias.T @ with_bias
        for layer, moment in zip(layers, moments, strict=True):
            roots = np.empty((*moment.shape[:2], moment.shape[1]), f32)
            kernels.write_roots(moment, roots)
            blocks.append(Block(self._offsets[layer], self.sizes[layer + 1], torch.from_numpy(roots), lower=True))
        return blocks

    def _input_moments(self, parameters: Tensor, inputs: Inputs, layers: list[int]) -> list[Floats]:
        """Σ x xᵀ over the inputs and bias of each of these later layers, as `[K, rows, padded(rows)]`."""
        heights, starts, size = [self.sizes[layer] + 1 for layer in layers], np.full(len(self.gains), -1), 0
        for layer, height in zip(layers, heights, strict=True):
            starts[layer], size = size, size + height * padded(height)
        moments = aligned(parameters.shape[0], size)
        self._run(MOMENTS, parameters, inputs, (starts, *_NO_FIT[1:]), moments)
        return [
            np.ascontiguousarray(moments[:, start : start + height * padded(height)]).reshape(len(moments), height, -1)
            for start, height in zip(starts[layers], heights, strict=True)
        ]

    def _run(self, task: int, parameters: Tensor, inputs: Inputs, fit: Fit, out: Floats) -> None:
        members, (values, columns) = parameters.numpy(), inputs
        if members.strides[-1] != members.itemsize:  # the kernels would read other numbers, in silence
            raise InputError("each member's parameters must be contiguous: call .contiguous() on them")
        batch: Batch = (
            np.ascontiguousarray(on_host(values)),
            NO_COLUMNS if columns is None else np.ascontiguousarray(columns),
        )
        workspace = self.workspace(len(batch[0]), columns is not None)
        kernels.run_pass(task, members, batch, self.kernel_layers, workspace, fit, out)

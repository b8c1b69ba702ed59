"""The ensemble MLP's passes as Numba kernels. One member's activations stay in the cache from forward to backward.

Sparse inputs have `columns` of the same shape as `values`; dense inputs have an empty `columns`.
"""

from typing import Any

import numpy as np
from numpy import float32 as f32
from numpy.typing import NDArray
from torch import Tensor

from ..samplers.backend import Floats, Integers, compiled
from .inputs import Array, Inputs
from .passes import Passes
from .small_products import multiply, multiply_transposed

Columns = NDArray[np.int32]

_NO_COLUMNS = np.empty((0, 0), np.int32)
_NO_SHIFTS = np.empty((0, 0, 0), f32)


class NumbaPasses(Passes):
    backend = "numba"

    def place(self, array: NDArray[Any], parameters: Tensor) -> NDArray[Any]:
        return array

    def forward(self, parameters: Tensor, inputs: Inputs) -> Floats:
        return _forward(*self._arguments(parameters, inputs))

    def highest_output(self, parameters: Tensor, inputs: Inputs, shifts: Array | None = None) -> Floats:
        return _highest(self.forward(parameters, inputs), _NO_SHIFTS if shifts is None else np.asarray(shifts))

    def add_fit_gradient(
        self, parameters: Tensor, inputs: Inputs, heads: Array, targets: Array, weights: Array, out: Tensor
    ) -> Floats:
        fit = np.asarray(heads), np.asarray(targets), np.asarray(weights), out.numpy()
        return _add_fit_gradient(*self._arguments(parameters, inputs), *fit)

    def _arguments(
        self, parameters: Tensor, inputs: Inputs
    ) -> tuple[Floats, Floats, Columns, Integers, Integers, Floats, float]:
        layout, values = self.layout, np.asarray(inputs.values)
        columns = _NO_COLUMNS if inputs.columns is None else np.asarray(inputs.columns)
        return parameters.numpy(), values, columns, layout.sizes, layout.offsets, layout.gains, layout.negative_slope


@compiled
def _matrix(buffer: Floats, start: int, rows: int, width: int) -> Floats:
    return buffer[start : start + rows * width].reshape(rows, width)


@compiled
def _forward_member(
    member: Floats,
    values: Floats,
    columns: Columns,
    sizes: Integers,
    offsets: Integers,
    gains: Floats,
    slope: f32,
    ones: Floats,
    activations: Floats,
) -> Floats:
    """Write layer l's output into row l of `activations`, and return the last one. The final row is scratch."""
    batch, below = values.shape[0], values
    for layer in range(gains.size):
        fan_in, fan_out = sizes[layer], sizes[layer + 1]
        weights = _matrix(member, offsets[layer], fan_in, fan_out)
        bias = _matrix(member, offsets[layer + 1] - fan_out, 1, fan_out)
        above = _matrix(activations[layer], 0, batch, fan_out)
        if layer == 0 and columns.size:
            for row in range(batch):
                value, column = values[row, 0], np.uint32(columns[row, 0])
                for unit in range(fan_out):
                    above[row, unit] = value * weights[column, unit]
                for entry in range(1, columns.shape[1]):
                    value, column = values[row, entry], np.uint32(columns[row, entry])
                    for unit in range(fan_out):
                        above[row, unit] += value * weights[column, unit]
        else:
            multiply(below, weights, above)
        # With the bias repeated for every row, one long loop replaces many that are too short for SIMD.
        flat, biases = activations[layer], activations[-1]
        multiply(_matrix(ones, 0, batch, 1), bias, _matrix(biases, 0, batch, fan_out))
        gain = gains[layer]
        negative_gain = gain if layer == gains.size - 1 else gain * slope
        for i in range(batch * fan_out):
            total = flat[i] + biases[i]
            flat[i] = total * (gain if total > 0 else negative_gain)
        below = above
    return below


@compiled
def _forward(
    parameters: Floats,
    values: Floats,
    columns: Columns,
    sizes: Integers,
    offsets: Integers,
    gains: Floats,
    slope: float,
) -> Floats:
    batch = values.shape[0]
    ones, activations = np.ones(batch, f32), np.empty((gains.size + 1, batch * sizes[1:].max()), f32)
    out = np.empty((parameters.shape[0], batch, sizes[-1]), f32)
    for k in range(parameters.shape[0]):
        outputs = _forward_member(parameters[k], values, columns, sizes, offsets, gains, f32(slope), ones, activations)
        for row in range(batch):
            for unit in range(sizes[-1]):
                out[k, row, unit] = outputs[row, unit]
    return out


@compiled
def _highest(outputs: Floats, shifts: Floats) -> Floats:
    highest = np.empty(outputs.shape[:2], f32)
    for k in range(outputs.shape[0]):
        for row in range(outputs.shape[1]):
            best = f32(-np.inf)
            for unit in range(outputs.shape[2]):
                best = np.maximum(best, outputs[k, row, unit] + (shifts[row, k, unit] if shifts.size else f32(0)))
            highest[k, row] = best
    return highest


@compiled
def _accumulate(total: Floats, addend: Floats) -> None:
    for i in range(total.size):
        total[i] += addend[i]


@compiled
def _add_fit_gradient(
    parameters: Floats,
    values: Floats,
    columns: Columns,
    sizes: Integers,
    offsets: Integers,
    gains: Floats,
    slope: float,
    heads: Integers,
    targets: Floats,
    weights: Floats,
    out: Floats,
) -> Floats:
    batch, depth, widest = values.shape[0], gains.size, sizes[1:].max()
    activations, errors = np.empty((depth + 1, batch * widest), f32), np.empty((depth, batch * widest), f32)
    product = np.empty(widest * (widest if columns.size else sizes.max()), f32)
    ones, residuals = np.ones(batch, f32), np.empty_like(targets)
    for k in range(parameters.shape[0]):
        member, gradient = parameters[k], out[k]
        outputs = _forward_member(member, values, columns, sizes, offsets, gains, f32(slope), ones, activations)
        error = _matrix(errors[depth - 1], 0, batch, sizes[depth])
        error.fill(0)
        for row in range(batch):
            residuals[k, row] = targets[k, row] - outputs[row, heads[row]]
            error[row, heads[row]] = gains[depth - 1] * weights[k % weights.shape[0], row] * residuals[k, row]

        for layer in range(depth - 1, -1, -1):
            fan_in, fan_out = sizes[layer], sizes[layer + 1]
            start, bias_start = offsets[layer], offsets[layer + 1] - fan_out
            multiply(_matrix(ones, 0, 1, batch), error, _matrix(product, 0, 1, fan_out))
            _accumulate(gradient[bias_start : bias_start + fan_out], product)
            if layer == 0 and columns.size:
                rows = _matrix(gradient, start, fan_in, fan_out)
                for row in range(batch):
                    for entry in range(columns.shape[1]):
                        value, column = values[row, entry], np.uint32(columns[row, entry])
                        for unit in range(fan_out):
                            rows[column, unit] += value * error[row, unit]
                continue
            below = _matrix(activations[layer - 1], 0, batch, fan_in) if layer else values
            multiply(below.T, error, _matrix(product, 0, fan_in, fan_out))
            _accumulate(gradient[start:bias_start], product)
            if layer:
                flat_error, flat_below = errors[layer - 1], activations[layer - 1]
                error_below = _matrix(flat_error, 0, batch, fan_in)
                multiply_transposed(error, _matrix(member, start, fan_in, fan_out), error_below, product)
                gain, negative_gain = gains[layer - 1], gains[layer - 1] * f32(slope)
                for i in range(batch * fan_in):
                    flat_error[i] *= gain if flat_below[i] > 0 else negative_gain
                error = error_below
    return residuals

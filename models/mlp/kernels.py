"""The MLP's arithmetic as Numba kernels.

Examples go through in chunks, whose activations stay in the cache from forward to backward. Activations are
`[units + 1, examples]`: SIMD lanes run over the examples, so no layer's width needs padding, and the last row is ones
for the bias. The backward pass writes each layer's errors over its activations.
"""

import numpy as np
from numpy import float32 as f32

from ...samplers.backend import Floats, Integers, compiled_without_memory, inlined
from ...samplers.simd_tiles import matrix, rows_of
from ...samplers.small_products import (
    Columns,
    add_product_with_transpose,
    add_scaled_row,
    add_sparse_outer_product,
    aligned,
    gated_product,
    leaky_product,
    padded,
    sparse_leaky_product,
    transpose,
    whole_vectors,
)
from .network import DAMPING

Batch = tuple[Floats, Columns]
"""Sparse inputs have columns of the same shape as their values, and dense ones have `NO_COLUMNS`."""
Layers = tuple[Integers, Integers, Floats, float]
"""The sizes, offsets, gains and negative slope of an `MLP`."""
Workspace = tuple[Floats, Integers, Floats]
"""All layers' activations, the first row of each, and space for one layer's transpose."""
Fit = tuple[Integers, Floats, Floats, Floats]
"""Heads `[B]`, targets `[K, B]`, weights `[K or 1, B]`, and space for the residuals `[K, B]`."""

OUTPUTS, GRADIENT, TRACES, MOMENTS = range(4)
NO_COLUMNS = np.empty((0, 0), np.int32)


def make_workspace(sizes: Integers, width: int, sparse: bool) -> Workspace:
    """For chunks of `width` examples, a multiple of LANES."""
    heights = [0 if sparse and not layer else padded(size + 1) for layer, size in enumerate(sizes.tolist())]
    firsts = np.cumsum([0, *heights])
    activations = aligned(firsts[-1], width)
    activations[(firsts[:-1] + sizes)[int(sparse) :]] = 1
    return activations, firsts, aligned(width, max(heights[1:]))


@compiled_without_memory
def chunk_of(batch: Batch, start: int, workspace: Workspace) -> Batch:
    """Dense inputs are also laid out in the workspace."""
    (values, columns), width = batch, workspace[0].shape[1]
    count = len(values) - start if len(values) - start < width else width
    chunk = rows_of(values, start, count)
    if columns.size:
        return chunk, rows_of(columns, start, count)
    for unit in range(values.shape[1]):
        for example in range(width):
            workspace[0][unit, example] = chunk[example, unit] if example < count else f32(0)
    return chunk, columns


@compiled_without_memory
def forward_member(member: Floats, chunk: Batch, layers: Layers, workspace: Workspace) -> None:
    (values, columns), (sizes, offsets, gains, slope), (activations, firsts, scratch) = chunk, layers, workspace
    width = whole_vectors(len(values))
    for layer in range(gains.size):
        weights = matrix(member, offsets[layer], sizes[layer] + 1, sizes[layer + 1])
        gain, above = gains[layer], rows_of(activations, firsts[layer + 1], sizes[layer + 1])
        negative_gain = gain if layer == gains.size - 1 else gain * f32(slope)
        if layer == 0 and columns.size:
            sparse_leaky_product(weights, values, columns, scratch, gain, negative_gain)
            _fill(rows_of(scratch, len(values), width - len(values)), f32(0))
            transpose(scratch, above, width, len(above))
            _fill(rows_of(above, len(above), 1), f32(1))
        else:
            leaky_product(
                weights.T, rows_of(activations, firsts[layer], len(weights)), above, width, gain, negative_gain
            )


@compiled_without_memory
def fit_member(
    member: Floats, k: int, start: int, chunk: Batch, layers: Layers, workspace: Workspace, fit: Fit, out: Floats
) -> None:
    """After `forward_member` for member k and the examples from `start` on: write their residuals, and add to `out`."""
    (values, columns), (sizes, offsets, gains, _), (heads, targets, weights, residuals) = chunk, layers, fit
    (activations, firsts, scratch), count = workspace, len(values)
    outputs = rows_of(activations, firsts[-2], sizes[-1])
    for example in range(count):
        residuals[k, start + example] = targets[k, start + example] - outputs[heads[start + example], example]
    _fill(outputs, f32(0))
    own = k if len(weights) > 1 else 0
    for example in range(count):
        row = start + example
        outputs[heads[row], example] = gains[-1] * weights[own, row] * residuals[k, row]
    for layer in range(gains.size - 1, -1, -1):
        fan_in, fan_out = sizes[layer], sizes[layer + 1]
        errors, gradient = (
            rows_of(activations, firsts[layer + 1], fan_out),
            matrix(out, offsets[layer], fan_in + 1, fan_out),
        )
        if layer == 0 and columns.size:
            transpose(errors, scratch, fan_out, count)
            add_sparse_outer_product(values, columns, scratch, gradient)
        else:
            add_product_with_transpose(
                rows_of(activations, firsts[layer], fan_in + 1), errors, count, gradient, scratch
            )
        if layer:
            _send_back(member, layer, layers, workspace)


@compiled_without_memory
def run_pass(
    task: int, parameters: Floats, batch: Batch, layers: Layers, workspace: Workspace, fit: Fit, out: Floats
) -> None:
    """Member k writes its OUTPUTS to `out[k]`, or adds the result of another task.

    The tasks share a kernel so that the forward pass is compiled once.
    """
    for start in range(0, len(batch[0]), workspace[0].shape[1]):
        chunk = chunk_of(batch, start, workspace)
        count = len(chunk[0])
        for k in range(len(parameters)):
            member, own = parameters[k], out[k]
            forward_member(member, chunk, layers, workspace)
            if task == OUTPUTS:
                write_outputs(start, count, layers, workspace, own)
            elif task == GRADIENT:
                fit_member(member, k, start, chunk, layers, workspace, fit, own)
            elif task == TRACES:
                _add_traces(member, start, count, layers, workspace, fit[0], own)
            else:
                _add_moments(count, layers, workspace, fit[0], own)


@compiled_without_memory
def write_outputs(start: int, count: int, layers: Layers, workspace: Workspace, out: Floats) -> None:
    """To a flat `[B, outputs]`."""
    (activations, firsts, _), size = workspace, layers[0][-1]
    outputs, written = rows_of(activations, firsts[-2], size), matrix(out, start * size, count, size)
    for unit in range(size):
        for example in range(count):
            written[example, unit] = outputs[unit, example]


@inlined  # a second optimisation would reorder its sum, and so change the published runs
def _add_traces(
    member: Floats, start: int, count: int, layers: Layers, workspace: Workspace, heads: Integers, out: Floats
) -> None:
    (sizes, _, gains, _), (activations, firsts, scratch) = layers, workspace
    outputs, norms = rows_of(activations, firsts[-2], sizes[-1]), matrix(scratch, 0, 2, activations.shape[1])
    _fill(outputs, f32(0))
    for example in range(count):
        outputs[heads[start + example], example] = gains[-1]
    for layer in range(gains.size - 1, -1, -1):
        _fill(norms, f32(0))
        for side in range(2):
            rows = rows_of(activations, firsts[layer + side], sizes[layer + side] if layer + side else 0)
            for unit in range(len(rows)):
                for example in range(count):
                    norms[side, example] += rows[unit, example] * rows[unit, example]
        total = out[layer]
        for example in range(count):
            total += (f32(1) + norms[0, example]) * norms[1, example] / f32(len(heads))
        out[layer] = total
        if layer:
            _send_back(member, layer, layers, workspace)


@compiled_without_memory
def _add_moments(count: int, layers: Layers, workspace: Workspace, starts: Integers, out: Floats) -> None:
    """Σ x xᵀ over a layer's inputs and bias, with padded rows, from its entry of `starts` on unless that is -1."""
    activations, firsts, scratch = workspace
    for layer in range(1, len(starts)):
        if starts[layer] >= 0:
            inputs = rows_of(activations, firsts[layer], layers[0][layer] + 1)
            moment = matrix(out, starts[layer], len(inputs), whole_vectors(len(inputs)))
            add_product_with_transpose(inputs, inputs, count, moment, scratch)


@compiled_without_memory
def write_highest(outputs: Floats, shifts: Floats, highest: Floats) -> None:
    """See `highest_output`. `shifts` may be empty."""
    for k in range(outputs.shape[0]):
        for row in range(outputs.shape[1]):
            best = f32(-np.inf)
            for unit in range(outputs.shape[2]):
                best = np.maximum(best, outputs[k, row, unit] + (shifts[row, k, unit] if shifts.size else f32(0)))
            highest[k, row] = best


@compiled_without_memory
def write_roots(moments: Floats, roots: Floats) -> None:
    """R = L⁻¹, where L Lᵀ = I + A / (damping · trace A). The moments A have padded rows, and are used up.

    Gaussian elimination gives it in place: each entry that is eliminated makes way for one of the inverse.
    """
    members, size, width = moments.shape
    for k in range(members):
        work, root, trace = (
            matrix(moments, k * size * width, size, width),
            matrix(roots, k * size * size, size, size),
            f32(0),
        )
        for row in range(size):
            trace += work[row, row]
        ridge = f32(DAMPING) * trace
        for pivot in range(size):
            # Eliminating with A + ridge · I, and scaling the result, saves a pass over A.
            inverse = f32(1) / (work[pivot, pivot] + ridge)
            for row in range(pivot + 1, size):
                factor = -inverse * work[pivot, row]
                add_scaled_row(work, pivot, row, factor)
                work[row, pivot] = factor
            work[pivot, pivot], scale = 1, np.sqrt(ridge * inverse)
            for column in range(size):
                entry = scale * work[pivot, column]
                # A diverged particle has no root, and must not pass that on to the one that takes its place.
                root[pivot, column] = entry if column <= pivot and abs(entry) < np.inf else f32(0)


@compiled_without_memory
def _send_back(member: Floats, layer: int, layers: Layers, workspace: Workspace) -> None:
    """Replace a layer's inputs by their errors."""
    (sizes, offsets, gains, slope), (activations, firsts, _) = layers, workspace
    weights, gain = matrix(member, offsets[layer], sizes[layer], sizes[layer + 1]), gains[layer - 1]
    errors, below = (
        rows_of(activations, firsts[layer + 1], sizes[layer + 1]),
        rows_of(activations, firsts[layer], sizes[layer]),
    )
    gated_product(weights, errors, below, below.shape[1], gain, gain * f32(slope))


@compiled_without_memory
def _fill(rows: Floats, value: f32) -> None:
    flat = matrix(rows, 0, 1, rows.size)
    for i in range(flat.size):
        flat[0, i] = value

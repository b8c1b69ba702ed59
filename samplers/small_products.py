"""Products of small float32 matrices, for Numba kernels.

BLAS copies both factors into its own layout first, which at these sizes costs more than the arithmetic.
"""

import numpy as np
import torch
from numpy import float32 as f32
from numpy.typing import NDArray

from .backend import Floats, Integers, compiled_without_memory
from .simd_tiles import (
    LANES,
    TILE_ROWS,
    add_dots_tile,
    add_scaled_tile,
    copy_tile,
    gather_tile,
    scatter_tile,
    tiled_product,
    transpose_tile,
)

Columns = NDArray[np.int32]

_ONE = f32(1)

_write, _add = tiled_product("write"), tiled_product("add")
_activate, _gate = tiled_product("activate"), tiled_product("gate")


def aligned(*shape: int) -> Floats:
    """Zeros that begin a cache line, as torch's do. A vector that straddles two lines costs two loads."""
    return torch.zeros(shape, dtype=torch.float32, device="cpu").numpy()


def padded(count: int) -> int:
    """`count`, rounded up to a multiple of LANES."""
    return (count + LANES - 1) // LANES * LANES


whole_vectors = compiled_without_memory(padded)
"""The same, for kernels."""


@compiled_without_memory
def product(left: Floats, right: Floats, depth: int, out: Floats) -> None:
    """out = left[: len(out), :depth] @ right[:depth]. Its width must be a multiple of LANES."""
    _write(left, right, out, depth, out.shape[1], _ONE, _ONE)


@compiled_without_memory
def leaky_product(left: Floats, right: Floats, out: Floats, width: int, gain: f32, negative_gain: f32) -> None:
    """out = left @ right times one of the gains, by its sign, in the first `width` columns, a multiple of LANES."""
    _activate(left, right, out, left.shape[1], width, gain, negative_gain)


@compiled_without_memory
def gated_product(left: Floats, right: Floats, out: Floats, width: int, gain: f32, negative_gain: f32) -> None:
    """As `leaky_product`, but the sign of the entry that it replaces chooses the gain."""
    _gate(left, right, out, left.shape[1], width, gain, negative_gain)


@compiled_without_memory
def sparse_leaky_product(
    weights: Floats, values: Floats, columns: Columns, out: Floats, gain: f32, negative_gain: f32
) -> None:
    """As `leaky_product`, for sparse rows times `weights`, whose last row is added to every row of `out`."""
    width = weights.shape[1]
    for row in range(values.shape[0]):
        if width >= LANES:
            for column in range(0, width - LANES, LANES):
                gather_tile(weights, values, columns, out, row, column, gain, negative_gain)
            gather_tile(weights, values, columns, out, row, width - LANES, gain, negative_gain)  # may overlap the last
        else:
            for column in range(width):
                total = weights[-1, column]
                for entry in range(values.shape[1]):
                    total += values[row, entry] * weights[columns[row, entry], column]
                out[row, column] = total * (gain if total > 0 else negative_gain)


@compiled_without_memory
def add_sparse_outer_product(values: Floats, columns: Columns, errors: Floats, out: Floats) -> None:
    """out += xᵀ errors, for sparse rows x with a 1 appended: the gradient of `sparse_leaky_product`'s weights."""
    width = out.shape[1]
    if width >= LANES:
        for column in range(0, width, LANES):
            start = column if column + LANES < width else width - LANES
            scatter_tile(values, columns, errors, out, start, column - start)
    else:
        for row in range(len(values)):
            for column in range(width & (LANES - 1)):
                out[-1, column] += errors[row, column]
                for entry in range(values.shape[1]):
                    out[columns[row, entry], column] += values[row, entry] * errors[row, column]


@compiled_without_memory
def transpose(source: Floats, out: Floats, rows: int, columns: int) -> None:
    """Of a corner of `source`, whose sides are rounded up to multiples of LANES."""
    for row in range(0, rows, LANES):
        for column in range(0, columns, LANES):
            transpose_tile(source, out, row, column)


@compiled_without_memory
def add_product_with_transpose(left: Floats, right: Floats, depth: int, out: Floats, scratch: Floats) -> None:
    """out += left[:, :depth] @ right[:, :depth].T. From there up to a whole vector, left must be finite and right zero.

    Whole vectors of out's columns come from a transposed copy of `right` in `scratch`, and the rest are dot products.
    """
    height, width = out.shape
    vectorised = width // LANES * LANES
    transpose(right, scratch, vectorised, depth)
    _add(left, scratch, out, depth, vectorised, _ONE, _ONE)
    for row in range(0, height, TILE_ROWS):
        for column in range(vectorised, width):
            add_dots_tile(left, right, out, row, column, (depth + LANES - 1) // LANES)


@compiled_without_memory
def add_scaled_row(rows: Floats, source: int, row: int, scale: f32) -> None:
    """rows[row] += scale · rows[source]. Their width must be a multiple of LANES."""
    for column in range(0, rows.shape[1], LANES):
        add_scaled_tile(rows, source, row, column, scale)


@compiled_without_memory
def copy_columns(source: Floats, out: Floats, width: int) -> None:
    """out[:, :width] = source[:, :width]."""
    for row in range(len(out)):
        if width >= LANES:
            for column in range(0, width - LANES, LANES):
                copy_tile(source, out, row, column)
            copy_tile(source, out, row, width - LANES)
        else:
            for column in range(width & (LANES - 1)):  # so that LLVM sees a short loop, and keeps it simple
                out[row, column] = source[row, column]


@compiled_without_memory
def scaled_copy(source: Floats, scale: float, spans: Integers, out: Floats) -> None:
    """out = scale · source, within each row's `spans`."""
    factor = f32(scale)
    for k in range(source.shape[0]):
        for span in range(spans.shape[0]):
            start, stop = spans[span, 0], spans[span, 1]
            values, copies = source[k, start:stop], out[k, start:stop]
            for i in range(values.size):
                copies[i] = factor * values[i]

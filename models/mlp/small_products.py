"""Products of small float32 matrices, for Numba kernels.

BLAS copies both factors into its own layout first, which at these sizes costs more than the arithmetic.
"""

import numpy as np
from numpy import float32 as f32
from numpy.typing import NDArray

from ...samplers.backend import Floats, compiled_without_memory
from .simd_tiles import (
    LANES,
    TILE_ROWS,
    TILE_VECTORS,
    add_dots_tile,
    add_scaled_tile,
    gather_tile,
    product_tile,
    transpose_tile,
)

Columns = NDArray[np.int32]

_add_1, _add_2, _add_3, _add_4 = (product_tile(vectors, "add") for vectors in (1, 2, 3, 4))
_activate_1, _activate_2, _activate_4 = (product_tile(vectors, "activate") for vectors in (1, 2, 4))
_gate_1, _gate_2, _gate_4 = (product_tile(vectors, "gate") for vectors in (1, 2, 4))


@compiled_without_memory
def whole_vectors(count: int) -> int:
    """`count`, rounded up to a multiple of LANES."""
    return (count + LANES - 1) // LANES * LANES


@compiled_without_memory
def leaky_product(
    left: Floats, right: Floats, out: Floats, width: int, gain: f32, negative_gain: f32, gated: bool
) -> None:
    """out = left @ right times one of the gains, in the first `width` columns, a multiple of LANES.

    The product's own sign chooses the gain, or if `gated` the sign of the entry that it replaces.
    """
    column = 0
    while column < width:
        vectors = min((width - column) // LANES, TILE_VECTORS)
        vectors -= vectors == 3
        for row in range(0, out.shape[0], TILE_ROWS):
            if TILE_VECTORS == 4 and vectors == 4:
                if gated:
                    _gate_4(left, right, out, row, column, gain, negative_gain)
                else:
                    _activate_4(left, right, out, row, column, gain, negative_gain)
            elif vectors == 2:
                if gated:
                    _gate_2(left, right, out, row, column, gain, negative_gain)
                else:
                    _activate_2(left, right, out, row, column, gain, negative_gain)
            elif gated:
                _gate_1(left, right, out, row, column, gain, negative_gain)
            else:
                _activate_1(left, right, out, row, column, gain, negative_gain)
        column += vectors * LANES


@compiled_without_memory
def sparse_leaky_product(
    weights: Floats, values: Floats, columns: Columns, out: Floats, gain: f32, negative_gain: f32
) -> None:
    """As `leaky_product`, for sparse rows times `weights`, whose last row is added to every row of `out`."""
    width = weights.shape[1]
    for row in range(values.shape[0]):
        if width >= LANES:
            for column in range(0, width, LANES):  # the last vector is moved back, and computes some entries twice
                gather_tile(weights, values, columns, out, row, min(column, width - LANES), gain, negative_gain)
        else:
            for column in range(width):
                total = weights[-1, column]
                for entry in range(values.shape[1]):
                    total += values[row, entry] * weights[columns[row, entry], column]
                out[row, column] = total * (gain if total > 0 else negative_gain)


@compiled_without_memory
def transpose(source: Floats, out: Floats, rows: int, columns: int) -> None:
    """Of a corner of `source`, whose sides are rounded up to multiples of LANES."""
    for row in range(0, rows, LANES):
        for column in range(0, columns, LANES):
            transpose_tile(source, out, row, column)


@compiled_without_memory
def add_product_with_transpose(left: Floats, right: Floats, out: Floats, scratch: Floats) -> None:
    """out += left @ right.T. Past their ends, up to a whole vector, left's rows must be finite and right's zero.

    Whole vectors of out's columns come from a transposed copy of `right` in `scratch`, and the rest are dot products.
    """
    height, width = out.shape
    vectorised, unit = width // LANES * LANES, f32(1)
    transpose(right, scratch, vectorised, left.shape[1])
    column = 0
    while column < vectorised:
        vectors = min((vectorised - column) // LANES, TILE_VECTORS)
        for row in range(0, height, TILE_ROWS):
            if TILE_VECTORS == 4 and vectors == 4:
                _add_4(left, scratch, out, row, column, unit, unit)
            elif TILE_VECTORS == 4 and vectors == 3:
                _add_3(left, scratch, out, row, column, unit, unit)
            elif vectors == 2:
                _add_2(left, scratch, out, row, column, unit, unit)
            else:
                _add_1(left, scratch, out, row, column, unit, unit)
        column += vectors * LANES
    for row in range(0, height, TILE_ROWS):
        for column in range(vectorised, width):
            add_dots_tile(left, right, out, row, column, (left.shape[1] + LANES - 1) // LANES)


@compiled_without_memory
def add_scaled_row(source: Floats, source_row: int, out: Floats, row: int, width: int, scale: f32) -> None:
    """out[row] += scale · source[source_row], in the first `width` columns."""
    column = 0
    while column + LANES <= width:
        add_scaled_tile(source, source_row, out, row, column, scale)
        column += LANES
    for rest in range(width % LANES):
        out[row, column + rest] += scale * source[source_row, column + rest]

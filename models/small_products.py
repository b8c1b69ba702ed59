"""Products of small float32 matrices, for Numba kernels.

BLAS copies both factors into its own layout first, which at these sizes costs more than the arithmetic. Here a tile of
the result stays in SIMD registers. Numba has no vector type, so the tile's loop is written in LLVM's.
"""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from llvmlite.binding import get_host_cpu_features
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..samplers.backend import Floats, compiled

LANES = 16 if get_host_cpu_features().get("avx512f") else 8
_TILE_ROWS = 4
# Past this many entries the right factor leaves the cache, and BLAS's copies pay.
_LARGEST_FACTOR = 2**16


def _tile(rows: int, vectors: int) -> Callable[[Floats, Floats, Floats, int, int], None]:
    """A function that writes `rows` by `vectors` · LANES entries of out = left @ right, from (row, column) on.

    A vector that would pass the last column is moved back, and computes some entries twice.
    """
    vector = ir.VectorType(ir.FloatType(), LANES)
    everywhere = ir.Constant(ir.VectorType(ir.IntType(32), LANES), [0] * LANES)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def address(matrix: int, row: Any, column: Any) -> Any:
            kind = signature.args[matrix]
            array = context.make_array(kind)(context, builder, arguments[matrix])
            return cgutils.get_item_pointer(context, builder, kind, array, [row, column])

        def vector_at(matrix: int, row: Any, column: Any) -> Any:
            return builder.bitcast(address(matrix, row, column), vector.as_pointer())

        right = context.make_array(signature.args[1])(context, builder, arguments[1])
        depth, width = cgutils.unpack_tuple(builder, right.shape)
        last = builder.sub(width, width.type(LANES))
        tile_rows = [builder.add(arguments[3], width.type(i)) for i in range(rows)]
        columns = [builder.add(arguments[4], width.type(j * LANES)) for j in range(vectors)]
        columns = [builder.select(builder.icmp_signed("<", column, last), column, last) for column in columns]
        sums = {at: cgutils.alloca_once_value(builder, vector(None)) for at in product(range(rows), range(vectors))}

        with cgutils.for_range(builder, depth) as loop:
            rights = [builder.load(vector_at(1, loop.index, column), align=4) for column in columns]
            for i, row in enumerate(tile_rows):
                left = builder.load(address(0, row, loop.index))
                left = builder.insert_element(vector(None), left, ir.IntType(32)(0))
                left = builder.shuffle_vector(left, left, everywhere)
                for j in range(vectors):
                    term = builder.fmul(left, rights[j], flags=["contract"])
                    builder.store(builder.fadd(builder.load(sums[i, j]), term, flags=["contract"]), sums[i, j])
        for (i, j), total in sums.items():
            builder.store(builder.load(total), vector_at(2, tile_rows[i], columns[j]), align=4)

    def typed(_: Any, left: Any, right: Any, out: Any, row: Any, column: Any) -> Any:
        return types.void(left, right, out, types.intp, types.intp), generate

    tile: Callable[[Floats, Floats, Floats, int, int], None] = intrinsic(typed)
    return tile


_wide_tile, _narrow_tile, _row_tile = _tile(_TILE_ROWS, 3), _tile(_TILE_ROWS, 2), _tile(1, 4)


@compiled
def _suits_tiles(depth: int, width: int) -> bool:
    return width >= LANES and depth * width <= _LARGEST_FACTOR


@compiled
def multiply(left: Floats, right: Floats, out: Floats) -> None:
    """out = left @ right. `left` may be a transposed view; the other two must be C-contiguous."""
    height, width = out.shape
    if not _suits_tiles(right.shape[0], width):
        np.dot(left, right, out)
    elif height < _TILE_ROWS:
        for row in range(height):
            for column in range(0, width, 4 * LANES):
                _row_tile(left, right, out, row, column)
    else:
        column = 0
        while column < width:
            vectors_left = (width - column + LANES - 1) // LANES
            wide = vectors_left == 3 or vectors_left > 4
            for start in range(0, height, _TILE_ROWS):
                row = min(start, height - _TILE_ROWS)
                if wide:
                    _wide_tile(left, right, out, row, column)
                else:
                    _narrow_tile(left, right, out, row, column)
            column += (3 if wide else 2) * LANES


@compiled
def multiply_transposed(left: Floats, right: Floats, out: Floats, scratch: Floats) -> None:
    """out = left @ right.T. `scratch` is flat, and has room for `right`."""
    width, depth = right.shape
    if not _suits_tiles(depth, width):
        np.dot(left, right.T, out)
        return
    transposed = scratch[: right.size].reshape(depth, width)
    for i in range(width):
        for j in range(depth):
            transposed[j, i] = right[i, j]
    multiply(left, transposed, out)

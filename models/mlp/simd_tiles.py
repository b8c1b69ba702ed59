"""Tiles of float32 matrices that stay in SIMD registers, as functions for Numba kernels.

Numba has no vector type, so these are written in LLVM's. They check no bounds, and every matrix but a product's left
factor must have contiguous rows.
"""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, Literal

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ...samplers.backend import Floats, target_has

# LLVM splits a vector that is wider than the registers, so either width is right on any processor.
LANES = 16 if target_has("avx512f") else 8
TILE_ROWS = 5
# AVX-512 has 32 registers for a tile and its factors, and AVX2 has 16.
TILE_VECTORS = 4 if LANES == 16 else 2

Tile = Callable[..., None]

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_LANE, _INDEX = ir.IntType(32), ir.IntType(64)
_FLOAT = _INDEX(4)


class _Code:
    """Writes a function's instructions. A matrix is named by its position among the arguments."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> None:
        self.builder, self.arguments, self._context, self._kinds = builder, arguments, context, signature.args

    def length(self, matrix: int, axis: int) -> Any:
        return self.builder.extract_value(self._array(matrix).shape, axis)

    def plus(self, index: Any, offset: int) -> Any:
        return self.builder.add(index, _INDEX(offset))

    def tile_rows(self, matrix: int, first: Any) -> list[Any]:
        """Rows past the end repeat the last one. That is harmless if a tile reads everything before it writes."""
        last, rows = self.plus(self.length(matrix, 0), -1), (self.plus(first, i) for i in range(TILE_ROWS))
        return [self.builder.select(self.builder.icmp_signed("<", row, last), row, last) for row in rows]

    def address(self, matrix: int, row: Any, column: Any) -> Any:
        kind = self._kinds[matrix]
        return cgutils.get_item_pointer(self._context, self.builder, kind, self._array(matrix), [row, column])

    def load(self, matrix: int, row: Any, column: Any, vector: int = 0) -> Any:
        return self.builder.load(self._vector_address(matrix, row, column, vector), align=4)

    def store(self, value: Any, matrix: int, row: Any, column: Any, vector: int = 0) -> None:
        self.builder.store(value, self._vector_address(matrix, row, column, vector), align=4)

    def shuffle(self, first: Any, second: Any, lanes: list[int]) -> Any:
        return self.builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_LANE, len(lanes)), lanes))

    def repeated(self, number: Any) -> Any:
        vector = self.builder.insert_element(_VECTOR(None), number, _LANE(0))
        return self.shuffle(vector, vector, [0] * LANES)

    def fma(self, total: Any, left: Any, right: Any) -> Any:
        return self.builder.fadd(total, self.builder.fmul(left, right, flags=["contract"]), flags=["contract"])

    def leaky(self, vector: Any, signs: Any, gains: Sequence[Any]) -> Any:
        """Times the first gain where `signs` is positive, and the second elsewhere."""
        positive = self.builder.fcmp_ordered(">", signs, _VECTOR(None))
        return self.builder.fmul(vector, self.builder.select(positive, *map(self.repeated, gains)))

    def variable(self, value: Any) -> Any:
        return cgutils.alloca_once_value(self.builder, value)

    def accumulate(self, variable: Any, left: Any, right: Any) -> None:
        self.builder.store(self.fma(self.builder.load(variable), left, right), variable)

    def sum_of_lanes(self, vector: Any) -> Any:
        while half := vector.type.count // 2:
            low, high = (self.shuffle(vector, vector, list(range(start, start + half))) for start in (0, half))
            vector = self.builder.fadd(low, high)
        return self.builder.extract_element(vector, _LANE(0))

    def _array(self, matrix: int) -> Any:
        return self._context.make_array(self._kinds[matrix])(self._context, self.builder, self.arguments[matrix])

    def _vector_address(self, matrix: int, row: Any, column: Any, vector: int) -> Any:
        first = self.builder.bitcast(self.address(matrix, row, column), _VECTOR.as_pointer())
        return self.builder.gep(first, [_INDEX(vector)])


def _signature(write: Callable[[_Code], None], *kinds: Any) -> Any:
    return types.void(*kinds), lambda *state: write(_Code(*state))


def product_tile(vectors: int, finish: Literal["add", "activate", "gate"]) -> Tile:
    """tile(left, right, out, row, column, gain, negative_gain): TILE_ROWS by `vectors` · LANES of left @ right.

    "add" adds the product to `out`. "activate" writes it times one of the gains, by its own sign. "gate" chooses the
    gain by the sign of the entry that it replaces.
    """

    def write(code: _Code) -> None:
        builder, (row, column, *gains) = code.builder, code.arguments[3:]
        rows, places = code.tile_rows(2, row), list(product(range(TILE_ROWS), range(vectors)))
        sums = {
            (i, j): code.variable(code.load(2, rows[i], column, j) if finish == "add" else _VECTOR(None))
            for i, j in places
        }
        with cgutils.for_range(builder, code.length(0, 1)) as loop:
            rights = [code.load(1, loop.index, column, j) for j in range(vectors)]
            for i in range(TILE_ROWS):
                left = code.repeated(builder.load(code.address(0, rows[i], loop.index)))
                for j in range(vectors):
                    code.accumulate(sums[i, j], left, rights[j])
        results = {place: builder.load(total) for place, total in sums.items()}
        if finish != "add":
            for i, j in places:
                signs = code.load(2, rows[i], column, j) if finish == "gate" else results[i, j]
                results[i, j] = code.leaky(results[i, j], signs, gains)
        for (i, j), result in results.items():
            code.store(result, 2, rows[i], column, j)

    def typed(_: Any, left: Any, right: Any, out: Any, row: Any, column: Any, gain: Any, negative_gain: Any) -> Any:
        return _signature(write, left, right, out, types.int64, types.int64, types.float32, types.float32)

    tile: Tile = intrinsic(typed)
    return tile


def _add_dots(_: Any, left: Any, right: Any, out: Any, row: Any, column: Any, vectors: Any) -> Any:
    def write(code: _Code) -> None:
        builder, (row, column, vectors) = code.builder, code.arguments[3:]
        rows = code.tile_rows(2, row)
        sums = [code.variable(_VECTOR(None)) for _ in rows]
        with cgutils.for_range(builder, vectors) as loop:
            start = builder.mul(loop.index, _INDEX(LANES))
            shared = code.load(1, column, start)
            for each, total in zip(rows, sums, strict=True):
                code.accumulate(total, code.load(0, each, start), shared)
        addresses = [code.address(2, each, column) for each in rows]
        olds = [builder.load(address) for address in addresses]
        for address, old, total in zip(addresses, olds, sums, strict=True):
            builder.store(builder.fadd(old, code.sum_of_lanes(builder.load(total))), address)

    return _signature(write, left, right, out, types.int64, types.int64, types.int64)


def _transpose(_: Any, source: Any, out: Any, row: Any, column: Any) -> Any:
    def write(code: _Code) -> None:
        row, column = code.arguments[2:]
        rows, size = [code.load(0, code.plus(row, i), column) for i in range(LANES)], LANES
        # Each round swaps the off-diagonal quarters of every square block of the last round's size.
        while size := size // 2:
            upper = [lane + (LANES - size if lane & size else 0) for lane in range(LANES)]
            lower = [lane + size for lane in upper]
            rows = [code.shuffle(rows[i & ~size], rows[i | size], lower if i & size else upper) for i in range(LANES)]
        for i, vector in enumerate(rows):
            code.store(vector, 1, code.plus(column, i), row)

    return _signature(write, source, out, types.int64, types.int64)


def _add_scaled(_: Any, source: Any, source_row: Any, out: Any, row: Any, column: Any, scale: Any) -> Any:
    def write(code: _Code) -> None:
        _, source_row, _, row, column, scale = code.arguments
        total = code.fma(code.load(2, row, column), code.repeated(scale), code.load(0, source_row, column))
        code.store(total, 2, row, column)

    return _signature(write, source, types.int64, out, types.int64, types.int64, types.float32)


def _gather(
    _: Any, weights: Any, values: Any, columns: Any, out: Any, row: Any, column: Any, gain: Any, negative_gain: Any
) -> Any:
    def write(code: _Code) -> None:
        builder, (row, column, *gains) = code.builder, code.arguments[4:]
        total = code.variable(code.load(0, code.plus(code.length(0, 0), -1), column))
        with cgutils.for_range(builder, code.length(1, 1)) as loop:
            value, source = (builder.load(code.address(matrix, row, loop.index)) for matrix in (1, 2))
            code.accumulate(total, code.repeated(value), code.load(0, builder.zext(source, _INDEX), column))
        code.store(code.leaky(builder.load(total), builder.load(total), gains), 3, row, column)

    return _signature(write, weights, values, columns, out, types.int64, types.int64, types.float32, types.float32)


def _matrix(_: Any, buffer: Any, rows: Any, width: Any) -> Any:
    kind = buffer.copy(ndim=2, layout="C")

    def write(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        source, shape = context.make_array(buffer)(context, builder, arguments[0]), arguments[1:]
        view, strides = context.make_array(kind)(context, builder), [builder.mul(shape[1], _FLOAT), _FLOAT]
        context.populate_array(view, data=source.data, shape=shape, strides=strides, itemsize=_FLOAT, meminfo=None)
        return view._getvalue()  # noqa: SLF001 (Numba has no public way to return a structure)

    return kind(buffer, types.int64, types.int64), write


matrix: Callable[[Floats, int, int], Floats] = intrinsic(_matrix)
"""(buffer, rows, width): a view of its start, without the cost of `reshape`. It must not outlive the buffer."""

add_dots_tile: Tile = intrinsic(_add_dots)
"""(left, right, out, row, column, vectors): adds TILE_ROWS by 1 of left @ right.T, over `vectors` · LANES terms."""

transpose_tile: Tile = intrinsic(_transpose)
"""(source, out, row, column): transposes the LANES by LANES block that starts there in `source`."""

gather_tile: Tile = intrinsic(_gather)
"""(weights, values, columns, out, row, column, gain, negative_gain): LANES entries of a sparse layer's output."""

add_scaled_tile: Tile = intrinsic(_add_scaled)
"""(source, source_row, out, row, column, scale): adds LANES entries of a scaled row to a row of `out`."""

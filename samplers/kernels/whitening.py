"""A mass that is not diagonal: within a weight matrix, it may couple the rows."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..backend import Backend, Floats, compiled_without_memory
from ..simd_tiles import TILE_ROWS, rows_of
from ..simd_tiles import matrix as view
from ..small_products import aligned, copy_columns, padded, product
from ..target import Block


class Whitened:
    """Inside this context, an update with a diagonal mass D acts as one with the mass D (RᵀR)⁻¹ on each block.

    The update sees R g and particles of zero, so it leaves its step in whitened coordinates, which Rᵀ maps back. It
    may add to the particles, but not read them. The blocks' gradients are zero afterwards: nothing rewrites the rows
    outside a support, so a diverged particle's NaN would outlive it there.
    """

    def __init__(self, blocks: Sequence[Block], particles: Tensor, gradient: Tensor, backend: Backend) -> None:
        self._arguments: list[tuple[Any, ...]] = []
        for block in blocks:
            kept = block.of(particles).clone(memory_format=torch.contiguous_format)
            if backend == "numba":
                arrays = (tensor.numpy() for tensor in (block.root.contiguous(), particles, gradient, kept))
                workspace = aligned(2, kept.shape[1], padded(block.columns))
                self._arguments.append((*arrays, block.start, block.lower, workspace))
            else:
                self._arguments.append((block.root, block.of(particles), block.of(gradient), kept))
        self._steps: Any = _COMPILED_STEPS if backend == "numba" else (_enter, _leave)

    def __enter__(self) -> None:
        for arguments in self._arguments:
            self._steps[0](*arguments)

    def __exit__(self, *error: object) -> None:
        for arguments in self._arguments:
            self._steps[1](*arguments)


def _enter(root: Tensor, matrix: Tensor, slope: Tensor, kept: Tensor) -> None:
    slope.copy_(root @ slope)
    kept.copy_(matrix)
    matrix.zero_()


def _leave(root: Tensor, matrix: Tensor, slope: Tensor, kept: Tensor) -> None:
    matrix.copy_(kept + root.mT @ matrix)
    slope.zero_()


@compiled_without_memory
def _compiled_step(
    leaving: bool,
    roots: Floats,
    particles: Floats,
    gradient: Floats,
    kept: Floats,
    start: int,
    lower: bool,
    workspace: Floats,
) -> None:
    """`_enter` or `_leave`."""
    members, rows, columns = kept.shape
    size, factor, result = rows * columns, workspace[0], workspace[1]
    for k in range(members):
        values, slopes = view(particles[k], start, 1, size), view(gradient[k], start, 1, size)
        own, root = view(kept, k * size, 1, size), roots[k % len(roots)]
        changed = view(values if leaving else slopes, 0, rows, columns)
        copy_columns(changed, factor, columns)
        for row in range(0, rows, TILE_ROWS):
            band = rows_of(result, row, TILE_ROWS if row + TILE_ROWS < rows else rows - row)
            if leaving:
                first = row if lower else 0
                left = view(root, first * rows + row, rows - first, rows).T
                product(left, rows_of(factor, first, rows - first), rows - first, band)
            else:
                product(rows_of(root, row, len(band)), factor, row + len(band) if lower else rows, band)
        copy_columns(result, changed, columns)
        if leaving:
            for i in range(size):
                values[0, i], slopes[0, i] = values[0, i] + own[0, i], 0
        else:
            for i in range(size):
                own[0, i], values[0, i] = values[0, i], 0


_COMPILED_STEPS = partial(_compiled_step, False), partial(_compiled_step, True)

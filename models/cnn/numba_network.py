"""The CNN as Numba kernels, around those of the MLP.

A chunk's patches are `[F + 1, positions · examples]`, so the convolution is one product. Read with rows of one chunk's
width, its result is the MLP's input as it stands.
"""

from functools import cached_property

import numpy as np
from numpy import float32 as f32
from torch import Tensor

from ...samplers.backend import Floats, Integers, compiled_without_memory
from ...samplers.networks.inputs import Inputs
from ...samplers.simd_tiles import matrix, rows_of
from ...samplers.small_products import add_product_with_transpose, aligned, gated_product, leaky_product, padded
from ..mlp.kernels import (
    GRADIENT,
    NO_COLUMNS,
    OUTPUTS,
    Batch,
    Fit,
    Layers,
    Workspace,
    fit_member,
    forward_member,
    write_outputs,
)
from ..mlp.numba_network import NumbaMLP
from .network import CNN
from .patches import BIAS_INPUT

# The filters' gradient takes this many columns of the patches at a time, which stay in the first cache.
_COLUMNS = 128

Reading = tuple[Integers, Floats, Floats]
Buffers = tuple[Floats, Floats, Floats]
"""A chunk's transposed images, its patches, and space for the transpose of the maps' errors."""


class NumbaCNN(NumbaMLP, CNN):
    _chunk = 32

    @cached_property
    def kernel_layers(self) -> Layers:
        """The dense ones."""
        sizes, offsets, gains, slope = super().kernel_layers
        return np.r_[self._matrices[1][0] - 1, sizes[2:]], offsets[1:], gains[1:], slope

    def has_kernel(self, task: int, sparse: bool) -> bool:
        return task in (OUTPUTS, GRADIENT)

    def _run(self, task: int, parameters: Tensor, inputs: Inputs, fit: Fit, out: Floats) -> None:
        images = inputs.dense(self.input_size, parameters.device).numpy()
        reading = self.patches.places, self.patches.centres, self.patches.factors
        workspace, (rows, positions) = self.workspace(len(images), False), reading[0].shape
        width = workspace[0].shape[1]
        buffers = (
            aligned(images.shape[1], width),
            aligned(rows + 1, positions * width),
            aligned(_COLUMNS, padded(self.sizes[1])),
        )
        buffers[1][-1] = BIAS_INPUT
        members, batch = parameters.contiguous().numpy(), (images, NO_COLUMNS)
        _pass(members, batch, reading, f32(self.gains[0]), self.kernel_layers, workspace, buffers, fit, out)


@compiled_without_memory
def _load_patches(chunk: Floats, reading: Reading, transposed: Floats, patches: Floats) -> None:
    (places, centres, factors), width = reading, transposed.shape[1]
    for example in range(len(chunk)):
        for place in range(chunk.shape[1]):
            transposed[place, example] = chunk[example, place]
    for row in range(len(places)):
        centre, factor = centres[row], factors[row]
        for position in range(places.shape[1]):
            source, target = transposed[places[row, position]], patches[row, position * width :]
            for example in range(width):
                target[example] = (source[example] - centre) * factor


@compiled_without_memory
def _pass(
    parameters: Floats,
    batch: Batch,
    reading: Reading,
    gain: f32,
    layers: Layers,
    workspace: Workspace,
    buffers: Buffers,
    fit: Fit,
    out: Floats,
) -> None:
    """Writes the outputs to `out`, or given a `fit` adds its gradient."""
    (images, dense), (sizes, offsets, _, slope), (transposed, patches, errors) = batch, layers, buffers
    rows, width, negative_gain = len(patches), transposed.shape[1], gain * f32(slope)
    maps = matrix(workspace[0], 0, sizes[0] // reading[0].shape[1], patches.shape[1])
    for start in range(0, len(images), width):
        # The last chunk's spare columns keep earlier images, and get no error.
        chunk = images[start : start + width], dense
        _load_patches(chunk[0], reading, transposed, patches)
        for k in range(len(parameters)):
            member = parameters[k]
            leaky_product(matrix(member, 0, rows, len(maps)).T, patches, maps, maps.shape[1], gain, negative_gain)
            forward_member(member, chunk, layers, workspace)
            if not fit[0].size:
                write_outputs(start, len(chunk[0]), layers, workspace, out[k])
                continue
            fit_member(member, k, start, chunk, layers, workspace, fit, out[k])
            second, above = (
                matrix(member, offsets[0], sizes[0], sizes[1]),
                rows_of(workspace[0], workspace[1][1], sizes[1]),
            )
            gated_product(second, above, rows_of(workspace[0], 0, sizes[0]), width, gain, negative_gain)
            gradient = matrix(out[k], 0, rows, len(maps))
            for first in range(0, maps.shape[1], _COLUMNS):
                # Views that begin at this column. Only their first `depth` columns are read.
                left, right = matrix(patches, first, rows, maps.shape[1]), matrix(maps, first, len(maps), maps.shape[1])
                add_product_with_transpose(left, right, min(_COLUMNS, maps.shape[1] - first), gradient, errors)

"""BootDQN's update of built-in MLPs, as one call of Numba."""

from typing import Any

import numpy as np
from numpy import float32 as f32
from numpy.typing import NDArray
from torch import Tensor

from ..models.mlp.kernels import (
    GRADIENT,
    OUTPUTS,
    Batch,
    Fit,
    Layers,
    Workspace,
    chunk_of,
    fit_member,
    forward_member,
    run_pass,
    write_highest,
)
from ..models.mlp.numba_network import NumbaMLP
from ..samplers.backend import Floats, Integers, compiled, compiled_without_memory
from ..samplers.kernels.adam import Adam, AdamStep, compiled_adam
from ..samplers.networks.network import Network
from ..samplers.simd_tiles import matrix, rows_of
from ..samplers.target import Support
from .replay import Replay

Fields = tuple[Integers, Floats, Floats, Floats, Floats]
"""The replay's `action`, `discount`, `offset`, `weight` and `next_prior`."""


def fused_update(
    network: Network,
    optimizer: Adam,
    support: Support,
    targets: Tensor,
    replay: Replay,
    rows: Integers,
    discount: float,
    limit: float,
) -> tuple[Floats, bool] | None:
    """One step of Adam on these rows. Returns what `BootDQN._fit` does, or None if the network has no such kernel."""
    fields, sparse = replay.fields, (replay.observations.is_sparse, replay.next_observations.is_sparse)
    if type(network) is not NumbaMLP or not network.has_kernel(GRADIENT, all(sparse)):
        return None
    return _update(
        optimizer.next_step(support),
        targets.numpy(),
        network.kernel_layers,
        (replay.observations.batch(rows), replay.next_observations.batch(rows)),
        (network.workspace(len(rows), sparse[0]), network.workspace(len(rows), sparse[1])),
        (fields["action"], fields["discount"], fields["offset"], fields["weight"], fields["next_prior"]),
        rows,
        float(discount),
        float(limit),
    )


@compiled
def _update(
    step: AdamStep,
    target_parameters: Floats,
    layers: Layers,
    batches: tuple[Batch, Batch],
    workspaces: tuple[Workspace, Workspace],
    fields: Fields,
    rows: Integers,
    discount: float,
    limit: float,
) -> tuple[Floats, bool]:
    """`batches` hold the rows' observations and next observations, and each has a workspace."""
    (actions, discounts, offsets, weights, next_priors), shape = fields, (len(target_parameters), len(rows))
    outputs = np.empty((*shape, next_priors.shape[2]), f32)
    fit = _take(actions, rows), np.empty(shape, f32), np.empty(shape, f32), np.empty(shape, f32)
    _, targets, taken_weights, residuals = fit
    flat = matrix(outputs, 0, len(outputs), outputs.size // len(outputs))
    run_pass(OUTPUTS, target_parameters, batches[1], layers, workspaces[1], fit, flat)
    write_highest(outputs, _take(next_priors, rows), targets)
    clipped = False
    for place, row in enumerate(rows):
        factor = f32(discount) * discounts[row]
        for k in range(len(targets)):
            clipped |= factor > 0 and abs(targets[k, place]) > f32(limit)
            ahead = np.minimum(np.maximum(targets[k, place], f32(-limit)), f32(limit))
            targets[k, place], taken_weights[k, place] = offsets[row, k] + factor * ahead, weights[row, k]
    _fit(step, batches[0], layers, workspaces[0], fit)
    return residuals, clipped


@compiled
def _take(table: NDArray[Any], rows: Integers) -> NDArray[Any]:
    """`table[rows]`, which is slow to compile and to run."""
    taken, width = np.empty((len(rows), *table.shape[1:]), table.dtype), table.size // len(table)
    source, out = matrix(table, 0, len(table), width), matrix(taken, 0, len(rows), width)
    for place, row in enumerate(rows):
        for i in range(width):
            out[place, i] = source[row, i]
    return taken


@compiled_without_memory
def _fit(step: AdamStep, batch: Batch, layers: Layers, workspace: Workspace, fit: Fit) -> None:
    """Each member takes its step at once, so its weights and one shared row of gradient stay in the cache."""
    parameters, mean, square, gradient, rate, beta1, beta2, epsilon, spans = step
    examples, width = len(batch[0]), workspace[0].shape[1]
    chunk = chunk_of(batch, 0, workspace)
    for k in range(len(parameters)):
        member = parameters[k]
        for start in range(0, examples, width):
            if examples > width:
                chunk = chunk_of(batch, start, workspace)
            forward_member(member, chunk, layers, workspace)
            fit_member(member, k, start, chunk, layers, workspace, fit, gradient[0])
        own = rows_of(parameters, k, 1), rows_of(mean, k, 1), rows_of(square, k, 1)
        compiled_adam(*own, gradient, rate, beta1, beta2, epsilon, spans)

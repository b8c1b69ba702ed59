"""A network's Gauss-Newton curvature, block by block, as a mass for Langevin kernels."""

import torch
from torch import Tensor

from .inputs import Array, Inputs
from .module.passes import ModulePasses
from .passes import Passes, at_heads

# Each one costs a backward pass.
MODULE_EXAMPLES = 8
# Steps are stable while h² times the largest eigenvalue is below 2 (1 + β). This is half of that at SMC-DQN's defaults.
MODULE_EIGENVALUE_BOUND = 36


def network_curvature(
    passes: Passes | ModulePasses,
    parameters: Tensor,
    inputs: Inputs,
    heads: Array,
    total_weight: float,
    input_energy: Tensor,
) -> Tensor:
    if isinstance(passes, ModulePasses):
        return module_curvature(passes, parameters, inputs, heads, total_weight, input_energy)
    return block_curvature(passes, parameters, inputs, heads, total_weight, input_energy)


def block_curvature(
    passes: Passes, parameters: Tensor, inputs: Inputs, heads: Array, total_weight: float, input_energy: Tensor
) -> Tensor:
    """Estimate, from one batch, the Gauss-Newton matrix of ½ Σ weight · (target - output[head])² over all the data.

    Each input's row of the first layer is a block, and so are that layer's bias and each later layer. Every entry of
    the result `[K, P]` holds its block's trace. That bounds the block's eigenvalues, so one step size is stable at
    any width, which the mean of the block's diagonal would not give.

    `total_weight` is Σ weight and `input_energy` `[D]` is Σ weight · x², both over all the data: the batch alone would
    miss most rows of a sparse first layer.
    """
    traces = torch.as_tensor(passes.layer_traces(parameters, inputs, heads))
    curvature = torch.empty_like(parameters)
    blocks = passes.layout.layers(curvature)
    for block, trace in zip(blocks, (total_weight * traces)[..., None, None].unbind(-3), strict=True):
        block[:] = trace
    if passes.layout.has_input_rows:
        values = inputs.tensors(parameters.device)[0]
        blocks[0][:] = _row_traces(traces[..., :1], values, total_weight, input_energy)[..., None]
    return curvature


def module_curvature(
    passes: ModulePasses, parameters: Tensor, inputs: Inputs, heads: Array, total_weight: float, input_energy: Tensor
) -> Tensor:
    """`block_curvature` for any module, from the exact gradients of a few examples spread over the batch.

    Each parameter tensor is a block. Divided by its trace, a block adds at most 1 to the largest eigenvalue, so the
    traces are scaled to give the same bound at any depth. If each input has its own row of the first layer, those
    rows are blocks as in the MLP.
    """
    layout, few = passes.layout, slice(None, None, -(-len(heads) // MODULE_EXAMPLES))
    by_example = []
    with torch.enable_grad():
        leaves = parameters.detach().requires_grad_()
        for output in at_heads(passes.forward(leaves, inputs.take(few)), heads[few]).sum(0):
            squares = torch.autograd.grad(output, leaves, retain_graph=True)[0].square_()
            by_example.append(torch.stack([block.sum(-1) for block in layout.blocks(squares).values()]))
    squared_norms = dict(zip(layout.shapes, torch.stack(by_example, -1), strict=True))

    curvature = torch.empty_like(parameters)
    scale = len(layout.shapes) / MODULE_EIGENVALUE_BOUND
    for name, block in layout.blocks(curvature).items():
        block[:] = scale * total_weight * squared_norms[name].mean(-1, keepdim=True)
    if (rows := layout.input_rows(curvature)) is not None and layout.first_weight is not None:
        # The gradient of a linear layer's weights is the outer product of its error and its input.
        values = inputs.tensors(parameters.device)[0]
        input_norms = values[few].square().sum(-1).clamp(min=torch.finfo().tiny)
        sensitivity = squared_norms[layout.first_weight] / input_norms
        rows[:] = _row_traces(sensitivity, values, total_weight, input_energy)[:, :-1, None]
    return curvature


def _row_traces(sensitivity: Tensor, values: Tensor, total_weight: float, input_energy: Tensor) -> Tensor:
    """`[K, D + 1]`, the bias last. `sensitivity` `[K, B]` is the squared gradient by the first layer's x W + b."""
    energy = torch.cat([input_energy, torch.ones_like(input_energy[..., :1]) * total_weight], -1)
    return rows_acting_together(values) * sensitivity.mean(-1, keepdim=True) * energy


def rows_acting_together(values: Tensor) -> Tensor:
    """Rows whose inputs are active together push the same units, so their curvatures add up by about this factor."""
    return (1 + values.count_nonzero(-1).float().mean(-1, keepdim=True)) / 2

"""The MLP's Gauss-Newton curvature, block by block, as a mass for Langevin kernels."""

import torch
from torch import Tensor

from .inputs import Array, Inputs
from .layout import Layout
from .mlp_torch import TorchPasses


def block_curvature(
    layout: Layout, parameters: Tensor, inputs: Inputs, heads: Array, total_weight: float, input_energy: Tensor
) -> Tensor:
    """Estimate, from one batch, the Gauss-Newton matrix of ½ Σ weight · (target - output[head])² over all the data.

    Each input's row of the first layer is a block, and so are that layer's bias and each later layer. Every entry of
    the result `[K, P]` holds its block's trace. That bounds the block's eigenvalues, so one step size is stable at
    any width, which the mean of the block's diagonal would not give.

    `total_weight` is Σ weight and `input_energy` `[D]` is Σ weight · x², both over all the data: the batch alone would
    miss most rows of a sparse first layer.
    """
    passes = TorchPasses(layout)
    values, columns = inputs.tensors(parameters.device)
    outputs = passes.activations(parameters, Inputs(values, columns))
    chosen = torch.as_tensor(heads, device=parameters.device).expand(len(parameters), -1)[..., None]
    curvature = torch.empty_like(parameters)
    blocks = layout.layers(curvature)
    for index, error in passes.backward(parameters, outputs, torch.zeros_like(outputs[-1]).scatter_(-1, chosen, 1.0)):
        sensitivity = error.square().sum(-1)
        if index:
            trace = total_weight * (sensitivity * (1 + outputs[index - 1].square().sum(-1))).mean(-1)
            blocks[index][:] = trace[:, None, None]
        else:
            # Rows whose inputs are active together push the same units, so their curvatures add up.
            together = (1 + values.count_nonzero(-1).float().mean()) / 2
            energy = torch.cat([input_energy, input_energy.new_full((1,), total_weight)])
            blocks[0][:] = (together * sensitivity.mean(-1, keepdim=True) * energy)[..., None]
    return curvature

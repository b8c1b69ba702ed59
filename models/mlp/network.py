"""The MLP as batched matrix products, on any device."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...samplers.kernels.adam import AdamRule
from ...samplers.kernels.sghmc import LangevinRule
from ...samplers.networks.inputs import Array, Inputs
from ...samplers.networks.network import Network, at_heads, row_traces, rows_acting_together
from ...samplers.target import Block
from ...support.errors import InputError

MAX_FAN_IN = 512
"""A layer with more inputs keeps a diagonal mass, since whitening it would cost more than its gradient."""

DAMPING = 1e-3
"""A layer's input moment, scaled to a trace of 1, gains this on its diagonal, for directions that a sample misses."""

# Whitening lets a minibatch's noise into every direction, so the steps must be shorter.
_MARGIN = 3.0
# With the later layers whitened, the rows of sparse inputs are the slowest, and far from their stability limit.
_SPARSE_ROW_FACTOR = 1 / 3


class Fits(NamedTuple):
    """S minibatches for each of R runs: `inputs` and `heads` `[R, S, B, ...]`, `targets` and `weights` `[R, S, K, B]`.

    The weights may have 1 for K.
    """

    inputs: Inputs
    heads: Tensor
    targets: Tensor
    weights: Tensor


class MLP(Network):
    """A layer is a `[fan_in + 1, fan_out]` matrix whose last row is the bias. It computes gain · (x W + b).

    Parameters and gradients may have further columns, which it leaves alone. `forward` and `add_fit_gradient` also
    take R runs at once: parameters `[R, K, P]`, inputs `[R, 1, B, ...]`, heads `[R, 1, B]`.
    """

    _has_input_rows = True

    def __init__(
        self, sizes: Sequence[int], gains: Sequence[float], negative_slope: float, fan_ins: Sequence[int] = ()
    ) -> None:
        self.sizes, self.input_size = [*map(int, sizes)], int(sizes[0])
        self.gains: list[float] = np.array(gains, np.float32).tolist()
        self.negative_slope = float(negative_slope)
        fans = zip(fan_ins or sizes[:-1], self.sizes[1:], strict=True)
        self._matrices = [(int(fan_in) + 1, fan_out) for fan_in, fan_out in fans]
        self._lengths = [rows * columns for rows, columns in self._matrices]
        self._offsets = [0, *accumulate(self._lengths)]
        self.shapes = {f"layer{index}": shape for index, shape in enumerate(self._matrices)}
        self.fixed = {
            "gains": torch.tensor(self.gains, dtype=torch.float32),
            "negative_slope": torch.tensor(self.negative_slope),
        }

    def layers(self, parameters: Tensor) -> list[Tensor]:
        """Views `[..., fan_in + 1, fan_out]` into `[..., P]`."""
        *parts, _ = parameters.split_with_sizes([*self._lengths, parameters.shape[-1] - self._offsets[-1]], -1)
        return [torch.unflatten(part, -1, shape) for part, shape in zip(parts, self._matrices, strict=True)]

    def outputs(self, particles: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        if particles.requires_grad:
            return self._activations(particles, self._checked(inputs))[-1]
        return torch.as_tensor(self.forward(particles.contiguous(), self._checked(inputs)))

    def forward(self, parameters: Tensor, inputs: Inputs) -> Array:
        return self._activations(parameters, inputs)[-1]

    def add_gradient(
        self, parameters: Tensor, inputs: Inputs, heads: Array, slopes: Callable[[Tensor], Tensor], out: Tensor
    ) -> Tensor:
        chosen = at_heads(self.forward(parameters, inputs), heads)
        # A fit with residuals of 1 sends back exactly its weights.
        self.add_fit_gradient(parameters, inputs, heads, chosen + 1, slopes(chosen).contiguous(), out)
        return chosen

    def add_fit_gradient(
        self, parameters: Tensor, inputs: Inputs, heads: Array, targets: Array, weights: Array, out: Tensor
    ) -> Array:
        inputs = Inputs(*inputs.tensors(parameters.device))
        heads, targets, weights = (torch.as_tensor(x, device=parameters.device) for x in (heads, targets, weights))
        outputs = self._activations(parameters, inputs)
        chosen = heads.expand_as(targets)[..., None]
        residuals = targets - outputs[-1].gather(-1, chosen).squeeze(-1)
        output_error = torch.zeros_like(outputs[-1]).scatter_(-1, chosen, (weights * residuals)[..., None])
        gradients = self.layers(out)
        for index, error in self._backward(parameters, outputs, output_error):
            if index:
                gradients[index][..., -1, :].add_(error.sum(-2))
                gradients[index][..., :-1, :].add_(outputs[index - 1].mT @ error)
            else:
                self._add_first_gradient(gradients[0], inputs, error)
        return residuals

    def fit(self, parameters: Tensor, batches: Fits, rule: AdamRule | LangevinRule) -> Tensor:
        """For each of the minibatches, give the rule the fit's gradient. Returns the residuals `[R, S, K, B]`."""
        (inputs, heads, targets, weights), residuals = batches, []
        for step in range(heads.shape[1]):
            at, gradient = (slice(None), slice(step, step + 1)), torch.zeros_like(parameters)
            fit = inputs.take(at), heads[at], targets[:, step], weights[:, step]
            residuals.append(torch.as_tensor(self.add_fit_gradient(parameters, *fit, gradient)))
            rule.apply(parameters, gradient, step)
        return torch.stack(residuals, 1)

    def fit_inputs(self, inputs: Sequence[Tensor]) -> Inputs | None:
        return self._checked(inputs) if self.sizes[-1] == 1 else None

    def curvature(
        self, parameters: Tensor, inputs: Inputs, heads: Array, total_weight: Any, input_energy: Tensor, whiten: bool
    ) -> Tensor:
        """For R runs, `total_weight` is `[R, 1, 1]` and `input_energy` `[R, 1, D]`."""
        traces = torch.as_tensor(self.layer_traces(parameters, inputs, heads))
        curvature, values = torch.empty_like(parameters), inputs.tensors(parameters.device)[0]
        layers = self.layers(curvature)
        for layer, trace in zip(layers, (total_weight * traces)[..., None, None].unbind(-3), strict=True):
            layer[:] = trace
        if self._has_input_rows:
            layers[0][:] = row_traces(traces[..., :1], values, total_weight, input_energy)[..., None]
        if whiten:
            if self._has_sparse_rows(inputs):
                layers[0][..., :-1, :] *= _SPARSE_ROW_FACTOR
            for index in self._whitened_layers(inputs):
                if index == 0 and self._has_input_rows:
                    layers[0][:] = layers[0].sum(-2, keepdim=True) / rows_acting_together(values)[..., None]
                layers[index] *= _MARGIN * DAMPING
        return curvature

    def layer_traces(self, parameters: Tensor, inputs: Inputs, heads: Array) -> Array:
        """`[K, layers]`: the batch's mean squared gradient of output[head], by each layer's weights and bias.

        For a first layer with a row for each input, it is by the bias alone.
        """
        outputs, traces = self._activations(parameters, inputs), []
        chosen = torch.as_tensor(heads, device=parameters.device).expand(outputs[-1].shape[:-1])[..., None]
        output_error = torch.zeros_like(outputs[-1]).scatter_(-1, chosen, 1.0)
        for index, error in self._backward(parameters, outputs, output_error):
            if index:
                traces.append((error.square().sum(-1) * (1 + outputs[index - 1].square().sum(-1))).mean(-1))
            else:
                traces.append(self._first_trace(inputs, error))
        return torch.stack(traces[::-1], -1)

    def mass_blocks(self, parameters: Tensor, inputs: Inputs) -> list[Block]:
        """A layer's Gauss-Newton matrix is about A ⊗ G, with A the second moment of its inputs, as in K-FAC.

        A trace bounds all of that by its stiffest direction, and leaky ReLUs share one large direction, so every other
        would crawl. This mass bounds only G by its trace: each root R has (RᵀR)⁻¹ = I + A / (damping · trace A). The
        members share the first layer's. Each of m feature maps is a block of its own, with m times its part of A.
        """
        hidden, blocks = self._activations(parameters, inputs), []
        for index in self._whitened_layers(inputs):
            if index:
                with_bias = torch.nn.functional.pad(hidden[index - 1], (0, 1), value=1.0)
            else:
                with_bias = self._first_inputs(inputs, parameters.device)
                with_bias = with_bias.reshape(*parameters.shape[:-2], 1, *with_bias.shape[-2:])
            (rows, columns), maps = self._matrices[index], self._maps(index)
            starts = range(0, rows - 1, (rows - 1) // maps)
            moments = [part.mT @ part for part in with_bias.tensor_split(list(starts[1:]), -1)]
            trace = torch.cat([moment.diagonal(dim1=-2, dim2=-1) for moment in moments], -1).sum(-1)[..., None, None]
            for start, moment in zip(starts, moments, strict=True):
                blocks.append(Block(self._offsets[index] + start * columns, columns, _root(moment, trace / maps)))
        return blocks

    def first_weights(self, parameters: Tensor) -> Tensor:
        return self.layers(parameters)[0][..., :-1, :]

    def input_rows(self, parameters: Tensor) -> Tensor | None:
        return self.first_weights(parameters) if self._has_input_rows else None

    def restore(self, fixed: dict[str, Tensor]) -> None:
        for name, value in fixed.items():
            if not torch.equal(self.fixed[name], value):
                raise InputError(f"the sampled EnsembleMLP had {name} {value.numpy()}, not {self.fixed[name].numpy()}")

    def _checked(self, inputs: Sequence[Tensor]) -> Inputs:
        if len(inputs) != 1 or inputs[0].shape[1:] != (self.input_size,):
            shapes = " and ".join(str(list(part.shape)) for part in inputs)
            raise InputError(f"the EnsembleMLP needs inputs of shape [B, {self.input_size}], not {shapes}")
        return Inputs(inputs[0].float().contiguous())

    def _activations(self, parameters: Tensor, inputs: Inputs) -> list[Tensor]:
        """Each layer's output `[K, B, fan_out]`; the last is the network's."""
        first, *later = self.layers(parameters)
        outputs = [self.gains[0] * self._first_layer(first, inputs)]
        for layer, gain in zip(later, self.gains[1:], strict=True):
            product = torch.nn.functional.leaky_relu_(outputs[-1], self.negative_slope) @ layer[..., :-1, :]
            outputs.append(gain * (product + layer[..., -1:, :]))
        return outputs

    def _backward(self, parameters: Tensor, outputs: list[Tensor], error: Tensor) -> Iterator[tuple[int, Tensor]]:
        """Yield each layer's index, last first, with the derivative `[K, B, fan_out]` by its x W + b."""
        layers = self.layers(parameters)
        for index in reversed(range(len(layers))):
            error = self.gains[index] * error
            yield index, error
            if index:
                error = error @ layers[index][..., :-1, :].mT
                error = torch.ops.aten.leaky_relu_backward(error, outputs[index - 1], self.negative_slope, True)

    def _has_sparse_rows(self, inputs: Inputs) -> bool:
        return self._has_input_rows and inputs.columns is not None

    def _whitened_layers(self, inputs: Inputs) -> list[int]:
        """Sparse inputs are left out: their rows seldom act together, and each has a mass of its own."""
        layers = range(int(self._has_sparse_rows(inputs)), len(self._matrices))
        return [index for index in layers if (self._matrices[index][0] - 1) // self._maps(index) <= MAX_FAN_IN]

    # A convolution replaces the rest.

    def _maps(self, layer: int) -> int:
        """How many feature maps, one after another, make up the layer's inputs."""
        return 1

    def _first_inputs(self, inputs: Inputs, device: torch.device) -> Tensor:
        """The rows that the first layer multiplies, with the bias's input. Only for dense inputs."""
        return torch.nn.functional.pad(inputs.tensors(device)[0], (0, 1), value=1.0)

    def _first_layer(self, layer: Tensor, inputs: Inputs) -> Tensor:
        values, columns = self._gathered(inputs, layer)
        product = values @ layer[..., :-1, :] if columns is None else (layer[:, columns] * values[..., None]).sum(-2)
        return product + layer[..., -1:, :]

    def _add_first_gradient(self, gradient: Tensor, inputs: Inputs, error: Tensor) -> None:
        values, columns = self._gathered(inputs, gradient)
        gradient[..., -1, :].add_(error.sum(-2))
        if columns is None:
            gradient[..., :-1, :].add_(values.mT @ error)
        else:
            gradient.index_add_(1, columns.flatten().long(), (error[:, :, None] * values[..., None]).flatten(1, 2))

    def _gathered(self, inputs: Inputs, layer: Tensor) -> tuple[Tensor, Tensor | None]:
        """Several runs' inputs are made dense, so that one run's cannot change another's rounding."""
        return inputs.tensors(layer.device) if layer.ndim == 3 else (inputs.dense(self.input_size, layer.device), None)

    def _first_trace(self, inputs: Inputs, error: Tensor) -> Tensor:
        return error.square().sum(-1).mean(-1)


def suits_triton(sizes: Sequence[int], examples: int) -> bool:
    """A member is one Triton program's work, so past these sizes cuBLAS is the faster."""
    return max(sizes[1:-1], default=0) <= 256 and examples <= 1024


def _root(moment: Tensor, trace: Tensor) -> Tensor:
    identity = torch.eye(moment.shape[-1], device=moment.device)
    factor = torch.linalg.cholesky_ex(identity.addcdiv(moment, DAMPING * trace)).L
    root: Tensor = torch.linalg.solve_triangular(factor, identity, upper=False)
    # A diverged particle has no root, and must not pass that on to the one that takes its place.
    return root.nan_to_num(0.0, 0.0, 0.0).contiguous()

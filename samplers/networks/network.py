"""K networks of one architecture, as a function of their parameters `[K, P]`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...support.errors import InputError
from ..backend import Backend
from ..target import Block, Support
from .inputs import Array, Inputs

Shapes = dict[str, tuple[int, ...]]

# Each one costs a backward pass.
CURVATURE_EXAMPLES = 8
# Steps are stable while h² times the largest eigenvalue is below 2 (1 + β). This is half of that at SMC-DQN's defaults.
EIGENVALUE_BOUND = 36


class Network(ABC):
    """All that samplers and agents ask of a network: its outputs, the gradient of a fit, and that fit's curvature.

    A subclass must give `outputs`, from which autograd finds the rest, and may replace any of it by faster arithmetic.
    Methods that take `Inputs` check nothing: arrays must be contiguous, floats must be float32, and indices in range.
    """

    backend: Backend = "torch"

    has_fused_fit = False
    """Whether it is an MLP whose `fit` takes a whole chain of steps in one kernel."""

    shapes: Shapes
    """The parts of a particle, in order."""

    weights: Tensor
    """`[members, P]`: the values that a network to be sampled came with."""

    fixed: dict[str, Tensor]
    """All else that the outputs depend on: buffers, and parameters that are not sampled."""

    input_size: int
    """The width of dense `Inputs`."""

    @property
    def size(self) -> int:
        """P."""
        return sum(map(math.prod, self.shapes.values()))

    @abstractmethod
    def outputs(self, particles: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        """`[K, B, ...]` for a user's inputs, which it checks. Autograd can differentiate it."""

    def forward(self, parameters: Tensor, inputs: Inputs) -> Array:
        """The same for `Inputs`, `[K, B, outputs]`."""
        parts = (part.dense(self.input_size, parameters.device) for part in inputs.chunks())
        return torch.cat([self.outputs(parameters, [part]) for part in parts], 1)

    def highest_output(self, parameters: Tensor, inputs: Inputs, shifts: Array | None = None) -> Array:
        """`[K, B]`: the maximum of output + shift, for `shifts` `[B, K, outputs]`. NaN counts as the highest."""
        outputs = torch.as_tensor(self.forward(parameters, inputs))
        if shifts is not None:
            outputs += torch.as_tensor(shifts, device=parameters.device).transpose(0, 1)
        return outputs.amax(-1)

    def place(self, array: NDArray[Any], parameters: Tensor) -> Array:
        """The array as this back end reads it without converting, beside these parameters."""
        return torch.as_tensor(array, device=parameters.device)

    def add_gradient(
        self, parameters: Tensor, inputs: Inputs, heads: Array, slopes: Callable[[Tensor], Tensor], out: Tensor
    ) -> Tensor:
        """Add to `out` the gradient of Σ f(output[head]), and return those outputs `[K, B]`. `slopes` gives f′."""
        with torch.enable_grad():
            leaves = parameters.detach().requires_grad_()
            chosen = at_heads(self.forward(leaves, inputs), heads)
        out.add_(torch.autograd.grad(chosen, leaves, slopes(chosen.detach()))[0])
        return chosen.detach()

    def add_fit_gradient(
        self, parameters: Tensor, inputs: Inputs, heads: Array, targets: Array, weights: Array, out: Tensor
    ) -> Array:
        """Add to `out` the gradient of -½ Σ weight · (target - output[head])², and return the residuals `[K, B]`.

        `heads` is `[B]`, `targets` `[K, B]`, and `weights` `[K, B]` or `[1, B]`.
        """
        wanted, factors = (torch.as_tensor(array, device=parameters.device) for array in (targets, weights))
        return wanted - self.add_gradient(parameters, inputs, heads, lambda chosen: factors * (wanted - chosen), out)

    def fit_inputs(self, inputs: Sequence[Tensor]) -> Inputs | None:
        """A user's inputs for `add_fit_gradient`, if the network has one output and that is faster than autograd."""
        return None

    def curvature(
        self, parameters: Tensor, inputs: Inputs, heads: Array, total_weight: float, input_energy: Tensor, whiten: bool
    ) -> Tensor:
        """A diagonal mass `[K, P]`: one batch's estimate of the fit's Gauss-Newton matrix over all the data.

        Each entry holds the trace of its part, or of its row if each input has one. That bounds the eigenvalues, so one
        step size is stable at any width, which the mean of the diagonal would not give. With `whiten`, it is the
        diagonal that goes with `mass_blocks`.

        `total_weight` is Σ weight and `input_energy` `[D]` is Σ weight · x², both over all the data: the batch alone
        would miss most rows of a sparse first layer.
        """
        few = slice(None, None, -(-len(heads) // CURVATURE_EXAMPLES))
        by_part, by_first = [], []
        with torch.enable_grad():
            leaves = parameters.detach().requires_grad_()
            for output in at_heads(self.forward(leaves, inputs.take(few)), heads[few]).sum(0):
                squares = torch.autograd.grad(output, leaves, retain_graph=True)[0].square_()
                by_part.append(torch.stack([part.sum(-1) for part in self._flat_parts(squares)]))
                if (first := self.first_weights(squares)) is not None:
                    by_first.append(first.flatten(1).sum(-1))

        # Divided by its trace, a part adds at most 1 to the largest eigenvalue. This gives one bound at any depth.
        curvature, scale = torch.empty_like(parameters), len(self.shapes) / EIGENVALUE_BOUND
        for part, squared_norms in zip(self._flat_parts(curvature), torch.stack(by_part, -1), strict=True):
            part[:] = scale * total_weight * squared_norms.mean(-1, keepdim=True)
        if (rows := self.input_rows(curvature)) is not None:
            # The gradient of a linear layer's weights is the outer product of its error and its input.
            values = inputs.tensors(parameters.device)[0]
            sensitivity = torch.stack(by_first, -1) / values[few].square().sum(-1).clamp(min=torch.finfo().tiny)
            rows[:] = row_traces(sensitivity, values, total_weight, input_energy)[:, :-1, None]
        return curvature

    def mass_blocks(self, parameters: Tensor, inputs: Inputs) -> Sequence[Block]:
        """Where the mass couples a layer's rows, to undo the correlations among its inputs."""
        return ()

    def first_weights(self, parameters: Tensor) -> Tensor | None:
        """A view into `[..., P]` of the first layer's weights, without its bias, if it is known which those are."""
        return None

    def input_rows(self, parameters: Tensor) -> Tensor | None:
        """The same as `[..., inputs, fan_out]`, if each input has weights of its own."""
        return None

    def support(self, seen_inputs: NDArray[np.bool_], device: torch.device | str) -> Support:
        """The coordinates that the outputs depend on, if only these inputs are ever non-zero."""
        touched = torch.ones(self.size, dtype=torch.bool, device="cpu")
        if (rows := self.input_rows(touched)) is not None:
            rows[:] = torch.from_numpy(seen_inputs)[:, None]
        return Support(touched.numpy(), device)

    def called_with(self, names: tuple[str, ...]) -> "Network":
        """The same network, whose last inputs go by these keywords."""
        if names:
            raise InputError(f"an EnsembleMLP takes one tensor, not a dict of {', '.join(names)}")
        return self

    def fan_ins(self, inputs: Sequence[Tensor]) -> Tensor:
        """`[P]`: how many inputs each weight's unit sums. By default a part is a row for each, and one of biases."""
        counts = torch.ones_like(self.weights[0])
        for part in split_by_name(counts, self.shapes).values():
            part[:-1] = len(part) - 1
        return counts

    def restore(self, fixed: dict[str, Tensor]) -> None:
        """Take the fixed values of another network of this architecture."""
        for name, value in fixed.items():
            self.fixed[name].copy_(value)

    def _flat_parts(self, values: Tensor) -> Sequence[Tensor]:
        return values.split_with_sizes([math.prod(shape) for shape in self.shapes.values()], -1)


def split_by_name(values: Tensor, shapes: Shapes) -> dict[str, Tensor]:
    """Views `[..., *shape]` into `values` `[..., P]`."""
    parts = torch.split(values, [math.prod(shape) for shape in shapes.values()], dim=-1)
    return {name: part.view((*part.shape[:-1], *shapes[name])) for name, part in zip(shapes, parts, strict=True)}


def at_heads(outputs: Array, heads: Array) -> Tensor:
    """`[K, B]`: of each example's `outputs` `[K, B, outputs]`, the one that `heads` `[B]` names."""
    values = torch.as_tensor(outputs)
    chosen = torch.as_tensor(heads, device=values.device).expand(values.shape[:-1])
    return values.gather(-1, chosen[..., None]).squeeze(-1)


def row_traces(sensitivity: Tensor, values: Tensor, total_weight: float, input_energy: Tensor) -> Tensor:
    """`[K, D + 1]`, the bias last. `sensitivity` `[K, B]` is the squared gradient by the first layer's x W + b."""
    energy = torch.cat([input_energy, torch.ones_like(input_energy[..., :1]) * total_weight], -1)
    return rows_acting_together(values) * sensitivity.mean(-1, keepdim=True) * energy


def rows_acting_together(values: Tensor) -> Tensor:
    """Rows whose inputs are active together push the same units, so their curvatures add up by about this factor."""
    return (1 + values.count_nonzero(-1).float().mean(-1, keepdim=True)) / 2

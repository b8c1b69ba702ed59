"""The MLP on a GPU, where a forward pass or a whole chain of updates is one kernel."""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate

import torch
import triton
from torch import Tensor

from ...samplers.kernels.adam import AdamRule
from ...samplers.kernels.sghmc import LangevinRule
from ...samplers.kernels.triton_rules import STEPS, arguments_of
from ...samplers.networks.inputs import Array, Inputs
from . import triton_kernels
from .network import MLP, Fits, suits_triton
from .triton_kernels import Layer, Tiling

# A tile of the gradient is built from every entry of the sparse inputs, so past so many, dense ones are faster.
_MOST_ENTRIES = 16
# Two programs of four warps fill a multiprocessor's registers. With half as many registers each, four are slower.
OPTIONS, _PROGRAMS = {"num_warps": 4, "num_stages": 1}, 2
_DEVICE = "cpu" if triton.knobs.runtime.interpret else "cuda"
_TILE, _ROW_TILE, _EXAMPLES = 64, 16, 64


class TritonMLP(MLP):
    """Where it has no kernel, as for autograd or other types than float32, it computes as the torch form does."""

    has_fused_fit = True

    def __init__(self, sizes: Sequence[int], gains: Sequence[float], negative_slope: float, tf32: bool = False) -> None:
        super().__init__(sizes, gains, negative_slope)
        self._architecture = self.sizes, self.gains, self.negative_slope, tf32

    def forward(self, parameters: Tensor, inputs: Inputs) -> Array:
        if not self._has_kernel(parameters):
            return super().forward(parameters, inputs)
        runs, (values, columns) = parameters.shape[:-2], self._placed(inputs, parameters)
        # torch.compile needs an operator, which would only slow a plain call.
        launch = _forward_operator if torch.compiler.is_compiling() else _forward
        outputs: Tensor = launch(parameters if runs else parameters[None], values, columns, *self._architecture)
        return outputs if runs else outputs[0]

    def add_fit_gradient(
        self, parameters: Tensor, inputs: Inputs, heads: Array, targets: Array, weights: Array, out: Tensor
    ) -> Array:
        if parameters.ndim > 2 or not self._has_kernel(parameters, len(heads)):
            return super().add_fit_gradient(parameters, inputs, heads, targets, weights, out)
        heads, targets, weights = (torch.as_tensor(x, device=out.device)[None, None] for x in (heads, targets, weights))
        data = *self._placed(inputs, parameters), heads, targets, weights, out.new_ones(1, dtype=torch.bool)
        return _fit(out[None], parameters[None], *data, [], [], 0.0, "add", [], [], [], *self._architecture)[0, 0]

    def fit(self, parameters: Tensor, batches: Fits, rule: AdamRule | LangevinRule) -> Tensor:
        if not self._has_kernel(parameters, batches.heads.shape[-1]):
            return super().fit(parameters, batches, rule)
        blocks, prior_precision = (rule.blocks, rule.prior_precision) if isinstance(rule, LangevinRule) else ((), 0.0)
        whitened, roots = [self._offsets.index(block.start) for block in blocks], [block.root for block in blocks]
        data = *self._placed(batches.inputs, parameters), *batches[1:], rule.due, whitened, roots, prior_precision
        launch = _fit_operator if torch.compiler.is_compiling() else _fit
        residuals: Tensor = launch(parameters, None, *data, *arguments_of(rule), *self._architecture)
        return residuals

    def _has_kernel(self, parameters: Tensor, examples: int = 1) -> bool:
        suits = parameters.dtype == torch.float32 and not parameters.requires_grad and parameters.stride(-1) == 1
        suits &= parameters.device.type == _DEVICE  # a posterior's draws may be moved to the host
        return suits and suits_triton(self.sizes, examples)

    def _placed(self, inputs: Inputs, parameters: Tensor) -> tuple[Tensor, Tensor | None]:
        values, columns = inputs.tensors(parameters.device)
        if columns is not None and values.shape[-1] > _MOST_ENTRIES:
            return inputs.dense(self.input_size, parameters.device), None
        return values, columns


def _forward(
    parameters: Tensor,
    values: Tensor,
    columns: Tensor | None,
    sizes: list[int],
    gains: list[float],
    slope: float,
    tf32: bool,
) -> Tensor:
    (runs, members, _), (count, width), values = parameters.shape, values.shape[-2:], values.contiguous()
    plan = _plan(tuple(sizes), tuple(gains), slope, tf32, columns is not None, _tile(count, _EXAMPLES), ())
    out = parameters.new_empty(runs, members, count, sizes[-1])
    programs = min(runs * members * -(-count // plan.examples), _most_programs(parameters.device))
    scratches = parameters.new_empty(programs, plan.examples, plan.stride)
    tensors = parameters, values, values if columns is None else columns.contiguous(), out, scratches
    numbers = runs, members, *parameters.stride()[:2], count, width, sizes[0]
    with torch.cuda.device(parameters.get_device()):
        triton_kernels.forward[programs,](*tensors, *numbers, plan, **OPTIONS)
    return out


def _fit(
    moved: Tensor,
    parameters: Tensor | None,
    values: Tensor,
    columns: Tensor | None,
    heads: Tensor,
    targets: Tensor,
    weights: Tensor,
    due: Tensor,
    whitened: list[int],
    roots: list[Tensor],
    prior_precision: float,
    rule: str,
    changed: list[Tensor],
    read: list[Tensor],
    numbers: list[float],
    sizes: list[int],
    gains: list[float],
    slope: float,
    tf32: bool,
) -> Tensor:
    """The rule's changes go to `moved`, which are also the `parameters` unless those are given."""
    (runs, steps, members, count), total = targets.shape, moved.shape[-1]
    parameters, residuals = moved if parameters is None else parameters, moved.new_empty(targets.shape)
    plan = _plan(tuple(sizes), tuple(gains), slope, tf32, columns is not None, _tile(count, _EXAMPLES), tuple(whitened))
    programs = min(runs * members, _most_programs(moved.device))
    scratches = moved.new_empty(programs, count + -count % plan.examples, plan.stride)
    spares = moved.new_empty(programs, 2 * total if roots else 1)
    data = (each.contiguous() for each in (values, values if columns is None else columns, heads, targets, weights))
    with torch.cuda.device(moved.get_device()):
        triton_kernels.fit[programs,](
            *(parameters, moved, (*parameters.stride()[:2], *moved.stride()[:2]), *data, residuals, due.contiguous()),
            *(scratches, spares, tuple(each.contiguous() for each in roots), tuple(each.shape[1] for each in roots)),
            *(prior_precision, tuple(changed), tuple(each.contiguous() for each in read), tuple(numbers)),
            *(runs, members, steps, count, values.shape[-1], sizes[0], weights.shape[-2], total),
            *(STEPS[rule], plan),
            **OPTIONS,
        )
    return residuals


_forward_operator = torch.library.custom_op("ensembayes::mlp_forward", _forward, mutates_args=())
_forward_operator.register_fake(lambda p, x, _, sizes, *__: p.new_empty(*p.shape[:2], x.shape[-2], sizes[-1]))
_fit_operator = torch.library.custom_op("ensembayes::mlp_fit", _fit, mutates_args=("moved", "changed"))
_fit_operator.register_fake(lambda moved, *others: moved.new_empty(others[4].shape))


@cache
def _plan(
    sizes: tuple[int, ...],
    gains: tuple[float, ...],
    slope: float,
    tf32: bool,
    sparse: bool,
    examples: int,
    whitened: tuple[int, ...],
) -> Tiling:
    """The kernels' constants. Three products in tf32 are as exact as one in float32."""
    tiles = [_tile(size + 1, _TILE) for size in sizes]
    places = [0, 0, *accumulate((size // tile + 1) * tile for size, tile in zip(sizes[1:], tiles[1:], strict=True))]
    layers = tuple(
        Layer(
            *(sizes[i] if i else 0, sizes[i + 1], gain, slope, places[i], places[i + 1], tiles[i], tiles[i + 1]),
            *(min(tiles[i], _ROW_TILE), whitened.index(i) if i in whitened else -1),
        )
        for i, gain in enumerate(gains)
    )
    return Tiling(layers, sparse, examples, 2 * places[-1], "tf32" if tf32 else "tf32x3")


def _tile(size: int, largest: int) -> int:
    return min(max(1 << (size - 1).bit_length(), 16), largest)


@cache
def _most_programs(device: torch.device) -> int:
    return _PROGRAMS * (torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 1)

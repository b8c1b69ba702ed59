"""A user's `nn.Module` as a Q-network: on flat inputs, at the built-in MLP's scales, and with a known first layer."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ...samplers.compiler.compiled import Compiled
from ...samplers.networks.inputs import Array, Inputs
from ...samplers.networks.module import ModuleNetwork
from ...samplers.networks.network import Shapes, split_by_name

_WEIGHTED = nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d
_SMALL_GAIN = 0.1
_MOST_TRACED_ROWS = 256


class ScaledModule(ModuleNetwork):
    """Its layers are found by calling the module once on `observations`, which should be random.

    The first layer is the first linear or convolutional one that is called and not frozen. Each input has weights of
    its own if that is an `nn.Linear` on the flattened observation itself. With `fan_in_scaling`, the module's
    parameters are `centres` + `gains` · θ.
    """

    def __init__(self, module: nn.Module, observations: Tensor, fan_in_scaling: bool, output_scale: float) -> None:
        super().__init__(module)
        self._shape, self.input_size = observations.shape[1:], observations[0].numel()
        self.is_scaled, self.output_scale = fan_in_scaling, output_scale
        calls = _calls(module, observations)
        self.centres, self.gains = _fan_in_scaling(module, self.shapes, calls[0][0] if calls else None)
        weighted = (name for name, _ in calls if isinstance(module.get_submodule(name), _WEIGHTED))
        self._first = first = next((name for name in weighted if _weight_name(name) in self.shapes), None)
        first_inputs = [given for name, given in calls if name == first]
        self._has_input_rows = (
            first is not None
            and isinstance(module.get_submodule(first), nn.Linear)
            and len(first_inputs) == 1
            and torch.equal(first_inputs[0], observations.reshape(len(observations), -1))
        )
        self.outputs(self.weights, [observations])  # no trace should hold its trials
        # From the first call on, so that a run rounds alike wherever it is resumed.
        self._traced_outputs, self._traced_fit = Compiled(self._outputs_of, 0), Compiled(self._fit_of, 0)

    def outputs(self, particles: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        weights = torch.addcmul(self.centres, self.gains, particles) if self.is_scaled else particles
        # Never a view of the replay, which a module might change in place.
        observations = inputs[0].view(len(inputs[0]), *self._shape).clone()
        return self.output_scale * super().outputs(weights, [observations])

    def forward(self, parameters: Tensor, inputs: Inputs) -> Array:
        if parameters.requires_grad or not _recurs(inputs):
            return super().forward(parameters, inputs)
        return self._traced_outputs(parameters, inputs.dense(self.input_size, parameters.device))[0].clone()

    def add_fit_gradient(
        self, parameters: Tensor, inputs: Inputs, heads: Array, targets: Array, weights: Array, out: Tensor
    ) -> Array:
        if not _recurs(inputs):
            return super().add_fit_gradient(parameters, inputs, heads, targets, weights, out)
        fit = (torch.as_tensor(array, device=parameters.device) for array in (heads, targets, weights))
        residuals, gradient = self._traced_fit(parameters, inputs.dense(self.input_size, parameters.device), *fit)
        out += gradient
        return residuals.clone()

    def _outputs_of(self, parameters: Tensor, values: Tensor) -> list[Tensor]:
        return [self.outputs(parameters, [values])]

    def _fit_of(
        self, parameters: Tensor, values: Tensor, heads: Tensor, targets: Tensor, weights: Tensor
    ) -> list[Tensor]:
        gradient = torch.zeros_like(parameters)
        residuals = super().add_fit_gradient(parameters, Inputs(values), heads, targets, weights, gradient)
        return [torch.as_tensor(residuals), gradient]

    def first_weights(self, parameters: Tensor) -> Tensor | None:
        return None if self._first is None else split_by_name(parameters, self.shapes)[_weight_name(self._first)]

    def input_rows(self, parameters: Tensor) -> Tensor | None:
        weights = self.first_weights(parameters)
        return weights.mT if weights is not None and self._has_input_rows else None


def _recurs(inputs: Inputs) -> bool:
    """Each batch size needs a trace of its own. Those of acting and of minibatches are small powers of two."""
    return len(inputs.values) <= _MOST_TRACED_ROWS and len(inputs.values).bit_count() == 1


def _fan_in_scaling(module: nn.Module, shapes: Shapes, input_layer: str | None) -> tuple[Tensor, Tensor]:
    """Centres and gains `[P]`: the module's parameters are centre + gain · θ, for θ of about unit size.

    Linear and convolutional layers scale as the built-in MLP's do. Zero may be a poor centre for any other
    parameter, such as a LayerNorm's weight, so those stay near their initial values.
    """
    centres, gains = [], []
    for name in shapes:
        initial, (owner, _, role) = module.get_parameter(name).detach().flatten(), name.rpartition(".")
        layer = found if isinstance(found := module.get_submodule(owner), _WEIGHTED) else None
        # A convolution adds its bias at every position, where a large one would drown a sparse image.
        if layer is None or (role == "bias" and not isinstance(layer, nn.Linear)):
            gain = _SMALL_GAIN
        else:
            gain = 1.0 if owner == input_layer else math.sqrt(2 / layer.weight[0].numel())
        centres.append(initial if layer is None else torch.zeros_like(initial))
        gains.append(torch.full_like(initial, gain))
    return torch.cat(centres), torch.cat(gains)


def _calls(module: nn.Module, observations: Tensor) -> list[tuple[str, Any]]:
    """The innermost layers with parameters, in the order of their calls, each with its input."""
    names = {
        layer: name
        for name, layer in module.named_modules()
        if isinstance(layer, _WEIGHTED) or (list(layer.parameters()) and not list(layer.children()))
    }
    calls: list[tuple[str, Any]] = []

    def record(layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        calls.append((names[layer], next(iter((*args, *kwargs.values())), None)))

    hooks = [layer.register_forward_pre_hook(record, with_kwargs=True) for layer in names]
    with torch.no_grad():
        module(observations.clone())
    for hook in hooks:
        hook.remove()
    return calls


def _weight_name(layer: str) -> str:
    return f"{layer}.weight" if layer else "weight"

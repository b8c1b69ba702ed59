"""The ensemble MLP's passes as batched matrix products, on any device."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..inputs import Array, Inputs
from ..passes import Passes, TensorPasses


class TorchPasses(Passes, TensorPasses):
    """With dense inputs, R runs may go at once: parameters `[R, K, P]`, inputs `[R, 1, B, D]`, heads `[R, 1, B]`."""

    def forward(self, parameters: Tensor, inputs: Inputs) -> Tensor:
        return self.activations(parameters, inputs)[-1]

    def add_fit_gradient(
        self, parameters: Tensor, inputs: Inputs, heads: Array, targets: Array, weights: Array, out: Tensor
    ) -> Tensor:
        values, columns = inputs.tensors(parameters.device)
        heads, targets, weights = (torch.as_tensor(x, device=parameters.device) for x in (heads, targets, weights))
        outputs = self.activations(parameters, Inputs(values, columns))
        chosen = heads.expand_as(targets)[..., None]
        residuals = targets - outputs[-1].gather(-1, chosen).squeeze(-1)
        output_error = torch.zeros_like(outputs[-1]).scatter_(-1, chosen, (weights * residuals)[..., None])
        gradients = self.layout.layers(out)
        for index, error in self.backward(parameters, outputs, output_error):
            gradients[index][..., -1, :].add_(error.sum(-2))
            if index == 0 and columns is not None:
                rows = error[:, :, None] * values[..., None]
                gradients[0].index_add_(1, columns.flatten().long(), rows.flatten(1, 2))
            else:
                gradients[index][..., :-1, :].add_((outputs[index - 1] if index else values).mT @ error)
        return residuals

    def layer_traces(self, parameters: Tensor, inputs: Inputs, heads: Array) -> Tensor:
        outputs, traces = self.activations(parameters, inputs), []
        chosen = torch.as_tensor(heads, device=parameters.device).expand(len(parameters), -1)[..., None]
        for index, error in self.backward(parameters, outputs, torch.zeros_like(outputs[-1]).scatter_(-1, chosen, 1.0)):
            input_norms = 1 + outputs[index - 1].square().sum(-1) if index else 1
            traces.append((error.square().sum(-1) * input_norms).mean(-1))
        return torch.stack(traces[::-1], -1)

    def activations(self, parameters: Tensor, inputs: Inputs) -> list[Tensor]:
        """Each layer's output `[K, B, fan_out]`; the last is the network's."""
        values, columns = inputs.tensors(parameters.device)
        outputs: list[Tensor] = []
        for layer, gain in zip(self.layout.layers(parameters), self.layout.gains.tolist(), strict=True):
            if outputs:
                product = torch.nn.functional.leaky_relu_(outputs[-1], self.layout.negative_slope) @ layer[..., :-1, :]
            elif columns is None:
                product = values @ layer[..., :-1, :]
            else:
                product = (layer[:, columns] * values[..., None]).sum(-2)
            outputs.append(gain * (product + layer[..., -1:, :]))
        return outputs

    def backward(self, parameters: Tensor, outputs: list[Tensor], error: Tensor) -> Iterator[tuple[int, Tensor]]:
        """Yield each layer's index, last first, with the derivative `[K, B, fan_out]` by its x W + b."""
        layers, gains = self.layout.layers(parameters), self.layout.gains.tolist()
        for index in reversed(range(len(layers))):
            error = gains[index] * error
            yield index, error
            if index:
                error = error @ layers[index][..., :-1, :].mT
                error = torch.ops.aten.leaky_relu_backward(error, outputs[index - 1], self.layout.negative_slope, True)

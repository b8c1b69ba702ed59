"""The ensemble MLP as a network for `ModuleTarget`, with its own kernels in place of `torch.func`."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ...samplers.networks.network import Network
from ...support.errors import InputError
from ..inputs import Inputs
from ..passes import Passes
from .torch_passes import TorchPasses


class MLPNetwork(Network):
    def __init__(self, passes: Passes, weights: Tensor) -> None:
        layout = passes.layout
        self._passes, self._differentiable = passes, TorchPasses(layout)
        self._width, self._compiled = int(layout.sizes[0]), passes.backend == "numba"
        self.weights = weights
        self.fixed = {"gains": torch.tensor(layout.gains), "negative_slope": torch.tensor(layout.negative_slope)}
        self.shapes = {f"layer{index}": tuple(layer.shape) for index, layer in enumerate(layout.layers(weights[0]))}
        self.has_gaussian_gradient = bool(layout.sizes[-1] == 1)

    def outputs(self, particles: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        if particles.requires_grad:
            return self._differentiable.forward(particles, self._checked(inputs))
        return torch.as_tensor(self._passes.forward(particles.contiguous(), self._checked(inputs)))

    def restore(self, fixed: dict[str, Tensor]) -> None:
        for name, value in fixed.items():
            if not torch.equal(self.fixed[name], value):
                raise InputError(f"the sampled EnsembleMLP had {name} {value.numpy()}, not {self.fixed[name].numpy()}")

    def add_gaussian_gradient(
        self, particles: Tensor, inputs: Sequence[Tensor], targets: Tensor, precisions: Tensor, out: Tensor
    ) -> Tensor:
        batch, size, count = self._checked(inputs), len(targets), self.weights.shape[1]
        if not self._compiled:
            heads = torch.zeros_like(targets, dtype=torch.int64).view(-1)
            each = targets.reshape(-1).expand(len(particles), -1)
            fit = heads, each, precisions[:, None]
            return self._differentiable.add_fit_gradient(particles[:, :count], batch, *fit, out[:, :count])
        # NumPy does these small copies several times faster than torch.
        repeated = targets.numpy().astype(np.float32).reshape(1, -1).repeat(len(particles), 0)
        weights = precisions.numpy()[:, None].repeat(size, 1)
        residuals = self._passes.add_fit_gradient(particles, batch, np.zeros(size, np.int64), repeated, weights, out)
        return torch.as_tensor(residuals)

    def _checked(self, inputs: Sequence[Tensor]) -> Inputs:
        """The Numba kernels check no bounds."""
        if len(inputs) != 1 or inputs[0].shape[1:] != (self._width,):
            shapes = " and ".join(str(list(part.shape)) for part in inputs)
            raise InputError(f"the EnsembleMLP needs inputs of shape [B, {self._width}], not {shapes}")
        return Inputs(inputs[0].float().contiguous())

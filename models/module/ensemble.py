"""K copies of a user's `nn.Module` as one tensor."""

import copy
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from ...samplers.backend import choose_backend
from ...samplers.networks.network import ModuleNetwork
from ...samplers.prior import Prior
from ...samplers.seeding import borrowed_global_generator, seeded_generator
from ...support.errors import InputError
from ..inputs import Inputs
from ..mlp.ensemble import MAX_PARAMETERS
from .layout import ModuleLayout
from .passes import ModulePasses

NetworkFactory = Callable[[tuple[int, ...], int], nn.Module]
"""(observation shape, number of actions) ↦ a new module, from `[B, *observation shape]` to `[B, actions]`."""


class ModuleEnsemble:
    """What `EnsembleMLP` is to the agents, for any module. All members share the first module's frozen values.

    With a `weight_prior` the members are draws from it. Without one, each member and each prior network has the
    initial weights of its own call to the factory. `fingerprint` holds outputs that tell networks apart.
    """

    def __init__(
        self,
        factory: NetworkFactory,
        observation_shape: tuple[int, ...],
        num_actions: int,
        ensemble_size: int,
        *,
        weight_prior: Prior | None = None,
        fan_in_scaling: bool = False,
        output_scale: float = 1.0,
        prior_scale: float = 0.0,
        seed: int,
        device: torch.device,
        backend: str,
    ) -> None:
        if backend == "numba":
            raise InputError('the numba backend runs only the built-in MLP: with a network, use "auto" or "torch"')
        choose_backend(backend, device)
        if isinstance(factory, nn.Module) or not callable(factory):
            raise InputError(
                "network must be a function (observation_shape, num_actions) that makes a new nn.Module, "
                f"not a {type(factory).__name__}"
            )
        self._factory, self._shape, self._num_actions = factory, observation_shape, num_actions
        self._generator = seeded_generator(seed, "weights")
        module = self._new_module()
        network = ModuleNetwork(module)
        size = network.weights.shape[1]
        if ensemble_size * size > MAX_PARAMETERS:
            raise InputError(
                f"the ensemble would have {ensemble_size * size:,} parameters, past the limit of {MAX_PARAMETERS:,}: "
                "lower ensemble_size, or use a smaller network"
            )
        self.name = f"{type(module).__name__} with {size:,} parameters"

        # NumPy never changes this generator's stream, so that fingerprints stay comparable with those in files.
        fixed = np.random.RandomState(0)
        observations = torch.from_numpy(fixed.random_sample((7, *observation_shape))).float()
        self._check_outputs(network, observations)
        layout = ModuleLayout(module, network.shapes, observations)
        centres, gains = layout.fan_in_scaling()
        trial_weights = centres + gains * torch.from_numpy(fixed.standard_normal((2, size))).float()
        self.fingerprint: list[float] = network.outputs(trial_weights, [observations[:2]]).flatten().tolist()

        if weight_prior is None:
            members = self._initial_weights(network, ensemble_size * (2 if prior_scale else 1))
        else:
            members = weight_prior.draw_like(network.weights.new_empty(ensemble_size, size), self._generator)
        self.parameters = members[:ensemble_size].to(device)
        self.prior_parameters = members[ensemble_size:].to(device) if prior_scale else None
        self.prior_scale = prior_scale
        scaling = (centres.to(device), gains.to(device)) if fan_in_scaling else None
        on_device = network if device.type == "cpu" else ModuleNetwork(module.to(device))
        self.passes = ModulePasses(on_device, layout, observation_shape, scaling, output_scale)

    def __call__(self, inputs: Tensor) -> Tensor:
        """Every member's output `[K, B, actions]`, with its prior network, for flattened observations `[B, D]`."""
        if not len(inputs):
            raise InputError(f"inputs must have shape [B, {math.prod(self._shape)}] with B at least 1")
        outputs = self.passes.forward(self.parameters, Inputs(inputs))
        if self.prior_parameters is None:
            return outputs
        return outputs + self.prior_scale * self.passes.forward(self.prior_parameters, Inputs(inputs))

    def _new_module(self) -> nn.Module:
        with borrowed_global_generator(self._generator):
            module = self._factory(self._shape, self._num_actions)
        if not isinstance(module, nn.Module):
            raise InputError(f"network must return an nn.Module, not a {type(module).__name__}")
        return copy.deepcopy(module).to("cpu", torch.float32)  # the user may keep the module, or a part of it

    def _check_outputs(self, network: ModuleNetwork, batch: Tensor) -> None:
        outputs, wanted = network.outputs(network.weights, [batch.clone()])[0], [len(batch), self._num_actions]
        if list(outputs.shape) != wanted or outputs.dtype != torch.float32:
            raise InputError(
                f"the network must give float32 Q-values of shape {wanted} for observations of shape "
                f"{list(batch.shape)}, but gave {outputs.dtype} {list(outputs.shape)}"
            )

    def _initial_weights(self, first: ModuleNetwork, count: int) -> Tensor:
        others = [ModuleNetwork(self._new_module()) for _ in range(count - 1)]
        if any(other.shapes != first.shapes for other in others):
            raise InputError("network must make the same architecture at every call")
        if others and torch.equal(others[0].weights, first.weights):
            raise InputError(
                "network gives the same initial weights at every call, so the members would all be alike: "
                "make a new module each time, and do not seed torch inside it"
            )
        return torch.cat([network.weights for network in (first, *others)])

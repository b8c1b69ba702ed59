"""K copies of a user's `nn.Module` as one tensor."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from ...samplers.backend import choose_backend
from ...samplers.networks.module import ModuleNetwork
from ...samplers.prior import Prior
from ...samplers.seeding import borrowed_global_generator, seeded_generator
from ...support.errors import InputError
from ..ensemble import Ensemble, check_size
from .network import ScaledModule
from .perceptron import fastest_form

NetworkFactory = Callable[[tuple[int, ...], int], nn.Module]
"""(observation shape, number of actions) ↦ a new module, from `[B, *observation shape]` to `[B, actions]`."""


class ModuleEnsemble(Ensemble):
    """All members share the first module's frozen values.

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
        arithmetic = choose_backend(backend, device)
        if isinstance(factory, nn.Module) or not callable(factory):
            raise InputError(
                "network must be a function (observation_shape, num_actions) that makes a new nn.Module, "
                f"not a {type(factory).__name__}"
            )
        self._factory, self._shape, self._num_actions = factory, observation_shape, num_actions
        self._generator = seeded_generator(seed, "weights")
        module = self._new_module()
        plain = ModuleNetwork(module)
        check_size(plain, ensemble_size, "lower ensemble_size, or use a smaller network")
        self.name = f"{type(module).__name__} with {plain.size:,} parameters"

        # NumPy never changes this generator's stream, so that fingerprints stay comparable with those in files.
        fixed = np.random.RandomState(0)
        observations = torch.from_numpy(fixed.random_sample((7, *observation_shape))).float()
        self._check_outputs(plain, observations)
        network = ScaledModule(module.to(device), observations.to(device), fan_in_scaling, output_scale)
        normals = torch.from_numpy(fixed.standard_normal((2, plain.size))).float()
        trial_weights = network.centres.cpu() + network.gains.cpu() * normals
        self.fingerprint: list[float] = plain.outputs(trial_weights, [observations[:2]]).flatten().tolist()

        if weight_prior is None:
            members = self._initial_weights(plain, ensemble_size * (2 if prior_scale else 1))
        else:
            members = weight_prior.draw_like(plain.weights.new_empty(ensemble_size, plain.size), self._generator)
        priors = members[ensemble_size:].to(device) if prior_scale else None
        fastest = fastest_form(network, observations.to(device), arithmetic)
        super().__init__(fastest, members[:ensemble_size].to(device), priors, prior_scale)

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

"""K networks as one tensor, each with an optional fixed prior network."""

import copy
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..samplers.backend import choose_backend
from ..samplers.networks.inputs import Inputs
from ..samplers.networks.network import Network
from ..samplers.seeding import seeded_generator
from ..support.errors import InputError
from .mlp.forms import mlp_on
from .mlp.network import MLP
from .mlp.numba_network import NumbaMLP

MAX_PARAMETERS = 2**27
"""Over all members: 512 MiB for the weights, and as much again for each buffer that a sampler keeps."""


class Ensemble:
    """A network, and its members' `parameters` `[K, P]`. `prior_parameters` are None if `prior_scale` is 0."""

    def __init__(
        self, network: Network, parameters: Tensor, prior_parameters: Tensor | None, prior_scale: float
    ) -> None:
        self.network, self.parameters, self.device = network, parameters, parameters.device
        self.prior_parameters, self.prior_scale = prior_parameters, prior_scale

    def __call__(self, inputs: Tensor) -> Tensor:
        """Every member's output `[K, B, outputs]`, with its prior network, for `inputs` `[B, D]`. It has no grad."""
        width = self.network.input_size
        if inputs.ndim != 2 or inputs.shape[1] != width or not len(inputs):
            raise InputError(f"inputs must have shape [B, {width}] with B at least 1, not {list(inputs.shape)}")
        batch = Inputs(inputs.detach().to(self.parameters).contiguous())
        outputs = torch.as_tensor(self.network.forward(self.parameters, batch))
        if self.prior_parameters is not None:
            outputs += self.prior_scale * torch.as_tensor(self.network.forward(self.prior_parameters, batch))
        return outputs


class EnsembleMLP(Ensemble):
    """`ensemble_size` leaky-ReLU networks in `parameters` `[K, P]`, each with an optional fixed prior network.

    `ModuleTarget` takes it in place of an `nn.Module`, and then samples much faster.

    Args:
        sizes: the widths of the input, the hidden layers and the output.
        ensemble_size: K, the number of networks.
        gains: a fixed factor on each layer's x W + b; 1 by default.
        weight_sd: draw every parameter from N(0, weight_sd²). By default weights are normal with sd 1/√fan-in,
            truncated at two sds, and biases are zero.
        prior_scale: if not 0, each member's output gains this multiple of an untrained network's of the same kind.
        negative_slope: of the leaky ReLU.
        seed: fixes the parameters, which are then the same on every device.
        device: where the parameters live.
        backend: "auto", "torch" or "numba". On a CPU "auto" is Numba, whose kernels leave a network with a layer of
            over 2¹⁷ weights to torch. They agree up to rounding and their random streams.
    """

    network: MLP

    def __init__(
        self,
        sizes: Sequence[int],
        ensemble_size: int,
        *,
        gains: Sequence[float] | None = None,
        weight_sd: float | None = None,
        prior_scale: float = 0.0,
        negative_slope: float = 0.01,
        seed: int = 0,
        device: torch.device | str = "cpu",
        backend: str = "auto",
    ) -> None:
        if len(sizes) < 2 or min(*sizes, ensemble_size) < 1:
            raise InputError(f"an MLP needs members and two or more positive sizes, not {ensemble_size} and {sizes}")
        gains = [1.0] * (len(sizes) - 1) if gains is None else gains
        if len(gains) != len(sizes) - 1 or min(gains) <= 0 or negative_slope < 0:
            raise InputError("an MLP needs one positive gain for each layer, and a negative_slope of at least 0")
        device = torch.device(device)
        architecture = sizes, gains, negative_slope
        network = (
            NumbaMLP(*architecture) if choose_backend(backend, device) == "numba" else mlp_on(device, *architecture)
        )
        members = draw_members(network, ensemble_size, weight_sd, bool(prior_scale), seed, device)
        super().__init__(network, *members, prior_scale)

    def layers(self, parameters: Tensor) -> list[Tensor]:
        """Views `[..., fan_in + 1, fan_out]` into `parameters` `[..., P]`. The last row of each is the bias."""
        return self.network.layers(parameters)

    def as_network(self) -> Network:
        """A copy in the form that `ModuleTarget` and `Posterior.load` work on. They call this themselves."""
        if self.prior_parameters is not None:
            raise InputError("the samplers take an EnsembleMLP without prior networks: leave prior_scale at 0")
        network = copy.copy(self.network)
        network.weights = self.parameters.clone()
        return network


def check_size(network: Network, ensemble_size: int, cure: str) -> None:
    if (count := ensemble_size * network.size) > MAX_PARAMETERS:
        raise InputError(f"the ensemble would have {count:,} parameters, past the limit of {MAX_PARAMETERS:,}: {cure}")


def draw_members(
    network: MLP, count: int, weight_sd: float | None, with_priors: bool, seed: int, device: torch.device
) -> tuple[Tensor, Tensor | None]:
    """The members' parameters and their prior networks', as `EnsembleMLP` describes them."""
    check_size(network, count, "lower ensemble_size or hidden_sizes")
    generator = seeded_generator(seed, "weights")

    def draw() -> Tensor:
        parameters = torch.zeros(count, network.size, dtype=torch.float32)
        if weight_sd is not None:
            return parameters.normal_(std=weight_sd, generator=generator).to(device)
        for layer in network.layers(parameters):
            weights = torch.nn.init.trunc_normal_(layer[:, :-1], generator=generator)
            weights /= math.sqrt(weights.shape[1])
        return parameters.to(device)

    return draw(), draw() if with_priors else None

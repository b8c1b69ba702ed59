"""An agent's Q-networks: the built-in MLP or CNN, or the user's module."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ..models.cnn.network import CNN
from ..models.cnn.numba_network import NumbaCNN
from ..models.cnn.patches import Patches
from ..models.ensemble import Ensemble, EnsembleMLP, draw_members
from ..models.module.ensemble import ModuleEnsemble, NetworkFactory
from ..samplers.backend import choose_backend
from ..samplers.prior import GaussianPrior, Prior
from ..samplers.seeding import seeded_generator
from ..support.errors import InputError
from .config import BootDQNConfig, EnsembleConfig
from .custom_parts import CustomPart
from .replay.memory import FRAMES

# As with the MLP's inputs, small filters keep a network that is drawn from the prior nearly linear.
_FILTER_GAIN = 0.3


class QNetworks(NamedTuple):
    ensemble: Ensemble
    patches: Patches | None = None
    """The CNN's, which must be shown every observation."""
    own: CustomPart | None = None
    """What recognises the user's module."""


def prior_gains(fan_ins: Sequence[int], fan_in_scaling: bool, output_scale: float, first: float = 1.0) -> list[float]:
    """Each layer's, for weights that are drawn from the prior."""
    gains = [first, *(math.sqrt(2 / width) for width in fan_ins[1:])] if fan_in_scaling else [1.0] * len(fan_ins)
    return [*gains[:-1], gains[-1] * output_scale]


def make_q_networks(
    config: EnsembleConfig,
    observation_shape: tuple[int, ...],
    image: tuple[int, tuple[int, ...]],
    num_actions: int,
    network: NetworkFactory | None,
    prior: Prior | None,
    *,
    output_scale: float,
    fan_in_scaling: bool,
    seed: int,
    device: torch.device,
    backend: str,
) -> QNetworks:
    """SMC-DQN's members are draws from its `prior`, times `output_scale`. BootDQN's have ordinary initial weights.

    `image` is the start and the shape of the picture within the flat observation.
    """
    members, prior_scale = config.ensemble_size, config.prior_scale if isinstance(config, BootDQNConfig) else 0.0
    options: dict[str, Any] = {"prior_scale": prior_scale, "seed": seed, "device": device, "backend": backend}
    frames = FRAMES if config.memory else 1
    if config.memory:
        observation_shape = frames, *observation_shape
    if isinstance(network, str) or (network is not None and config.network != "mlp"):
        raise InputError('network= is for your own module: for the built-in CNN, set network="cnn" in the config alone')
    if network is not None:
        if prior is not None:
            options |= {"fan_in_scaling": fan_in_scaling, "output_scale": output_scale}
        own = ModuleEnsemble(network, observation_shape, num_actions, members, weight_prior=prior, **options)
        return QNetworks(own, own=CustomPart(own.name, own.fingerprint))

    size, widths = math.prod(observation_shape), (*config.hidden_sizes, num_actions)
    patches, fan_ins = None, (size, *config.hidden_sizes)
    if config.network == "cnn":
        if len(image[1]) < 2:
            raise InputError(f"the cnn needs an image, but the observation has shape {image[1]}: use the mlp")
        patches, widths = Patches(size, *image, frames), (config.filters, *widths)
        fan_ins = patches.fan_ins(widths)
    gains, weight_sd = [1.0] * len(widths), prior.sd if isinstance(prior, GaussianPrior) else None
    if prior is not None:
        gains = prior_gains(fan_ins, fan_in_scaling, output_scale, _FILTER_GAIN if patches else 1.0)
    if patches:
        cnn = (NumbaCNN if choose_backend(backend, device) == "numba" else CNN)(
            patches, widths, gains, config.negative_slope
        )
        made = Ensemble(cnn, *draw_members(cnn, members, weight_sd, bool(prior_scale), seed, device), prior_scale)
    else:
        options |= {"gains": gains, "weight_sd": weight_sd, "negative_slope": config.negative_slope}
        made = EnsembleMLP((size, *widths), members, **options)
    if prior is not None and not isinstance(prior, GaussianPrior):
        made.parameters.copy_(prior.draw_like(made.parameters.cpu(), seeded_generator(seed, "prior")))
    return QNetworks(made, patches)

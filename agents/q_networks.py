"""An agent's Q-networks: the built-in MLP, or the user's module."""

import math
from typing import Any

import torch

from ..models import EnsembleMLP
from ..models.module.ensemble import ModuleEnsemble, NetworkFactory
from ..samplers.prior import GaussianPrior, Prior
from ..samplers.seeding import seeded_generator
from .config import BootDQNConfig, EnsembleConfig


def make_q_networks(
    config: EnsembleConfig,
    observation_shape: tuple[int, ...],
    num_actions: int,
    network: NetworkFactory | None,
    prior: Prior | None,
    *,
    output_scale: float,
    fan_in_scaling: bool,
    seed: int,
    device: torch.device,
    backend: str,
) -> EnsembleMLP | ModuleEnsemble:
    """SMC-DQN's members are draws from its `prior`, times `output_scale`. BootDQN's have ordinary initial weights."""
    options: dict[str, Any] = {"seed": seed, "device": device, "backend": backend}
    if isinstance(config, BootDQNConfig):
        options["prior_scale"] = config.prior_scale
    if network is not None:
        if prior is not None:
            options |= {"fan_in_scaling": fan_in_scaling, "output_scale": output_scale}
        return ModuleEnsemble(
            network, observation_shape, num_actions, config.ensemble_size, weight_prior=prior, **options
        )

    if prior is not None:
        gains = [1.0, *(math.sqrt(2 / width) if fan_in_scaling else 1.0 for width in config.hidden_sizes)]
        gains[-1] *= output_scale
        options |= {"gains": gains, "weight_sd": prior.sd if isinstance(prior, GaussianPrior) else None}
    sizes = math.prod(observation_shape), *config.hidden_sizes, num_actions
    mlp = EnsembleMLP(sizes, config.ensemble_size, negative_slope=config.negative_slope, **options)
    if prior is not None and not isinstance(prior, GaussianPrior):
        mlp.parameters.copy_(prior.draw_like(mlp.parameters.cpu(), seeded_generator(seed, "prior")))
    return mlp

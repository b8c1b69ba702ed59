"""The layered earth. Latents `[..., 2 P]` hold the depths of the P layers' bases, and then their velocities."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from ..settings import SeismicSettings

QUANTITIES = ("depth", "velocity")
NOISE_SHAPE = 6.0  # of a noise sd's Gamma prior, which puts its mean at 1.2 times its mode


def travel_times(latents: Tensor) -> Tensor:
    """`[..., P]`: straight down to each layer's base, and back."""
    depths, velocities = latents.chunk(2, -1)
    thicknesses = depths.diff(prepend=torch.zeros_like(depths[..., :1]))
    return (2 * thicknesses / velocities).cumsum(-1)


class LayerPrior(NamedTuple):
    """The latents' `mean` and `sd` `[2 P]`, and the times' `noise_sd` `[P]`."""

    mean: Tensor
    sd: Tensor
    noise_sd: Tensor

    @classmethod
    def of(cls, settings: SeismicSettings) -> Self:
        def by_layer(*groups: tuple[float, ...]) -> Tensor:
            return torch.cat([torch.tensor(group, dtype=torch.float64).expand(settings.layers) for group in groups])

        mean = by_layer(settings.prior_depth, settings.prior_velocity)
        shares = by_layer(settings.depth_relative_sd, settings.velocity_relative_sd)
        return cls(mean, shares * mean, by_layer(settings.noise_sd))


class Section(NamedTuple):
    """The latents' posterior `mean` and `sd` `[N, 2 P]`."""

    mean: Tensor
    sd: Tensor

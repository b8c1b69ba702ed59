"""Hyper-parameters that the data suggest, so that a fit is the same in any units."""

import math

import torch
from torch import Tensor

from .forward_model import ForwardModel, Linearisation

_STEPS, _HALVINGS, _SMALL_GAIN = 50, 60, 1e-3


def spreads(values: Tensor) -> Tensor:
    """Each column's sd without its NaN, or 1 if it is constant."""
    shifted = values - values.nanmedian(0).values  # so that a constant's is exactly 0
    sd = (shifted - shifted.nanmean(0)).square().nanmean(0).sqrt()
    return sd.where(sd > 0, 1.0)


def length_scales(inputs: Tensor) -> Tensor:
    """For these, two typical rows are about 3 length scales apart."""
    return spreads(inputs) * math.sqrt(max(int((inputs != inputs[0]).any(0).sum()), 1)) / 2


def level(forward: ForwardModel, observations: Tensor, variances: Tensor) -> Tensor:
    """The constant latents `[Q]` that fit best, by Gauss-Newton steps from 0. What the data do not tell stays there."""
    shares = ~observations.isnan() / spreads(observations) / math.sqrt(len(observations))

    def residuals(latents: Tensor) -> Tensor:
        return (shares * (observations.nan_to_num() - forward(latents.expand_as(variances)))).flatten()

    latents = torch.zeros_like(variances[0])
    for _ in range(_STEPS):
        slopes = (shares[..., None] * forward.linearised(latents.expand_as(variances), variances).slopes).flatten(0, 1)
        norms, before = slopes.norm(dim=0).clamp(min=1e-300), residuals(latents)
        step = torch.linalg.pinv(slopes / norms, rtol=1e-6) @ before / norms
        promised = (slopes @ step).square().sum()
        for length in (0.5**halvings for halvings in range(_HALVINGS)):
            gain = before.square().sum() - residuals(latents + length * step).square().sum()
            if gain >= 0.5 * length * promised:
                latents = latents + length * step
                break
        else:
            break
        if gain < _SMALL_GAIN and promised < 1:  # if the data's mean is just beyond g's range, the steps never shrink
            break
    return latents


def explaining_variances(line: Linearisation, observations: Tensor, otherwise: Tensor) -> Tensor:
    """Prior variances `[Q]` with which each latent explains an equal part of the data's distance from the `line`."""
    distances = (observations - line.values).square().nanmean(0)
    strengths = (line.slopes.square().mean(0) / distances[:, None])[distances > 0].mean(0)
    return (1 / (len(strengths) * strengths)).where(strengths > 0, otherwise)

"""The true functions of generated problems."""

import math

import torch
from torch import Tensor

_JITTER = 1e-8


def gaussian_process_draws(positions: Tensor, kernel: str, count: int, generator: torch.Generator) -> Tensor:
    """`[N, count]` with variance 1, at `positions` `[N]` that are counted in length scales."""
    distances = (positions[:, None] - positions).abs()
    if kernel == "matern52":
        scaled = math.sqrt(5) * distances
        covariance = (1 + scaled + scaled.square() / 3) * (-scaled).exp()
    else:
        covariance = (-distances.square() / 2).exp()
    covariance.diagonal().add_(_JITTER)
    root: Tensor = torch.linalg.cholesky(covariance)
    return root @ torch.randn(len(positions), count, dtype=root.dtype, generator=generator)

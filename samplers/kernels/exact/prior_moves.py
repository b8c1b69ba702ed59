"""A move that leaves a Gaussian exactly as it is, and so needs no Metropolis step."""

import math

import torch
from torch import Tensor


def crank_nicolson(normals: Tensor, renewal: float, generator: torch.Generator) -> None:
    """z ← √(1 - renewal²) z + renewal · ξ with ξ ~ N(0, I), which keeps N(0, I)."""
    fresh = torch.randn(normals.shape, generator=generator, dtype=normals.dtype, device=normals.device)
    normals.mul_(math.sqrt(1 - renewal**2)).add_(fresh, alpha=renewal)

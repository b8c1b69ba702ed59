"""Moves that leave a simple distribution exactly as it is, and so need no Metropolis step."""

import math

import torch
from torch import Tensor


def crank_nicolson(normals: Tensor, renewal: float, generator: torch.Generator) -> None:
    """z ← √(1 - renewal²) z + renewal · ξ with ξ ~ N(0, I), which keeps N(0, I)."""
    fresh = torch.randn(normals.shape, generator=generator, dtype=normals.dtype, device=normals.device)
    normals.mul_(math.sqrt(1 - renewal**2)).add_(fresh, alpha=renewal)


def walk_or_jump(points: Tensor, step: float, jump_chance: float, generator: torch.Generator) -> None:
    """A Gaussian step that is reflected at 0 and 1, or now and then a fresh draw. It keeps Uniform(0, 1)."""
    steps = step * torch.empty_like(points).normal_(generator=generator)
    chance, fresh = points.new_empty(2, *points.shape).uniform_(generator=generator)
    points.copy_(torch.where(chance < jump_chance, fresh, 1 - ((points + steps).remainder(2) - 1).abs()))

"""Starts that lie apart. R-hat can only tell of what the chains disagree on."""

import math

import torch
from torch import Tensor

from ...kernels.exact.guard import failing_rows
from ...seeding import seeded_generator
from ...target import Target

_MOST_HALVINGS = 60
# The log density may fall by this, and by 1 for each parameter: several sds, but no way into a negligible mode.
_FALL = 25
# A large network's trained weights must keep their fit.
_MOST_PARAMETERS = 200
# A mode whose density is lower by this for each parameter would have to be 20 times as wide in each, to matter.
_NEGLIGIBLE = 3


@torch.no_grad()
def spread_out(particles: Tensor, target: Target, temperature: float, seed: int) -> None:
    """Move each chain that repeats an earlier one's start far off, and back until the density is near the start's.

    The gradient shows which coordinates went too far, so each finds its own scale.
    """
    rows = [row for row in range(1, len(particles)) if (particles[:row] == particles[row]).all(-1).any()]
    if not rows:
        return
    starts, size = particles[rows], particles.shape[1]
    fall = temperature * (_FALL + min(size, _MOST_PARAMETERS))
    floor = target.log_density(starts) - fall
    offsets = torch.empty(starts.shape, dtype=starts.dtype).uniform_(-1, 1, generator=seeded_generator(seed, "spread"))
    offsets = offsets.to(starts) * (2 + 4 * starts.abs()) * (target.support.mask if target.support else 1)
    waiting = torch.tensor(rows, device=particles.device)
    for _ in range(_MOST_HALVINGS):
        densities, gradient = _tried(target, points := particles[waiting] + offsets)
        near = (densities >= floor) & densities.isfinite() & gradient.isfinite().all(-1)
        particles[waiting[near]] = points[near]
        too_far = ~(gradient * offsets >= -fall / size)
        offsets = torch.where(too_far | ~too_far.any(-1, keepdim=True), offsets / 2, offsets)
        waiting, offsets, floor = waiting[~near], offsets[~near], floor[~near]
        if not len(waiting):
            return


@torch.no_grad()
def stranded(particles: Tensor, spread: Tensor, target: Target, temperature: float) -> Tensor:
    """Which of the chains that were `spread` have settled far below all that kept their start."""
    densities = target.log_density(particles)
    return densities < densities[~spread].min() - temperature * (_FALL + _NEGLIGIBLE * particles.shape[1])


def _tried(target: Target, points: Tensor) -> tuple[Tensor, Tensor]:
    """A point at which the target raises has no density."""
    densities, gradient = points.new_full((len(points),), -math.inf, dtype=torch.float64), torch.zeros_like(points)

    def evaluate(rows: slice) -> None:
        densities[rows] = target.density_and_gradient(points[rows], gradient[rows])

    gradient[[row for row, _ in failing_rows(evaluate, len(points))]] = 0
    return densities, gradient

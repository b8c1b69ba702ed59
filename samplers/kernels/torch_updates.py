"""The element-wise updates of the torch back end, in place on `[..., P]`.

A tensor in place of a number broadcasts against the particles, so each may have its own. Nothing here reads from the
device or draws a random number, so a CUDA graph can hold any of it.
"""

import math

from torch import Tensor


def symplectic_euler(
    particles: Tensor,
    momentum: Tensor,
    gradient: Tensor,
    inverse_root_mass: Tensor,
    noise: Tensor,
    step_size: Tensor,
    temperature: Tensor,
    cycle_factor: float | Tensor,
    friction: float,
    max_drift: float,
    mask: Tensor | None,
) -> None:
    """See `SymplecticEuler`. Coordinates outside the `mask` stay as they are."""
    scaled_step = cycle_factor * step_size * inverse_root_mass
    velocity = scaled_step * gradient
    if max_drift < math.inf:
        velocity /= (scaled_step * velocity).abs_().div_(max_drift).clamp_(min=1)
    velocity += (1 - cycle_factor * friction) * momentum
    velocity.addcmul_(noise, (2 * cycle_factor * friction * temperature).sqrt())
    if mask is None:
        particles.addcmul_(scaled_step, momentum.copy_(velocity))
    else:
        momentum.copy_(velocity.where(mask, momentum))
        particles += velocity.mul_(scaled_step).where(mask, 0)


def adam(
    particles: Tensor,
    mean: Tensor,
    square: Tensor,
    gradient: Tensor,
    rate: float | Tensor,
    beta1: float | Tensor,
    beta2: float | Tensor,
    epsilon: float | Tensor,
) -> None:
    """See `Adam`. `rate` and `epsilon` already hold the bias corrections."""
    mean.lerp_(gradient, 1 - beta1)
    square.lerp_(gradient.square_(), 1 - beta2)
    particles.addcdiv_(rate * mean, square.sqrt().add_(epsilon))
    gradient.zero_()

"""SGLD and pSGLD: Langevin dynamics without momentum or a Metropolis step, so that minibatch gradients will do."""

from collections.abc import Iterator
from itertools import count
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from numpy import float32 as f32
from torch import Tensor

from ...support.errors import InputError
from ...support.state import Keys
from ..backend import NEGLIGIBLE, Floats, Integers, compiled_without_memory
from ..population import Population
from ..prior import check_positive
from ..schedules import Schedule
from ..target import Support, Target, spans_of
from .langevin import LangevinKernel, Noise

_ABSENT = np.empty((0, 0), f32)


class Preconditioner(NamedTuple):
    """RMSprop's V ← decay · V + (1 - decay) g², and G = 1 / (damping + √V). The damping is `[K]`."""

    mean_square: Tensor
    decay: float
    damping: Tensor


class SGLDKernel(LangevinKernel):
    """Stochastic gradient Langevin dynamics (Welling and Teh, 2011). With ξ ~ N(0, I):

        θ ← θ + c h ∇log p(θ) + √(2 c h T) ξ

    It targets p^(1/T), with a bias of order h.

    Args:
        population: what to move.
        step_size: h, a number or `[K]`.
        temperature: T, a number or `[K]`.
        schedule: a function from the number of steps taken to c. By default c = 1.
        seed: fixes the noise.
        backend: "auto", "torch" or "numba".
    """

    def transitions(self, target: Target, warm_up: int) -> Iterator[None]:
        for taken in count(1):
            target.gradient(self._particles, self._gradient)
            factor = self._schedule(self._steps)
            step_size = self._step_size if factor == 1 else factor * self._step_size
            sgld_step(
                self._noise,
                self._particles,
                self._gradient,
                step_size,
                self._temperature,
                self._preconditioner(step_size, settling=taken > warm_up),
                support=target.support,
            )
            self._steps += 1
            yield

    def _preconditioner(self, step_size: Tensor, settling: bool) -> Preconditioner | None:
        return None


class PSGLDKernel(SGLDKernel):
    """SGLD with RMSprop's preconditioner (Li et al., 2016). With g = ∇log p(θ), and V starting at the first g²:

        V ← α V + (1 - α) g²,    G = 1 / (max(damping, T / (10 Σ c h)) + √V)
        θ ← θ + c h G g + √(2 c h G T) ξ

    A G that follows θ biases the draws, however small h is. So α is `decay` only during a `warm_up`. From then
    on V averages every later g² equally, G settles, and the kernel targets p^(1/T) with a bias of order h.
    The sum runs over the steps so far, and keeps a start at a zero gradient from throwing θ far out.
    The other arguments are those of `SGLDKernel`.
    """

    _saved: ClassVar[Keys] = {"mean_square": "_mean_square", "memory": "_memory", "reach": "_reach"}

    def __init__(
        self,
        population: Population,
        step_size: float | Tensor,
        *,
        decay: float = 0.99,
        damping: float = 1.0,
        temperature: float | Tensor = 1.0,
        schedule: Schedule | None = None,
        seed: int = 0,
        backend: str = "auto",
    ) -> None:
        if not 0 <= decay < 1:
            raise InputError(f"decay must be at least 0 and below 1, not {decay}")
        check_positive("damping", damping)
        super().__init__(population, step_size, temperature=temperature, schedule=schedule, seed=seed, backend=backend)
        self._mean_square = population.carry(torch.zeros_like(self._particles))
        self._damping, self._memory = damping, 1 / (1 - decay)
        self._reach = torch.zeros_like(self._step_size)

    def _preconditioner(self, step_size: Tensor, settling: bool) -> Preconditioner:
        self._memory += settling
        damping = gentle_damping(self._damping, self._temperature, self._reach.add_(step_size))
        return Preconditioner(self._mean_square, 1 - 1 / self._memory if self._steps else 0.0, damping)


def gentle_damping(damping: float, temperature: Tensor, reach: Tensor) -> Tensor:
    """max(damping, T / (10 · reach)), where `reach` is the sum of the steps so far, this one included.

    A gradient near zero, as at a mode, makes G huge. The noise would throw a weight far out, and the drift, which moves
    it by a few step sizes a step, would be slow to bring it back. With this damping, the noise spreads a weight by
    about 3 · reach at most. It holds in any units, does not depend on θ, and fades as the chain goes on.
    """
    return (temperature / (10 * reach).clamp_(min=torch.finfo(reach.dtype).tiny)).clamp_(min=damping)


def sgld_step(
    noise: Noise,
    particles: Tensor,
    gradient: Tensor,
    step_size: Tensor,
    temperature: Tensor | None,
    preconditioner: Preconditioner | None,
    *,
    gradient_scale: float = 1.0,
    shrinkage: float = 0.0,
    support: Support | None = None,
) -> None:
    """θ ← θ + h G g + √(2 h G T) ξ on the support, with g = gradient_scale · gradient - shrinkage · θ.

    h and T are `[K]`, and no T means no noise. The kernels and the torch optimisers both step here.
    """
    if noise.backend == "numba":
        _compiled_step(
            particles.numpy(),
            gradient.numpy(),
            preconditioner.mean_square.numpy() if preconditioner else _ABSENT,
            _ABSENT if temperature is None else noise.stream.draw(support.size if support else particles.shape[1]),
            step_size.numpy(),
            _ABSENT.ravel() if temperature is None else temperature.numpy(),
            float(gradient_scale),
            float(shrinkage),
            float(preconditioner.decay) if preconditioner else 0.0,
            preconditioner.damping.numpy() if preconditioner else _ABSENT.ravel(),
            spans_of(support, particles),
        )
        return
    drift, step = (gradient_scale * gradient).sub_(particles, alpha=shrinkage), step_size[:, None]
    if support:
        drift, step = drift.where(support.mask, 0), step * support.mask
    if preconditioner:
        mean_square, decay, damping = preconditioner
        mean_square.mul_(decay).addcmul_(drift, drift, value=1 - decay)
        step = step / mean_square.sqrt().add_(damping[:, None])
    particles.addcmul_(step, drift)
    if temperature is not None:
        particles.addcmul_((2 * temperature[:, None] * step).sqrt_(), drift.normal_(generator=noise.generator))


@compiled_without_memory
def _compiled_step(
    particles: Floats,
    gradient: Floats,
    mean_square: Floats,
    noise: Floats,
    step_size: Floats,
    temperature: Floats,
    gradient_scale: float,
    shrinkage: float,
    decay: float,
    damping: Floats,
    spans: Integers,
) -> None:
    """An empty `mean_square` means no preconditioner, and an empty `noise` no noise."""
    scale, pull, keep, take = f32(gradient_scale), f32(shrinkage), f32(decay), f32(1 - decay)
    for k in range(particles.shape[0]):
        step = step_size[k]
        heat = f32(2) * temperature[k] if noise.size else f32(0)
        used = 0
        for span in range(spans.shape[0]):
            start, stop = spans[span, 0], spans[span, 1]
            theta, g = particles[k, start:stop], gradient[k, start:stop]
            # With no heat any finite values serve as the noise, which saves a loop for that case.
            xi = noise[k, used : used + stop - start] if noise.size else g
            used += stop - start
            if mean_square.size:
                square, floor = mean_square[k, start:stop], damping[k]
                for i in range(theta.size):
                    drift = scale * g[i] - pull * theta[i]
                    v = keep * square[i] + take * drift * drift
                    square[i] = f32(0) if v < NEGLIGIBLE else v
                    scaled_step = step / (floor + np.sqrt(v))
                    theta[i] += scaled_step * drift + np.sqrt(heat * scaled_step) * xi[i]
            else:
                noise_sd = np.sqrt(heat * step)
                for i in range(theta.size):
                    theta[i] += step * (scale * g[i] - pull * theta[i]) + noise_sd * xi[i]

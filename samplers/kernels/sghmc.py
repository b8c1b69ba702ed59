"""SGHMC: underdamped Langevin dynamics, discretised by the symplectic Euler scheme."""

import math
from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from numpy import float32 as f32
from torch import Tensor

from ...support.errors import InputError
from ...support.state import Keys
from ..backend import Floats, Integers, compiled_without_memory
from ..population import Population
from ..schedules import Schedule, cosine_cycles
from ..target import Block, Support, Target, spans_of
from .counter import normals
from .langevin import LangevinKernel, Noise
from .whitening import Whitened


class SymplecticEuler(LangevinKernel):
    """The Langevin kernel of Wenzel et al. (2020), "How Good is the Bayes Posterior in Deep Neural Networks Really?".

    With step size h, momentum decay β, temperature T, diagonal mass M, cycle factor c and ξ ~ N(0, I):

        m ← (1 - c (1 - β)) m + c h ∇log p(θ) + √(2 c (1 - β) T) M^½ ξ
        θ ← θ + c h M⁻¹ m

    It targets p^(1/T), with a bias of order h² since no Metropolis step corrects it. M is the target's curvature, if it
    has one, at the start of each move. The kernel stores M^-½ m, so the momentum keeps its distribution when M changes.

    Args:
        population: what to move. The momentum and the mass follow their particle through resampling.
        step_size: h, a number or `[K]`.
        momentum_decay: β.
        temperature: T, a number or `[K]`.
        cycle_length: c falls from 1 to 0.001 along half a cosine of this many steps, then starts again.
            None keeps c = 1.
        schedule: any other function from the number of steps taken to c.
        max_drift: a bound on each coordinate of (c h)² M⁻¹ ∇log p, the gradient's part in one step's change of θ.
            Where it binds, it biases the samples.
        seed: fixes the noise.
        backend: "auto", "torch" or "numba".
    """

    _saved: ClassVar[Keys] = {"momentum": "_momentum", "inverse_root_mass": "_inverse_root_mass"}

    def __init__(
        self,
        population: Population,
        step_size: float | Tensor,
        *,
        momentum_decay: float = 0.9,
        temperature: float | Tensor = 1.0,
        cycle_length: int | None = None,
        schedule: Schedule | None = None,
        max_drift: float = math.inf,
        seed: int = 0,
        backend: str = "auto",
    ) -> None:
        if not 0 <= momentum_decay < 1:
            raise InputError(f"momentum_decay must be at least 0 and below 1, not {momentum_decay}")
        if cycle_length is not None and cycle_length < 1:
            raise InputError(f"cycle_length must be at least 1, not {cycle_length}")
        if cycle_length and schedule:
            raise InputError("give cycle_length or schedule, not both")
        if not max_drift > 0:
            raise InputError(f"max_drift must be positive, not {max_drift}")
        schedule = cosine_cycles(cycle_length) if cycle_length else schedule
        super().__init__(population, step_size, temperature=temperature, schedule=schedule, seed=seed, backend=backend)
        self._friction, self._max_drift = 1 - momentum_decay, float(max_drift)
        self._support: Support | None = None
        self._inverse_root_mass = population.carry(torch.ones_like(self._particles))
        self._momentum = population.carry(torch.empty_like(self._particles).normal_(generator=self._generator))
        self._momentum *= self._temperature.sqrt()[:, None]

    def statistics(self) -> dict[str, Tensor]:
        """The latest kinetic temperature, mᵀ M⁻¹ m / P. A mean well above T says that the step is too large."""
        moving = self._momentum[:, self._support.mask] if self._support else self._momentum
        return {"kinetic_temperature": moving.square().mean(-1)}

    def transitions(self, target: Target, warm_up: int) -> Iterator[None]:
        particles = self._particles
        whitened = Whitened(self._fit_mass(target), particles, self._gradient, self._noise.backend)
        while True:
            target.gradient(particles, self._gradient)
            self._support = target.support
            with whitened:
                sghmc_step(
                    self._noise,
                    particles,
                    self._momentum,
                    self._gradient,
                    self._inverse_root_mass,
                    self._step_size,
                    self._temperature,
                    self._friction,
                    cycle_factor=self._schedule(self._steps),
                    max_drift=self._max_drift,
                    support=self._support,
                )
            self._steps += 1
            yield

    def next_rule(self, target: Target, steps: int, prior_precision: float) -> "LangevinRule":
        """Count steps that the target's network will take, as one run."""
        particles, self._support = self._particles, target.support
        blocks = [block._replace(root=block.root[None]) for block in self._fit_mass(target)]
        support = (self._support or Support.everything(particles)).mask[None]
        key = torch.randint(2**62, (1,), generator=self._generator, device=particles.device)
        cycle = particles.new_tensor([[self._schedule(self._steps + step) for step in range(steps)]])
        self._steps += steps
        state = (
            support.new_ones(1),
            self._momentum[None],
            self._inverse_root_mass[None],
            blocks,
            support,
            key,
            key * 0,
            cycle,
        )
        return LangevinRule(
            *state, self._step_size, self._temperature, self._friction, self._max_drift, prior_precision
        )

    def _fit_mass(self, target: Target) -> Sequence[Block]:
        particles = self._particles
        if (mass := target.curvature(particles)) is not None:
            torch.rsqrt(mass.to(particles).expand_as(particles), out=self._inverse_root_mass)
        return target.mass_blocks(particles)


class LangevinRule(NamedTuple):
    """S such steps of the runs `[R, K, P]` that are `due`, under a Gaussian prior, for a network's `fit` to take.

    A block is a whole layer, with a root `[R, K or 1, rows, rows]`. Only the `support` `[R, P]` moves. Step s has the
    `cycle_factors` `[R, s]`, and draws its noise from a run's `keys` at its `counters` + s. h and T are `[K]`.
    """

    due: Tensor
    momentum: Tensor
    inverse_root_mass: Tensor
    blocks: Sequence[Block]
    support: Tensor
    keys: Tensor
    counters: Tensor
    cycle_factors: Tensor
    step_size: Tensor
    temperature: Tensor
    friction: float
    max_drift: float
    prior_precision: float

    def apply(self, particles: Tensor, gradient: Tensor, step: int) -> None:
        gradient.add_(particles, alpha=-self.prior_precision)
        noise = normals(self.keys, self.counters + step, particles[0].numel()).view_as(particles)
        state = particles, self.momentum, gradient, self.inverse_root_mass, noise, self.step_size, self.temperature
        moving = (self.support & self.due[:, None])[:, None]
        with Whitened(self.blocks, particles, gradient, "torch"):
            torch_sghmc(*state, self.friction, self.cycle_factors[:, step, None, None], self.max_drift, moving)


def sghmc_step(
    noise: Noise,
    particles: Tensor,
    momentum: Tensor,
    gradient: Tensor,
    inverse_root_mass: Tensor,
    step_size: Tensor,
    temperature: Tensor,
    friction: float,
    *,
    cycle_factor: float = 1.0,
    max_drift: float = math.inf,
    support: Support | None = None,
) -> None:
    """That update on the support, for the kernel and the torch optimiser.

    `friction` is 1 - β, `momentum` is M^-½ m, and h and T are `[K]`.
    """
    if noise.backend == "numba":
        _compiled_step(
            particles.numpy(),
            momentum.numpy(),
            gradient.numpy(),
            inverse_root_mass.numpy(),
            noise.stream.draw(support.size if support else particles.shape[1]),
            step_size.numpy(),
            temperature.numpy(),
            float(cycle_factor),
            float(friction),
            max_drift,
            spans_of(support, particles),
        )
        return
    drawn = torch.empty_like(gradient).normal_(generator=noise.generator)
    state = particles, momentum, gradient, inverse_root_mass, drawn, step_size, temperature
    torch_sghmc(*state, friction, cycle_factor, max_drift, support.mask if support else None)


def torch_sghmc(
    particles: Tensor,
    momentum: Tensor,
    gradient: Tensor,
    inverse_root_mass: Tensor,
    drawn: Tensor,
    step_size: Tensor,
    temperature: Tensor,
    friction: float,
    cycle_factor: float | Tensor,
    max_drift: float,
    moving: Tensor | None,
) -> None:
    """The same on `[..., K, P]`, where `moving`, with the normals that were `drawn`."""
    scaled_step = cycle_factor * step_size[:, None] * inverse_root_mass
    velocity = scaled_step * gradient
    if max_drift < math.inf:
        velocity /= (scaled_step * velocity).abs_().div_(max_drift).clamp_(min=1)
    velocity += (1 - cycle_factor * friction) * momentum
    velocity.addcmul_(drawn, (2 * cycle_factor * friction * temperature[:, None]).sqrt())
    if moving is None:
        particles.addcmul_(scaled_step, momentum.copy_(velocity))
    else:
        momentum.copy_(velocity.where(moving, momentum))
        particles += velocity.mul_(scaled_step).where(moving, 0)


@compiled_without_memory
def _compiled_step(
    particles: Floats,
    momentum: Floats,
    gradient: Floats,
    inverse_root_mass: Floats,
    noise: Floats,
    step_size: Floats,
    temperature: Floats,
    cycle_factor: float,
    friction: float,
    max_drift: float,
    spans: Integers,
) -> None:
    """`noise` is packed: it has no entries for the gaps between spans."""
    keep, limit = f32(1 - cycle_factor * friction), f32(max_drift)
    for k in range(particles.shape[0]):
        step = f32(cycle_factor * step_size[k])
        noise_sd = f32(np.sqrt(2 * cycle_factor * friction * temperature[k]))
        used = 0
        for span in range(spans.shape[0]):
            start, stop = spans[span, 0], spans[span, 1]
            theta, u, g = particles[k, start:stop], momentum[k, start:stop], gradient[k, start:stop]
            whitening, xi = inverse_root_mass[k, start:stop], noise[k, used : used + stop - start]
            used += stop - start
            for i in range(theta.size):
                scaled_step = step * whitening[i]
                kick = scaled_step * g[i]
                drift = abs(scaled_step * kick)
                kick *= limit / drift if drift > limit else f32(1)
                velocity = keep * u[i] + kick + noise_sd * xi[i]
                u[i] = velocity
                theta[i] += scaled_step * velocity

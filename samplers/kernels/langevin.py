"""Underdamped Langevin dynamics, discretised by the symplectic Euler scheme."""

import math
from collections.abc import Iterator, Sequence
from typing import ClassVar

import torch
from torch import Tensor

from ...support.errors import InputError
from ...support.state import Keys
from ..backend import choose_backend
from ..population import Population
from ..schedules import Schedule, constant, cosine_cycles
from ..seeding import seeded_generator
from ..target import Block, Support, Target
from .base import Kernel, per_particle
from .noise import NormalStream
from .updates import Updates
from .whitening import Whitened


class SymplecticEuler(Kernel):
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

    _saved: ClassVar[Keys] = {
        "momentum": "_momentum",
        "inverse_root_mass": "_inverse_root_mass",
        "steps": "_steps",
        "generator": "_generator",
        "stream": "_stream",
    }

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
        particles = self._particles = population.particles
        if not 0 <= momentum_decay < 1:
            raise InputError(f"momentum_decay must be at least 0 and below 1, not {momentum_decay}")
        if cycle_length is not None and cycle_length < 1:
            raise InputError(f"cycle_length must be at least 1, not {cycle_length}")
        if cycle_length and schedule:
            raise InputError("give cycle_length or schedule, not both")
        if not max_drift > 0:
            raise InputError(f"max_drift must be positive, not {max_drift}")
        chosen = choose_backend(backend, particles.device, particles.dtype)
        self._step_size = per_particle("step_size", step_size, particles)
        self._temperature = per_particle("temperature", temperature, particles)
        self._friction = 1 - momentum_decay
        self._schedule = cosine_cycles(cycle_length) if cycle_length else schedule or constant
        self._max_drift = float(max_drift)
        self._steps = 0

        self._generator = seeded_generator(seed, "langevin", particles.device)
        self._stream = NormalStream(seed, len(particles))
        self._updates = Updates(chosen, self._generator, self._stream)
        self._support: Support | None = None
        self._gradient = torch.zeros_like(particles)
        self._inverse_root_mass = population.carry(torch.ones_like(particles))
        self._momentum = population.carry(torch.empty_like(particles).normal_(generator=self._generator))
        self._momentum *= self._temperature.sqrt()[:, None]

    def statistics(self) -> dict[str, Tensor]:
        """The latest kinetic temperature, mᵀ M⁻¹ m / P. A mean well above T says that the step is too large."""
        moving = self._momentum[:, self._support.mask] if self._support else self._momentum
        return {"kinetic_temperature": moving.square().mean(-1)}

    def transitions(self, target: Target, warm_up: int) -> Iterator[None]:
        whitened = Whitened(self._take_mass(target), self._particles, self._gradient, self._updates.backend)
        while True:
            target.gradient(self._particles, self._gradient)
            self._support = target.support
            with whitened:
                self._updates.symplectic_euler(
                    self._particles,
                    self._momentum,
                    self._gradient,
                    self._inverse_root_mass,
                    self._step_size,
                    self._temperature,
                    self._friction,
                    cycle_factor=self._advance(),
                    max_drift=self._max_drift,
                    support=self._support,
                )
            yield

    def _take_mass(self, target: Target) -> Sequence[Block]:
        mass = target.curvature(self._particles)
        if mass is not None:
            torch.rsqrt(mass.to(self._particles).expand_as(self._particles), out=self._inverse_root_mass)
        return target.mass_blocks(self._particles)

    def _advance(self) -> float:
        """Count a step, and give its cycle factor."""
        self._steps += 1
        return self._schedule(self._steps - 1)

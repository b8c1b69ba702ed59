"""Underdamped Langevin dynamics, discretised by the symplectic Euler scheme."""

import math

import torch
from torch import Tensor

from ..backend import choose_backend
from ..population import Population
from ..seeding import seeded_generator
from ..state import Stateful
from ..target import Support, Target
from . import compiled_updates
from .noise import NormalStream

_CYCLE_FLOOR = 1e-3


class SymplecticEuler(Stateful):
    """The Langevin kernel of Wenzel et al. (2020), "How Good is the Bayes Posterior in Deep Neural Networks Really?".

    With step size h, momentum decay β, temperature T, diagonal mass M, cycle factor c and ξ ~ N(0, I):

        m ← (1 - c (1 - β)) m + c h ∇log p(θ) + √(2 c (1 - β) T) M^½ ξ
        θ ← θ + c h M⁻¹ m

    It targets p^(1/T), with a bias of order h² since no Metropolis step corrects it. The kernel stores M^-½ m, so
    the momentum keeps its distribution when the mass changes.

    Args:
        population: what to move. The momentum and the mass follow their particle through resampling.
        step_size: h, a number or `[K]`.
        momentum_decay: β.
        temperature: T, a number or `[K]`.
        cycle_length: c falls from 1 to 0.001 along half a cosine of this many steps, then starts again.
            None keeps c = 1.
        max_drift: a bound on each coordinate of (c h)² M⁻¹ ∇log p, the gradient's part in one step's change of θ.
            Where it binds, it biases the samples.
        seed: fixes the noise.
        backend: "auto", "torch" or "numba".
    """

    _saved = ("_momentum", "_inverse_root_mass", "_steps", "_generator", "_stream")

    def __init__(
        self,
        population: Population,
        step_size: float | Tensor,
        *,
        momentum_decay: float = 0.9,
        temperature: float | Tensor = 1.0,
        cycle_length: int | None = None,
        max_drift: float = math.inf,
        seed: int = 0,
        backend: str = "auto",
    ) -> None:
        particles = self._particles = population.particles
        if not 0 <= momentum_decay < 1:
            raise ValueError(f"momentum_decay must be at least 0 and below 1, not {momentum_decay}")
        if cycle_length is not None and cycle_length < 1:
            raise ValueError(f"cycle_length must be at least 1, not {cycle_length}")
        if not max_drift > 0:
            raise ValueError(f"max_drift must be positive, not {max_drift}")
        self._backend = choose_backend(backend, particles.device, particles.dtype)
        self._step_size = _per_particle("step_size", step_size, particles)
        self._temperature = _per_particle("temperature", temperature, particles)
        self._friction = 1 - momentum_decay
        self._cycle_length = cycle_length
        self._max_drift = float(max_drift)
        self._steps = 0

        self._generator = seeded_generator(seed, "langevin", particles.device)
        self._stream = NormalStream(seed, len(particles))
        self._everything = Support.everything(particles)
        self._gradient = torch.zeros_like(particles)
        self._inverse_root_mass = population.carry(torch.ones_like(particles))
        self._momentum = population.carry(torch.empty_like(particles).normal_(generator=self._generator))
        self._momentum *= self._temperature.sqrt()[:, None]

    def move(self, target: Target, steps: int) -> Tensor:
        """Take `steps` steps in place, with the target's curvature as the mass if it has one.

        Returns `[K]` booleans: which particles have diverged.
        """
        mass = target.curvature(self._particles)
        if mass is not None:
            torch.rsqrt(mass.to(self._particles).expand_as(self._particles), out=self._inverse_root_mass)
        update = self._update_numba if self._backend == "numba" else self._update_torch
        for _ in range(steps):
            target.gradient(self._particles, self._gradient)
            update(self._cycle_factor(), target.support or self._everything)
            self._steps += 1
        return ~torch.isfinite(torch.linalg.vector_norm(self._particles, dim=-1))

    def _cycle_factor(self) -> float:
        if self._cycle_length is None or self._cycle_length == 1:
            return 1.0
        phase = self._steps % self._cycle_length / (self._cycle_length - 1)
        return _CYCLE_FLOOR + (1 - _CYCLE_FLOOR) * (1 + math.cos(math.pi * phase)) / 2

    def _update_torch(self, cycle_factor: float, support: Support) -> None:
        scaled_step = cycle_factor * self._step_size[:, None] * self._inverse_root_mass
        velocity = scaled_step * self._gradient
        if self._max_drift < math.inf:
            velocity /= (scaled_step * velocity).abs_().div_(self._max_drift).clamp_(min=1)
        velocity.add_(self._momentum, alpha=1 - cycle_factor * self._friction)
        noise = torch.empty_like(velocity).normal_(generator=self._generator)
        velocity.addcmul_(noise, (2 * cycle_factor * self._friction * self._temperature).sqrt()[:, None])
        torch.where(support.mask, velocity, self._momentum, out=self._momentum)
        self._particles.addcmul_(scaled_step.mul_(support.mask), self._momentum)

    def _update_numba(self, cycle_factor: float, support: Support) -> None:
        compiled_updates.symplectic_euler(
            self._particles.numpy(),
            self._momentum.numpy(),
            self._gradient.numpy(),
            self._inverse_root_mass.numpy(),
            self._stream.draw(support.size),
            self._step_size.numpy(),
            self._temperature.numpy(),
            cycle_factor,
            self._friction,
            self._max_drift,
            support.spans,
        )


def _per_particle(name: str, value: float | Tensor, particles: Tensor) -> Tensor:
    values = torch.as_tensor(value, dtype=particles.dtype).detach()
    if values.shape not in ((), particles.shape[:1]) or not (values.isfinite() & (values >= 0)).all():
        raise ValueError(f"{name} must be a finite number of at least 0, or one for each particle, not {value}")
    return values.to(particles.device).expand(len(particles)).clone()

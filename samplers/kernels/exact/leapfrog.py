"""One Metropolis-corrected Hamiltonian transition, on which MALA, HMC and SMC's default move are built."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ...target import Target
from .guard import Guard

DIVERGENT_ENERGY_ERROR = 1000.0
# Far beyond any accepted trajectory. It keeps a diverging one finite, since torch's distributions refuse NaN.
LARGEST_KICK = 1e6


@dataclass(frozen=True)
class Metric:
    """The inverse mass is diag(scale) C diag(scale). `root` is the Cholesky factor of C, or None if C = I."""

    scale: Tensor
    root: Tensor | None = None


class Outcome(NamedTuple):
    """Each `[K]`: the chance of acceptance, whether the energy blew up, and mᵀ M⁻¹ m / P of the state kept."""

    acceptance: Tensor
    divergent: Tensor
    kinetic_temperature: Tensor


class Hamiltonian:
    """Moves `particles` under p^(1/T), and remembers their density and gradient between transitions."""

    energy: Tensor
    """`[K]`: that of the state that the latest transition kept."""

    def __init__(
        self,
        particles: Tensor,
        target: Target,
        temperature: Tensor,
        generator: torch.Generator,
        on_error: Callable[[str], None] = lambda error: None,
    ) -> None:
        self._particles, self._target, self._temperature, self._generator = particles, target, temperature, generator
        self._guard, self._gradient = Guard(target, particles, on_error), torch.zeros_like(particles)
        with torch.no_grad():
            self._log_density = target.density_and_gradient(particles, self._gradient) / temperature
            self._gradient.nan_to_num_(0.0, 0.0, 0.0)

    @torch.no_grad()
    def transition(self, metric: Metric, step_size: Tensor, leapfrog_steps: int) -> Outcome:
        """Momentum is whitened, so that it is N(0, I) whatever the metric."""
        target, root = self._target, metric.root
        drift = step_size[:, None] * metric.scale
        if target.support:
            drift = drift * target.support.mask
        kick = drift / self._temperature[:, None]

        def push(share: float) -> None:
            force = (kick * gradient).clamp_(-LARGEST_KICK, LARGEST_KICK)
            momentum.add_(force if root is None else force @ root, alpha=share)

        position, gradient = self._particles.clone(), self._gradient.clone()
        momentum = torch.empty_like(position).normal_(generator=self._generator)
        kinetic_before = kinetic_energy(momentum)
        push(0.5)
        for remaining in reversed(range(leapfrog_steps)):
            position.addcmul_(drift, momentum if root is None else momentum @ root.T)
            if remaining:
                self._guard.gradient(position, gradient)
                push(1.0)
        log_density = self._guard.log_density(position, gradient) / self._temperature
        push(0.5)

        kinetic = kinetic_energy(momentum)
        log_ratio = (log_density - self._log_density) - (kinetic - kinetic_before)
        log_ratio = log_ratio.where(log_density.isfinite() & ~log_ratio.isnan(), -math.inf)
        acceptance = log_ratio.clamp(max=0).exp()
        accepted = torch.empty_like(acceptance).uniform_(generator=self._generator) < acceptance
        torch.where(accepted[:, None], position, self._particles, out=self._particles)
        torch.where(accepted[:, None], gradient, self._gradient, out=self._gradient)
        self._log_density = log_density.where(accepted, self._log_density)
        kinetic = kinetic.where(accepted, kinetic_before)
        self.energy = kinetic - self._log_density
        kinetic_temperature = 2 * self._temperature * kinetic / position.shape[1]
        return Outcome(acceptance, log_ratio < -DIVERGENT_ENERGY_ERROR, kinetic_temperature)


def kinetic_energy(momentum: Tensor) -> Tensor:
    return 0.5 * momentum.square().sum(-1, dtype=torch.float64)

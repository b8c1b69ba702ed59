"""Adam over a whole population, for ensembles that are optimised rather than sampled."""

import math

import torch

from ..backend import Backend
from ..population import Population
from ..state import Stateful
from ..target import Support
from . import compiled_updates

_EPSILON = 1e-8


class Adam(Stateful):
    """Gradient *ascent* by Kingma and Ba's Adam, at step t:

        m ← β₁ m + (1 - β₁) g,    v ← β₂ v + (1 - β₂) g²
        θ ← θ + rate · m / (1 - β₁ᵗ) / (√(v / (1 - β₂ᵗ)) + ε)

    Callers add into `gradient`; `step` uses it and clears it.
    """

    _saved = ("_mean", "_square", "steps")

    def __init__(self, population: Population, rate: float, betas: tuple[float, float], backend: Backend) -> None:
        self._particles = population.particles
        self._rate, self._betas, self._backend = rate, betas, backend
        self._mean = population.carry(torch.zeros_like(self._particles))
        self._square = population.carry(torch.zeros_like(self._particles))
        self.gradient = torch.zeros_like(self._particles)
        self.steps = 0

    def step(self, support: Support) -> None:
        """`support` must hold every coordinate that has ever had a gradient. The others would not move anyway."""
        self.steps += 1
        beta1, beta2 = self._betas
        root_correction = math.sqrt(1 - beta2**self.steps)
        rate = self._rate * root_correction / (1 - beta1**self.steps)
        epsilon = _EPSILON * root_correction
        if self._backend == "numba":
            buffers = self._particles.numpy(), self._mean.numpy(), self._square.numpy(), self.gradient.numpy()
            compiled_updates.adam(*buffers, rate, beta1, beta2, epsilon, support.spans)
        else:
            self._mean.lerp_(self.gradient, 1 - beta1)
            self._square.mul_(beta2).addcmul_(self.gradient, self.gradient, value=1 - beta2)
            self._particles.addcdiv_(self._mean, self._square.sqrt().add_(epsilon), value=rate)
            self.gradient.zero_()

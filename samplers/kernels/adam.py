"""Adam over a whole population, for ensembles that are optimised rather than sampled."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy import float32 as f32
from torch import Tensor

from ...support.state import Keys, Stateful
from ..backend import NEGLIGIBLE, Backend, Floats, Integers, compiled_without_memory
from ..population import Population
from ..target import Support

EPSILON = 1e-8

AdamStep = tuple[Floats, Floats, Floats, Floats, float, float, float, float, Integers]
"""The arguments of `compiled_adam`."""


class Adam(Stateful):
    """Gradient *ascent* by Kingma and Ba's Adam, at step t:

        m ← β₁ m + (1 - β₁) g,    v ← β₂ v + (1 - β₂) g²
        θ ← θ + rate · m / (1 - β₁ᵗ) / (√(v / (1 - β₂ᵗ)) + ε)

    Callers add into `gradient`; `step` uses it and clears it.
    """

    _saved: ClassVar[Keys] = {"mean": "_mean", "square": "_square", "steps": "steps"}

    def __init__(self, population: Population, rate: float, betas: tuple[float, float], backend: Backend) -> None:
        self._particles = population.particles
        self._rate, self._betas, self._backend = rate, betas, backend
        self._mean = population.carry(torch.zeros_like(self._particles))
        self._square = population.carry(torch.zeros_like(self._particles))
        self.gradient = torch.zeros_like(self._particles)
        self.steps = 0

    def step(self, support: Support) -> None:
        """`support` must hold every coordinate that has ever had a gradient. The others would not move anyway."""
        if self._backend == "numba":
            compiled_adam(*self.next_step(support))
        else:
            torch_adam(self._particles, self._mean, self._square, self.gradient, *self._advance())

    def next_step(self, support: Support) -> AdamStep:
        """Count a step that the caller's own Numba kernel will take."""
        buffers = self._particles.numpy(), self._mean.numpy(), self._square.numpy(), self.gradient.numpy()
        return *buffers, *self._advance(), support.spans

    def _advance(self) -> tuple[float, float, float, float]:
        """Count a step, and give its rate, β₁, β₂ and ε, with the bias corrections folded in."""
        self.steps += 1
        rate, epsilon = bias_corrected(self._rate, self._betas, self.steps)
        return rate, *self._betas, epsilon


class AdamRule(NamedTuple):
    """S steps of the runs `[R, K, P]` that are `due`, for a network's `fit` to take.

    `rates` and `epsilons` `[R, S]` hold the bias corrections. The runs in `renews` also write to `copies`.
    """

    due: Tensor
    mean: Tensor
    square: Tensor
    rates: Tensor
    epsilons: Tensor
    betas: tuple[float, float]
    copies: Tensor | None = None
    renews: Tensor | None = None

    def apply(self, particles: Tensor, gradient: Tensor, step: int) -> None:
        """A rate of 0 and decays of 1 leave a run as it is."""
        due, rate, epsilon = (each[:, None, None] for each in (self.due, self.rates[:, step], self.epsilons[:, step]))
        beta1, beta2 = (torch.where(due, beta, 1.0) for beta in self.betas)
        torch_adam(particles, self.mean, self.square, gradient.where(due, 0), rate * due, beta1, beta2, epsilon)
        if self.copies is not None and self.renews is not None:
            self.copies.copy_(particles.where(due & self.renews[:, None, None], self.copies))


def bias_corrected(rate: float, betas: tuple[float, float], steps: Any) -> tuple[Any, Any]:
    """The rate and ε that do the work of both bias corrections, after `steps`: a number, or a tensor of them."""
    root_correction = (1 - betas[1] ** steps) ** 0.5
    return rate * root_correction / (1 - betas[0] ** steps), EPSILON * root_correction


def torch_adam(
    particles: Tensor,
    mean: Tensor,
    square: Tensor,
    gradient: Tensor,
    rate: float | Tensor,
    beta1: float | Tensor,
    beta2: float | Tensor,
    epsilon: float | Tensor,
) -> None:
    """One step on `[..., P]`, which a CUDA graph can hold. `rate` and `epsilon` already hold the bias corrections."""
    mean.lerp_(gradient, 1 - beta1)
    square.lerp_(gradient.square_(), 1 - beta2)
    particles.addcdiv_(rate * mean, square.sqrt().add_(epsilon))
    gradient.zero_()


@compiled_without_memory
def compiled_adam(
    particles: Floats,
    mean: Floats,
    square: Floats,
    gradient: Floats,
    rate: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    spans: Integers,
) -> None:
    """The same, within `spans` only."""
    keep1, keep2, take1, take2 = f32(beta1), f32(beta2), f32(1 - beta1), f32(1 - beta2)
    step, floor = f32(rate), f32(epsilon)
    for k in range(particles.shape[0]):
        for span in range(spans.shape[0]):
            start, stop = spans[span, 0], spans[span, 1]
            theta, g = particles[k, start:stop], gradient[k, start:stop]
            first, second = mean[k, start:stop], square[k, start:stop]
            for i in range(theta.size):
                m = keep1 * first[i] + take1 * g[i]
                v = keep2 * second[i] + take2 * g[i] * g[i]
                m = f32(0) if abs(m) < NEGLIGIBLE else m
                v = f32(0) if v < NEGLIGIBLE else v
                first[i], second[i], g[i] = m, v, f32(0)
                theta[i] += step * m / (np.sqrt(v) + floor)

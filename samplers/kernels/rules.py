"""Adam and the symplectic Euler step as values, for a network's `fit` to apply S times to R populations `[R, K, P]`.

A rule only leaves the runs that are `due` changed. `apply` is its torch form, and `triton_rules.py` has the other.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..target import Block
from .adam import torch_adam
from .counter import normals
from .sghmc import torch_sghmc
from .whitening import Whitened


class AdamRule(NamedTuple):
    """`rates` and `epsilons` `[R, S]` hold the bias corrections. The runs in `renews` also write to `copies`."""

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


class LangevinRule(NamedTuple):
    """`SymplecticEuler`'s step, under a Gaussian prior about 0. `step_size` and `temperature` are `[K]`.

    A block is a whole layer, with a root `[R, K or 1, rows, rows]`. Only the `support` `[R, P]` moves. Step s has the
    `cycle_factors` `[R, s]`, and draws its noise from a run's `keys` at its `counters` + s.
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


Rule = AdamRule | LangevinRule

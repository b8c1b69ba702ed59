"""Weighted particles, together with all the state that must follow them through resampling."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

import torch
from torch import Tensor

from ..support.errors import InputError
from ..support.state import Keys, Stateful
from .seeding import seeded_generator
from .weights import RESAMPLERS, Weights


class DivergenceWarning(RuntimeWarning):
    """Some particles diverged and were replaced by copies of others."""


class Population(Stateful):
    """K weighted particles as one tensor `[K, P]`, which kernels and resampling change in place.

    `resampling` is "systematic", "stratified" or "multinomial", and `seed` fixes it. `resamplings` and `replaced`
    count resampling steps and the particles lost in them, and `distinct_ancestors` those that survived the latest.
    """

    _saved: ClassVar[Keys] = {
        "particles": "particles",
        "weights": "_weights",
        "generator": "_generator",
        "resamplings": "resamplings",
        "replaced": "replaced",
        "distinct_ancestors": "distinct_ancestors",
    }

    def __init__(self, particles: Tensor, *, seed: int = 0, resampling: str = "systematic") -> None:
        if particles.ndim != 2 or 0 in particles.shape or not particles.is_floating_point():
            raise InputError(f"particles must be floats of shape [K, P], not {particles.dtype} {list(particles.shape)}")
        if resampling not in RESAMPLERS:
            raise InputError(f"resampling must be one of {', '.join(RESAMPLERS)}, not {resampling!r}")
        self._resampler = RESAMPLERS[resampling]
        self.particles = particles.detach()
        self._weights = Weights.uniform(len(particles))
        self._carried = [self.particles]
        self._generator = seeded_generator(seed, "resampling")
        self.resamplings = 0
        self.replaced = 0
        self.distinct_ancestors = len(particles)

    def __len__(self) -> int:
        return len(self.particles)

    @property
    def weights(self) -> Tensor:
        """`[K]` in float64 on the CPU, summing to 1."""
        return self._weights.normalised

    @property
    def log_weights(self) -> Tensor:
        """The logarithms of `weights`, for reading only."""
        return self._weights.log

    @property
    def ess(self) -> float:
        """The effective sample size, from 1 to K."""
        return float(self._weights.ess)

    def ess_after(self, log_factors: Tensor) -> float:
        """The ESS that `reweight(log_factors)` would leave."""
        return self._weights.ess_after(log_factors)

    def needs_resampling(self, share: float) -> bool:
        """Whether the ESS is below this share of K, by more than rounding."""
        return self.ess < share * len(self) * (1 - 1e-12)

    def carry(self, state: Tensor) -> Tensor:
        """Register `state` `[K, ...]`, such as a momentum, so that its rows are resampled too, and return it."""
        if len(state) != len(self):
            raise InputError(f"carried state needs one row for each of the {len(self)} particles, not {len(state)}")
        self._carried.append(state)
        return state

    def reweight(self, log_factors: Tensor) -> float:
        """Multiply the weights by exp(`log_factors`) `[K]`, and return the log of the factors' weighted mean."""
        self._weights, log_mean = self._weights.reweighted(log_factors)
        return float(log_mean)

    def discard(self, diverged: Tensor) -> None:
        """Give zero weight to the particles marked in `diverged` `[K]`, so that resampling replaces them."""
        if count := int(diverged.sum()):
            self.reweight(torch.where(diverged, -math.inf, 0.0))
            warnings.warn(
                f"{count} of {len(self)} particles diverged and are replaced", DivergenceWarning, stacklevel=2
            )

    def resample(self) -> Tensor:
        """Resample. Returns the slots of the lost particles, which now hold clones of survivors."""
        ancestors = self._resampler(self.weights, self._generator)
        # Survivors stay in their slots, so only the lost particles' rows are written.
        sources = ancestors[1:][ancestors[1:] == ancestors[:-1]]
        clones = (ancestors.bincount(minlength=len(self)) == 0).nonzero().squeeze(-1)
        for state in self._carried:
            state[clones] = state[sources]
        self._weights = Weights.uniform(len(self))
        self.resamplings += 1
        self.replaced += len(clones)
        self.distinct_ancestors = len(self) - len(clones)
        return clones

    @contextmanager
    def unchanged_on_error(self) -> Iterator[None]:
        """If the `with` block raises, put the weights, the particles and all that they carry back as they were."""
        weights, copies = self._weights, [state.clone() for state in self._carried]
        try:
            yield
        except BaseException:
            self._weights = weights
            for state, saved in zip(self._carried, copies, strict=True):
                state.copy_(saved)
            raise

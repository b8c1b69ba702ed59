"""MALA and HMC. A Metropolis step removes the discretisation's bias, so they need an exact target."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from ....support.errors import InputError
from ....support.state import Keys
from ...population import Population
from ...prior import check_positive
from ...seeding import seeded_generator
from ...target import Target
from ..base import Kernel, per_particle
from .leapfrog import Hamiltonian, Metric, Outcome
from .warm_up import DualAveraging, RunningSpread, mass_windows


class TunedKernel(Kernel):
    """What the kernels that tune a step size for each chain have in common."""

    _saved: ClassVar[Keys] = {"step_size": "_step_size", "generator": "_generator"}

    def __init__(
        self,
        population: Population,
        step_size: float | Tensor,
        target_acceptance: float,
        temperature: float | Tensor,
        seed: int,
    ) -> None:
        if not 0 < target_acceptance < 1:
            raise InputError(f"target_acceptance must be above 0 and below 1, not {target_acceptance}")
        particles = self._particles = population.particles
        self._step_size = population.carry(per_particle("step_size", step_size, particles, may_be_zero=False))
        self._temperature = per_particle("temperature", temperature, particles, may_be_zero=False)
        self._target_acceptance = target_acceptance
        self._generator = seeded_generator(seed, "metropolis", particles.device)

    def _note(self, error: str) -> None:
        self.last_error = error


class _MetropolisKernel(TunedKernel):
    _saved: ClassVar[Keys] = {"scale": "_scale", "typical_step": "_typical_step", "widest": "_widest"}

    def __init__(
        self,
        population: Population,
        step_size: float | Tensor,
        target_acceptance: float,
        temperature: float | Tensor,
        seed: int,
    ) -> None:
        super().__init__(population, step_size, target_acceptance, temperature, seed)
        particles = self._particles
        self._scale = torch.ones_like(particles[0])
        self._totals, self._counted = particles.new_zeros(len(Outcome._fields), len(particles)), 0
        self._energy = particles.new_full((len(particles),), math.nan, dtype=torch.float64)
        self._typical_step, self._widest = float(self._step_size.median()), 1.0

    def statistics(self) -> dict[str, Tensor]:
        """The mean acceptance and kinetic temperature, the number of divergences, the step size and the energy."""
        (acceptance, divergences, kinetic), steps = self._totals, self._counted
        self._totals, self._counted = torch.zeros_like(self._totals), 0
        return {
            "acceptance_rate": acceptance / steps,
            "divergences": divergences.long(),
            "kinetic_temperature": kinetic / steps,
            "step_size": self._step_size.clone(),
            "energy": self._energy,
        }

    @abstractmethod
    def _leapfrog_steps(self) -> int: ...

    def transitions(self, target: Target, warm_up: int) -> Iterator[None]:
        dynamics = Hamiltonian(self._particles, target, self._temperature, self._generator, self._note)
        yield from self._tuning(dynamics, warm_up)
        while True:
            self._totals += torch.stack(self._transition(dynamics))
            self._counted, self._energy = self._counted + 1, dynamics.energy
            yield

    def _transition(self, dynamics: Hamiltonian) -> Outcome:
        return dynamics.transition(Metric(self._scale), self._step_size, self._leapfrog_steps())

    def _tuning(self, dynamics: Hamiltonian, steps: int) -> Iterator[None]:
        search, edges = self._new_search(), mass_windows(steps)
        spread: RunningSpread | None = None
        for taken in range(1, steps + 1):
            outcome = self._transition(dynamics)
            self._step_size.copy_(torch.from_numpy(search.update(outcome.acceptance.numpy(force=True))))
            if spread:
                spread.add(self._particles)
            if taken in edges:
                if spread:
                    previous, self._scale = self._scale, spread.scale(self._scale)
                    self._widest = spread.widest()
                    # The search starts again from a step that is too long rather than too short, which costs less.
                    growth = min(float((previous / self._scale).max()), 1e6)
                    self._step_size.copy_(torch.from_numpy(search.average * growth)).clamp_(max=1)
                    search = self._new_search()
                spread = RunningSpread(self._particles)
            if taken == steps:
                self._step_size.copy_(torch.from_numpy(search.average))
                self.statistics()
            self._typical_step = float(torch.from_numpy(search.average).median())
            yield

    def _new_search(self) -> DualAveraging:
        return DualAveraging(self._step_size.double().numpy(force=True), self._target_acceptance)


class MALA(_MetropolisKernel):
    """The Metropolis-adjusted Langevin algorithm (Roberts and Tweedie, 1996). It targets p^(1/T) exactly, by proposing

        θ′ = θ + ε² M⁻¹ ∇log p(θ) / 2T + ε M^-½ ξ,    ξ ~ N(0, I)

    `warm_up` tunes ε and M as for `HMC`, whose arguments these are.
    """

    def __init__(
        self,
        population: Population,
        step_size: float | Tensor = 0.1,
        *,
        target_acceptance: float = 0.574,
        temperature: float | Tensor = 1.0,
        seed: int = 0,
    ) -> None:
        super().__init__(population, step_size, target_acceptance, temperature, seed)

    def _leapfrog_steps(self) -> int:
        return 1


class HMC(_MetropolisKernel):
    """Hamiltonian Monte Carlo (Neal, 2011): leapfrog steps of size ε from a fresh momentum, then a Metropolis step.

    It targets p^(1/T) exactly. `warm_up` tunes each chain's ε by dual averaging, and sets the diagonal mass M to the
    inverse of the variance within the chains. A trajectory whose energy rises by over 1,000 counts as a divergence.

    Args:
        population: what to move.
        step_size: ε before any warm-up, a number or `[K]`.
        trajectory_length: the mean of ε times the number of steps, in sds of the widest direction that the warm-up
            found. The number is drawn uniformly, since a fixed one can bring a coordinate back to where it began.
        max_leapfrog_steps: the bound on that number.
        target_acceptance: what the warm-up aims for. A higher one gives smaller steps and fewer divergences.
        temperature: T, a number or `[K]`.
        seed: fixes the noise.
    """

    _saved: ClassVar[Keys] = {"lengths": "_lengths"}

    def __init__(
        self,
        population: Population,
        step_size: float | Tensor = 0.1,
        *,
        trajectory_length: float = 2.0,
        max_leapfrog_steps: int = 256,
        target_acceptance: float = 0.8,
        temperature: float | Tensor = 1.0,
        seed: int = 0,
    ) -> None:
        check_positive("trajectory_length", trajectory_length)
        check_positive("max_leapfrog_steps", max_leapfrog_steps)
        super().__init__(population, step_size, target_acceptance, temperature, seed)
        self._length, self._max_steps = trajectory_length, max_leapfrog_steps
        self._lengths = np.random.default_rng(seed)

    def _leapfrog_steps(self) -> int:
        most = min(2 * self._length * self._widest / self._typical_step, self._max_steps)
        return int(self._lengths.integers(math.ceil(most))) + 1

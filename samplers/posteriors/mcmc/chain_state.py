"""Markov chains that can be run on from where they stand."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from ....support.errors import DivergenceError, InputError
from ....support.progress import QUIET_SECONDS, counted_progress
from ....support.state import State
from ...factors import FunctionFactor, Product
from ...kernels.base import not_finite
from ...kernels.exact.metropolis import TunedKernel
from ...named import NamedParameters
from ...networks.module_target import ModuleTarget
from ...population import Population
from ...target import Target
from ..start_checks import check_chain_start, check_same_density
from .methods import KERNELS
from .spread import spread_out, stranded

_STEPS_BETWEEN_CHECKS = 100
# Tracing a model costs as much as a hundred or so of its gradients.
_STEPS_WORTH_COMPILING = 100


@dataclass(frozen=True)
class ChainCode:
    """The code that chains run on, which no file holds."""

    target: Target
    parameters: NamedParameters | None = None
    schedule: Callable[[int], float] | None = None
    compile: bool = True

    @classmethod
    def of(
        cls,
        density: Target | Callable[..., Tensor],
        parameters: NamedParameters | None,
        options: dict[str, Any],
        compile: bool,
    ) -> Self:
        """`options` are the kernel's."""
        schedule, temperatures = options.get("schedule"), torch.as_tensor(options.get("temperature", 1.0)).flatten()
        if parameters and parameters.transforms and (temperatures != temperatures[0]).any():
            raise InputError("with constraints, all chains must have one temperature")
        if isinstance(density, Target):
            if parameters:
                raise InputError("named parameters go with a log density function: a Target takes a tensor [K, P]")
            return cls(density, None, schedule, compile)
        function = parameters.with_jacobian(density, float(temperatures[0])) if parameters else density
        return cls(Product(FunctionFactor(function, "the log density"), []), parameters, schedule, compile)


class Stretch(NamedTuple):
    """Draws `[chains, draws, P]`, and the kernel's statistics `[chains, draws]` for the steps that led to each."""

    draws: Tensor
    statistics: dict[str, Tensor]

    def followed_by(self, later: "Stretch") -> "Stretch":
        joined = {name: torch.cat([values, later.statistics[name]], 1) for name, values in self.statistics.items()}
        return Stretch(torch.cat([self.draws.to(later.draws), later.draws], 1), joined)

    def halved(self) -> "Stretch":
        """Every second draw. Counts add up, and the others' means are kept, but an energy belongs to its draw."""
        statistics = {}
        for name, values in self.statistics.items():
            pairs = values.view(len(values), -1, 2)
            pooled = pairs.mean(-1) if values.is_floating_point() else pairs.sum(-1)
            statistics[name] = pairs[..., 1] if name == "energy" else pooled
        return Stretch(self.draws[:, 1::2].contiguous(), statistics)


@dataclass(frozen=True)
class ChainState:
    """Where chains stand after `steps`, and what their kernel has tuned. It holds only numbers and text."""

    method: str
    options: dict[str, Any]
    scheduled: bool
    seed: int
    thin: int
    positions: Tensor
    steps: int = 0
    kernel: State = field(default_factory=dict)
    log_density: Tensor | None = None
    last_error: str | None = None

    def run(
        self, code: ChainCode, draws: int, burn_in: int, progress: bool, spread: bool = False
    ) -> tuple[Stretch, Self]:
        """With `spread`, chains start apart. If that strands some, the burn-in is run again with those put back."""
        target, particles, seed = code.target, self.positions.clone(), self.seed + self.steps
        if self.scheduled != (code.schedule is not None):
            raise InputError(f"these chains ran with {'a' if self.scheduled else 'no'} schedule: give the same again")
        if isinstance(target, ModuleTarget):
            target = target.reseeded(seed)
            target.data_factor.model.check_particles(particles)
        options = self.options | ({"schedule": code.schedule} if self.scheduled else {})
        kernel = KERNELS[self.method](Population(particles), seed=seed, **options)
        check_chain_start(target, particles)
        if self.steps:
            kernel.restore_state(self.kernel)
        temperatures = torch.as_tensor(options.get("temperature", 1.0))
        if spread and burn_in and temperatures.all():
            spread_out(particles, target, float(temperatures.min()), seed)
        starts, moved = particles.clone(), (particles != self.positions).any(-1)
        lost = torch.zeros_like(moved)
        if self.log_density is not None:
            check_same_density(target.log_density(particles), self.log_density)

        kept, statistics = particles.new_empty(len(particles), draws, particles.shape[1]), defaultdict(list)
        steps, sees_bounds = burn_in + draws * self.thin, isinstance(kernel, TunedKernel)
        # Counting the earlier steps, a run that goes on rounds as it did before.
        worth = code.compile and self.steps + steps >= _STEPS_WORTH_COMPILING
        fast = target.compiled(after=0) if worth and isinstance(target, Product) else target
        with counted_progress("step", steps, progress, delay=QUIET_SECONDS) as show:
            for step, _ in zip(range(1, steps + 1), kernel.transitions(fast, burn_in), strict=False):
                done, leftover = divmod(step - burn_in, self.thin)
                if done > 0 and not leftover:
                    kept[:, done - 1] = particles
                    if not (sees_bounds or isinstance(target, ModuleTarget)):
                        _check_in_bounds(fast, particles, self.method)
                    for name, values in kernel.statistics().items():
                        statistics[name].append(values)
                if (step % _STEPS_BETWEEN_CHECKS == 0 or step == steps) and not_finite(particles).any():
                    raise DivergenceError(f"a chain has diverged by step {step}: lower step_size")
                show(step, "burn-in" if step <= burn_in else "sampling")
                if step == burn_in and moved.any():
                    lost = stranded(particles, moved, target, float(temperatures.max()))
                    if lost.any():
                        break
        if isinstance(fast, Product) and fast is not target and fast.is_stale():  # the model changed under its trace
            return self.run(replace(code, compile=False), draws, burn_in, progress, spread)
        if lost.any():
            starts[lost] = self.positions[lost]
            return replace(self, positions=starts).run(code, draws, burn_in, progress)

        repeatable = target.exact or isinstance(target, ModuleTarget)
        if code.parameters:
            kept = code.parameters.flat_values(kept.flatten(0, 1)).view(len(kept), draws, -1)
        return Stretch(kept, {name: torch.stack(values, 1).cpu() for name, values in statistics.items()}), replace(
            self,
            positions=particles,
            steps=self.steps + steps,
            kernel=kernel.capture_state(),
            log_density=target.log_density(particles).detach().cpu() if repeatable else None,
            last_error=kernel.last_error or self.last_error,
        )


def _check_in_bounds(target: Target, particles: Tensor, method: str) -> None:
    # An overflow also gives -inf, and is named as a divergence.
    if (target.log_density(particles).isneginf() & particles.square().sum(-1).isfinite()).any():
        raise DivergenceError(
            f"a chain has reached a log density of -inf: lower step_size, or if that is a bound, which {method} "
            "cannot see, give it in constraints, or sample the parameter's logarithm or logit"
        )

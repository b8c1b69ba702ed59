"""A population that starts at the prior, and absorbs likelihoods."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from ....support.errors import InputError, warn
from ....support.progress import QUIET_SECONDS, counted_progress
from ....support.state import Keys, Stateful
from ...factors import Factor, FunctionFactor, Product, factors_of
from ...kernels.base import Kernel
from ...kernels.exact.guard import failing_rows
from ...kernels.exact.particle_hmc import ParticleHMC
from ...networks.module_target import ModuleTarget
from ...population import DivergenceWarning, Population
from ...target import Target
from ...tempering import temper
from ..posterior import Posterior
from ..start_checks import check_count, check_factors
from .families import TracedPopulation
from .start import PriorSource, Start, check_possible

_DEFAULT_KERNEL_STEPS = 10
_MOST_FAILING = 0.1
# Tracing a model costs about as much as this many of its gradients.
_CALLS_BEFORE_COMPILING = 100


@dataclass(frozen=True)
class _LikelihoodPath:
    """prior · old · new^λ."""

    prior: Factor
    old: Sequence[Factor]
    new: Sequence[Factor]
    on_stage: Callable[[float], None]

    def target(self, position: float) -> Target:
        self.on_stage(position)
        return Product(self.prior, [(1.0, old) for old in self.old] + [(position, new) for new in self.new])

    def log_ratio(self, particles: Tensor, position: float) -> Callable[[float], Tensor]:
        log_likelihood = Product(self.prior, [(1.0, new) for new in self.new]).log_likelihood(particles).cpu()
        return lambda step: step * log_likelihood


class SMCRun(Stateful):
    _saved: ClassVar[Keys] = {
        "population": "population",
        "kernel": "_kernel",
        "log_evidence": "_log_evidence",
        "variance": "_variance",
    }

    def __init__(
        self,
        source: PriorSource,
        start: Start,
        *,
        seed: int = 0,
        ess_target: float = 0.95,
        resample_below: float = 0.7,
        resampling: str = "systematic",
        max_stages: int = 1000,
        kernel: Callable[[Population], Kernel] | None = None,
        steps: int | None = None,
        progress: bool = True,
        compile: bool = True,
    ) -> None:
        if isinstance(source, Target) and not (source.exact or isinstance(source, Product)):
            raise InputError("SMC's weights need the exact likelihood, and this target's is a minibatch estimate")
        if steps is not None:
            check_count("steps", steps, 1)
        self.population, self.parameters = (
            TracedPopulation(start.particles, seed=seed, resampling=resampling),
            start.parameters,
        )
        self._target, self._drew_its_own = None, isinstance(source, Mapping | ModuleTarget)
        if isinstance(source, ModuleTarget):
            source = self._target = source.reseeded(seed)
            source.data_factor.model.check_particles(start.particles)
        self.prior, self.own_likelihoods = (
            factors_of(source) if isinstance(source, Target) else (start.prior(source), [])
        )
        check_possible(self.prior, start.particles)
        self._kernel: Any = kernel(self.population) if kernel else ParticleHMC(self.population, seed)
        self._steps = steps or (_DEFAULT_KERNEL_STEPS if kernel else None)
        self._tempering: Any = {"ess_target": ess_target, "resample_below": resample_below, "max_stages": max_stages}
        self._progress, self._log_evidence, self._variance, self._compile = progress, 0.0, 0.0, compile

    def likelihood(self, function: Callable[..., Tensor], *batch: Tensor) -> Factor:
        named = self.parameters
        return FunctionFactor(lambda free: function(named.values(free) if named else free, *batch), "log_likelihood")

    def absorb(self, old: Sequence[Factor], new: Sequence[Factor]) -> dict[str, Tensor]:
        """Returns the statistics of each stage."""
        population, moves, variances = self.population, [], []
        population.variance = self._variance

        def move(target: Target) -> Tensor:
            diverged: Tensor = self._kernel.move(target, self._steps)
            moves.append(self._kernel.statistics())
            variances.append(population.variance)
            return diverged

        with counted_progress("stage", None, self._progress, delay=QUIET_SECONDS) as show:
            factors = self._compiled(self.prior), [*map(self._compiled, old)], [*map(self._compiled, new)]
            path = _LikelihoodPath(*factors, lambda power: show(len(moves), f"power {power:.2g}"))
            with population.unchanged_on_error():
                log_kept = self._drop_failing(new) if self._drew_its_own else 0.0
                if not check_factors(new, population.particles).any():
                    raise InputError("log_likelihood is -inf at every particle: use more particles, or a wider prior")
                report = temper(population, path, move, **self._tempering)
                if self.parameters and not report.stages[-1].resampled:
                    # Draws by name come without their weights, so those must be equal.
                    population.resample()
                    population.discard(move(path.target(1.0)))
                    moves.pop()
        self._log_evidence += log_kept + report.log_evidence
        self._variance = population.variance
        if error := getattr(self._kernel, "last_error", None):
            warn(
                DivergenceWarning, f"the posterior reaches points where the model raises, and leaves them out: {error}"
            )
        statistics = {
            "power": torch.tensor([stage.position for stage in report.stages], dtype=torch.float64),
            "weight_ess": torch.tensor([stage.ess for stage in report.stages]),
            "log_evidence_error": torch.tensor(variances[: len(moves)], dtype=torch.float64).clamp(min=0).sqrt(),
        }
        for name, pooled in ("acceptance_rate", torch.mean), ("divergences", torch.sum):
            if name in moves[0]:
                statistics[name] = pooled(torch.stack([each[name] for each in moves]), -1).cpu()
        return statistics

    def _compiled(self, factor: Factor) -> Factor:
        """Anew for each `absorb`, since the user may change what a function reads in between."""
        return factor.compiled(_CALLS_BEFORE_COMPILING) if self._compile else factor

    def _drop_failing(self, new: Sequence[Factor]) -> float:
        """A few wild draws may make the model raise, as proposals do. Returns the log of the others' weight."""
        particles, failures = self.population.particles, []
        for failure in failing_rows(lambda rows: [each.log_density(particles[rows]) for each in new], len(particles)):
            failures.append(failure)
            if len(failures) > _MOST_FAILING * len(particles):
                raise failure[1]
        if not failures:
            return 0.0
        failed = torch.zeros(len(particles), dtype=torch.bool)
        failed[[row for row, _ in failures]] = True
        particles[failed] = particles[~failed][0]
        warn(
            DivergenceWarning,
            f"{len(failures)} of {len(particles)} particles make the model raise, and get no weight: {failures[0][1]}",
        )
        return self.population.reweight(torch.where(failed, -math.inf, 0.0))

    def posterior(self, statistics: dict[str, Tensor], *, on_own_data: bool = True) -> Posterior:
        particles, named, target = self.population.particles, self.parameters, self._target
        return Posterior(
            named.flat_values(particles) if named else particles.clone(),
            self.population.weights.to(particles),
            log_evidence=self._log_evidence,
            statistics=statistics,
            _model=target.data_factor.model if target else None,
            _shapes=named.shapes if named else None,
            _target=target if on_own_data else None,
        )

"""Sequential Monte Carlo from the prior to the posterior, for all the data at once or batch by batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypedDict, Unpack

import torch
from torch import Tensor

from ...support.errors import InputError
from ...support.progress import QUIET_SECONDS, counted_progress
from ..factors import Factor, FunctionFactor, LogDensity, Product, factors_of
from ..kernels.base import Kernel
from ..kernels.exact.particle_hmc import ParticleHMC
from ..networks.examples import Batch, as_batch
from ..networks.model import Model
from ..networks.module_target import ModuleTarget
from ..population import Population
from ..target import Target
from ..tempering import temper
from .posterior import Posterior
from .start_checks import check_count, check_factors, check_options, check_size, own_copy

_DEFAULT_PARTICLES = 1000
_DEFAULT_KERNEL_STEPS = 10
# The moves keep this many tensors of the particles' size.
_WORKING_COPIES = 8


class SMCOptions(TypedDict, total=False):
    """The keyword arguments of `smc` and `OnlineSMC`."""

    seed: int
    ess_target: float
    resample_below: float
    resampling: str
    max_stages: int
    kernel: Callable[[Population], Kernel] | None
    steps: int | None
    progress: bool


def smc(
    log_prior: LogDensity | Target,
    log_likelihood: LogDensity | None = None,
    particles: Tensor | int | None = None,
    **options: Unpack[SMCOptions],
) -> Posterior:
    """Temper the likelihood from power 0 to 1 (Del Moral, Doucet and Jasra, 2006), and estimate the log evidence.

    Call it as `smc(log_prior, log_likelihood, particles)` or `smc(target, particles=...)`. It raises
    `StageLimitError` rather than stop short of power 1.

    Args:
        log_prior: `[K, P] -> [K]`, up to a constant; or a `Target` in place of both functions.
        log_likelihood: `[K, P] -> [K]`, summed over the data. The evidence includes whatever constants it does.
        particles: `[K, P]`, drawn from the prior. For a `ModuleTarget`, their number will do (default 1,000).

    Keyword Args:
        seed: fixes all randomness but that of a `kernel` of yours (default 0).
        ess_target: each stage goes as far as keeps this share of the ESS (default 0.95).
        resample_below: resample when the ESS is below this share of K (default 0.7).
        resampling: "systematic" (the default), "stratified" or "multinomial".
        max_stages: the bound on stages (default 1,000).
        kernel: a function from the `Population` to a kernel. The default is HMC, tuned from the particles.
        steps: the kernel's steps in each stage. By default HMC chooses them, and another kernel takes 10.
        progress: show progress on standard error, once the run has lasted a few seconds (default True).
    """
    check_options("smc", options, SMCOptions.__annotations__)
    run = _Run(log_prior, log_likelihood, particles, **options)
    return run.absorb([], run.own_likelihoods if log_likelihood is None else [_named(log_likelihood)])


class OnlineSMC:
    """Data tempering (Chopin, 2002): a posterior that takes new batches of independent examples as they arrive.

    Call it as `OnlineSMC(log_prior, log_likelihood, particles)`, where `log_likelihood(particles, *batch)` gives
    `[K]` for a batch of any length, and start from the prior. Or call `OnlineSMC(module_target, particles=...)`, and
    start from the posterior on the target's data. The other arguments are those of `smc`. `posterior` is the latest.
    """

    def __init__(
        self,
        log_prior: LogDensity | ModuleTarget,
        log_likelihood: Callable[..., Tensor] | None = None,
        particles: Tensor | int | None = None,
        **options: Unpack[SMCOptions],
    ) -> None:
        if isinstance(log_prior, Target) and not isinstance(log_prior, ModuleTarget):
            raise InputError("OnlineSMC needs a ModuleTarget, or log_prior and log_likelihood as functions")
        check_options("OnlineSMC", options, SMCOptions.__annotations__)
        self._run = _Run(log_prior, log_likelihood, particles, **options)
        self._source = log_likelihood or log_prior
        self._batches: Batch = ()
        self._earlier: list[Factor] = []
        first = self._run.own_likelihoods
        self.posterior = self._run.absorb([], first) if first else self._run.posterior({})

    def update(self, *batch: Any) -> Posterior:
        """Temper in a batch, whose tensors have a row for each example. If that fails, the posterior stays as it was.

        The moves use all the data so far. `log_evidence` is that of all the data too.
        """
        new = tuple(part.clone() for part in as_batch(batch, self.posterior.particles))  # a stream may reuse its buffer
        shapes, known = ([list(part.shape[1:]) for part in tensors] for tensors in (new, self._batches or new))
        if shapes != known:
            raise InputError(f"this batch's examples have shapes {shapes}, but the earlier ones had {known}")
        everything = tuple(map(torch.cat, zip(self._batches, new, strict=True))) if self._batches else new
        self.posterior = self._run.absorb([*self._run.own_likelihoods, *self._earlier], [self._factor(new)])
        self._batches, self._earlier = everything, [self._factor(everything)]
        return self.posterior

    def _factor(self, batch: Batch) -> Factor:
        source: Any = self._source
        if isinstance(source, ModuleTarget):
            return source.data_factor.of_further(batch)
        return _named(lambda particles: source(particles, *batch))


def _named(log_likelihood: LogDensity) -> Factor:
    return FunctionFactor(log_likelihood, "log_likelihood")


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


class _Run:
    """A population that starts at the prior, and absorbs likelihoods."""

    def __init__(
        self,
        source: LogDensity | Target,
        log_likelihood: Callable[..., Tensor] | None,
        particles: Tensor | int | None,
        *,
        seed: int = 0,
        ess_target: float = 0.95,
        resample_below: float = 0.7,
        resampling: str = "systematic",
        max_stages: int = 1000,
        kernel: Callable[[Population], Kernel] | None = None,
        steps: int | None = None,
        progress: bool = True,
    ) -> None:
        if not (log_likelihood is None if isinstance(source, Target) else callable(log_likelihood)):
            raise InputError("give log_prior, log_likelihood and particles, or a target and particles=...")
        if isinstance(source, Target) and not (source.exact or isinstance(source, Product)):
            raise InputError("SMC's weights need the exact likelihood, and this target's is a minibatch estimate")
        if steps is not None:
            check_count("steps", steps, 1)
        self._model: Model | None = None
        if isinstance(source, ModuleTarget):
            source, self._model = source.reseeded(seed), source.data_factor.model
        self._population = Population(_prior_draws(source, particles, seed), seed=seed, resampling=resampling)
        if self._model:
            self._model.check_particles(self._population.particles)
        parts = factors_of(source) if isinstance(source, Target) else (FunctionFactor(source, "log_prior"), [])
        self._prior, self.own_likelihoods = parts
        _check_drawn_from(self._prior, self._population.particles)
        self._kernel: Any = kernel(self._population) if kernel else ParticleHMC(self._population, seed)
        self._steps = steps or (_DEFAULT_KERNEL_STEPS if kernel else None)
        self._tempering: Any = {"ess_target": ess_target, "resample_below": resample_below, "max_stages": max_stages}
        self._progress, self._log_evidence = progress, 0.0

    def absorb(self, old: Sequence[Factor], new: Sequence[Factor]) -> Posterior:
        population, acceptances = self._population, []
        if not check_factors(new, population.particles).any():
            raise InputError("log_likelihood is -inf at every particle: use more particles, or a wider prior")

        def move(target: Target) -> Tensor:
            diverged: Tensor = self._kernel.move(target, self._steps)
            acceptances.append(self._kernel.statistics().get("acceptance_rate"))
            return diverged

        with counted_progress("stage", None, self._progress, delay=QUIET_SECONDS) as show:
            path = _LikelihoodPath(self._prior, old, new, lambda power: show(len(acceptances), f"power {power:.2g}"))
            with population.unchanged_on_error():
                report = temper(population, path, move, **self._tempering)
        self._log_evidence += report.log_evidence
        statistics = {
            "power": torch.tensor([stage.position for stage in report.stages], dtype=torch.float64),
            "weight_ess": torch.tensor([stage.ess for stage in report.stages]),
        }
        if acceptances[0] is not None:
            statistics["acceptance_rate"] = torch.stack(acceptances).mean(-1).cpu()
        return self.posterior(statistics)

    def posterior(self, statistics: dict[str, Tensor]) -> Posterior:
        particles, weights = self._population.particles, self._population.weights
        return Posterior(particles.clone(), weights.to(particles), None, self._log_evidence, statistics, self._model)


def _prior_draws(source: LogDensity | Target, particles: Tensor | int | None, seed: int) -> Tensor:
    if particles is not None and not isinstance(particles, Integral):
        return own_copy(torch.as_tensor(particles))
    if not isinstance(source, ModuleTarget):
        raise InputError("particles must be a tensor [K, P], drawn from the prior")
    count = _DEFAULT_PARTICLES if particles is None else int(particles)
    check_count("particles", count, 2)
    check_size("SMC", _WORKING_COPIES * count * source.size, "use fewer particles, or sample fewer parameters")
    return source.prior_draws(count, seed=seed)


def _check_drawn_from(prior: Factor, particles: Tensor) -> None:
    if not check_factors([prior], particles).all():
        raise InputError("log_prior is -inf at some of the particles: SMC must start from draws of the prior")
    if (particles == particles[0]).all():
        raise InputError("the particles are all the same: SMC must start from many draws of the prior")

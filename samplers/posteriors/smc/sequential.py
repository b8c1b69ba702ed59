"""Sequential Monte Carlo from the prior to the posterior, for all the data at once or batch by batch."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

import torch
from torch import Tensor

from ....support.errors import InputError
from ....support.files import unused_path
from ....support.tensor_file import FileFormat
from ...factors import Factor, Product
from ...kernels.base import Kernel
from ...named import Constraints
from ...networks.data.examples import Batch, as_batch
from ...networks.module import TRIAL_ERRORS
from ...networks.module_target import ModuleTarget
from ...population import Population
from ...target import Target
from ..posterior import Posterior
from ..posterior_file import as_arrays, as_tensors
from ..start_checks import check_options, check_same_density
from .migrations import from_format_1, on_stated_supports
from .run import SMCRun
from .start import Particles, PriorSource, Start, is_given, named_parameters, start_of, warn_unless_drawn_from

_ONLINE_FORMAT = FileFormat("saved OnlineSMC", "ensembayes_online_smc_version", 2, (from_format_1,))
_CHECKED_PARTICLES = 8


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
    compile: bool


def smc(
    log_prior: PriorSource,
    log_likelihood: Callable[..., Tensor] | None = None,
    particles: Particles = None,
    *,
    constraints: Constraints | None = None,
    **options: Unpack[SMCOptions],
) -> Posterior:
    """Temper the likelihood from power 0 to 1 (Del Moral, Doucet and Jasra, 2006), and estimate the log evidence.

    Call it as `smc(priors, log_likelihood)`, `smc(log_prior, log_likelihood, particles)` or `smc(target)`. It raises
    `StageLimitError` rather than stop short of power 1, and warns of particles that are clearly not the prior's,
    which takes about 40 particles or more. Up to a tenth of those that it draws itself may make the model raise: they
    get no weight, with a warning. In a dict of priors, a `VonMises` angle lies between -π and π, and tails that a float
    cannot hold keep their probability, while the likelihood gets the nearest number that it can.

    Args:
        log_prior: a dict from names to independent torch distributions; a function `[K, P] -> [K]`, up to a constant;
            or a `Target` in place of both functions.
        log_likelihood: `[K, P] -> [K]`, summed over the data. The evidence includes whatever constants it does. Where
            parameters have names, functions take a dict of tensors `[K, ...]`.
        particles: draws of the prior, as `[K, P]` or as a dict of `[K, ...]`. For a dict of priors or a
            `ModuleTarget`, their number (default 1,000).
        constraints: for a dict of particles, as in `sample`.

    Keyword Args:
        seed: fixes all randomness but that of a `kernel` of yours (default 0).
        ess_target: each stage goes as far as keeps this share of the ESS (default 0.95).
        resample_below: resample when the ESS is below this share of K (default 0.7).
        resampling: "systematic" (the default), "stratified" or "multinomial".
        max_stages: the bound on stages (default 1,000).
        kernel: a function from the `Population` to a kernel. The default is HMC, tuned from the particles.
        steps: the kernel's steps in each stage. By default HMC chooses them, and another kernel takes 10.
        progress: show progress on standard error, once the run has lasted a few seconds (default True).
        compile: on a CPU, replay a trace of the model after its first 100 calls, as `sample` does (default True).
    """
    check_options("smc", options, SMCOptions.__annotations__)
    run = _started(log_prior, log_likelihood, particles, constraints, options)
    likelihoods = run.own_likelihoods if log_likelihood is None else [run.likelihood(log_likelihood)]
    return run.posterior(run.absorb([], likelihoods))


class OnlineSMC:
    """Data tempering (Chopin, 2002): a posterior that takes new batches of independent examples as they arrive.

    Call it as `OnlineSMC(log_prior, log_likelihood, particles)`, where `log_likelihood(particles, *batch)` gives
    `[K]` for a batch of any length, and start from the prior. Or call `OnlineSMC(module_target, particles=...)`, and
    start from the posterior on the target's data. The other arguments are those of `smc`. `posterior` is the latest.
    """

    _stated_supports = False

    def __init__(
        self,
        log_prior: PriorSource,
        log_likelihood: Callable[..., Tensor] | None = None,
        particles: Particles = None,
        *,
        constraints: Constraints | None = None,
        **options: Unpack[SMCOptions],
    ) -> None:
        if isinstance(log_prior, Target) and not isinstance(log_prior, ModuleTarget):
            raise InputError("OnlineSMC needs a ModuleTarget, or log_prior and log_likelihood as functions")
        check_options("OnlineSMC", options, SMCOptions.__annotations__)
        run = _started(log_prior, log_likelihood, particles, constraints, options)
        self._take(run, log_likelihood or log_prior, options, ())
        self.posterior = run.posterior(run.absorb([], run.own_likelihoods) if run.own_likelihoods else {})

    def update(self, *batch: Any) -> Posterior:
        """Temper in a batch, whose tensors have a row for each example. If that fails, the posterior stays as it was.

        The moves use all the data so far. `log_evidence` is that of all the data too.
        """
        if of_module := isinstance(self._source, ModuleTarget):
            self._source.data_factor.check_names(batch)
        new = tuple(part.clone() for part in as_batch(batch, self.posterior.particles))  # a stream may reuse its buffer
        shapes = _shapes_of(new)
        known = shapes if shapes in self._groups else next(iter(self._groups), shapes)
        unlike = f"this batch's examples have shapes {list(map(list, shapes))}, but the earlier ones had "
        unlike += str(list(map(list, known)))
        # A module may take other lengths, as it does a tokenizer's batches.
        if shapes != known and not (of_module and list(map(len, shapes)) == list(map(len, known))):
            raise InputError(unlike)
        try:
            group = new, (factor := self._factor(new))
        except TRIAL_ERRORS as error:
            if shapes == known:
                raise
            raise InputError(f"{unlike}, and the model fails on it: {error}") from error
        if shapes in self._groups:
            joined = tuple(map(torch.cat, zip(self._groups[shapes][0], new, strict=True)))
            group = joined, self._factor(joined)
        statistics = self._run.absorb(self._absorbed, [factor])
        self._groups[shapes] = group
        self.posterior = self._run.posterior(statistics, on_own_data=False)
        return self.posterior

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the particles, the moves' tuning and all batches so far to one safetensors file, atomically."""
        options: dict[str, Any] = dict(self._options)
        tree = {
            "run": self._run.capture_state(),
            "own_kernel": options.pop("kernel", None) is not None,
            "options": options,
            "stated_supports": self._stated_supports,
            "shapes": self._run.parameters and self._run.parameters.shapes,
            "batches": dict(enumerate(part for batch, _ in self._groups.values() for part in batch)),
            "groups": len(self._groups),
            "statistics": self.posterior.statistics,
            "log_density": self._first_densities(),
        }
        _ONLINE_FORMAT.write(unused_path(path, overwrite), as_arrays(tree))

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        log_prior: PriorSource,
        log_likelihood: Callable[..., Tensor] | None = None,
        *,
        constraints: Constraints | None = None,
        kernel: Callable[[Population], Kernel] | None = None,
        device: torch.device | str = "cpu",
    ) -> Self:
        """Go on from `save`, as if without a break. A file holds no code, so give the model and any `kernel` again.

        `device` is where the model is. One that gives the particles other densities is refused.
        """
        stored = _ONLINE_FORMAT.read(Path(path).expanduser())
        _check_parts(log_prior, log_likelihood)
        if stored["own_kernel"] != (kernel is not None):
            raise InputError(f"{path} was moved by {'the default' if kernel else 'your own'} kernel: give the same")
        if stored["stated_supports"] and isinstance(log_prior, Mapping):
            log_prior, constraints = on_stated_supports(log_prior)
        state, tree = stored.pop("run"), as_tensors(stored)
        shapes = {name: tuple(shape) for name, shape in (tree["shapes"] or {}).items()}
        parameters = named_parameters(log_prior, shapes, constraints) if shapes else None
        start = Start(torch.from_numpy(state["population"]["particles"]).to(device), parameters)
        options, online = tree["options"] | {"kernel": kernel}, cls.__new__(cls)
        run, parts = SMCRun(log_prior, start, **options), tuple(part.to(device) for part in tree["batches"].values())
        width = len(parts) // tree["groups"] if parts else 1
        batches = [parts[first : first + width] for first in range(0, len(parts), width)]
        run.restore_state(state)
        online._stated_supports = stored["stated_supports"]  # noqa: SLF001
        cls._take(online, run, log_likelihood or log_prior, options, batches)
        check_same_density(cls._first_densities(online), tree["log_density"])
        online.posterior = run.posterior(tree["statistics"], on_own_data=not batches)
        return online

    def _take(self, run: SMCRun, source: Any, options: SMCOptions, batches: Sequence[Batch]) -> None:
        self._run, self._source, self._options = run, source, options
        # All examples of the same shapes are one batch.
        self._groups = {_shapes_of(batch): (batch, self._factor(batch)) for batch in batches}

    @property
    def _absorbed(self) -> list[Factor]:
        return [*self._run.own_likelihoods, *(factor for _, factor in self._groups.values())]

    def _factor(self, batch: Batch) -> Factor:
        if isinstance(self._source, ModuleTarget):
            return self._source.data_factor.of_further(batch)
        return self._run.likelihood(self._source, *batch)

    def _first_densities(self) -> Tensor:
        target = Product(self._run.prior, [(1.0, factor) for factor in self._absorbed])
        return target.log_density(self._run.population.particles[:_CHECKED_PARTICLES])


def _shapes_of(batch: Batch) -> tuple[torch.Size, ...]:
    return tuple(part.shape[1:] for part in batch)


def _check_parts(log_prior: PriorSource, log_likelihood: Callable[..., Tensor] | None) -> None:
    if not (log_likelihood is None if isinstance(log_prior, Target) else callable(log_likelihood)):
        raise InputError("give log_prior, log_likelihood and particles, or a target and particles=...")


def _started(
    log_prior: PriorSource,
    log_likelihood: Callable[..., Tensor] | None,
    particles: Particles,
    constraints: Constraints | None,
    options: SMCOptions,
) -> SMCRun:
    _check_parts(log_prior, log_likelihood)
    run = SMCRun(log_prior, start_of(log_prior, particles, constraints, options.get("seed", 0)), **options)
    if is_given(log_prior, particles):
        warn_unless_drawn_from(run.prior, run.population.particles)
    return run

"""The samplers, called with the command's settings, and what they report about themselves."""

import math
import warnings
from typing import Any

from torch import Tensor

from ...samplers import (
    DivergenceWarning,
    GaussianLikelihood,
    GaussianPrior,
    ModuleTarget,
    Population,
    Posterior,
    StageLimitError,
    SymplecticEuler,
    sample,
    smc,
)
from ...samplers.posteriors.start_checks import check_size
from ...support.devices import check_device
from ...support.errors import ConvergenceWarning, DivergenceError
from ..runner.convergence import is_converged
from .architecture import Architecture
from .settings import MCLMC, REFERENCE, REPEAT, ComparisonSettings, RegressSettings

ROWS_AT_ONCE = 1000
"""The most inputs in one prediction."""

_COPIES_OF_THE_PARTICLES = 8


def check_feasible(architecture: Architecture, settings: RegressSettings, methods: tuple[str, ...]) -> None:
    """The samplers would refuse the same sizes, but only once the run had claimed its folder."""
    check_device(settings.device)
    numbers = max(architecture.num_weights + 1, ROWS_AT_ONCE, getattr(settings, "train_size", 0))
    if (by_chains := {REFERENCE, REPEAT, MCLMC}) & set(methods):
        check_size("the chains' draws", settings.chains * settings.draws * numbers, "lower --draws or --hidden-sizes")
    if set(methods) - by_chains:
        count = _COPIES_OF_THE_PARTICLES * settings.particles * numbers
        check_size("the particles", count, "lower --particles or --hidden-sizes")


def posterior_target(
    architecture: Architecture,
    data: tuple[Tensor, Tensor],
    likelihood: GaussianLikelihood,
    settings: RegressSettings,
    batch_size: int | None = None,
) -> ModuleTarget:
    network = architecture.network(settings.device)
    return ModuleTarget(network, data, likelihood, GaussianPrior(settings.prior_sd), batch_size=batch_size)


def run_hmc(target: ModuleTarget, settings: RegressSettings, seed: int, progress: bool = False) -> Posterior:
    with warnings.catch_warnings():
        # The command reports both from `diagnostics`, with its own flags as the cure.
        warnings.simplefilter("ignore", DivergenceWarning)
        warnings.simplefilter("ignore", ConvergenceWarning)
        return sample(
            target,
            "prior",
            method="hmc",
            chains=settings.chains,
            draws=settings.draws,
            burn_in=settings.burn_in,
            trajectory_length=settings.trajectory_length,
            max_leapfrog_steps=settings.max_leapfrog_steps,
            target_acceptance=settings.target_acceptance,
            seed=seed,
            progress=progress,
        )


def run_smc(
    target: ModuleTarget, settings: RegressSettings, seed: int, progress: bool = False, **move: Any
) -> Posterior:
    tempering: Any = {"ess_target": settings.ess_target, "max_stages": settings.max_stages}
    try:
        return smc(target, particles=settings.particles, seed=seed, progress=progress, **tempering, **move)
    except StageLimitError as error:
        reached = f"tempering reached only {error.position:.3g} of 1 in {error.max_stages} stages"
        raise DivergenceError(f"{reached}: raise --max-stages or lower --ess-target") from None


def run_paper_smc(target: ModuleTarget, settings: ComparisonSettings, seed: int) -> Posterior:
    """The same tempering, with the paper's move: symplectic Euler at h = √(ℓ / n), and no Metropolis step."""

    def kernel(population: Population) -> SymplecticEuler:
        step_size = math.sqrt(settings.langevin_rate / settings.train_size)
        return SymplecticEuler(
            population, step_size, momentum_decay=settings.momentum_decay, cycle_length=settings.cycle_length, seed=seed
        )

    return run_smc(target, settings, seed, kernel=kernel, steps=settings.langevin_steps)


def diagnostics(posterior: Posterior, inputs: Tensor) -> dict[str, Any]:
    """Chains are judged by their predictions at `inputs`, since a network's weights have many equivalent modes."""
    if posterior.chains is None:
        return {"stages": len(posterior.statistics["power"]), "log_evidence": posterior.log_evidence}
    prediction = posterior.predict(inputs)
    r_hat, ess = float(prediction.r_hat().max()), float(prediction.ess().min())
    found = {
        # Chains that never moved have neither, and JSON has no NaN.
        "max_r_hat": r_hat if math.isfinite(r_hat) else None,
        "min_ess": ess if math.isfinite(ess) else None,
    }
    return found | {
        "converged": is_converged(found),
        "divergences": posterior.divergences,
        "acceptance": posterior.acceptance,
    }

"""Run Markov chains and collect their draws."""

import inspect
import math
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor

from ...support.errors import ConvergenceWarning, DivergenceError, InputError
from ...support.progress import QUIET_SECONDS, counted_progress
from ..factors import FunctionFactor, LogDensity, Product
from ..kernels.base import Kernel, not_finite
from ..kernels.exact.metropolis import HMC, MALA
from ..kernels.langevin import SymplecticEuler
from ..kernels.overdamped import PSGLDKernel, SGLDKernel
from ..networks.module_target import ModuleTarget
from ..networks.prediction import by_chain
from ..population import DivergenceWarning, Population
from ..target import Target
from .diagnostics import MIN_DRAWS, r_hat
from .posterior import Posterior
from .start_checks import check_chain_start, check_count, check_options, check_size, own_copy

_KERNELS: dict[str, Callable[..., Kernel]] = {
    "hmc": HMC,
    "mala": MALA,
    "sgld": SGLDKernel,
    "psgld": PSGLDKernel,
    "sghmc": SymplecticEuler,
}
_DEFAULT_CHAINS = 4
_METROPOLIS = ("hmc", "mala")
_STEPS_BETWEEN_CHECKS = 100
_R_HAT_LIMIT = 1.1
_WATCHED_QUANTITIES = 256


def sample(
    target: Target | LogDensity,
    start: Tensor | Literal["weights", "prior"] = "weights",
    *,
    method: str = "hmc",
    chains: int | None = None,
    draws: int = 500,
    burn_in: int = 500,
    thin: int = 1,
    seed: int = 0,
    progress: bool = True,
    **kernel_options: Any,
) -> Posterior:
    """Draw from a posterior by MCMC, with all chains in one population.

    Args:
        target: a `ModuleTarget`, any other `Target`, or a log density `[K, P] -> [K]`.
        start: `[chains, P]`, or `[P]` for all chains. A `ModuleTarget` can also start from its module's "weights",
            or from draws of the "prior".
        method: "hmc" (`HMC`), "mala" (`MALA`), "sgld" (`SGLDKernel`), "psgld" (`PSGLDKernel`) or "sghmc"
            (`SymplecticEuler`). The last three take minibatches, and need a `step_size`.
        chains: by default as many as `start` has, or else 4.
        draws: how many each chain keeps.
        burn_in: the steps before that, in which the kernel also tunes itself.
        thin: the steps from one kept draw to the next.
        seed: fixes the start, the minibatches and the noise.
        progress: show progress on standard error, once the run has lasted a few seconds.
        **kernel_options: for the method's kernel, such as `step_size`, `temperature` and `schedule`.
    """
    if method not in _KERNELS:
        raise InputError(f"method must be one of {', '.join(_KERNELS)}, not {method!r}; for SMC, call smc()")
    check_options(method, kernel_options, list(inspect.signature(_KERNELS[method]).parameters)[1:])
    if method not in _METROPOLIS and "step_size" not in kernel_options:
        raise InputError(f"{method} does not tune its step: give step_size")
    for name, value, least in ("draws", draws, 1), ("burn_in", burn_in, 0), ("thin", thin, 1):
        check_count(name, value, least)
    if not isinstance(target, Target):
        target = Product(FunctionFactor(target, "the log density"), [])
    population = Population(_starting_points(target, start, chains, draws, seed))
    particles, model = population.particles, None
    if isinstance(target, ModuleTarget):
        target, model = target.reseeded(seed), target.data_factor.model
        model.check_particles(particles)
    kernel = _KERNELS[method](population, seed=seed, **kernel_options)
    check_chain_start(target, particles)

    kept, statistics = particles.new_empty(len(particles), draws, particles.shape[1]), defaultdict(list)
    steps = burn_in + draws * thin
    with counted_progress("step", steps, progress, delay=QUIET_SECONDS) as show:
        for step, _ in zip(range(1, steps + 1), kernel.transitions(target, burn_in), strict=False):
            done, leftover = divmod(step - burn_in, thin)
            if done > 0 and not leftover:
                kept[:, done - 1] = particles
                if method not in _METROPOLIS and model is None:
                    _check_in_bounds(target, particles, method)
                for name, values in kernel.statistics().items():
                    statistics[name].append(values)
            if (step % _STEPS_BETWEEN_CHECKS == 0 or step == steps) and not_finite(particles).any():
                raise DivergenceError(f"a chain has diverged by step {step}: lower step_size")
            show(step, "burn-in" if step <= burn_in else "sampling")

    weights = particles.new_full((len(particles) * draws,), 1 / (len(particles) * draws))
    stacked = {name: torch.stack(values, 1).cpu() for name, values in statistics.items()}
    posterior = Posterior(kept.flatten(0, 1), weights, len(particles), None, stacked, model)
    if posterior.divergences:
        message = (
            f"{posterior.divergences} of {len(particles) * draws * thin} trajectories diverged or left the support, "
            "so the draws may miss part of the posterior: raise target_acceptance"
        )
        warnings.warn(message, DivergenceWarning, stacklevel=2)
    if draws >= MIN_DRAWS and (worst := _worst_r_hat(posterior, target)) > _R_HAT_LIMIT:
        message = f"the chains have not mixed (R-hat {worst:.2f}): run them for longer, or use smc for separate modes"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return posterior


def _check_in_bounds(target: Target, particles: Tensor, method: str) -> None:
    # An overflow also gives -inf, and is named as a divergence.
    if (target.log_density(particles).isneginf() & particles.square().sum(-1).isfinite()).any():
        raise DivergenceError(
            f"a chain has reached a log density of -inf: lower step_size, or if that is a bound, which {method} "
            "cannot see, sample the parameter's logarithm or logit"
        )


def _worst_r_hat(posterior: Posterior, target: Target) -> float:
    """Of a network's outputs, since its weights have symmetries that no chain crosses."""
    watched = posterior.particles
    if isinstance(target, ModuleTarget):
        watched = target.data_factor.probe_outputs(watched, _WATCHED_QUANTITIES)
    spaced = watched[:, :: math.ceil(watched.shape[1] / _WATCHED_QUANTITIES)]
    return float(r_hat(by_chain(spaced, posterior.chains)).nan_to_num(1.0, math.inf).max())


def _starting_points(target: Target, start: Tensor | str, chains: int | None, draws: int, seed: int) -> Tensor:
    def checked_count(default: int, size: int) -> int:
        count = default if chains is None else chains
        check_count("chains", count, 1)
        check_size("the draws", count * draws * size, "keep fewer draws, and raise thin")
        return count

    if isinstance(start, str):
        if not isinstance(target, ModuleTarget) or start not in ("weights", "prior"):
            raise InputError('start must be a tensor [chains, P], or for a ModuleTarget "weights" or "prior"')
        count = checked_count(_DEFAULT_CHAINS, target.size)
        return target.prior_draws(count, seed=seed) if start == "prior" else target.module_weights(count)
    points = torch.as_tensor(start)
    if points.ndim == 1:
        return own_copy(points.expand(checked_count(_DEFAULT_CHAINS, len(points)), -1))
    if points.ndim != 2 or checked_count(len(points), points.shape[1]) != len(points):
        raise InputError(f"start must have shape [P] or [{chains or 'chains'}, P], not {list(points.shape)}")
    return own_copy(points)

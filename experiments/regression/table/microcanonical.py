"""The default fit: networks that are optimised apart, and then each sampled by MCLMC, as in Sommer et al.'s MILE."""

import warnings

import torch
from torch import Tensor

from ....samplers import GaussianLikelihood, ModuleTarget, Population, Posterior, sample
from ....samplers.backend import choose_backend
from ....samplers.kernels.adam import Adam
from ....samplers.kernels.base import not_finite
from ....samplers.target import Support
from ....support.errors import ConvergenceWarning, DivergenceError
from ....support.progress import QUIET_SECONDS, counted_progress
from ..architecture import Architecture, normal
from ..settings import MCLMC, MicrocanonicalSettings
from .relevance import RelevancePrior

# Adam's rates, in prior sds, and its steps at each.
_DESCENT = (0.03, 400), (0.003, 100)
_START_SD = 0.5


def microcanonical_target(
    architecture: Architecture,
    examples: tuple[Tensor, Tensor],
    likelihood: GaussianLikelihood,
    settings: MicrocanonicalSettings,
) -> ModuleTarget:
    prior = RelevancePrior(settings.prior_sd, *architecture.sizes[:2])
    network = architecture.network(settings.device)
    return ModuleTarget(network, examples, likelihood, prior, batch_size=settings.batch_size, seed=settings.first_seed)


def run_microcanonical(target: ModuleTarget, settings: MicrocanonicalSettings) -> Posterior:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the command gives its own verdict
        return sample(
            target,
            _optimised(target, settings),
            method=MCLMC,
            draws=settings.draws,
            burn_in=settings.burn_in * settings.thin,
            thin=settings.thin,
            seed=settings.first_seed,
        )


def _optimised(target: ModuleTarget, settings: MicrocanonicalSettings) -> Tensor:
    """MCLMC gains only so much log density in a step, so from a random network it may never reach the posterior."""
    unit = min(settings.prior_sd, 1.0)
    particles = _START_SD * unit * normal(target.module_weights(settings.chains), settings.first_seed, "start")
    log_noise = particles[:, -1].zero_()
    backend, everything, done = choose_backend("auto", particles.device), Support.everything(particles), 0
    with counted_progress("step", sum(steps for _, steps in _DESCENT), True, delay=QUIET_SECONDS) as show:
        for rate, steps in _DESCENT:
            adam = Adam(Population(particles), rate * unit, (0.9, 0.99), backend)
            for _ in range(steps):
                target.gradient(particles, adam.gradient)
                # A network can pass through as many rows as it has weights, and no chain would leave that peak of
                # almost no noise. So until sampling starts, that many more rows are said to have the guessed noise.
                adam.gradient[:, -1] += target.size * torch.expm1(-2 * log_noise)
                adam.step(everything)
                show(done := done + 1, "optimising")
    if not_finite(particles).any():
        raise DivergenceError("the networks overflowed: give --scaling fan-in, or a --noise-guess nearer to 1")
    return particles

"""The paper's MCMC baseline: each depth and velocity is a sum of cosine bumps, and the noise is learned."""

import math
import warnings
from typing import Any

import torch
from torch import Tensor

from ....samplers import DivergenceWarning, sample
from ....samplers.posteriors.diagnostics import effective_sample_size, r_hat
from ....samplers.posteriors.start_checks import check_size
from ....samplers.seeding import seeded_generator
from ....support.errors import ConvergenceWarning, InputError, warn
from ...runner.convergence import is_converged
from ..settings import SeismicSettings
from .layers import NOISE_SHAPE, LayerPrior, Section, travel_times
from .survey import Survey

_MAX_WEIGHTS = 4000
_TARGET_ACCEPTANCE = 0.9
_PILOTS = 2


def cosine_bumps(positions: Tensor, count: int) -> Tensor:
    """`[N, count]`: raised cosines on an even grid. Each reaches its neighbours' centres, and they sum to 1."""
    offsets = positions - positions.min()
    in_spacings = (count - 1) * offsets / (offsets.max() or 1.0)
    distances = (in_spacings[:, None] - torch.arange(count)).abs()
    return (1 + torch.cos(math.pi * distances.clamp(max=1))) / 2


class CosineModel:
    """A point holds the bumps' weights `[bases, 2 P]` in prior sds from the prior mean, then log(noise sd / mode)."""

    def __init__(self, survey: Survey, prior: LayerPrior, bases: int) -> None:
        self._prior, self._bumps = prior, cosine_bumps(survey.positions, bases)
        self._times, self._picked = survey.times.nan_to_num(), ~survey.times.isnan()
        self._weights = bases * len(prior.mean)
        self.size = self._weights + len(prior.noise_sd)

    def log_density(self, points: Tensor) -> Tensor:
        weights, log_noise = self._split(points)
        misfits = (self._picked * (self._times - travel_times(self._latents(weights)))).square().sum(-2)
        likelihood = -misfits / (2 * self.noise_sd(points).square()) - self._picked.sum(0) * log_noise
        noise_prior = NOISE_SHAPE * log_noise - (NOISE_SHAPE - 1) * log_noise.exp()  # with the logarithm's Jacobian
        return (likelihood + noise_prior).sum(-1) - weights.square().sum((-2, -1)) / 2

    def precision(self, point: Tensor) -> Tensor:
        """The prior's curvature plus the Fisher information, which is positive even far from the mode."""
        latents = self._latents(self._split(point)[0])
        jacobians = torch.vmap(torch.func.jacrev(travel_times))(latents)
        slopes = (self._picked / self.noise_sd(point))[..., None] * jacobians * self._prior.sd
        couplings = slopes.mT @ slopes
        rows = [torch.einsum("nb,nqr->qbr", bump[:, None] * self._bumps, couplings) for bump in self._bumps.T]
        precision = torch.cat([point.new_ones(self._weights), 2 * self._picked.sum(0) + NOISE_SHAPE]).diag()
        precision[: self._weights, : self._weights] += torch.stack(rows).reshape(self._weights, -1)
        return precision

    def noise_sd(self, points: Tensor) -> Tensor:
        return self._prior.noise_sd * self._split(points)[1].exp()

    def section(self, draws: Tensor) -> Section:
        """The latents are linear in the weights, so their draws need not be formed."""
        weights = self._split(draws)[0]
        offsets = weights - weights.mean(0)
        covariances = torch.einsum("saq,sbq->qab", offsets, offsets) / (len(draws) - 1)
        variances = ((self._bumps @ covariances) * self._bumps).sum(-1).T
        return Section(self._latents(weights.mean(0)), self._prior.sd * variances.sqrt())

    def _split(self, points: Tensor) -> tuple[Tensor, Tensor]:
        weights = points[..., : self._weights]
        return weights.reshape(*points.shape[:-1], self._bumps.shape[1], -1), points[..., self._weights :]

    def _latents(self, weights: Tensor) -> Tensor:
        return self._prior.mean + self._prior.sd * (self._bumps @ weights)


def check_baseline_size(sites: int, settings: SeismicSettings) -> None:
    weights = 2 * settings.layers * settings.bases
    if weights > _MAX_WEIGHTS:
        raise InputError(f"mcmc would have {weights:,} weights, past the limit of {_MAX_WEIGHTS:,}: lower --bases")
    check_size("the draws", settings.chains * settings.draws * weights, "lower --draws")
    at_a_site = 2 * settings.layers * (settings.chains + settings.bases + 2 * settings.layers)
    check_size("a step of mcmc", sites * at_a_site, "use fewer sites, or lower --bases or --chains")


def sample_baseline(survey: Survey, prior: LayerPrior, settings: SeismicSettings) -> tuple[Section, dict[str, Any]]:
    """The posterior and its diagnostics.

    The times fix thickness over velocity far better than either, which HMC's diagonal mass cannot follow. So pilot
    runs, which take half of the burn-in, each find a better point at which to whiten the posterior.
    """
    model, generator = CosineModel(survey, prior, settings.bases), seeded_generator(settings.seed, "cosine baseline")
    points = 2 * torch.rand(settings.chains, model.size, dtype=torch.float64, generator=generator) - 1
    centre, pilot_steps = torch.zeros_like(points[0]), settings.burn_in // (2 * _PILOTS)
    *pilot_seeds, seed = torch.randint(2**31, (_PILOTS + 1,), generator=generator).tolist()
    for pilot_seed in pilot_seeds:
        draws, _ = _whitened_hmc(model, centre, points, pilot_steps - pilot_steps // 4, pilot_steps // 4, pilot_seed)
        centre, points = draws.mean((0, 1)), draws[:, -1]
    burn_in = settings.burn_in - _PILOTS * pilot_steps
    draws, statistics = _whitened_hmc(model, centre, points, burn_in, settings.draws, seed)
    # Chains that never move have no finite R-hat, and JSON has no infinity.
    worst = float(r_hat(draws).nan_to_num(math.inf).clamp(max=1e6).max())
    found = {"max_r_hat": worst, "min_ess": float(effective_sample_size(draws).nan_to_num(0).min())}
    if not is_converged(found):
        figures = "R-hat {max_r_hat:.3f}, ESS {min_ess:.0f}".format_map(found)
        warn(ConvergenceWarning, f"the chains have not converged ({figures}): raise --burn-in and --draws")
    elif statistics["divergences"]:
        message = f"{statistics['divergences']} trajectories diverged, which may bias the result: raise --burn-in"
        warn(ConvergenceWarning, message)
    return model.section(draws.flatten(0, 1)), {
        "converged": is_converged(found),
        **found,
        **statistics,
        "noise_sd": model.noise_sd(draws).mean((0, 1)).tolist(),
    }


def _whitened_hmc(
    model: CosineModel, centre: Tensor, starts: Tensor, burn_in: int, draws: int, seed: int
) -> tuple[Tensor, dict[str, Any]]:
    """Draws `[chains, draws, size]`. A linear change of variables leaves the posterior as it is."""
    root = torch.linalg.cholesky(model.precision(centre))
    unwhiten = torch.linalg.inv(root)
    with warnings.catch_warnings():
        # A pilot's draws are thrown away, and the caller judges the rest in terms of the command's flags.
        warnings.simplefilter("ignore", DivergenceWarning)
        warnings.simplefilter("ignore", ConvergenceWarning)
        posterior = sample(
            lambda whitened: model.log_density(centre + whitened @ unwhiten),
            (starts - centre) @ root,
            method="hmc",
            burn_in=burn_in,
            draws=max(draws, 1),
            seed=seed,
            target_acceptance=_TARGET_ACCEPTANCE,
        )
    points = (centre + posterior.particles @ unwhiten).view(len(starts), -1, model.size)
    return points, {"acceptance": posterior.acceptance, "divergences": posterior.divergences}

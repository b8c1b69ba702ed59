"""Where g bends within the linearised posterior, HMC samples the true one."""

import math
from collections.abc import Callable, Sequence
from itertools import islice

import torch
from torch import Tensor

from ...samplers.kernels.exact.metropolis import HMC
from ...samplers.population import Population
from ...samplers.posteriors.diagnostics import monte_carlo_error
from ...samplers.target import Target
from .fitting import Fit
from .forward_model import ForwardModel
from .gauss_newton import Solution

_CHAINS, _DRAWS = 32, 32
# Each attempt's warm-up and thinning. The second is for a curved ridge, along which chains move slowly.
_ATTEMPTS = (40, 1), (80, 3)
_TRAJECTORY, _MOST_LEAPFROG_STEPS, _FIRST_SPREAD = 1.5, 32, 0.3
_ROWS_CHECKED, _NUDGE = 128, 1e-3
# Bands that miss by this share of their variance still hold 94%.
_MOST_MISS, _WANTED_ESS, _LEAST_ESS = 0.1, 200, 40


class WhitenedPosterior(Target):
    """The weights' exact posterior, in coordinates in which the linearised one is N(0, I).

    Each of the C `fits` has an equal share of the chains. Their features are padded with zeros to one number, D.
    """

    def __init__(self, fits: Sequence[Fit], forward: ForwardModel) -> None:
        width, first = max(fit.problem.features.shape[1] for fit in fits), fits[0]
        self._forward, self._observations, self._joint = (
            forward,
            first.problem.observations.nan_to_num(),
            first.solution.joint,
        )
        self._features = torch.stack([_padded(fit.problem.features, width) for fit in fits])
        self._means = torch.stack([_padded(fit.solution.weights, width) for fit in fits])[:, None]
        self._prior_mean = torch.stack([fit.problem.prior_mean for fit in fits])[:, None, None]
        self._prior_sd = torch.stack([fit.problem.prior_sd for fit in fits])[:, None, None]
        self._precision = torch.stack([fit.problem.observed / fit.problem.noise_sd for fit in fits])[:, None]
        self._nudges, self.size = _NUDGE * first.solution.variances.sqrt(), self._means[0].numel()
        # A mixture's fits are small, and one product with all their roots is quicker than a solve with each.
        self._roots = torch.stack([_root(fit.solution, width) for fit in fits]) if len(fits) > 1 else None

    def weights(self, particles: Tensor) -> Tensor:
        """`[C, K / C, Q, D]`."""
        return self._means + self._coloured(particles.view(len(self._means), -1, *self._means.shape[2:]), False)

    def latents(self, weights: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """`[C, K / C, N, Q]`."""
        sums = (weights.flatten(1, 2) @ self._features[:, rows].mT).view(*weights.shape[:3], -1)
        latents: Tensor = self._prior_mean + self._prior_sd * sums.mT
        return latents

    def log_prior(self, particles: Tensor) -> Tensor:
        return -self.weights(particles).square().sum((2, 3)).flatten() / 2

    def log_likelihood(self, particles: Tensor) -> Tensor:
        return -self._misfits(self.latents(self.weights(particles))).sum(-1).flatten()

    def gradient(self, particles: Tensor, out: Tensor) -> None:
        weights = self.weights(particles)
        pulls = (self._prior_sd * self._misfit_slopes(self.latents(weights))).mT.flatten(1, 2) @ self._features
        out.copy_(-self._coloured(weights + pulls.view_as(weights), True).reshape_as(out))

    def _coloured(self, normals: Tensor, transposed: bool) -> Tensor:
        if self._roots is None:
            return self._joint.coloured(normals[0], transposed)[None]
        return (normals.flatten(2) @ (self._roots.mT if transposed else self._roots)).view_as(normals)

    def _misfits(self, latents: Tensor) -> Tensor:
        outputs = self._forward.each(latents.flatten(0, 1)).reshape(*latents.shape[:3], -1)
        return (self._precision * (self._observations - outputs)).square().sum(-1) / 2

    def _misfit_slopes(self, latents: Tensor) -> Tensor:
        """A black box's are differences, whose error the Metropolis step makes up for."""
        if self._forward.unscented:
            here, axes = self._misfits(latents), torch.eye(latents.shape[-1]).to(latents)
            return (
                torch.stack([self._misfits(latents + self._nudges * axis) - here for axis in axes], -1) / self._nudges
            )
        with torch.enable_grad():
            total = self._misfits(latents.requires_grad_()).sum()
            return torch.autograd.grad(total, latents)[0] if total.requires_grad else latents.detach() * math.nan


def _padded(values: Tensor, width: int) -> Tensor:
    return torch.nn.functional.pad(values, (0, width - values.shape[-1]))


def _root(solution: Solution, width: int) -> Tensor:
    """`[Q D, Q D]`: what `coloured` makes of each axis. The padding's weights keep their prior."""
    latents, used = solution.weights.shape
    axes = torch.eye(latents * width).to(solution.weights).view(-1, latents, width)
    return torch.cat([solution.joint.coloured(axes[..., :used]), axes[..., used:]], -1).flatten(1)


def corrected_draws(
    fits: Sequence[Fit], forward: ForwardModel, generator: torch.Generator, on_step: Callable[[], None]
) -> tuple[list[Tensor] | None, str | None]:
    """Draws `[S, Q, D]` of each fit's weights, or None if the linearised posterior is right. Then any failure."""
    target, first = WhitenedPosterior(fits, forward), fits[0].problem
    rows = torch.randperm(len(first.features), generator=generator)[:_ROWS_CHECKED].to(first.features.device)
    particles = torch.randn(_CHAINS, target.size, dtype=torch.float64, generator=generator).to(first.features)
    # From any draw of a Gaussian, a Newton step ends at its mean. How far it misses measures each band's error.
    target.gradient(particles, gradient := torch.empty_like(particles))
    means, draws, ends = (
        target.latents(target.weights(at), rows) for at in (0 * particles, particles, particles + gradient)
    )
    misses = ((ends - means).square().sum((0, 1)) / (draws - means).square().sum((0, 1))).mean(0)
    if (misses < _MOST_MISS).all():
        return None, None

    particles *= _FIRST_SPREAD
    particles[~target.log_density(particles).isfinite()] = 0
    seed = int(torch.randint(2**31, (), generator=generator))
    kernel = HMC(
        Population(particles), trajectory_length=_TRAJECTORY, max_leapfrog_steps=_MOST_LEAPFROG_STEPS, seed=seed
    )
    for warm_up, thinning in _ATTEMPTS:
        weights = []
        for step, _ in enumerate(islice(kernel.transitions(target, warm_up), warm_up + thinning * _DRAWS), 1 - warm_up):
            on_step()
            if step > 0 and step % thinning == 0:
                weights.append(target.weights(particles))
        # Fits differ in earnest, so each chain is compared with those of its own.
        chains = torch.stack([target.latents(each, rows) for each in weights], 2).cpu()
        errors = torch.stack([monte_carlo_error(part) for part in chains]).square().mean(0) / len(fits)
        ess = float((chains.var((0, 1, 2)) / errors).nan_to_num(0).median(0).values.min())
        if ess >= _WANTED_ESS:
            break
    failure = f"its draws are worth only {ess:.0f} independent ones, since forward bends sharply beside so little noise"
    parts = zip(fits, torch.cat(weights, 1), strict=True)
    return [part[..., : fit.solution.weights.shape[1]] for fit, part in parts], failure if ess < _LEAST_ESS else None

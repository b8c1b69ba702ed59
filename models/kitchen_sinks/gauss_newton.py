"""The Gaussian posterior of latent functions that are weighted sums of given features, by Gauss-Newton steps."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from .damping import Damping
from .forward_model import ForwardModel, Linearisation
from .linear_gaussian import LinearGaussian
from .quasi_newton import Preconditioner, descend, with_mean_coupling

_GAIN_TOLERANCE = 1e-4
_VARIANCE_TOLERANCE = 1e-2
_HALVINGS = 30
_SMALLEST_VARIANCE = 1e-16
# With fewer multiplications, factorising takes about as long as the rest of a step.
_COSTLY_FACTORISATION = 2e8


@dataclass(frozen=True)
class LatentProblem:
    """latents = prior_mean + prior_sd · (weights φ), with weights `[Q, D]` ~ N(0, I); y ~ N(g(latents), noise_sd²).

    NaN in `observations` `[N, P]` marks a missing one. If `factorised`, latents have no posterior covariance.
    """

    features: Tensor
    observations: Tensor
    prior_mean: Tensor
    prior_sd: Tensor
    noise_sd: Tensor
    factorised: bool

    @cached_property
    def observed(self) -> Tensor:
        return ~self.observations.isnan()

    def latents(self, weights: Tensor) -> Tensor:
        return self.prior_mean + self.prior_sd * (self.features @ weights.T)

    def residuals(self, values: Tensor) -> Tensor:
        """In noise sds, and 0 where nothing was observed. They take every latent's part in g into account."""
        return self.observed * (self.observations.nan_to_num() - values) / self.noise_sd

    def slopes(self, line: Linearisation) -> Tensor:
        """Noise sds for each prior sd."""
        return (self.observed / self.noise_sd)[..., None] * line.slopes * self.prior_sd

    def information(self, line: Linearisation) -> float:
        """The data's total precision, in units of the prior's."""
        return float(self.slopes(line).detach().square().sum())

    def energy(self, weights: Tensor, values: Tensor) -> Tensor:
        return 0.5 * (self.residuals(values).square().sum() + weights.square().sum())

    def descent(self, weights: Tensor, values: Tensor, slopes: Tensor) -> Tensor:
        """The negative gradient of the linearised energy."""
        return (self.residuals(values)[..., None] * slopes).sum(1).T @ self.features - weights

    def blocks(self, slopes: Tensor, joint: LinearGaussian) -> list[LinearGaussian]:
        """The posterior's independent parts. To one latent, a row's outputs are worth a single observation."""
        if not self.factorised or slopes.shape[-1] == 1:
            return [joint]
        strengths = torch.linalg.vector_norm(slopes, dim=1).T
        return [LinearGaussian.of(self.features, strength[:, None, None]) for strength in strengths]

    def log_evidence(self, weights: Tensor, values: Tensor, blocks: list[LinearGaussian]) -> Tensor:
        """The linearised model's lower bound. It is the evidence itself if g is linear and there is one block."""
        normaliser = (self.observed * (self.noise_sd.log() + 0.5 * math.log(2 * math.pi))).sum()
        return -normaliser - self.energy(weights, values) - sum(block.half_log_determinant for block in blocks)


@dataclass(frozen=True)
class Solution:
    """`failure` says why the steps did not converge, or is None."""

    weights: Tensor
    variances: Tensor
    line: Linearisation
    joint: LinearGaussian
    blocks: list[LinearGaussian]
    log_evidence: float
    failure: str | None


def factorisation_cost(problem: LatentProblem) -> int:
    """Roughly, in multiplications."""
    rows, width = problem.features.shape
    size = min(problem.observations.numel(), len(problem.prior_sd) * width)
    return size**2 * max(size, rows)


def latent_variances(blocks: list[LinearGaussian], features: Tensor, prior_sd: Tensor) -> Tensor:
    """`[M, Q]`."""
    whitened = torch.cat([block.variances(features) for block in blocks], -1)
    return whitened.clamp(min=_SMALLEST_VARIANCE) * prior_sd * prior_sd


def latent_covariances(blocks: list[LinearGaussian], features: Tensor, prior_sd: Tensor) -> Tensor:
    """`[M, Q, Q]`."""
    if len(blocks) == len(prior_sd):
        return latent_variances(blocks, features, prior_sd).diag_embed()
    return blocks[0].covariances(features) * prior_sd * prior_sd[:, None]


def solve(
    problem: LatentProblem,
    forward: ForwardModel,
    weights: Tensor,
    variances: Tensor,
    max_steps: int,
    on_step: Callable[[], None] = lambda: None,
) -> Solution:
    """Step all latents together, since one at a time crawls when they are coupled.

    `variances` `[N, Q]` place the first sigma points. The unscented steps go on until these agree with the posterior.
    Where a factorisation is costly, quasi-Newton steps do most of the moving, and Gauss-Newton's confirm the result.
    """
    failure: str | None = f"it was still moving after {max_steps} Gauss-Newton steps"
    step_damping, variance_damping, next_try = Damping(), Damping(), 0
    costly = factorisation_cost(problem) > _COSTLY_FACTORISATION
    if costly and len(weights) > 1 and not forward.unscented:  # sigma points must first shrink to the posterior's
        slopes = problem.slopes(forward.linearised(problem.latents(weights), variances))
        rough = with_mean_coupling(problem.features, slopes)
        weights, _ = _cheap_steps(problem, forward, weights, variances, rough, on_step)
    for step in range(max_steps + 1):
        on_step()
        line = forward.linearised(problem.latents(weights), variances)
        slopes = problem.slopes(line)
        joint, descent = LinearGaussian.of(problem.features, slopes), problem.descent(weights, line.values, slopes)
        direction, next_variances = joint.solve(descent), variances
        if forward.unscented:
            next_variances = latent_variances(problem.blocks(slopes, joint), problem.features, problem.prior_sd)
        growth = (next_variances / variances).log()
        settled = float(growth.abs().max()) < _VARIANCE_TOLERANCE
        gain = 0.5 * float((descent * direction).sum())
        if settled and gain < _GAIN_TOLERANCE:
            failure = None
            break
        if step == max_steps:
            break
        longest = step_damping.share_of(direction) if forward.unscented else 1.0
        length = _step_length(problem, forward, weights, variances, line, joint, direction, gain, longest)
        if settled and not length:
            # Rounding, or a kink in g, can stop the search a small part of a posterior sd from the optimum.
            failure = None if gain < 0.1 else "no step lowers the misfit, so the forward model may not be smooth"
            break
        weights = weights + length * direction
        variances = variances * (variance_damping.share_of(growth) * growth).exp()
        if costly and step >= next_try:
            moved, arrived = _cheap_steps(problem, forward, weights, variances, joint.solve, on_step)
            # With no energy to lower, unscented steps that have not arrived may only have wandered.
            weights, next_try = (moved, 0) if arrived or not forward.unscented else (weights, 2 * step + 1)
    if flat := (~slopes.flatten(0, 1).any(0)).nonzero().flatten().tolist():
        failure = f"the forward model is flat in latent {flat[0]}, so the data cannot move it from prior_mean"
    blocks = problem.blocks(slopes, joint)
    log_evidence = float(problem.log_evidence(weights, line.values, blocks))
    return Solution(weights, variances, line, joint, blocks, log_evidence, failure)


def _cheap_steps(
    problem: LatentProblem,
    forward: ForwardModel,
    weights: Tensor,
    variances: Tensor,
    preconditioner: Preconditioner,
    on_step: Callable[[], None],
) -> tuple[Tensor, bool]:
    def at(point: Tensor) -> tuple[Tensor, Tensor]:
        on_step()
        line = forward.linearised(problem.latents(point), variances)
        return problem.energy(point, line.values), problem.descent(point, line.values, problem.slopes(line))

    return descend(at, weights, preconditioner, _GAIN_TOLERANCE / 10, rise=float(forward.unscented))


def _step_length(
    problem: LatentProblem,
    forward: ForwardModel,
    weights: Tensor,
    variances: Tensor,
    line: Linearisation,
    joint: LinearGaussian,
    direction: Tensor,
    gain: float,
    longest: float,
) -> float:
    """The first of `longest`, its half, ... that gives a fair part of the promised fall in energy, or else 0."""
    energy = problem.energy(weights, line.values)
    for length in (longest / 2.0**halvings for halvings in range(_HALVINGS)):
        trial = weights + length * direction
        values = forward.expected(problem.latents(trial), variances)
        if problem.energy(trial, values) <= energy - 0.5 * length * gain:
            return length
        # Unscented slopes are not the energy's own, so near their fixed point it may rise. The next step must shrink.
        if forward.unscented and values.isfinite().all():
            slopes = problem.slopes(forward.linearised(problem.latents(trial), variances))
            descent = problem.descent(trial, values, slopes)
            if 0.5 * (descent * joint.solve(descent)).sum() < (1 - length / 2) * gain:
                return length
    return 0.0

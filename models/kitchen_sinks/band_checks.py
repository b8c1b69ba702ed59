"""What the paper's approximations cost a fit's 95% bands. Simulated fits take no further factorisation."""

from collections.abc import Iterator

import torch
from torch import Tensor

from .features import Fourier, left_out
from .fitting import Fit
from .gauss_newton import LatentProblem, Solution, latent_variances

_BAND_SDS = 1.96
# A simulated variance has a relative error of at most √(2 / _FUNCTIONS), so right bands are 4 of those from a warning.
_LEAST_COVERAGE, _FUNCTIONS = 0.88, 96
_MOST_LEFT_OUT = 0.1
_FRESH_FREQUENCIES, _ROWS_CHECKED, _VALUES_AT_ONCE, _VALUES_IN_A_BATCH = 128, 64, 2**21, 2**22


def band_warnings(fit: Fit, inputs: Tensor, generator: torch.Generator) -> Iterator[str]:
    """One for each cause."""
    problem, solution = fit.problem, fit.solution
    rows = torch.randperm(len(inputs), generator=generator)[:_ROWS_CHECKED].to(inputs.device)
    features, ones = problem.features[rows], torch.ones_like(problem.prior_sd)
    variances = latent_variances([solution.joint], features, ones)
    if len(solution.blocks) > 1:
        cause = 'the factorised covariance ignores how the latents trade off: use covariance="joint"'
        yield from _judged(latent_variances(solution.blocks, features, ones), variances, cause)
    if isinstance(fit.basis, Fourier):
        errors = _simulated_errors(problem, solution, inputs / fit.basis.length_scale, rows, generator)
        cause = "the random features are too few for these data: raise num_frequencies, or leave it out"
        yield from _judged(variances, torch.cat([*errors]).square().mean(0).T, cause)
    elif (share := float(left_out(problem.features).mean())) > _MOST_LEFT_OUT:
        yield (
            f"the 95% bands are wider than they need be, since the limit of {features.shape[1]:,} features leaves out "
            f"{share:.0%} of the prior's variance: fit regions of x apart"
        )


def _judged(claimed: Tensor, true: Tensor, cause: str) -> Iterator[str]:
    """From the variances `[M, Q]` that the bands claim, and those of the errors."""
    coverage, latent = torch.erf(_BAND_SDS * (claimed / true / 2).sqrt()).mean(0).min(0)
    if coverage < _LEAST_COVERAGE:
        yield f"the 95% bands of latent {int(latent)} hold only about {coverage:.0%}, since {cause}"


def _simulated_errors(
    problem: LatentProblem, solution: Solution, inputs: Tensor, rows: Tensor, generator: torch.Generator
) -> Iterator[Tensor]:
    """Of the linearised model's fits to draws of the prior, at `rows`, in batches `[K, Q, M]`.

    The draws have frequencies of their own, and so stand for the exact Gaussian process. `inputs` are in length scales.
    """

    def normals(*shape: int) -> Tensor:  # float32 draws come several times faster
        return torch.randn(shape, dtype=torch.float32, generator=generator).to(inputs)

    def functions(amplitudes: Tensor, part: Tensor) -> Tensor:
        return amplitudes @ Fourier(widening * frequencies, inputs.new_ones(()))(part).T

    # What a fit lacks most is the spectrum's tail, so draw from a wider one, with importance weights.
    frequencies, widening = normals(_FRESH_FREQUENCIES, inputs.shape[1]), 1 + 1 / inputs.shape[1]
    shares = _FRESH_FREQUENCIES * ((1 - widening**2) * frequencies.square().sum(-1) / 2).softmax(0)
    slopes, (latents, width) = problem.slopes(solution.line), solution.weights.shape
    widest = max(width, 2 * _FRESH_FREQUENCIES, min(len(inputs), len(solution.joint.root)))
    batch = max(1, _VALUES_IN_A_BATCH // (latents * widest))
    for size in (min(batch, _FUNCTIONS - done) for done in range(0, _FUNCTIONS, batch)):
        amplitudes = shares.sqrt().repeat(2) * normals(size, latents, 2 * _FRESH_FREQUENCIES)
        descents = inputs.new_zeros(size, latents, width)
        at_once = max(1, _VALUES_AT_ONCE // (size * sum(slopes.shape[1:]) + 4 * _FRESH_FREQUENCIES))
        parts = (torch.split(each, at_once) for each in (inputs, problem.features, slopes))
        for part, features, slope in zip(*parts, strict=True):
            data = slope @ functions(amplitudes, part).permute(2, 1, 0) + normals(*slope.shape[:2], size)
            descents += (slope.mT @ data).permute(2, 1, 0).contiguous() @ features
        yield solution.joint.solve(descents) @ problem.features[rows].T - functions(amplitudes, inputs[rows])

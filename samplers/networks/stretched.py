"""A user's likelihood of one number given another, widened while the errors are far larger than it expects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from ...support.errors import InputError
from .likelihoods import ExampleFunction, FunctionLikelihood, GaussianLikelihood, Likelihood, as_likelihood

# Networks drawn from a standard normal prior start with errors of this size.
_ORDINARY_ERROR = 10.0
# Errors of up to this many widths, as a root mean square, are not stretched. Those of a Student-t(4) have 1.5.
_EXPECTED_WIDTHS = 2.0
# With less, a ReLU network on catch gives up on the rarer outcome and predicts the common one everywhere.
_STRETCH_PER_WIDTH = 6.0


@dataclass(frozen=True)
class StretchedLikelihood(FunctionLikelihood):
    """`peak` is the likeliest error. At `sd` from it, the log density has fallen by ½, as a Gaussian's has.

    Those two, the outputs and the targets all count in multiples of `unit`. The function sees them multiplied out.
    """

    peak: float
    sd: float
    stretches: bool
    unit: float = 1.0

    def in_units_of(self, unit: float) -> Self:
        return replace(self, peak=self.peak / unit, sd=self.sd / unit, unit=self.unit * unit)

    def log_prob(self, outputs: Tensor, targets: Tensor, own: Tensor) -> Tensor:
        return self.log_densities(outputs.to(targets), targets.expand_as(outputs))

    def log_densities(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """torch's distributions refuse NaN, which here marks a diverged particle, so the function never sees one."""
        outputs, targets = self.unit * outputs, self.unit * targets
        finite = (outputs.detach() - targets).isfinite()
        densities = self.function(outputs.where(finite, 0).flatten(), targets.where(finite, 0).flatten())
        return densities.view_as(outputs).where(finite, torch.nan)

    def slopes(self, outputs: Tensor, targets: Sequence[tuple[float, Tensor]]) -> tuple[Tensor, Tensor]:
        """The derivatives by the outputs `[K, B]` of Σ power · log p(targets), and each particle's stretch c `[K]`.

        A heavy tail takes a new network's errors, and any surprising target, for outliers, and so never fits them.
        While a particle's errors are far wider than the likelihood, log p(error) therefore becomes c² log p(error / c),
        with c growing from 1. This approximation keeps the curvature at the peak, and leaves a Gaussian as it is.
        """
        errors = torch.stack([outputs - (each + self.peak) for _, each in targets])
        # Between two sets of targets no output is near both, so the nearer one counts.
        widths = errors.square().amin(0).mean(-1, keepdim=True).sqrt() / self.sd
        stretch = 1 + self.stretches * _STRETCH_PER_WIDTH * (widths - _EXPECTED_WIDTHS).clamp(min=0)
        slopes = torch.zeros_like(outputs)
        for (power, each), error in zip(targets, errors, strict=True):
            with torch.enable_grad():
                nearer = (each + self.peak + error / stretch).requires_grad_()
                densities = self.log_densities(nearer, each)
                slopes += power * torch.autograd.grad(densities.sum(), nearer)[0].where(~densities.isnan(), torch.nan)
        return stretch * slopes, stretch[:, 0]


def scalar_likelihood(
    likelihood: Likelihood | ExampleFunction, device: torch.device, stretch: bool
) -> GaussianLikelihood | StretchedLikelihood:
    """One whose width is known: a Gaussian with a fixed sd, or a function, whose width is measured."""
    checked = as_likelihood(likelihood)
    if isinstance(checked, GaussianLikelihood) and not checked.learn:
        return checked
    if not isinstance(checked, FunctionLikelihood):
        raise InputError(f"the likelihood must be a function or a Gaussian with a fixed sd, not {likelihood!r}")
    sizes = torch.logspace(-6, 6, 1201, device=device)
    errors = torch.cat([-sizes.flip(0), sizes.new_zeros(1), sizes])
    try:
        checked.check(errors, torch.zeros_like(errors))
    except (RuntimeError, IndexError, TypeError) as error:
        raise InputError(f"the likelihood fails on outputs and targets of shape [n]: {error}") from error
    log_densities = checked.function(errors, torch.zeros_like(errors)).detach()
    if not log_densities[errors.abs() <= _ORDINARY_ERROR].isfinite().all():
        raise InputError(
            f"the likelihood is not finite for every error up to ±{_ORDINARY_ERROR:g}, as new networks have: "
            "use one that covers the whole real line, and does not overflow"
        )
    falls = log_densities.nan_to_num(-torch.inf).max() - log_densities.nan_to_num(-torch.inf)
    # Rounding flattens the top, and a stretch would magnify any false offset of the peak.
    peak, fallen = errors[errors.abs().where(falls < 1e-4, torch.inf).argmin()], falls >= 0.5
    if not (fallen[0] and fallen[-1]):
        raise InputError("the likelihood must fall as an output leaves its target: give a log density, not a loss")
    return StretchedLikelihood(checked.function, float(peak), float((errors[fallen] - peak).abs().min()), stretch)

"""A user's likelihood of a TD target, given Q(s, a)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...samplers.networks.likelihoods import (
    ExampleFunction,
    FunctionLikelihood,
    GaussianLikelihood,
    Likelihood,
    as_likelihood,
)
from ...support.errors import InputError

SharedTargets = Sequence[tuple[float, Tensor]]
"""TD targets `[K, B]`, each with the power of its likelihood."""

# Networks drawn from the default prior start with TD errors of this size.
_ORDINARY_ERROR = 10.0
# Errors of up to this many widths, as a root mean square, are not stretched. Those of a Student-t(4) have 1.5.
_EXPECTED_WIDTHS = 2.0
# With less, a ReLU network on catch gives up on the rarer outcome and predicts the common one everywhere.
_STRETCH_PER_WIDTH = 6.0


class TDLikelihood:
    """`sd` is its width: how far from the peak the log density has fallen by ½, as a Gaussian's has at one sd."""

    def __init__(self, likelihood: FunctionLikelihood, device: torch.device, stretch: bool) -> None:
        self._function = likelihood.function
        self._stretch_per_width = _STRETCH_PER_WIDTH if stretch else 0.0
        sizes = torch.logspace(-6, 6, 1201, device=device)
        errors = torch.cat([-sizes.flip(0), sizes.new_zeros(1), sizes])
        try:
            likelihood.check(errors, torch.zeros_like(errors))
        except (RuntimeError, IndexError, TypeError) as error:
            raise InputError(f"the likelihood fails on Q-values and TD targets of shape [n]: {error}") from error
        self._peak, self.sd = _peak_and_width(errors, self.log_densities(errors, [(1.0, torch.zeros_like(errors))]))
        values, targets = torch.cartesian_prod(*[torch.tensor([-2.0, 0.0, 0.01, 0.1, 1.0], device=device)] * 2).T
        self.fingerprint: list[float] = self.log_densities(values, [(1.0, targets)]).tolist()

    def log_densities(self, values: Tensor, targets: SharedTargets) -> Tensor:
        """Σ power · log p(target | value), in the shape of `values`."""
        return torch.stack([power * self._log_density(values, each) for power, each in targets]).sum(0)

    def slopes(self, values: Tensor, targets: SharedTargets) -> tuple[Tensor, Tensor]:
        """The derivatives of `log_densities` by the values `[K, B]`, and each particle's stretch c `[K]`.

        A heavy tail takes a new network's errors, and any surprising reward, for outliers, and so never fits them.
        While a particle's errors are far wider than the likelihood, log p(error) therefore becomes c² log p(error / c),
        with c growing from 1. This approximation keeps the curvature at the peak, and leaves a Gaussian as it is.
        """
        errors = torch.stack([values - (each + self._peak) for _, each in targets])
        # Between two target networks no value is near both of their targets, so the nearer one counts.
        widths = errors.square().amin(0).mean(-1, keepdim=True).sqrt() / self.sd
        stretch = 1 + self._stretch_per_width * (widths - _EXPECTED_WIDTHS).clamp(min=0)
        slopes = torch.zeros_like(values)
        for (power, each), error in zip(targets, errors, strict=True):
            slopes += power * self._slope(each + self._peak + error / stretch, each)
        return stretch * slopes, stretch[:, 0]

    def _slope(self, values: Tensor, targets: Tensor) -> Tensor:
        with torch.enable_grad():
            densities = self._log_density(values.requires_grad_(), targets)
            return torch.autograd.grad(densities.sum(), values)[0].where(~densities.isnan(), torch.nan)

    def _log_density(self, values: Tensor, targets: Tensor) -> Tensor:
        """torch's distributions refuse NaN, which here marks a diverged particle, so the function never sees one."""
        finite = (values.detach() - targets).isfinite()
        densities = self._function(values.where(finite, 0).flatten(), targets.where(finite, 0).flatten())
        return densities.view_as(values).where(finite, torch.nan)


def as_td_likelihood(
    likelihood: Likelihood | ExampleFunction, device: torch.device, stretch: bool
) -> GaussianLikelihood | TDLikelihood:
    checked = as_likelihood(likelihood)
    if isinstance(checked, FunctionLikelihood):
        return TDLikelihood(checked, device, stretch)
    if not isinstance(checked, GaussianLikelihood) or checked.learn:
        raise InputError(f"SMC-DQN's likelihood must be a function or a Gaussian with a fixed sd, not {likelihood!r}")
    return checked


def _peak_and_width(errors: Tensor, log_densities: Tensor) -> tuple[float, float]:
    if not log_densities[errors.abs() <= _ORDINARY_ERROR].isfinite().all():
        raise InputError(
            f"the likelihood is not finite for every TD error up to ±{_ORDINARY_ERROR:g}, as new networks have: "
            "use one that covers the whole real line, and does not overflow"
        )
    falls = log_densities.nan_to_num(-torch.inf).max() - log_densities.nan_to_num(-torch.inf)
    # Rounding flattens the top, and a stretch would magnify any false offset of the peak.
    peak, fallen = errors.abs().where(falls < 1e-4, torch.inf).argmin(), falls >= 0.5
    if not (fallen[0] and fallen[-1]):
        raise InputError(
            "the likelihood must fall as a Q-value moves away from its TD target: give a log density, not a loss"
        )
    return float(errors[peak]), float((errors[fallen] - errors[peak]).abs().min())

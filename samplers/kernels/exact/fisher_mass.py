"""A mass fitted to draws and their gradients, so that both look as standard normal as they can.

That minimises a Fisher divergence, as nutpie does. For a Gaussian it is exact from a few draws, even before the chains
have crossed the posterior, where a covariance needs hundreds of independent ones.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

MAX_DENSE_SIZE = 20_000
_MAX_DENSE_ROWS = 400
_MAX_DIRECTIONS = 128
_RIDGES = 1e-10, 1e-2, 0.3
_LEAST_GAIN = 0.02


@dataclass(frozen=True)
class Mass:
    """The inverse mass is R Rᵀ, with R = diag(scale) (I + U diag(stretches) Uᵀ) and U `directions` `[P, rank]`."""

    scale: Tensor
    directions: Tensor
    stretches: Tensor

    @classmethod
    def diagonal(cls, scale: Tensor) -> "Mass":
        return cls(scale, scale.new_zeros(len(scale), 0), scale.new_zeros(0))

    def misfit(self, offsets: Tensor, gradients: Tensor) -> float:
        """The Fisher divergence from a standard normal, up to a constant."""
        whitened = self._stretched(offsets / self.scale, 1 / (1 + self.stretches) - 1)
        return float(whitened.square().sum() + self._stretched(self.scale * gradients, self.stretches).square().sum())

    def _stretched(self, rows: Tensor, stretches: Tensor) -> Tensor:
        return rows.addmm(rows @ self.directions * stretches, self.directions.T) if len(stretches) else rows


def fitted_mass(
    draws: Tensor, gradients: Tensor, previous: Mass, reach: float, dense: bool, dtype: torch.dtype
) -> Mass:
    """From a window `[steps, K, P]`. It is dense if that, fitted to the first half, suits the second half better.

    No scale is over `reach` times the draws' sd: next to a bound, gradients understate how narrow a density is.
    The window is in float64, and `dtype` is the precision of the target.
    """
    offsets, forces = _centred(draws), _centred(gradients)
    spread, steepness = offsets.square().mean(0).sqrt(), forces.square().mean(0).sqrt()
    scale = torch.minimum((spread / steepness).sqrt(), reach * spread).where(steepness > 0, spread)
    scale.clamp_(max=torch.finfo(dtype).max ** 0.3)  # along a flat direction, it would grow until it overflows
    best = Mass.diagonal(scale.where(spread > 0, previous.scale))
    if not dense or not 1 < len(scale) <= MAX_DENSE_SIZE or not (best.scale.isfinite() & (spread > 0)).all():
        return best if best.scale.isfinite().all() else previous

    (early, late), (early_forces, late_forces) = (map(_centred, each.chunk(2)) for each in (draws, gradients))
    misfits = [mass.misfit(late, late_forces) for mass in _dense_masses(early, early_forces, scale, reach, _RIDGES)]
    if min(misfits) < (1 - _LEAST_GAIN) * best.misfit(late, late_forces):
        (best,) = _dense_masses(offsets, forces, scale, reach, (_RIDGES[misfits.index(min(misfits))],))
    return best


def _centred(values: Tensor) -> Tensor:
    """About each chain's own mean, so that chains in different modes do not inflate the spread."""
    return (values - values.mean(0)).flatten(0, 1)


def _dense_masses(
    offsets: Tensor, forces: Tensor, scale: Tensor, reach: float, ridges: tuple[float, ...]
) -> list[Mass]:
    """Solves Σ Cov(gradient) Σ = Cov(draw) in the span of the data, for each ridge on the two covariances."""
    stride = math.ceil(len(offsets) / _MAX_DENSE_ROWS)
    offsets, forces = offsets[::stride] / scale, forces[::stride] * scale
    basis = torch.linalg.qr(torch.cat([offsets, forces]).T).Q
    of_draws, of_forces = (part.T @ part / len(part) for part in (offsets @ basis, forces @ basis))
    (variances, axes), masses = torch.linalg.eigh(of_draws), []
    for ridge in ridges:
        floor = ridge * min(float(variances.mean()), 1.0)
        root = axes * (variances.clamp(min=0) + floor).sqrt()
        products, turn = torch.linalg.eigh(root.T @ of_forces @ root + floor * root.T @ root)
        directions, sds, _ = torch.linalg.svd(root @ turn * products.clamp(min=floor**2 or 1e-300) ** -0.25)
        sds = torch.minimum(sds, (reach * (directions.T @ root).norm(dim=1)).clamp(min=1))
        kept = sds.log().abs().argsort(descending=True)[:_MAX_DIRECTIONS]
        masses.append(Mass(scale, basis @ directions[:, kept], sds[kept] - 1))
    return masses

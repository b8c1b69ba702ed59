"""The posterior of weights u `[Q, D]` ~ N(0, I), given targets[n] ~ N(slopes[n] · u φ[n], I).

Its precision is H = I + JᵀJ, where J is `[N P, Q D]`. Whichever of H and I + J Jᵀ is smaller gets factorised.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...support.errors import DivergenceError

_VALUES_AT_ONCE = 2**22


@dataclass(frozen=True)
class LinearGaussian:
    """`root` is the Cholesky factor. Only the dual form, that of I + J Jᵀ, needs to keep `features` and `slopes`."""

    root: Tensor
    features: Tensor | None = None
    slopes: Tensor | None = None

    @classmethod
    def of(cls, features: Tensor, slopes: Tensor) -> "LinearGaussian":
        """`features` is `[N, D]` and `slopes` `[N, P, Q]`."""
        (rows, outputs, latents), width = slopes.shape, features.shape[1]
        if rows * outputs < latents * width:
            flat, kernel = slopes.flatten(0, 1), features @ features.T
            products = (flat @ flat.T).view(rows, outputs, rows, outputs) * kernel[:, None, :, None]
            return cls(_root(products.view(len(flat), -1)), features, slopes)
        couplings, products = slopes.mT @ slopes, features.new_zeros(latents * width, latents * width)
        for part, coupling in zip(*_in_parts(latents * width, features, couplings), strict=True):
            for latent in range(latents):  # the factorisation reads the lower triangle alone
                weighted = (coupling[:, latent, : latent + 1, None] * part[:, None]).flatten(1)
                products[latent * width : (latent + 1) * width, : weighted.shape[1]] += part.T @ weighted
        return cls(_root(products))

    @property
    def half_log_determinant(self) -> Tensor:
        """Of H, which is that of the dual matrix too."""
        return self.root.diagonal().log().sum()

    def solve(self, vector: Tensor) -> Tensor:
        """H⁻¹ `vector`, for one of shape `[Q, D]`."""
        if self.features is None or self.slopes is None:
            return torch.cholesky_solve(vector.reshape(-1, 1), self.root).view(vector.shape)
        pushed = self.slopes @ (self.features @ vector.T)[..., None]
        dual = torch.cholesky_solve(pushed.view(-1, 1), self.root).view(pushed.shape)
        return vector - (self.slopes * dual).sum(1).T @ self.features

    def covariances(self, features: Tensor) -> Tensor:
        """`[M, Q, Q]`: of u φ, for each of the `features` `[M, D]`."""
        latents = len(self.root) // features.shape[1] if self.slopes is None else self.slopes.shape[-1]
        (parts,) = _in_parts(len(self.root) * latents, features)
        return torch.cat([self._covariances(part, torch.eye(latents).to(features)) for part in parts])

    def _covariances(self, features: Tensor, identity: Tensor) -> Tensor:
        def quadratic_forms(columns: Tensor) -> Tensor:
            flat = columns.reshape(len(self.root), -1)
            whitened = torch.linalg.solve_triangular(self.root, flat, upper=False).view(len(flat), len(features), -1)
            return torch.einsum("imq,imr->mqr", whitened, whitened)

        if self.features is None or self.slopes is None:
            return quadratic_forms(identity[:, None, None] * features.T[..., None])
        explained = quadratic_forms(self.slopes[:, :, None] * (self.features @ features.T)[:, None, :, None])
        return features.square().sum(-1)[:, None, None] * identity - explained


def _root(products: Tensor) -> Tensor:
    products.diagonal().add_(1)
    root: Tensor
    root, failed = torch.linalg.cholesky_ex(products)
    if failed:
        raise DivergenceError("the forward model is too steep for its noise in float64: raise noise_sd")
    return root


def _in_parts(values_in_a_row: int, *tensors: Tensor) -> list[tuple[Tensor, ...]]:
    return [torch.split(tensor, max(1, _VALUES_AT_ONCE // values_in_a_row)) for tensor in tensors]

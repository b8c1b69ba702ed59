"""The posterior of weights u `[Q, D]` ~ N(0, I), given targets[n] ~ N(slopes[n] · u φ[n], I).

Its precision is H = I + JᵀJ, where J is `[N P, Q D]`. Whichever of H and I + J Jᵀ is smaller gets factorised.
"""

from dataclasses import dataclass
from functools import cached_property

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
        if latents > 1 and products.requires_grad:  # but its gradient is shared between both triangles
            products = products.tril() + products.tril(-1).T
        return cls(_root(products))

    @property
    def half_log_determinant(self) -> Tensor:
        """Of H, which is that of the dual matrix too."""
        return self.root.diagonal().log().sum()

    def solve(self, vectors: Tensor) -> Tensor:
        """H⁻¹ times each of the `vectors` `[..., Q, D]`."""
        if self.features is None or self.slopes is None:
            return _divided(vectors, self.root, self.root)
        return vectors - self._through_the_data(vectors, self.root, self.root)

    def coloured(self, normals: Tensor, transposed: bool = False) -> Tensor:
        """A or Aᵀ times each of the `normals` `[K, Q, D]`, where A Aᵀ = H⁻¹. So A turns N(0, I) into N(0, H⁻¹)."""
        if self.slopes is None:
            root = self.root.T if transposed else self.root
            flat: Tensor = torch.linalg.solve_triangular(root, normals.flatten(1), upper=transposed, left=False)
            return flat.reshape(normals.shape)
        # Andrews's square root: A = I - Jᵀ L⁻ᵀ (L + I)⁻¹ J, where L is `root`.
        roots = (self.root, self._shifted_root) if transposed else (self._shifted_root, self.root)
        return normals - self._through_the_data(normals, *roots)

    def variances(self, features: Tensor) -> Tensor:
        """`[M, Q]`: the diagonals of `covariances`."""
        if (inverse := self._inverse_for(features)) is None:
            return self.covariances(features).diagonal(dim1=1, dim2=2)
        return torch.stack([((features @ row[:, q]) * features).sum(-1) for q, row in enumerate(inverse)], -1)

    def covariances(self, features: Tensor) -> Tensor:
        """`[M, Q, Q]`: of u φ, for each of the `features` `[M, D]`."""
        width = features.shape[1]
        latents = len(self.root) // width if self.slopes is None else self.slopes.shape[-1]
        (parts,) = _in_parts(len(self.root) * latents, features)
        if (inverse := self._inverse_for(features)) is None:
            return torch.cat([self._covariances(part, torch.eye(latents).to(features)) for part in parts])
        forms = [(part @ inverse.flatten(2)).view(latents, -1, latents, width) @ part[..., None] for part in parts]
        return torch.cat(forms, 1)[..., 0].transpose(0, 1)

    def _inverse_for(self, features: Tensor) -> Tensor | None:
        """H⁻¹ as `[Q, D, Q, D]`, where that costs less than a triangular solve for each row and latent."""
        rows, width = features.shape
        latents = len(self.root) // width
        if self.slopes is not None or rows * (latents - 1) < len(self.root):
            return None
        return self._inverse.view(latents, width, latents, width)

    @cached_property
    def _inverse(self) -> Tensor:
        return torch.cholesky_inverse(self.root).T.contiguous()  # it comes column by column, so this copies nothing

    @cached_property
    def _shifted_root(self) -> Tensor:
        return self.root.diagonal_scatter(self.root.diagonal() + 1)

    def _through_the_data(self, vectors: Tensor, first: Tensor, second: Tensor) -> Tensor:
        """Jᵀ (`first` `second`ᵀ)⁻¹ J `vectors`, in the dual form."""
        assert self.features is not None
        assert self.slopes is not None
        pushed = torch.einsum("npq,...qn->...np", self.slopes, vectors @ self.features.T)
        return torch.einsum("npq,...np->...qn", self.slopes, _divided(pushed, first, second)) @ self.features

    def _covariances(self, features: Tensor, identity: Tensor) -> Tensor:
        def quadratic_forms(columns: Tensor) -> Tensor:
            flat = columns.reshape(len(self.root), -1)
            whitened = torch.linalg.solve_triangular(self.root, flat, upper=False).view(len(flat), len(features), -1)
            return torch.einsum("imq,imr->mqr", whitened, whitened)

        if self.features is None or self.slopes is None:
            return quadratic_forms(identity[:, None, None] * features.T[..., None])
        explained = quadratic_forms(self.slopes[:, :, None] * (self.features @ features.T)[:, None, :, None])
        return features.square().sum(-1)[:, None, None] * identity - explained


def _divided(vectors: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """By `first` `second`ᵀ, both lower triangular. `cholesky_solve` would copy them, which is slower than solving."""
    half = torch.linalg.solve_triangular(first, vectors.reshape(-1, len(first)).T, upper=False)
    whole: Tensor = torch.linalg.solve_triangular(second.T, half, upper=True)
    return whole.T.reshape(vectors.shape)


def _root(products: Tensor) -> Tensor:
    products.diagonal().add_(1)
    root: Tensor
    root, failed = torch.linalg.cholesky_ex(products)
    if failed:
        raise DivergenceError("the forward model is too steep for its noise in float64: raise noise_sd")
    return root


def _in_parts(values_in_a_row: int, *tensors: Tensor) -> list[tuple[Tensor, ...]]:
    return [torch.split(tensor, max(1, _VALUES_AT_ONCE // values_in_a_row)) for tensor in tensors]

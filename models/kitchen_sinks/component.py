"""The posterior of the latent functions at one value of the hyper-parameters."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from .features import Fourier, Nystrom, left_out
from .fitting import Fit
from .gauss_newton import latent_covariances, latent_variances
from .linear_gaussian import LinearGaussian

_VALUES_AT_ONCE, _DRAWS_AT_ONCE = 2**22, 64


@dataclass(frozen=True)
class Component:
    """`weights` `[S, Q, D]` are a sampler's draws, or one mean with the Gaussian `blocks` about it.

    The latents include the prior of whatever the features leave out.
    """

    basis: Fourier | Nystrom
    prior_mean: Tensor
    prior_sd: Tensor
    noise_sd: Tensor
    weights: Tensor
    blocks: list[LinearGaussian]

    @classmethod
    def of(cls, fit: Fit, draws: Tensor | None) -> Self:
        posterior = (fit.solution.weights[None], fit.solution.blocks) if draws is None else (draws, [])
        return cls(fit.basis, fit.problem.prior_mean, fit.problem.prior_sd, fit.problem.noise_sd, *posterior)

    def moments(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The means and variances `[N, Q]`."""
        means, variances = [], []
        for features in map(self.basis, self._parts(inputs)):
            values = self._latents(self.weights, features)
            spread = (
                latent_variances(self.blocks, features, self.prior_sd) if self.blocks else values.var(0, correction=0)
            )
            means.append(values.mean(0))
            variances.append(spread + left_out(features)[:, None] * self.prior_sd.square())
        return torch.cat(means), torch.cat(variances)

    def marginal_draws(self, inputs: Tensor, normals: Tensor) -> Iterator[Tensor]:
        """Two `[N, Q]` for each of the `normals` `[K, Q]`, which are right at each input but not across them.

        Opposite pairs cancel the linear part of a mean's error, and all rows share them so that predictions are smooth.
        """
        values, vectors = torch.linalg.eigh(
            torch.cat([self._covariances(self.basis(part)) for part in self._parts(inputs)])
        )
        roots = self.prior_sd[:, None] * vectors * values.clamp(min=0).sqrt()[:, None]
        chosen = torch.linspace(0, len(self.weights) - 1, min(len(normals), len(self.weights))).long()
        done = 0
        for batch in torch.split(self.weights[chosen], max(1, _VALUES_AT_ONCE // roots[..., 0].numel())):
            for mean in torch.cat([self._latents(batch, self.basis(part)) for part in self._parts(inputs)], 1):
                for normal in normals[done :: len(chosen)]:
                    yield from (mean + roots @ normal, mean - roots @ normal)
                done += 1

    def draw_into(self, out: Tensor, inputs: Tensor, generator: torch.Generator) -> Iterator[int]:
        """Fill `out` `[K, N, Q]` with whole functions, which do not depend on the `inputs`. Yields batches' sizes."""

        def normals(*shape: int) -> Tensor:
            return torch.randn(shape, dtype=out.dtype, generator=generator).to(out.device)

        count, latents, _ = self.weights.shape
        order = torch.randperm(count, generator=generator)[torch.arange(len(out)) % count]
        for batch, chosen in zip(torch.split(out, _DRAWS_AT_ONCE), torch.split(order, _DRAWS_AT_ONCE), strict=True):
            weights, rest = self.weights[chosen], None
            if self.blocks:
                parts = normals(*weights.shape).chunk(len(self.blocks), 1)
                weights += torch.cat([block.coloured(part) for block, part in zip(self.blocks, parts, strict=True)], 1)
            if isinstance(self.basis, Nystrom):
                # Matheron's rule: what the features leave out is a draw of the prior, less its interpolant.
                rest = self.basis.random_features(generator)
                amplitudes = normals(len(batch), latents, 2 * len(rest.frequencies))
                weights -= self.basis.whitened(amplitudes @ rest(self.basis.centres).T)
            done = 0
            for part in self._parts(inputs):
                values = self._latents(weights, self.basis(part))
                batch[:, done : done + len(part)] = (
                    values + self.prior_sd * (amplitudes @ rest(part).T).mT if rest else values
                )
                done += len(part)
            yield len(batch)

    def _latents(self, weights: Tensor, features: Tensor) -> Tensor:
        return self.prior_mean + self.prior_sd * (weights @ features.T).mT

    def _covariances(self, features: Tensor) -> Tensor:
        """`[M, Q, Q]` about each of the `weights`, in prior sds."""
        ones = torch.ones_like(self.prior_sd)
        rest = left_out(features)[:, None, None] * ones.diag()
        return rest + latent_covariances(self.blocks, features, ones) if self.blocks else rest

    def _parts(self, inputs: Tensor) -> tuple[Tensor, ...]:
        count, latents, width = self.weights.shape
        return torch.split(inputs, max(1, _VALUES_AT_ONCE // max(width, max(count, _DRAWS_AT_ONCE) * latents, 1024)))

"""What a fit leaves behind, and the file that holds it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from ...samplers.posteriors.posterior_file import as_arrays, as_tensors
from ...support.tensor_file import FileFormat
from .gauss_newton import latent_covariances
from .hyperparameters import Hyperparameters, fourier_features
from .linear_gaussian import LinearGaussian

_FORMAT = FileFormat("kitchen sinks fit", "ensembayes_kitchen_sinks_version", 1)
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Fitted:
    frequencies: Tensor
    prior_mean: Tensor
    weights: Tensor
    hyperparameters: Hyperparameters
    blocks: list[LinearGaussian]
    log_evidence: float
    converged: bool

    def latents(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The means `[N, Q]` and covariances `[N, Q, Q]`."""
        means, covariances, prior_sd = [], [], self.hyperparameters["prior_variance"].sqrt()
        for part in torch.split(inputs, _ROWS_AT_ONCE):
            features = fourier_features(part, self.frequencies, self.hyperparameters["length_scale"])
            means.append(self.prior_mean + prior_sd * (features @ self.weights.T))
            covariances.append(latent_covariances(self.blocks, features, prior_sd))
        return torch.cat(means), torch.cat(covariances)

    def write(self, path: Path, settings: dict[str, Any]) -> None:
        """Blocks in the dual form share their features, which are stored once."""
        state = {
            "frequencies": self.frequencies,
            "prior_mean": self.prior_mean,
            "weights": self.weights,
            "hyperparameters": self.hyperparameters,
            "features": self.blocks[0].features,
            "blocks": {
                str(index): {"root": part.root, "slopes": part.slopes} for index, part in enumerate(self.blocks)
            },
        }
        outcome = {"settings": settings, "log_evidence": self.log_evidence, "converged": self.converged}
        _FORMAT.write(path, as_arrays(state) | outcome)

    @classmethod
    def read(cls, path: Path) -> tuple[Self, dict[str, Any]]:
        state = as_tensors(_FORMAT.read(path))
        settings, features = state.pop("settings"), state.pop("features")
        state["blocks"] = [LinearGaussian(part["root"], features, part["slopes"]) for part in state["blocks"].values()]
        return cls(**state), settings

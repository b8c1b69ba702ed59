"""The two numbers, fitted to held-out examples, that make a classifier as confident as it is right."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from .inputs.preparation import Array
from .metrics import ClassForecast, Floats, Integers, scores

# A few examples that are all right would ask for an infinite scale, so its logarithm has a Gaussian prior.
_SD_OF_THE_LOG = math.log(2)
_BOUNDS = (-8, 3), (1e-6, 0.9)
# The noise has a Beta prior, which counts as so many more right labels.
_RIGHT_LABELS = 20


@dataclass(frozen=True)
class Calibration:
    """Temperature scaling (Guo et al., 2017) of each draw's logits, about the base rate, which a `scale` of 0 gives.

    No scale suits labels of which some are plain wrong, so a share `noise` of them is taken to be drawn at random.
    """

    base_rate: Floats
    """`[C]`: each class's share of the training examples."""
    scale: float = 1.0
    noise: float = 0.0

    @classmethod
    def of(cls, labels: Integers) -> Self:
        return cls(np.bincount(labels) / len(labels))

    @property
    def offsets(self) -> Floats:
        return (1 - self.scale) * np.log(self.base_rate)

    def __call__(self, logits: Array) -> Array:
        if (self.scale, self.noise) == (1, 0):
            return logits
        return self._logs(torch.from_numpy(logits), *torch.tensor([self.scale, self.noise])).numpy()

    def nll(self, logits: Array, labels: Integers) -> float:
        """Of the average of the draws `[D, N, C]`."""
        return scores(ClassForecast.of(self(logits)), labels)["nll"]

    def fitted(self, logits: Array, labels: Integers) -> Self:
        draws = torch.from_numpy(logits)

        def loss(values: Floats) -> tuple[float, Floats]:
            log_scale, noise = point = torch.tensor(values, requires_grad=True)
            logs = self._logs(draws, log_scale.exp(), noise)[:, np.arange(len(labels)), labels].double().logsumexp(0)
            total = (log_scale / _SD_OF_THE_LOG) ** 2 / 2 - _RIGHT_LABELS * (-noise).log1p() - logs.sum()
            return total.item() / len(labels), torch.autograd.grad(total, point)[0].numpy() / len(labels)

        log_scale, noise = minimize(loss, [0, 0.05], jac=True, bounds=_BOUNDS, options={"maxfun": 50}).x
        return replace(self, scale=math.exp(log_scale), noise=float(noise))

    def summary(self) -> dict[str, float]:
        return {"logit_scale": self.scale, "label_noise": self.noise}

    def base_scores(self, labels: Integers) -> dict[str, float]:
        """Of giving every example the base rate."""
        return {
            "base_rate_error": float(np.mean(labels != self.base_rate.argmax())),
            "base_rate_nll": float(-np.log(self.base_rate[labels]).mean()),
        }

    def _logs(self, logits: Tensor, scale: Tensor, noise: Tensor) -> Tensor:
        logs = (scale * logits + (1 - scale) * torch.from_numpy(self.base_rate).log().to(logits)).log_softmax(-1)
        return torch.logaddexp(logs + (-noise).log1p(), (noise / logits.shape[-1]).log())

"""A network and its likelihood: all that turns a particle into a prediction."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from ...support.errors import InputError
from .data.examples import Batch
from .likelihood_forms import LikelihoodFunction, likelihood_of
from .likelihoods import GaussianLikelihood, Likelihood
from .module import TRIAL_ERRORS, HasNetwork, as_network, nudged
from .network import Network, Shapes, split_by_name
from .particle_prior import LearnedScales

NOISE_NAME = "log_relative_noise_sd"

# Particles times examples in one pass, which bounds the memory of the activations.
_PIECE = 2**14
_FEW = 7


@dataclass(frozen=True)
class Model:
    """A particle holds the network's weights, then the prior's learned scales, then the likelihood's parameters."""

    network: Network
    likelihood: Likelihood
    scales: LearnedScales | None = None
    positional_inputs: int | None = None
    """How many inputs the module took by position, if that is known."""
    untried: bool = False
    """Whether no data were at hand for `check_logits`, so that a prediction must call it."""

    @classmethod
    def of(
        cls,
        module: nn.Module | HasNetwork,
        likelihood: Likelihood | LikelihoodFunction,
        parameters: Iterable[str] | None,
        *,
        buffers: bool = False,
    ) -> Self:
        """With `buffers`, `parameters` may also name floating buffers, which then follow the weights in a particle."""
        return cls(as_network(module, parameters, buffers), likelihood_of(likelihood))

    @property
    def size(self) -> int:
        scales = len(self.scales.stated) if self.scales else 0
        return self.network.weights.shape[1] + scales + self.likelihood.num_parameters

    @property
    def shapes(self) -> Shapes:
        return particle_shapes(self.network.shapes, self.likelihood, self.scales)

    def named(self, draws: Tensor) -> dict[str, Tensor]:
        return named_draws(draws, self.network.shapes, self.likelihood, self.scales)

    def split(self, particles: Tensor) -> tuple[Tensor, Tensor]:
        """The network's weights, and the likelihood's own parameters."""
        count = self.network.weights.shape[1]
        if self.scales is None:
            return particles[:, :count], particles[:, count:]
        end = count + len(self.scales.stated)
        return self.scales.weights(particles[:, :count], particles[:, count:end]), particles[:, end:]

    def log_likelihood(self, batch: Batch, particles: Tensor) -> Tensor:
        weights, own = self.split(particles)
        log_probs = self.likelihood.log_prob(self.network.outputs(weights, batch[:-1]), batch[-1], own)
        return log_probs.sum(-1, dtype=torch.float64)

    def check_particles(self, particles: Tensor) -> None:
        like = self.network.weights
        if (particles.shape[1], particles.dtype, particles.device) != (self.size, like.dtype, like.device):
            raise InputError(
                f"a particle of this model is {self.size} numbers of {like.dtype} on {like.device}, "
                f"not {particles.shape[1]} of {particles.dtype} on {particles.device}"
            )

    def first_outputs(self, batch: Batch) -> Tensor:
        """`[n, ...]`: those of the network's own weights, for the first few examples."""
        first_few = [part[:_FEW] for part in batch[:-1]]
        outputs = self.network.outputs(self.network.weights[:1], first_few)[0]
        if outputs.shape[:1] != first_few[0].shape[:1]:
            raise InputError(
                f"the module must give one output for each example, but gave shape {list(outputs.shape)} "
                f"for inputs of shape {list(first_few[0].shape)}"
            )
        return outputs

    def check(self, batches: Iterable[Batch]) -> None:
        """Refuse data that do not fit the network or the likelihood."""
        known: dict[tuple[object, ...], Tensor] = {}
        for batch in batches:
            key = min(len(batch[-1]), _FEW), *(part.shape[1:] for part in batch)
            if key not in known:
                known[key] = self.first_outputs(batch)
            self.likelihood.check(known[key], batch[-1])

    def check_logits(self, batch: Batch, outputs: Tensor) -> None:
        """Refuse a network whose `first_outputs` are probabilities at any weights, if they are to be logits."""
        if outputs.min() < 0 or outputs.max() > 1:
            return
        weights = torch.cat([nudged(self.network.weights[:1], 4, size) for size in (0.1, 1.0, 30.0)])
        try:
            others = self.network.outputs(weights, [part[:_FEW] for part in batch[:-1]]).flatten(0, 1)
        except TRIAL_ERRORS:
            return
        outputs = torch.cat([outputs, others[others.isfinite().reshape(len(others), -1).all(-1)]])
        if self.likelihood.takes_probabilities_for_logits(outputs):
            raise InputError(
                "the module gives probabilities, but the likelihood takes them for logits: "
                "remove the module's last softmax or sigmoid"
            )


def particle_shapes(sampled: Shapes, likelihood: Likelihood, scales: LearnedScales | None) -> Shapes:
    names = [*(scales.stated if scales else ()), *[NOISE_NAME] * bool(likelihood.num_parameters)]
    return sampled | dict.fromkeys(names, ())


def named_draws(
    draws: Tensor, sampled: Shapes, likelihood: Likelihood, scales: LearnedScales | None
) -> dict[str, Tensor]:
    """Draws `[S, P]` by name, each `[S, ...]` on the scale that a user reads."""
    parts = split_by_name(draws, particle_shapes(sampled, likelihood, scales))
    if scales:
        logs = torch.stack([parts[name] for name in scales.stated], -1)
        parts |= split_by_name(scales.weights(draws[:, : len(scales.centre)], logs), sampled)
        parts |= {name: stated * parts[name].exp() for name, stated in scales.stated.items()}
    if isinstance(likelihood, GaussianLikelihood) and NOISE_NAME in parts:
        parts["noise_sd"] = likelihood.sd * parts.pop(NOISE_NAME).exp()
    return parts


def pieces(num_particles: int, batch: Batch) -> Iterator[tuple[slice, slice, Batch]]:
    """Slices of the particles and of the examples, with those examples. Every pair of the two is in one piece."""
    size = len(batch[0])
    members = max(1, _PIECE // size)
    for first in range(0, num_particles, members):
        for row in range(0, size, _PIECE):
            rows = slice(row, row + _PIECE)
            yield slice(first, first + members), rows, batch if size <= _PIECE else tuple(part[rows] for part in batch)

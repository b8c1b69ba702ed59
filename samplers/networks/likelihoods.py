"""How a network's output gives the distribution of an example's target."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.loss import _Loss

from ...support.errors import InputError
from ..posteriors.start_checks import check_rows_apart, copies_of_last_row
from ..prior import check_positive

ExampleFunction = Callable[[Tensor, Tensor], Tensor]
"""(outputs `[n, ...]`, targets `[n, ...]`) ↦ each example's log likelihood `[n]`."""

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Likelihood(ABC):
    """Outputs are `[K, B, ...]` and targets `[B, ...]`. `own` is `[K, num_parameters]`, with a prior of N(0, I)."""

    @property
    def num_parameters(self) -> int:
        return 0

    @abstractmethod
    def log_prob(self, outputs: Tensor, targets: Tensor, own: Tensor) -> Tensor:
        """`[K, B]`."""

    @abstractmethod
    def check(self, outputs: Tensor, targets: Tensor) -> None:
        """Refuse targets that do not fit. `outputs` `[n, ...]` are one network's for the first few examples."""

    def expected(self, outputs: Tensor) -> Tensor:
        """What each network predicts."""
        return outputs

    def draw(self, outputs: Tensor, own: Tensor, generator: torch.Generator) -> Tensor:
        """A target for each network and example."""
        raise InputError("a likelihood given as a function cannot draw observations: pass noise=False")


@dataclass(frozen=True)
class GaussianLikelihood(Likelihood):
    """For regression: target ~ N(output, σ²), with one σ for all outputs.

    σ is `sd`, unless `learn` is set. Then log σ ~ N(log sd, 1), and a particle's last coordinate is log(σ / sd).
    """

    sd: float = 1.0
    learn: bool = False

    def __post_init__(self) -> None:
        check_positive("the likelihood's sd", self.sd)

    @property
    def num_parameters(self) -> int:
        return int(self.learn)

    def noise_sd(self, own: Tensor, ndim: int = 1) -> Tensor:
        """Each particle's σ, as `[K, 1, ...]` with `ndim` axes."""
        return (self.sd * own.sum(-1).exp()).view(-1, *[1] * (ndim - 1))

    def log_prob(self, outputs: Tensor, targets: Tensor, own: Tensor) -> Tensor:
        sd = self.noise_sd(own, 3)
        residuals = targets.reshape(len(targets), -1) - outputs.reshape(*outputs.shape[:2], -1)
        return -(0.5 * (residuals / sd).square() + (sd.log() + _LOG_ROOT_TWO_PI)).sum(-1)

    def check(self, outputs: Tensor, targets: Tensor) -> None:
        if [size for size in outputs.shape[1:] if size != 1] != [size for size in targets.shape[1:] if size != 1]:
            raise InputError(
                f"an example's output has shape {list(outputs.shape[1:])}, but its target {list(targets.shape[1:])}: "
                "a Gaussian likelihood needs one target for each output"
            )

    def draw(self, outputs: Tensor, own: Tensor, generator: torch.Generator) -> Tensor:
        return outputs + self.noise_sd(own, outputs.ndim) * torch.empty_like(outputs).normal_(generator=generator)


@dataclass(frozen=True)
class CategoricalLikelihood(Likelihood):
    """For classification: the outputs `[B, classes]` are logits, and the targets `[B]` are labels from 0."""

    def log_prob(self, outputs: Tensor, targets: Tensor, own: Tensor) -> Tensor:
        return outputs.log_softmax(-1).gather(-1, targets.long().reshape(-1, 1).expand(len(outputs), -1, -1))[..., 0]

    def check(self, outputs: Tensor, targets: Tensor) -> None:
        if outputs.ndim != 2 or outputs.shape[1] < 2 or targets.numel() != len(targets):
            raise InputError(
                "a categorical likelihood needs two or more logits and one label for each example, not shapes "
                f"{list(outputs.shape[1:])} and {list(targets.shape[1:])}"
            )
        wrong = targets[(targets != targets.long()) | (targets < 0) | (targets >= outputs.shape[1])]
        if len(wrong):
            raise InputError(f"labels must be whole numbers from 0 to {outputs.shape[1] - 1}, not {wrong[0].item()}")

    def expected(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1)

    def draw(self, outputs: Tensor, own: Tensor, generator: torch.Generator) -> Tensor:
        return outputs.softmax(-1).flatten(0, 1).multinomial(1, generator=generator).view(outputs.shape[:2])


@dataclass(frozen=True)
class FunctionLikelihood(Likelihood):
    """The user's function. It sees all networks' examples as one long batch, so it needs no notion of particles."""

    function: ExampleFunction

    def log_prob(self, outputs: Tensor, targets: Tensor, own: Tensor) -> Tensor:
        repeated = targets.expand(len(outputs), *targets.shape).flatten(0, 1)
        return self.function(outputs.flatten(0, 1), repeated).reshape(*outputs.shape[:2], -1).sum(-1)

    def check(self, outputs: Tensor, targets: Tensor) -> None:
        with torch.enable_grad():
            values = self.function(outputs.detach().requires_grad_(), targets[: len(outputs)])
        shape = list(values.shape) if isinstance(values, Tensor) else type(values).__name__
        if shape not in ([len(outputs)], list(outputs.shape)):
            raise InputError(
                f"the likelihood must give each example's log density, but gave {shape} for outputs of shape "
                f"{list(outputs.shape)} and targets of shape {list(targets[: len(outputs)].shape)}"
            )
        if not values.requires_grad:
            raise InputError("the likelihood has no gradient by the outputs: write it with torch operations")
        alone = self.function(copies_of_last_row(outputs), copies_of_last_row(targets[: len(outputs)]))
        cure = (
            f"see how it broadcasts outputs {list(outputs.shape)} against targets {list(targets[: len(outputs)].shape)}"
        )
        check_rows_apart("the likelihood", values[-1], alone[-1], cure)


_BUILT_IN: dict[str, Any] = {"gaussian": GaussianLikelihood, "categorical": CategoricalLikelihood}


def as_likelihood(likelihood: Likelihood | ExampleFunction) -> Likelihood:
    if isinstance(likelihood, Likelihood):
        return likelihood
    if isinstance(likelihood, type) or not callable(likelihood):
        raise InputError(
            f"likelihood must be a GaussianLikelihood(), a CategoricalLikelihood() or a function, not {likelihood!r}"
        )
    if isinstance(likelihood, _Loss):
        raise InputError(f"{likelihood!r} is a loss, but the likelihood must give log densities: negate it")
    return FunctionLikelihood(likelihood)


def describe_likelihood(likelihood: Likelihood) -> dict[str, Any]:
    """The form in which files hold it. A function cannot be stored."""
    for kind, built_in in _BUILT_IN.items():
        if isinstance(likelihood, built_in):
            return {"kind": kind, "settings": {name: float(value) for name, value in asdict(likelihood).items()}}
    return {"kind": "function"}


def stored_likelihood(description: dict[str, Any], function: ExampleFunction | None) -> Likelihood:
    if description["kind"] in _BUILT_IN:
        likelihood: Likelihood = _BUILT_IN[description["kind"]](**description["settings"])
        return likelihood
    return FunctionLikelihood(function or _missing_function)


def _missing_function(outputs: Tensor, targets: Tensor) -> Tensor:
    raise InputError("this posterior's likelihood was a function, which files do not hold: pass it to Posterior.load")

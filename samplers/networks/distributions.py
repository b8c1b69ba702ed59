"""A likelihood given as a function from a network's outputs to a torch distribution."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Bernoulli, Categorical, Distribution, Independent, OneHotCategorical

from ...support.errors import InputError
from ..seeding import borrowed_global_generator
from .likelihoods import IGNORED_LABEL, FunctionLikelihood, Likelihood, same_but_for_ones, sums_to_one

DistributionFunction = Callable[[Tensor], Distribution]
"""outputs `[n, ...]` ↦ the distribution of the targets `[n, ...]`."""

_OVER_CLASSES = Bernoulli, Categorical, OneHotCategorical


@dataclass(frozen=True)
class DistributionLikelihood(Likelihood):
    """The function sees all networks' examples as one long batch, so it needs no notion of particles."""

    function: DistributionFunction

    def log_prob(self, outputs: Tensor, targets: Tensor, own: Tensor) -> Tensor:
        return FunctionLikelihood(self._log_prob).log_prob(outputs, targets, own)

    def check(self, outputs: Tensor, targets: Tensor) -> None:
        distribution = self._distribution(outputs)
        shape = distribution.batch_shape + distribution.event_shape
        if distribution.batch_shape[:1] != outputs.shape[:1] or not same_but_for_ones(shape[1:], targets.shape[1:]):
            raise InputError(
                f"for outputs of shape {list(outputs.shape)} the distribution draws shape {list(shape)}, but the "
                f"targets have {[len(outputs), *targets.shape[1:]]}: see how its arguments broadcast"
            )
        # Bounds that are tensors belong to single examples, and torch checks those when it meets them.
        if (support := _support(distribution)) and not any(isinstance(b, Tensor) for b in vars(support).values()):
            values, _ = _without_ignored(distribution, targets.reshape(-1, *shape[1:]).to(outputs.dtype))
            if len(wrong := values[~support.check(values)]):
                raise InputError(
                    f"the target {wrong[0].tolist()} is impossible under {type(distribution).__name__}, "
                    f"whose support is {support}"
                )
        FunctionLikelihood(self._log_density).check(outputs, targets)

    def takes_probabilities_for_logits(self, outputs: Tensor) -> bool:
        if not (outputs.min() >= 0 and outputs.max() <= 1):
            return False
        try:
            distribution = self._distribution(outputs)
        except ValueError:
            return False
        while hasattr(distribution, "base_dist"):
            distribution = distribution.base_dist
        logits: Tensor | None = getattr(distribution, "logits", None)
        if logits is None or logits.numel() != outputs.numel():
            return False
        if sums_to_one(outputs, -1) and outputs.shape[-1] > 1:
            return logits.shape == outputs.shape and logits.softmax(-1).allclose(outputs.softmax(-1))
        # Logits that hardly depend on the sampled weights may lie between 0 and 1 by chance.
        return bool(outputs.max() - outputs.min() > 0.5) and logits.flatten().allclose(outputs.flatten())

    def has_noise(self, outputs: Tensor) -> bool:
        return not isinstance(self._distribution(outputs[0]), _OVER_CLASSES)

    def expected(self, outputs: Tensor) -> Tensor:
        distribution = self._distribution(outputs.flatten(0, 1))
        try:
            mean = distribution.probs if isinstance(distribution, Categorical) else distribution.mean
        except NotImplementedError:
            name = type(distribution).__name__
            raise InputError(f"torch knows no mean of a {name}: use the prediction's draws or interval") from None
        return mean.reshape(*outputs.shape[:2], *mean.shape[1:])

    def watched(self, outputs: Tensor) -> Tensor:
        """The outputs also hold any spread, and the mean may not exist."""
        return outputs if self.has_noise(outputs) else self.expected(outputs)

    def draw(self, outputs: Tensor, own: Tensor, generator: torch.Generator) -> Tensor:
        with borrowed_global_generator(generator, cuda=outputs.is_cuda):
            draws = self._distribution(outputs.flatten(0, 1)).sample()
        return draws.reshape(*outputs.shape[:2], *draws.shape[1:])

    def _distribution(self, outputs: Tensor) -> Distribution:
        distribution = self.function(outputs)
        if not isinstance(distribution, Distribution):
            raise InputError(
                f"a likelihood of the outputs alone must give a torch distribution, not a {type(distribution).__name__}"
            )
        while isinstance(distribution, Independent):  # an example's places are summed anyway, and it hides their kind
            distribution = distribution.base_dist
        return distribution

    def _log_prob(self, outputs: Tensor, targets: Tensor) -> Tensor:
        distribution = self._distribution(outputs)
        # The reshape keeps [n, 1] from broadcasting against [n].
        targets = targets.reshape(distribution.batch_shape + distribution.event_shape).to(outputs.dtype)
        targets, ignored = _without_ignored(distribution, targets)
        log_probs = distribution.log_prob(targets)
        return log_probs if ignored is None else log_probs.masked_fill(ignored, 0)

    def _log_density(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self._log_prob(outputs, targets).reshape(len(outputs), -1).sum(-1)


def _support(distribution: Distribution) -> Any:
    try:
        return distribution.support
    except NotImplementedError:
        return None


def _without_ignored(distribution: Distribution, targets: Tensor) -> tuple[Tensor, Tensor | None]:
    """Labels and counts with a possible value in place of each ignored one, and where those were."""
    if distribution.event_shape or not getattr(_support(distribution), "is_discrete", False):
        return targets, None
    ignored = targets == IGNORED_LABEL
    return targets.masked_fill(ignored, 0), ignored

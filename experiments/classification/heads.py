"""Each method's last layer, the settings that depend on its size, and how it predicts."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn

from ...models.bndl import AUTHORS_KL_WEIGHT, BNDL
from ...models.classifiers.layers import L1Linear
from ...models.classifiers.network import Classifier
from ...support.errors import InputError
from .inputs.preparation import Array, PreparedExamples
from .machine import in_batches
from .metrics import PAVPU_DRAWS
from .settings import METHODS_OF, ClassifySettings

_DEFAULT_DENSITY = 0.1
_FEWEST_WEIGHTS_A_CLASS = 16
_EXAMPLES_AT_ONCE = 32


def head_layer(method: str | None, **of_a_bndl: Any) -> Callable[[int, int], nn.Linear | BNDL]:
    if method == "bndl":
        return partial(BNDL, **{name: value for name, value in of_a_bndl.items() if value is not None})
    return L1Linear if method == "l1" else nn.Linear


def with_head_defaults(settings: ClassifySettings, network: Classifier) -> ClassifySettings:
    features, classes = network.head.in_features, network.head.out_features
    if settings.method == "mc-dropout" and not network.has_dropout:
        raise InputError(f"mc-dropout finds no place for dropout on {features} bare features: give --hidden-sizes")
    if settings.method in METHODS_OF["density"] and settings.weight_threshold is None:
        density = settings.density or min(1, max(_DEFAULT_DENSITY, _FEWEST_WEIGHTS_A_CLASS / features))
        if density * features * classes < 1:
            raise InputError(f"--density {density:g} would kill all {features * classes:,} weights: raise it")
        settings = replace(settings, density=density)
    if settings.method == "bndl":
        kl_weight = AUTHORS_KL_WEIGHT if settings.kl_weight is None else settings.kl_weight
        settings = replace(settings, kl_weight=kl_weight, feature_threshold=settings.feature_threshold or 0.0)
    return settings


def factor_names(network: Classifier, columns: list[str] | None) -> list[str]:
    """The head's features go by their numbers. With no layer before it, they are a table's own columns."""
    is_bare = not list(network.body.parameters())
    return columns if columns and is_bare else list(map(str, range(network.head.in_features)))


def predictive_logits(network: Classifier, inputs: PreparedExamples, under_dropout: bool) -> Array:
    """`[draws, N, C]`, whose probabilities are averaged. A BNDL predicts from its means, as its authors' does."""
    if under_dropout:
        return in_batches(network, inputs, lambda batch: network.under_dropout(batch, PAVPU_DRAWS))
    return in_batches(network, inputs, network)[None]


@torch.no_grad()
def cause_of_death(network: Classifier, inputs: PreparedExamples) -> str | None:
    """A BNDL with no feature or no weight above its threshold has no gradient, and would train on in silence."""
    if not isinstance(head := network.head, BNDL):
        return None
    batches = (slice(start, start + _EXAMPLES_AT_ONCE) for start in range(0, len(inputs), _EXAMPLES_AT_ONCE))
    network.eval()
    if not head.density():
        return "every weight is under its threshold: lower --weight-threshold, with another --out"
    if not any(head.mean_features(network.body(inputs.batch(rows))).any() for rows in batches):
        return "every feature is under its threshold: lower --feature-threshold, with another --out"
    return None

"""Each method's last layer, and the settings that depend on its size."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import nn

from ...models.bndl import AUTHORS_KL_WEIGHT, BNDL
from ...models.classifiers.layers import L1Linear
from ...models.classifiers.network import Classifier
from ...support.errors import InputError
from .inputs.preparation import PreparedExamples
from .settings import METHODS_OF, ClassifySettings

_DEFAULT_DENSITY = 0.1
_FEWEST_WEIGHTS_A_CLASS = 16
_EXAMPLES_AT_ONCE = 32


def head_layer(
    method: str | None, weight_threshold: float | None = None, feature_threshold: float | None = None
) -> Callable[[int, int], nn.Linear | BNDL]:
    if method == "bndl":
        return partial(BNDL, weight_threshold=weight_threshold or 0.0, feature_threshold=feature_threshold or 0.0)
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


@torch.no_grad()
def check_alive(network: Classifier, inputs: PreparedExamples) -> None:
    """A BNDL with no feature or no weight above its threshold has no gradient, and would train on in silence."""
    head = network.head
    assert isinstance(head, BNDL)
    batches = (slice(start, start + _EXAMPLES_AT_ONCE) for start in range(0, len(inputs), _EXAMPLES_AT_ONCE))
    network.eval()
    if not head.density():
        raise InputError("every weight is under its threshold: lower --weight-threshold, with another --out")
    if not any(head.mean_features(network.body(inputs.batch(rows))).any() for rows in batches):
        raise InputError("every feature is under its threshold: lower --feature-threshold, with another --out")

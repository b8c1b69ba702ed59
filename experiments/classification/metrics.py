"""What a classifier predicts, and its scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import special

from ...samplers import CategoricalLikelihood
from ...samplers.networks.prediction import Prediction, entropy_of

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

CALIBRATION_BINS = 15
PAVPU_DRAWS = 20
PAVPU_THRESHOLD = 0.05

_UNCERTAINTY_GROUPS = 20
_LOGITS_AT_ONCE = 2**18


@dataclass(frozen=True)
class ClassForecast:
    """The measures of a `Prediction` for N examples and C classes, without its draws. Entropies are in nats."""

    log_probabilities: Floats
    """`[N, C]`, of the mean probabilities."""
    entropy: Floats
    """The total uncertainty."""
    mutual_information: Floats
    """The part of the entropy that comes from the draws' disagreement."""
    unfamiliarity: Floats | None = None
    """The distance from the training examples, which is above 1 for 5% of familiar ones. It needs a run's landmarks."""
    reasons: list[dict[str, float]] | None = None
    """Of a BNDL: the fewest features that make each prediction, with what each adds to its logit, strongest first."""

    @classmethod
    def of(cls, logits: NDArray[np.floating]) -> Self:
        """From each draw's logits `[D, N, C]`."""
        parts = []
        for part in torch.split(torch.from_numpy(logits), max(1, _LOGITS_AT_ONCE // logits[:, 0].size), 1):
            prediction = Prediction.of(part.double(), CategoricalLikelihood())
            parts.append((prediction.log_probabilities, prediction.entropy, prediction.mutual_information))
        logs, entropy, information = (torch.cat(measure).numpy() for measure in zip(*parts, strict=True))
        return cls(logs, entropy, information)

    @property
    def probabilities(self) -> Floats:
        return np.exp(self.log_probabilities)

    @property
    def labels(self) -> Integers:
        """The index of each example's most probable class."""
        return np.asarray(self.log_probabilities.argmax(axis=1), np.int64)


def measures(prediction: ClassForecast) -> dict[str, Floats]:
    """The measures of doubt that a prediction has, led by the one that best notices unfamiliar examples."""
    found = {name: getattr(prediction, name) for name in ("unfamiliarity", "entropy", "mutual_information")}
    return {name: values for name, values in found.items() if values is not None}


def combine(forecasts: Sequence[ClassForecast], weights: Sequence[float] | None = None) -> ClassForecast:
    """Their mixture, by default with equal weights. Draws disagree between the forecasts, and within each."""
    if len(forecasts) == 1:
        return forecasts[0]
    shares = np.divide(weights, sum(weights)) if weights else np.full(len(forecasts), 1 / len(forecasts))
    weighted = (
        torch.from_numpy(each.log_probabilities + np.log(share)) for each, share in zip(forecasts, shares, strict=True)
    )
    logs = reduce(torch.logaddexp, weighted)
    entropy, within = entropy_of(logs).numpy(), shares @ [each.entropy - each.mutual_information for each in forecasts]
    distances = [each.unfamiliarity for each in forecasts if each.unfamiliarity is not None]
    return ClassForecast(
        logs.numpy(), entropy, (entropy - within).clip(min=0), np.mean(distances, axis=0) if distances else None
    )


class Reliability(NamedTuple):
    """The bins of confidence that hold examples."""

    bins: Integers
    counts: Integers
    confidence: Floats
    accuracy: Floats


def reliability(prediction: ClassForecast, labels: Integers) -> Reliability:
    confidence = np.exp(prediction.log_probabilities.max(axis=1))
    bins = np.clip(np.ceil(confidence * CALIBRATION_BINS).astype(np.int64) - 1, 0, CALIBRATION_BINS - 1)
    filled, index, counts = np.unique(bins, return_inverse=True, return_counts=True)
    right = prediction.labels == labels
    return Reliability(filled, counts, np.bincount(index, confidence) / counts, np.bincount(index, right) / counts)


def scores(prediction: ClassForecast, labels: Integers) -> dict[str, float]:
    truth = np.arange(len(labels)), labels
    misses = prediction.probabilities
    misses[truth] -= 1
    bins = reliability(prediction, labels)
    return {
        "error": float(np.mean(prediction.labels != labels)),
        "nll": float(-prediction.log_probabilities[truth].mean()),
        "brier": float(np.square(misses).sum(axis=1).mean()),
        "ece": float(np.average(np.abs(bins.accuracy - bins.confidence), weights=bins.counts)),
    }


def confusion(prediction: ClassForecast, labels: Integers) -> Integers:
    """Counts, with a row for each true class and a column for each predicted one."""
    classes = prediction.log_probabilities.shape[1]
    return np.bincount(labels * classes + prediction.labels, minlength=classes**2).reshape(classes, classes)


def accuracy_by_uncertainty(uncertainty: Floats, right: NDArray[np.bool_]) -> Floats:
    """The accuracy in groups of equal size, from the most certain examples to the least.

    Examples of equal uncertainty share their outcomes, so that their order in the file plays no part.
    """
    _, level, counts = np.unique(uncertainty, return_inverse=True, return_counts=True)
    shared = np.repeat(np.bincount(level, right) / counts, counts)
    return np.array([group.mean() for group in np.array_split(shared, min(_UNCERTAINTY_GROUPS, len(right)))])


def evenly_spaced(samples: int) -> set[int]:
    """The samples that PAvPU uses, which include the last."""
    return set(np.linspace(samples - 1, 0, min(samples, PAVPU_DRAWS)).round().astype(int).tolist())


def p_values(draws: Sequence[NDArray[np.floating]]) -> Floats:
    """Of a two-sided paired t-test between the logits of each example's two most probable classes.

    One draw has no spread, so it counts as certain. Classes that tie in every draw count as uncertain.
    """
    probabilities = np.zeros(draws[0].shape)
    for logits in draws:
        probabilities += special.softmax(logits, axis=1)
    second, first = np.argsort(probabilities, axis=1)[:, -2:].T
    rows = np.arange(len(probabilities))
    gaps = np.array([logits[rows, first] - logits[rows, second] for logits in draws], np.float64)
    if len(draws) == 1:
        return np.asarray(gaps[0] == 0, np.float64)
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = gaps.mean(axis=0) / gaps.std(axis=0, ddof=1) * np.sqrt(len(draws))
    return np.asarray(np.nan_to_num(2 * special.stdtr(len(draws) - 1, -np.abs(statistic)), nan=1), np.float64)


def pavpu(draws: Sequence[NDArray[np.floating]], right: NDArray[np.bool_]) -> dict[str, float]:
    """The share of examples that are right and certain, or wrong and uncertain (as in Hu et al., 2025)."""
    uncertain = p_values(draws) > PAVPU_THRESHOLD
    return {
        "pavpu": float(np.mean(right != uncertain)),
        "uncertain_fraction": float(uncertain.mean()),
        "pavpu_draws": len(draws),
        "pavpu_threshold": PAVPU_THRESHOLD,
    }

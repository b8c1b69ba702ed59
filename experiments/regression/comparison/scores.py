"""How good one method's predictions are on one problem."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ....samplers import GaussianLikelihood
from ....samplers.networks.prediction import Prediction
from ....support.errors import DivergenceError
from .problem import Problem

Band = dict[str, list[float]]
"""`lower` and `upper`, on the grid."""


def band(lower: Tensor, upper: Tensor) -> Band:
    return {"lower": lower.flatten().tolist(), "upper": upper.flatten().tolist()}


def by_region(name: str, values: Any, inside: Any) -> dict[str, float]:
    """The means of `values` on the grid, within the data's range and beyond it."""
    values, inside = np.asarray(values, np.float64), np.asarray(inside)
    return {f"{name}_inside": float(values[inside].mean()), f"{name}_outside": float(values[~inside].mean())}


def score(predict: Callable[[Tensor], Prediction], problem: Problem, level: float) -> dict[str, Any]:
    """The mean and the function's band on the grid, and the scores that need no other method."""
    prediction, truth = predict(problem.grid), problem.truth
    lower, upper = (end.flatten().cpu() for end in prediction.interval(level, noise=False))
    below, above = (end.flatten().cpu() for end in prediction.interval(level, noise=True))
    # The chance that a new observation falls in its interval is known, so none needs to be drawn.
    caught = torch.special.ndtr((above - truth) / problem.noise_sd) - torch.special.ndtr(
        (below - truth) / problem.noise_sd
    )
    tests = {"test_nll": problem.test, "test_nll_outside": problem.far_test}
    scores = {
        **by_region("function_coverage", (lower <= truth) & (truth <= upper), problem.inside),
        **by_region("observation_coverage", caught, problem.inside),
        **{name: -float(predict(inputs).log_density(targets).mean()) for name, (inputs, targets) in tests.items()},
        "train_rmse": _members_rmse(predict(problem.train[0]), problem.train[1]),
    }
    if not np.isfinite(list(scores.values())).all():
        raise DivergenceError("the predictions are not finite: lower the step size")
    return {"scores": scores, "mean": prediction.mean.flatten().tolist(), "band": band(lower, upper)}


def _members_rmse(prediction: Prediction, targets: Tensor) -> float:
    """Of the single networks rather than their mean. Well above the noise, it shows too little training."""
    squares = (prediction.outputs - targets.to(prediction.outputs)).square()
    return math.sqrt(prediction.weights @ squares.mean((1, 2)))


def thinned_band(prediction: Prediction, count: int, level: float) -> Band:
    """The band of `count` evenly spaced draws: how close so few exact samples could come."""
    outputs = prediction.outputs
    kept = outputs[torch.linspace(0, len(outputs) - 1, min(count, len(outputs))).long()]
    return band(*Prediction.of(kept, GaussianLikelihood()).interval(level, noise=False))


def compare_bands(other: Band, reference: Band, inside: Any) -> dict[str, float]:
    """The distance is the mean gap between matching edges. It and the width are shares of the reference's width."""
    (lower, upper), (floor, ceiling) = (np.array([each["lower"], each["upper"]]) for each in (other, reference))
    width = ceiling - floor
    if not (width > 0).all():
        return {}
    gap = (np.abs(lower - floor) + np.abs(upper - ceiling)) / 2
    return by_region("distance", gap / width, inside) | by_region("width", (upper - lower) / width, inside)

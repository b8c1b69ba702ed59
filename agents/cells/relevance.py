"""Which inputs tell states apart, and at what scale."""

import math
from typing import ClassVar

import numpy as np

from ...samplers.backend import Floats, compiled_without_memory
from ...support.state import Keys, Stateful
from ..replay.scaling import Doubles, InputMoments

# The two hypotheses about an input: its squared correlation with a forecast is this, or it is 0.
FORECAST_SKILL = 0.1
PRIOR_LOG_ODDS = 2.0


class Relevance(Stateful):
    """An input is part of the state if the previous step helps to forecast it. Noise and distractors are not.

    `weights` `[D]` define the squared distance Σ weight · (x - x′)². A weight is 1 / range² while the posterior odds
    favour the input, and else 0. A rare input has given little evidence, so the prior keeps it in. Only the first
    `candidates` inputs can have a weight.
    """

    _saved: ClassVar[Keys] = {"evidence": "_evidence", "weights": "weights"}

    def __init__(self, moments: InputMoments, candidates: int) -> None:
        self._moments, self._candidates = moments, candidates
        self._evidence, self.weights = np.zeros((4, len(moments.mean))), np.zeros(len(moments.mean))

    def record(self, observation: Floats, forecast: Floats | None) -> None:
        """The observation goes into the `moments` too."""
        self._moments.record(observation)
        if forecast is not None:
            _add_evidence(self._evidence, self._moments.mean, observation, forecast)
        _weigh(self._evidence, *self._moments.range, self.weights[: self._candidates])


@compiled_without_memory
def _add_evidence(evidence: Doubles, mean: Doubles, observation: Floats, forecast: Floats) -> None:
    for i in range(mean.size):
        deviation = observation[i] - mean[i]
        square, product = deviation * deviation, deviation * (forecast[i] - mean[i])
        evidence[0, i] += square
        evidence[1, i] += square * square
        evidence[2, i] += product
        evidence[3, i] += product * product


@compiled_without_memory
def _weigh(evidence: Doubles, low: Doubles, high: Doubles, weights: Doubles) -> None:
    """The self-normalised sum of products is N(0, 1) for noise, and about N(shift, 1) for a relevant input."""
    for i in range(weights.size):
        effective_count = evidence[0, i] ** 2 / evidence[1, i] if evidence[1, i] > 0 else 0.0
        score = evidence[2, i] / math.sqrt(evidence[3, i]) if evidence[3, i] > 0 else 0.0
        shift = math.sqrt(FORECAST_SKILL * effective_count)
        relevant = high[i] > low[i] and PRIOR_LOG_ODDS + shift * (score - shift / 2) > 0
        weights[i] = (high[i] - low[i]) ** -2 if relevant else 0.0

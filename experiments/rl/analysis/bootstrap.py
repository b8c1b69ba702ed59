"""Estimates over seeds, with 95% percentile-bootstrap intervals. The same values always give the same interval."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 2000


class Estimate(NamedTuple):
    """One seed gives no interval."""

    value: float
    interval: tuple[float, float] | None = None


def mean_of(values: Sequence[float]) -> Estimate:
    if len(values) == 1:
        return Estimate(float(values[0]))
    return Estimate(float(np.mean(values)), _middle_95(_resample([values]).mean(axis=1)))


def interquartile_mean_of(strata: Sequence[Sequence[float]]) -> Estimate:
    """The mean of the middle half of all values. Each stratum, an experiment's seeds, is resampled apart."""
    value = float(_mean_of_middle_half(np.concatenate(strata)))
    if all(len(stratum) == 1 for stratum in strata):
        return Estimate(value)
    return Estimate(value, _middle_95(_mean_of_middle_half(_resample(strata))))


def _resample(strata: Sequence[Sequence[float]]) -> NDArray[np.float64]:
    generator = np.random.default_rng(0)
    return np.hstack([generator.choice(stratum, (RESAMPLES, len(stratum))) for stratum in strata])


def _mean_of_middle_half(values: NDArray[np.float64]) -> NDArray[np.float64]:
    count = values.shape[-1]
    return np.asarray(np.sort(values)[..., count // 4 : count - count // 4].mean(axis=-1))


def _middle_95(values: NDArray[np.float64]) -> tuple[float, float]:
    low, high = np.percentile(values, [2.5, 97.5])
    return float(low), float(high)

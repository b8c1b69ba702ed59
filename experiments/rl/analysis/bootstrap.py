"""Estimates over seeds, with 95% percentile-bootstrap intervals. The same values always give the same interval."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

RESAMPLES = 2000


class Estimate(NamedTuple):
    """One seed gives no interval."""

    value: float
    interval: tuple[float, float] | None = None


def mean_of(values: Sequence[float]) -> Estimate:
    return _trimmed_mean([values], 0)


def interquartile_mean_of(strata: Sequence[Sequence[float]]) -> Estimate:
    """The mean of the middle half of all values. Each stratum, an experiment's seeds, is resampled apart."""
    return _trimmed_mean(strata, 0.25)


def _trimmed_mean(strata: Sequence[Sequence[float]], cut: float) -> Estimate:
    """`stats.bootstrap` would refuse an experiment that has one seed."""
    value = float(stats.trim_mean(np.concatenate(strata), cut))
    if all(len(stratum) == 1 for stratum in strata):
        return Estimate(value)
    generator = np.random.default_rng(0)
    resamples = np.hstack([generator.choice(stratum, (RESAMPLES, len(stratum))) for stratum in strata])
    low, high = np.percentile(stats.trim_mean(resamples, cut, axis=1), [2.5, 97.5])
    return Estimate(value, (float(low), float(high)))

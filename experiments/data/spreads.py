"""How much a column of numbers varies, beside the rounding that it may have been through."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_SD_PER_MEDIAN_DEVIATION = 1.4826
# Some hundred roundings in float64, and a few in float32.
_DOUBLE_ROUNDING, _SINGLE_ROUNDING, _SINGLE_LEVELS = 1e-13, 3e-7, 4
_RESIDUE_LEVELS = 8
_MOST_LOST_IN_SPREADS = 1e-3
_ROWS_LOOKED_AT = 2000


def is_constant(values: NDArray[np.float64]) -> bool:
    """But for rounding, as 0.3 and 0.1 + 0.2 are. Whole numbers, such as Unix times, are exact."""
    size, span = np.abs(values).max(), np.ptp(values)
    # Differences that should be 0 leave a few multiples of the rounding. Measurements in tiny units have many levels.
    if size < _DOUBLE_ROUNDING and not values.all() and len(np.unique(values)) <= _RESIDUE_LEVELS:
        return True
    if span > _SINGLE_ROUNDING * size or (size < 2**53 and not (values % 1).any()):
        return bool(span == 0)
    return bool(span <= _DOUBLE_ROUNDING * size or (span < 0.01 and len(np.unique(values)) <= _SINGLE_LEVELS))


def robust_moments(rows: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each column's median, and a spread from the values that differ from it.

    A standard deviation would let one outlier flatten its column, and would blow up rare words and one-hot columns.
    """
    centre, spread = np.zeros((2, rows.shape[1]))
    for index, column in enumerate(rows.T):
        values = column.astype(np.float64)
        centre[index] = np.median(values)
        deviations = np.abs(values - centre[index])
        deviations = deviations[deviations > _DOUBLE_ROUNDING * abs(centre[index])]
        if len(deviations) and not is_constant(values):
            spread[index] = _SD_PER_MEDIAN_DEVIATION * np.median(deviations)
    return centre, spread


def needs_doubles(rows: NDArray[Any]) -> bool:
    """Whether float32 would blur a column that lies far from 0 for its spread."""
    sample = rows[:: len(rows) // _ROWS_LOOKED_AT + 1]
    lost = np.abs(sample - sample.astype(np.float32).astype(np.float64))
    _, spread = robust_moments(sample)
    return bool(((np.quantile(lost, 0.9, axis=0) > _MOST_LOST_IN_SPREADS * spread) & (spread > 0)).any())

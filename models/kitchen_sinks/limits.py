"""The largest fits, which are refused before anything is allocated."""

import math

from ...support.errors import InputError

MAX_FEATURE_VALUES = 2**27
MAX_SYSTEM_SIZE = 10_000
_MOST_CHOSEN, _MOST_PRODUCTS = 3000, 4e11


def check_fit_size(rows: int, input_columns: int, outputs: int, latents: int, frequencies: int | None) -> None:
    """The arrays that could outgrow memory are the features, the frequencies, the slopes and the linear system."""
    width = 2 * frequencies if frequencies else 1  # features that a fit chooses keep within the limits
    observations, weights = rows * outputs, latents * width
    if (values := max(rows, input_columns, latents) * width) > MAX_FEATURE_VALUES:
        raise InputError(
            f"the features would hold {values:,} numbers, past the limit of {MAX_FEATURE_VALUES:,}: "
            "use fewer frequencies or rows"
        )
    if (values := rows * max(outputs, latents) * latents) > MAX_FEATURE_VALUES:
        raise InputError(
            f"the rows' slopes or covariances would hold {values:,} numbers, past the limit of {MAX_FEATURE_VALUES:,}: "
            "use fewer rows or latents"
        )
    if min(observations, weights) > MAX_SYSTEM_SIZE:
        raise InputError(
            f"there are {observations:,} observations and {weights:,} weights, and one of the two must be at most "
            f"{MAX_SYSTEM_SIZE:,}: use at most {MAX_SYSTEM_SIZE // (2 * latents):,} frequencies"
        )


def most_features(rows: int, outputs: int, latents: int) -> int:
    """The most that a fit chooses by itself. They keep a factorisation to some 10¹² operations."""
    if rows * outputs <= _MOST_CHOSEN:
        return min(rows, MAX_FEATURE_VALUES // latents)
    affordable = math.sqrt(_MOST_PRODUCTS / rows) / latents
    return max(1, int(min(_MOST_CHOSEN, affordable, MAX_SYSTEM_SIZE / latents, MAX_FEATURE_VALUES / 2 / rows)))

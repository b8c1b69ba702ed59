"""The largest fits, which are refused before anything is allocated."""

from ...support.errors import InputError

MAX_FEATURE_VALUES = 2**27
MAX_SYSTEM_SIZE = 10_000


def check_fit_size(rows: int, input_columns: int, outputs: int, latents: int, frequencies: int) -> None:
    """The arrays that could outgrow memory are the features, the frequencies, the slopes and the linear system."""
    observations, weights = rows * outputs, latents * 2 * frequencies
    if (values := max(rows, input_columns, latents) * 2 * frequencies) > MAX_FEATURE_VALUES:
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

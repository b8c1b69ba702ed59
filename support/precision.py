"""The agents work in float32, which may lose all that varies in a large number."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import InputError

# A few observations say too little about how far a number varies.
_FIRST_CHECK = 64
_SHARE_OF_SPREAD = 1 / 200
# Near 1, a number that varies only by its last digits is taken for a constant, as is the norm of a unit vector.
_HARMLESS_ERROR, _HARMLESS_SHARE_OF_SIZE = 1e-4, 1e-6


class Float32Cast:
    """Casts one environment's observations, and refuses once rounding is large beside a number's whole spread."""

    def __init__(self) -> None:
        self._count = 0
        self._lowest: Any = np.inf
        self._highest: Any = -np.inf
        self._error: Any = 0.0

    def __call__(self, exact: NDArray[Any]) -> NDArray[np.float32]:
        cast = exact.astype(np.float32, copy=False)
        if not np.can_cast(exact.dtype, np.float32):
            self._lowest, self._highest = np.minimum(self._lowest, exact), np.maximum(self._highest, exact)
            self._error = np.maximum(self._error, abs(cast - exact))
            self._count += 1
            if self._count >= _FIRST_CHECK and self._count.bit_count() == 1:
                self._check()
        return cast

    def _check(self) -> None:
        lowest, highest, error = map(np.ravel, (self._lowest, self._highest, self._error))
        harmless = np.minimum(_HARMLESS_ERROR, _HARMLESS_SHARE_OF_SIZE * np.maximum(-lowest, highest))
        is_lost = (highest > lowest) & (error > np.maximum(harmless, _SHARE_OF_SPREAD * (highest - lowest)))
        for place in np.flatnonzero(is_lost):
            raise InputError(
                f"number {place} of the observation has run from {lowest[place]} to {highest[place]}, but float32 "
                f"rounds it by up to {error[place]:.2g}: shift or scale it, so that it varies around 0"
            )

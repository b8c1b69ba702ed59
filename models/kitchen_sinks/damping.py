"""Under-relaxation for fixed-point iterations, which have no objective that could stop them from cycling."""

from torch import Tensor


class Damping:
    def __init__(self) -> None:
        self._share = 1.0
        self._previous: Tensor | None = None

    def share_of(self, move: Tensor) -> float:
        """How much of `move` to take. It halves when the moves turn back, and recovers while they do not."""
        turned = self._previous is not None and (move * self._previous).sum() < 0
        self._share, self._previous = self._share / 2 if turned else min(1.0, 1.25 * self._share), move
        return self._share

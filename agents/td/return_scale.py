"""The size of the values, as the rewards so far show it."""

from typing import ClassVar

from ...support.state import Keys, Stateful
from ..replay import Transition


class ReturnScale(Stateful):
    """`peak` is the largest size so far of G ← discount · G + reward, where G starts each episode at 0."""

    _saved: ClassVar[Keys] = {"running": "_running", "peak": "peak"}

    def __init__(self, discount: float) -> None:
        self._discount = discount
        self._running = self.peak = 0.0

    def record(self, transition: Transition) -> None:
        self._running = transition.reward + (0.0 if transition.first else self._discount * self._running)
        self.peak = max(self.peak, abs(self._running))

"""The size of the values, as the rewards so far show it."""

from typing import ClassVar

from ..samplers.state import Keys, Stateful
from .replay import Transition


class ReturnScale(Stateful):
    """`peak` is the largest size so far of G ← discount · G + reward, where G starts each episode at 0.

    `rewarded` says whether any reward has been above 0, and `peak_until_rewarded` stops growing with the first.
    """

    _saved: ClassVar[Keys] = {
        "running": "_running",
        "peak": "peak",
        "peak_until_rewarded": "peak_until_rewarded",
        "rewarded": "rewarded",
    }

    def __init__(self, discount: float) -> None:
        self._discount = discount
        self._running = self.peak = self.peak_until_rewarded = 0.0
        self.rewarded = False

    def record(self, transition: Transition) -> None:
        self._running = transition.reward + (0.0 if transition.first else self._discount * self._running)
        self.peak = max(self.peak, abs(self._running))
        if not self.rewarded:
            self.peak_until_rewarded, self.rewarded = self.peak, transition.reward > 0

"""The values that the rewards so far allow."""

from typing import ClassVar

from ...support.state import Keys
from ..replay import Transition
from .return_scale import ReturnScale


class ValueRange(ReturnScale):
    """`limits` are the returns of the lowest and the highest reward, if it came at every step. They include 0."""

    _saved: ClassVar[Keys] = {"lowest": "_lowest", "highest": "_highest", "length": "_length", "longest": "_longest"}

    def __init__(self, discount: float) -> None:
        super().__init__(discount)
        self._lowest = self._highest = 0.0
        self._length = self._longest = 0

    def record(self, transition: Transition) -> None:
        super().record(transition)
        self._lowest, self._highest = min(self._lowest, transition.reward), max(self._highest, transition.reward)
        self._length = 1 if transition.first else self._length + 1
        self._longest = max(self._longest, self._length)

    @property
    def limits(self) -> tuple[float, float]:
        horizon = 1 / (1 - self._discount) if self._discount < 1 else self._longest
        return self._lowest * horizon, self._highest * horizon

    @property
    def bound(self) -> float:
        """The size of the larger limit, or 1 while every reward has been 0."""
        return max(map(abs, self.limits)) or 1.0

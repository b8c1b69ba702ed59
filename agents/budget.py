"""What exploring may cost. A world that never runs out of novelty would otherwise be explored for ever."""

import math
from typing import ClassVar

from ..support.state import Keys, Stateful

# Exploring may forgo this many of the largest returns, and so many more times √steps, before it has fallen to 1 / e.
ALLOWANCE, GROWTH = 200, 0.15
# Below this it stops, and the networks of novelty cost no more time.
SPENT = 0.02
# A network's word on what was forgone counts little while rewards are rare: it has seen too few to know.
LEAST_PRICE, PRICE, CELLS_PRICE = 0.125, 30, 2


class Budget(Stateful):
    """`forgone` is the value that the agent knew how to get, and passed up. `optimism`, from 1 to 0, scales bonuses."""

    _saved: ClassVar[Keys] = {"forgone": "forgone", "optimism": "optimism", "unit": "_unit"}
    forgone, optimism, _unit = 0.0, 1.0, 0.0

    def charge(self, best: float, chosen: float, gain_rate: float | None) -> None:
        """For an action's value and the best one's. A network's come with the share of the steps that have paid."""
        if gain_rate is None:  # cells run out by themselves, so while every way costs they may search on
            self.forgone += CELLS_PRICE * (max(best, 0) - max(chosen, 0))
        elif math.isfinite(best - chosen):
            self.forgone += (best - chosen) * (LEAST_PRICE + PRICE * gain_rate)

    def fit(self, largest_return: float, steps: int) -> None:
        # Before any reward there was nothing to forgo, and a return that proves wild has inflated the charges too.
        self.forgone *= min(largest_return / self._unit, 1) if self._unit else 0
        self._unit = largest_return
        spent = self.forgone / (largest_return or 1.0) / (ALLOWANCE + GROWTH * math.sqrt(steps))
        optimism = math.exp(-spent * spent)
        self.optimism = optimism if optimism > SPENT else 0.0

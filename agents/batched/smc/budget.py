"""What exploring may cost, as in `agents/budget.py`."""

from torch import Tensor

from ....support.state import State
from ...budget import ALLOWANCE, GROWTH, LEAST_PRICE, PRICE, SPENT
from ..tensors import assign
from .saved import States, state_of


class Budgets:
    def __init__(self, states: States) -> None:
        self._forgone, self.optimism, self._unit = states.doubles("forgone", "optimism", "unit")

    def state(self, run: int) -> State:
        return state_of(run, forgone=self._forgone, optimism=self.optimism, unit=self._unit)

    def charge(self, active: Tensor, regret: Tensor, gain_rate: Tensor) -> None:
        self._forgone += (regret * (LEAST_PRICE + PRICE * gain_rate)).where(active, 0)

    def fit(self, due: Tensor, largest_return: Tensor, steps: Tensor) -> None:
        assign(self._forgone, due, self._forgone * (largest_return / self._unit).clamp(max=1).where(self._unit > 0, 0))
        assign(self._unit, due, largest_return)
        spent = self._forgone / self._unit.where(self._unit > 0, 1) / (ALLOWANCE + GROWTH * steps.double().sqrt())
        optimism = spent.square().neg().exp()
        assign(self.optimism, due, optimism * (optimism > SPENT))

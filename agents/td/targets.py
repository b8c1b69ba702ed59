"""Temporal-difference targets: r + discount · max Q′(s′, ·), and the settings' departures from that."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...samplers.backend import Floats, Integers, compiled_without_memory
from ...samplers.networks.inputs import Array
from ...samplers.networks.network import Network, at_heads
from ...support.state import Keys, Stateful
from ..config import SMCDQNConfig
from ..replay import GrowingReplay, Transition

Optimism = Callable[[Tensor, float, Integers, NDArray[np.float64]], Tensor]
"""(next values `[K, n]`, their unit, the rows that led there, the discounted steps taken) ↦ a bonus on the values."""


class ValueRange(Stateful):
    """The values that the rewards so far allow.

    `peak` is the largest size so far of G ← discount · G + reward, where G starts each episode at 0.
    """

    _saved: ClassVar[Keys] = {"peak": "peak"} | {
        name: f"_{name}" for name in ("running", "lowest", "highest", "length", "longest")
    }

    def __init__(self, discount: float) -> None:
        self._discount = discount
        self._running = self.peak = self._lowest = self._highest = 0.0
        self._length = self._longest = 0

    def record(self, transition: Transition) -> None:
        self._running = transition.reward + (0.0 if transition.first else self._discount * self._running)
        self.peak = max(self.peak, abs(self._running))
        self._lowest, self._highest = min(self._lowest, transition.reward), max(self._highest, transition.reward)
        self._length = 1 if transition.first else self._length + 1
        self._longest = max(self._longest, self._length)

    @property
    def limits(self) -> tuple[float, float]:
        """The returns of the lowest and the highest reward, if it came at every step. They include 0."""
        horizon = 1 / (1 - self._discount) if self._discount < 1 else self._longest
        return self._lowest * horizon, self._highest * horizon

    @property
    def bound(self) -> float:
        """The size of the larger limit, or 1 while every reward has been 0."""
        return max(map(abs, self.limits)) or 1.0


class TDTargets(Stateful):
    """The networks, and so the targets, count value in multiples of `unit`."""

    _saved: ClassVar[Keys] = {"unit": "unit"}
    unit = 1.0
    optimism: Optimism | None = None

    def __init__(self, network: Network, data: GrowingReplay, value_range: ValueRange, config: SMCDQNConfig) -> None:
        self._network, self._data, self._range, self._config = network, data, value_range, config

    def __call__(self, networks: Tensor, rows: Integers) -> Array:
        """`[K, rows]`, for the target networks `[K, P]`."""
        config = self._config
        rewards, factors, last, steps = self._returns(rows, config.return_steps, networks.device)
        ahead = self._next_values(networks, last)
        values, best = ahead.max(-1)
        if config.double_q:  # the neighbour's choice keeps a particle's own errors out of the maximum
            values = ahead.gather(-1, best.roll(1, 0)[..., None])[..., 0]
        if config.clip_targets:
            values.clamp_(*(limit / self.unit for limit in self._range.limits))
        if self.optimism:
            values += self.optimism(values, self.unit, last, steps)
        targets = rewards + factors * values
        return targets.numpy() if self._network.backend == "numba" else targets

    def one_step_errors(self, networks: Tensor, rows: Integers) -> NDArray[np.float64]:
        """`[K, rows]`: the plain TD errors, with each network as its own target network."""
        rewards, factors, *_ = self._returns(rows, 1, networks.device)
        targets = rewards + factors * self._next_values(networks, rows).amax(-1)
        values = self._network.forward(networks, self._data.observations.take(rows))
        return (targets - at_heads(values, self._data.fields["action"][rows])).cpu().double().numpy()

    def _returns(
        self, rows: Integers, count: int, device: torch.device
    ) -> tuple[Tensor, Tensor, Integers, NDArray[np.float64]]:
        """Over up to `count` rows each: the return, the factor on the next value, the last row and the steps."""
        fields, size = self._data.fields, len(rows)
        returns, factors, last, steps = results = (
            np.empty(size),
            np.empty(size, np.float32),
            rows.copy(),
            np.empty(size),
        )
        continues = fields["follows"][1 : len(self._data)]
        _look_ahead(fields["reward"], fields["discount"], continues, float(self._config.discount), count, *results)
        in_units = (returns / self.unit).astype(np.float32)
        return torch.from_numpy(in_units).to(device), torch.from_numpy(factors).to(device), last, steps

    def _next_values(self, networks: Tensor, rows: Integers) -> Tensor:
        """`[K, rows, actions]`, with -∞ for the actions that were barred."""
        ends, forward = self._data.next_observations, self._network.forward
        values = torch.cat([torch.as_tensor(forward(networks, ends.take(part))) for part in ends.parts(rows)], 1)
        barred = self._data.fields.get("next_barred")
        return (
            values if barred is None else values.masked_fill(torch.from_numpy(barred[rows]).to(values.device), -np.inf)
        )


@compiled_without_memory
def _look_ahead(
    rewards: Floats,
    discounts: Floats,
    continues: NDArray[np.bool_],
    discount: float,
    count: int,
    returns: NDArray[np.float64],
    factors: Floats,
    rows: Integers,
    steps: NDArray[np.float64],
) -> None:
    for i, first in enumerate(rows):
        total, factor, length, row = 0.0, np.float32(1), 0.0, first
        for row in range(first, first + count):
            total, length = total + np.float64(factor) * rewards[row], length + float(factor)
            factor *= np.float32(discount) * discounts[row]
            if row >= continues.size or not continues[row]:
                break
        returns[i], factors[i], rows[i], steps[i] = total, factor, row, length

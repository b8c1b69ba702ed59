"""The size of the values, as far as the rewards in the replay tell."""

import numpy as np
from numpy.typing import NDArray

from ...samplers.backend import Floats, compiled_without_memory
from ..replay import GrowingReplay
from ..replay.scaling import Doubles

# A size of reward is believed once this many steps have reached it, or all that had a reward.
WITNESSES = 5


class ValueRange:
    """It is a function of the replay alone, and so has no state to save. `fit` takes in only the new rows.

    `largest` are the largest sizes of reward, in falling order. `peak` is the largest size of
    G ← discount · G + reward, where G starts each episode at 0 and a reward is at most of the believed size.
    """

    def __init__(self, data: GrowingReplay, discount: float) -> None:
        self._data, self._discount = data, float(discount)
        self.clear()

    def clear(self) -> None:
        self.largest, self._tally = np.empty(0, np.float32), np.zeros(6)
        self._rows, self._gains, self._believed = 0, 0, 0.0

    def fit(self, count: int) -> None:
        """To the first `count` rows."""
        fields = self._data.fields
        rewards = fields["reward"][self._rows : count]
        self._gains += int((rewards > 0).sum())
        self.largest = np.sort(np.concatenate([self.largest, np.abs(rewards[rewards != 0])]))[::-1][:WITNESSES]
        believed = float(self.largest[-1]) if len(self.largest) else 0.0
        if believed != self._believed:
            self._rows, self._believed, self._tally = 0, believed, np.zeros(6)
        new, self._rows = slice(self._rows, count), count
        _scan(fields["reward"][new], fields["follows"][new], believed, self._discount, self._tally)

    @property
    def peak(self) -> float:
        return float(self._tally[1])

    @property
    def gain_rate(self) -> float:
        """The share of the steps that paid more than 0."""
        return self._gains / max(self._rows, 1)

    @property
    def longest_episode(self) -> int:
        return int(self._tally[5])

    @property
    def largest_reward(self) -> float:
        """Its size, believed or not."""
        return float(self.largest.max(initial=0))

    @property
    def reward_limit(self) -> float:
        """The size at which the networks' targets cut off a reward that is not yet believed."""
        return 2 * self.peak

    @property
    def horizon(self) -> float:
        return 1 / (1 - self._discount) if self._discount < 1 else self.longest_episode

    @property
    def limits(self) -> tuple[float, float]:
        """The returns of the lowest and the highest reward, if it came at every step. They include 0."""
        return float(self._tally[2]) * self.horizon, float(self._tally[3]) * self.horizon


@compiled_without_memory
def _scan(rewards: Floats, follows: NDArray[np.bool_], limit: float, discount: float, tally: Doubles) -> None:
    running, peak, lowest, highest, length, longest = tally[0], tally[1], tally[2], tally[3], tally[4], tally[5]
    for row in range(rewards.size):
        reward = min(max(np.float64(rewards[row]), -limit), limit)
        running, length = (reward + discount * running, length + 1) if follows[row] else (reward, 1.0)
        peak, longest = max(peak, abs(running)), max(longest, length)
        lowest, highest = min(lowest, reward), max(highest, reward)
    tally[0], tally[1], tally[2], tally[3], tally[4], tally[5] = running, peak, lowest, highest, length, longest

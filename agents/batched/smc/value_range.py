"""The size of the values, as far as the rewards in the replay tell, as in `td/value_range.py`."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...td.value_range import WITNESSES
from .replay import GrowingReplays

_ROWS_AT_ONCE = 2**22


class ValueRanges:
    """`fit` reads from the device. `largest` `[R, WITNESSES]` are the largest sizes of reward."""

    def __init__(self, data: GrowingReplays, discount: float, counts: Tensor) -> None:
        self._data, self._discount, self._rows = data, discount, torch.zeros_like(counts)
        self.largest = counts.new_zeros(len(counts), WITNESSES, dtype=torch.float32)
        # The columns are the latest return and episode length, their peaks, -lowest and highest reward, and the gains.
        self._tally = counts.new_zeros(len(counts), 7, dtype=torch.float64)
        self.fit(counts)

    def fit(self, counts: Tensor) -> None:
        """To each run's first `counts` rows."""
        runs, before = torch.arange(len(counts), device=counts.device), self._believed
        for _, rewards, _ in self._windows(runs, self._rows, counts):
            self.largest.copy_(torch.cat([self.largest, rewards.abs()], 1).topk(WITNESSES).values)
        self._scan(runs, self._rows, counts)
        if len(changed := (self._believed != before).nonzero()[:, 0]):
            self._tally[changed] = 0
            self._scan(changed, torch.zeros_like(changed), counts[changed])
        self._rows.copy_(counts)

    @property
    def peak(self) -> Tensor:
        """Rounded, or it would depend on how many rows each `fit` took in, and a run would not resume exactly."""
        return self._tally[:, 2].float().double()

    @property
    def longest_episode(self) -> Tensor:
        return self._tally[:, 3]

    @property
    def gain_rate(self) -> Tensor:
        return self._tally[:, 6] / self._rows.clamp(min=1)

    @property
    def reward_limit(self) -> Tensor:
        return 2 * self.peak

    @property
    def limits(self) -> tuple[Tensor, Tensor]:
        horizon = 1 / (1 - self._discount) if self._discount < 1 else self.longest_episode
        return -self._tally[:, 4] * horizon, self._tally[:, 5] * horizon

    @property
    def _believed(self) -> Tensor:
        return self.largest.where(self.largest > 0, self.largest[:, :1]).amin(1, keepdim=True)

    def _windows(self, runs: Tensor, starts: Tensor, ends: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Rows `[runs, n]`, their rewards, and which of them come before the end. The others' rewards are 0."""
        longest, width = int((ends - starts).max()), _ROWS_AT_ONCE // len(runs)
        for first in range(0, longest, width):
            rows = starts[:, None] + torch.arange(first, min(first + width, longest), device=runs.device)
            rows = rows.where(inside := rows < ends[:, None], 0)
            yield rows, self._data.tables["reward"][runs[:, None], rows].where(inside, 0), inside

    def _scan(self, runs: Tensor, starts: Tensor, ends: Tensor) -> None:
        limit = self._believed[runs]
        for rows, rewards, inside in self._windows(runs, starts, ends):
            tally, rewards = self._tally[runs], rewards.clamp(-limit, limit).double()
            follows = self._data.tables["follows"][runs[:, None], rows].double()
            factors = torch.stack([self._discount * follows, follows], 1).where(inside[:, None], 1)
            sums = _recurrence(tally[:, :2], factors, torch.stack([rewards, inside.double()], 1))
            peaks = torch.cat([sums.abs(), torch.stack([-rewards, rewards], 1)], 1).amax(-1).maximum(tally[:, 2:6])
            self._tally[runs] = torch.cat([sums[..., -1], peaks, tally[:, 6:] + (rewards > 0).sum(1, keepdim=True)], 1)


def _recurrence(start: Tensor, factors: Tensor, terms: Tensor) -> Tensor:
    """All x ← factor · x + term along the last axis, in log₂ n passes (Hillis and Steele, 1986)."""
    for level in range((terms.shape[-1] - 1).bit_length()):
        shift = 2**level, -(2**level)
        terms, factors = terms.addcmul(factors, pad(terms, shift)), factors * pad(factors, shift, value=1)
    return terms.addcmul(factors, start[..., None])

"""A run's totals, the rows of bsuite's CSV, and bsuite's rule for a solved Deep Sea."""

import csv
import io
import statistics
from collections import deque
from collections.abc import Mapping
from typing import Any

_LOGGED_TENTHS = (10, 12, 14, 17, 20, 25, 30, 40, 50, 60, 70, 80, 90)


def is_logged(episode: int) -> bool:
    """bsuite logs at 1, 1.2, 1.4, 1.7, 2, 2.5, 3, 4, ... 9 times each power of ten."""
    tenths, remainder = divmod(10 * episode, 10 ** (len(str(episode)) - 1))
    return remainder == 0 and tenths in _LOGGED_TENTHS


def log_name(bsuite_id: str | None) -> str:
    """Only a published task gets the name that bsuite's loader reads, since that looks its settings up by the id."""
    return "log.csv" if bsuite_id is None else f"bsuite_id_-_{bsuite_id.replace('/', '-')}.csv"


class EpisodeLog:
    """`latest` is the last episode's row, logged or not. `is_solved` says whether that row meets Deep Sea's rule."""

    def __init__(self, stochastic_deep_sea: bool) -> None:
        self._bad_share, self._first_counted = (0.8, 100) if stochastic_deep_sea else (0.9, 1)
        self._rows: list[dict[str, Any]] = []
        self._recent_returns: deque[float] = deque(maxlen=100)
        self._total_return = self._episode_return = 0.0
        self._episode_len = 0
        self.steps = self.episodes = 0
        self.latest: dict[str, Any] = {}
        self.is_solved = False
        self.solved_at: int | None = None

    @property
    def mean_return_last_100(self) -> float:
        return statistics.fmean(self._recent_returns)

    def add_step(self, reward: float) -> None:
        self.steps += 1
        self._episode_len += 1
        self._episode_return += reward
        self._total_return += reward

    def end_episode(self, info: Mapping[str, Any]) -> None:
        self.episodes += 1
        self.latest = {
            "steps": self.steps,
            "episode": self.episodes,
            "total_return": self._total_return,
            "episode_len": self._episode_len,
            "episode_return": self._episode_return,
            **info,
        }
        if is_logged(self.episodes):
            self._rows.append(self.latest)
        self._recent_returns.append(self._episode_return)
        self._episode_len, self._episode_return = 0, 0.0
        if "total_bad_episodes" in info and self.episodes >= self._first_counted:
            self.is_solved = info["total_bad_episodes"] / self.episodes < self._bad_share
            if self.is_solved and self.solved_at is None:
                self.solved_at = self.episodes

    def to_csv(self) -> str:
        text = io.StringIO()
        columns = {column: None for row in self._rows for column in row}
        writer = csv.DictWriter(text, list(columns), lineterminator="\n")
        writer.writeheader()
        writer.writerows(self._rows)
        return text.getvalue()

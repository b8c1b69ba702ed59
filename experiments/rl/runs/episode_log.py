"""A run's totals, the rows of bsuite's CSV, and bsuite's rule for a solved Deep Sea."""

import csv
import io
import statistics
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

DEEP_SEA_RULES = {"deep_sea": (0.9, 1), "deep_sea_stochastic": (0.8, 100)}
"""The share of bad episodes to fall below, and the first episode that counts."""

_LOGGED_TENTHS = (10, 12, 14, 17, 20, 25, 30, 40, 50, 60, 70, 80, 90)
_TOTALS = ("total_regret", "total_bad_episodes", "total_perfect", "raw_return", "denoised_return", "total_upright")
_BEST = "best_episode"
_COLUMNS = dict.fromkeys(("steps", "episode", "total_return", "episode_len", "episode_return"))
_SAVED = (
    "_rows",
    "_total_return",
    "_episode_return",
    "_episode_len",
    "steps",
    "episodes",
    "latest",
    "solved_at",
    "solved_at_logged",
)


def is_logged(episode: int) -> bool:
    """bsuite logs at 1, 1.2, 1.4, 1.7, 2, 2.5, 3, 4, ... 9 times each power of ten."""
    tenths, remainder = divmod(10 * episode, 10 ** (len(str(episode)) - 1))
    return remainder == 0 and tenths in _LOGGED_TENTHS


def next_logged(episode: int) -> int:
    power: int = 10 ** (len(str(episode)) - 1)
    later = (tenths * power // 10 for tenths in (*_LOGGED_TENTHS, 100))
    return next(each for each in later if each > episode)


def log_name(bsuite_id: str | None) -> str:
    """Only a published task gets the name that bsuite's loader reads, since that looks its settings up by the id."""
    return "log.csv" if bsuite_id is None else f"bsuite_id_-_{bsuite_id.replace('/', '-')}.csv"


class EpisodeLog:
    """`latest` is the last episode's row, logged or not.

    `solved_at` is the first episode that meets Deep Sea's rule, and `solved_at_logged` the first logged one.
    """

    def __init__(self, stochastic_deep_sea: bool) -> None:
        self._bad_share, self._first_counted = DEEP_SEA_RULES[
            "deep_sea_stochastic" if stochastic_deep_sea else "deep_sea"
        ]
        self._rows: list[dict[str, Any]] = []
        self._recent_returns: deque[float] = deque(maxlen=100)
        self._total_return = self._episode_return = 0.0
        self._episode_len = 0
        self.steps = self.episodes = 0
        self.latest: dict[str, Any] = {}
        self._info_offsets: dict[str, float] = {}
        self.solved_at: int | None = None
        self.solved_at_logged: int | None = None

    @property
    def mean_return_last_100(self) -> float | None:
        return statistics.fmean(self._recent_returns) if self._recent_returns else None

    @property
    def steps_into_episode(self) -> int:
        return self._episode_len

    @property
    def totals(self) -> Sequence[float]:
        return self.episodes, self.steps, self._total_return, self._episode_len, self._episode_return

    def take_totals(self, totals: Sequence[float]) -> None:
        """In place of `add_step`, for steps that were counted elsewhere."""
        _, steps, self._total_return, length, self._episode_return = totals
        self.steps, self._episode_len = int(steps), int(length)

    def pass_episode(self, episode_return: float) -> None:
        """In place of `end_episode`, for one that is neither logged nor the first to be solved."""
        self.episodes += 1
        self._recent_returns.append(episode_return)

    @property
    def may_be_solved(self) -> bool:
        return self.solved_at is None and "total_bad_episodes" in self.latest

    def is_solved(self, info: Mapping[str, Any], episodes: int) -> bool:
        counts = "total_bad_episodes" in info and episodes >= self._first_counted
        return counts and info["total_bad_episodes"] / episodes < self._bad_share

    def add_step(self, reward: float) -> None:
        self.steps += 1
        self._episode_len += 1
        self._episode_return += reward
        self._total_return += reward

    def end_episode(self, info: Mapping[str, Any]) -> None:
        info = self.continued(info)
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
        if self.is_solved(info, self.episodes):
            self.solved_at = self.solved_at or self.episodes
            if is_logged(self.episodes):
                self.solved_at_logged = self.solved_at_logged or self.episodes

    def continued(self, info: Mapping[str, Any]) -> dict[str, Any]:
        """An environment's `bsuite_info()` as plain values, counted from the start of the run."""
        values = {key: _plain(value) for key, value in info.items()}
        for key, offset in self._info_offsets.items():
            values[key] = max(values[key], offset) if key == _BEST else values[key] + offset
        return values

    def count_from(self, run_info: Mapping[str, Any], env_info: Mapping[str, Any]) -> None:
        """Continue the run's totals, whatever an environment that was used, or made anew, has counted itself."""
        self._info_offsets = {key: run_info.get(key, 0) - _plain(env_info[key]) for key in _TOTALS if key in env_info}
        if _BEST in run_info:
            self._info_offsets[_BEST] = run_info[_BEST]

    def drop_episode(self) -> None:
        """Scores divide the totals by the episodes, so one that never ends must add nothing to them."""
        self._total_return = self.latest.get("total_return", 0.0)
        self._episode_len, self._episode_return = 0, 0.0

    def state(self) -> dict[str, Any]:
        return {name.lstrip("_"): getattr(self, name) for name in _SAVED} | {"recent": list(self._recent_returns)}

    def restore(self, state: Mapping[str, Any]) -> None:
        for name in _SAVED:
            setattr(self, name, state[name.lstrip("_")])
        self._recent_returns.extend(state["recent"])

    def to_csv(self) -> str:
        text = io.StringIO()
        columns = {column: None for row in self._rows or [_COLUMNS] for column in row}
        writer = csv.DictWriter(text, list(columns), lineterminator="\n")
        writer.writeheader()
        writer.writerows(self._rows)
        return text.getvalue()


def _plain(value: Any) -> Any:
    """A value that JSON gives back as it was, so that a resumed run writes the same text."""
    value = value.item() if isinstance(value, np.generic) else value
    return value if value is None or isinstance(value, int | float | str) else str(value)

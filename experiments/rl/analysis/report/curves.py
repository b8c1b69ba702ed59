"""Learning curves, from the running totals in the logs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...runs.episode_log import is_logged
from .. import deep_sea
from ..bootstrap import mean_of
from ..runs import LoggedRun
from ..suite import scored_columns

_MEASURES = {
    "total_regret": "regret per episode",
    "total_return": "return per episode",
    "raw_return": "return per episode",
    "total_perfect": "share of right answers",
    "total_bad_episodes": "share of sizes solved",
}


@dataclass(frozen=True)
class Curve:
    """The mean over seeds of the mean over ids. `complete` is where every run has a value. NaN marks no interval."""

    measure: str
    episodes: NDArray[np.float64]
    mean: NDArray[np.float64]
    low: NDArray[np.float64]
    high: NDArray[np.float64]
    complete: NDArray[np.bool_]


def learning_curve(runs: Sequence[LoggedRun]) -> Curve:
    """`runs` are one agent's on one experiment, or on one other environment."""
    column = scored_columns(runs[0].group)[0] if runs[0].published else "total_return"
    episodes = _logged_episodes(max(1, *(run.episodes for run in runs)))
    if column == "total_bad_episodes":
        values = np.array([_is_solved(run, episodes) for run in runs])
    else:
        values = np.array([_per_episode(run, column, episodes) for run in runs])

    seeds = np.array([run.seed for run in runs])
    by_seed = np.ma.stack([np.ma.masked_invalid(values[seeds == seed]).mean(axis=0) for seed in np.unique(seeds)])
    points = np.full((len(episodes), 3), np.nan)
    for point, at_episode in zip(points, by_seed.T, strict=True):
        if at_episode.count():
            mean, interval = mean_of(at_episode.compressed())
            point[:] = mean, *(interval or (np.nan, np.nan))
    mean_curve, low, high = points.T
    return Curve(_MEASURES[column], episodes, mean_curve, low, high, np.isfinite(values).all(axis=0))


def _logged_episodes(last: int) -> NDArray[np.float64]:
    """A run of 100 episodes or more is shown from the tenth, in tens at least: single episodes are mostly noise."""
    powers = range(1 if last >= 100 else 0, len(str(last)))
    candidates = {digits * 10**power for power in powers for digits in range(1, 100)}
    return np.array(sorted(episode for episode in candidates if episode <= last and is_logged(episode)), dtype=float)


def _per_episode(run: LoggedRun, column: str, episodes: NDArray[np.float64]) -> NDArray[np.float64]:
    """The mean since the previous point, which uses every episode where `episode_return` samples one."""
    logged, first_rows = np.unique(np.append(0.0, run.log["episode"]), return_index=True)
    totals = np.interp(episodes, logged, np.append(0.0, run.log[column])[first_rows], right=np.nan)
    return np.asarray(np.diff(totals, prepend=0) / np.diff(episodes, prepend=0))


def _is_solved(run: LoggedRun, episodes: NDArray[np.float64]) -> NDArray[np.float64]:
    """A solved size stays solved. Otherwise runs that stop when solved would leave only the failures in the mean."""
    if (solved := deep_sea.solving_episode(run)) is not None:
        return (episodes >= solved).astype(np.float64)
    return np.where(episodes <= run.episodes, 0.0, np.nan)

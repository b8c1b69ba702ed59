"""The two Deep Sea scores. bsuite's own call `Series.append`, which pandas 2 removed."""

import math
import statistics
from collections.abc import Sequence

from bsuite import sweep

from ....envs.bsuite.settings import experiment_of
from ..runs.episode_log import DEEP_SEA_RULES
from .runs import LoggedRun

EXPERIMENTS = tuple(DEEP_SEA_RULES)


def variant(run: LoggedRun) -> str | None:
    """Which Deep Sea a run is on, at any size. None for other tasks, and for one whose dynamics were changed."""
    experiment = experiment_of(run.task if run.published else run.config["env"])
    unchanged = run.published or run.config.get("env_args", {}).keys() <= {"size", "seed", "mapping_seed"}
    known_size = run.published or isinstance(run.config.get("env_settings", {}).get("size"), int)
    return experiment if experiment in DEEP_SEA_RULES and unchanged and known_size else None


def size(run: LoggedRun) -> int:
    return int((sweep.SETTINGS[run.task] if run.published else run.config["env_settings"])["size"])


def solving_episode(run: LoggedRun) -> int | None:
    """The first logged episode that meets bsuite's rule. None if there is none, or if this is no Deep Sea."""
    if (experiment := variant(run)) is None:
        return None
    bad_share, first_counted = DEEP_SEA_RULES[experiment]
    for episode, bad in zip(run.log["episode"], run.log["total_bad_episodes"], strict=True):
        if episode >= first_counted and bad / episode < bad_share:
            return int(episode)
    return None


def dithering_bound(size: int) -> float:
    """Random actions need about 2^size episodes. A solution counts only if it comes before this one."""
    return 2.0**size + 100


def score(experiment: str, runs: Sequence[LoggedRun]) -> float:
    """The share of sizes solved in time. As in bsuite, a run that has no counted row yet is not in the total."""
    _, first_counted = DEEP_SEA_RULES[experiment]
    in_time = []
    for run in runs:
        if run.episodes >= first_counted:
            episode = solving_episode(run) or math.inf
            in_time.append(episode <= sweep.EPISODES[run.task] and episode < dithering_bound(size(run)))
    return statistics.fmean(in_time) if in_time else math.nan

"""Runs and agents, as read from their folders."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ....envs.bsuite.mnist_tasks import MNIST_TASKS, SIGNED, UNSIGNED, UNSIGNED_COLUMN
from ....envs.bsuite.settings import experiment_of
from ....support.errors import DataWarning, InputError, warn
from ....support.json_file import read_json
from ..runs.plan import EVALUATIONS_HEADER, EVALUATIONS_NAME
from ..runs.returns_file import RETURNS_HEADER, RETURNS_NAME
from .log_file import Log, read_numbers


@dataclass(frozen=True)
class LoggedRun:
    """`task` is a bsuite id if `published`, and else an environment's name with its arguments.

    `config` is empty for a log that has no `config.json` beside it.
    """

    task: str
    published: bool
    seed: int
    path: Path
    log: Log
    config: dict[str, Any] = field(default_factory=dict)

    @property
    def group(self) -> str:
        """The runs of a group share a learning curve: a bsuite experiment, or one other environment."""
        return experiment_of(self.task) if self.published else self.task

    @property
    def pixels(self) -> str | None:
        """For an MNIST id, the kind that its log shows."""
        if not (self.published and self.group in MNIST_TASKS):
            return None
        return UNSIGNED if np.any(self.log.get(UNSIGNED_COLUMN, 0)) else SIGNED

    @property
    def episodes(self) -> int:
        return int(self.log["episode"][-1])

    @cached_property
    def evaluations(self) -> Log | None:
        has_any = "eval_every" in self.config
        return read_numbers(self.path.with_name(EVALUATIONS_NAME), EVALUATIONS_HEADER) if has_any else None

    def summary(self, *required: str) -> dict[str, float]:
        """The numbers in `summary.json`. Empty if the run has not ended, or the file is damaged."""
        if not (path := self.path.with_name("summary.json")).is_file():
            return {}
        with suppress(InputError, OSError):
            numbers = {key: value for key, value in read_json(path).items() if isinstance(value, int | float)}
            if all(math.isfinite(numbers.get(key, math.nan)) for key in required):
                return numbers
        warn(DataWarning, f"{path} must be a JSON object with the numbers {', '.join(required)}, so it is left out")
        return {}

    @cached_property
    def full_log(self) -> Log:
        """`episode`, `steps` and `total_return` at every episode, or the log itself if the run kept no more."""
        kept = read_numbers(self.path.with_name(RETURNS_NAME), RETURNS_HEADER) if self.config else None
        if kept is None or not np.array_equal(kept["episode"], np.arange(max(len(kept["episode"]), self.episodes)) + 1):
            return self.log
        return {"episode": kept["episode"], "steps": kept["steps"], "total_return": kept["episode_return"].cumsum()}


@dataclass(frozen=True)
class AgentRuns:
    """At most one run for each seed and task, and one kind of MNIST's pixels."""

    name: str
    runs: list[LoggedRun]

    @property
    def seeds(self) -> list[int]:
        return sorted({run.seed for run in self.runs})

    @property
    def pixels(self) -> str | None:
        return next((run.pixels for run in self.runs if run.pixels), None)

    def by_group(self) -> dict[str, list[LoggedRun]]:
        groups: dict[str, list[LoggedRun]] = {}
        for run in self.runs:
            groups.setdefault(run.group, []).append(run)
        return groups

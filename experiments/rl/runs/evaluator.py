"""Greedy evaluation during a run, and the best agent that it has found."""

import statistics
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import dm_env
import numpy as np
from bsuite.baselines.base import Agent

from ....envs.base import SeededEnvironment
from ....support.errors import DivergenceError, InputError, PerformanceWarning, warn
from ....support.files import write_atomically
from ....support.state import State
from .evaluation import frozen, global_generators_kept, greedy_policy, load_for_evaluation, play_episode
from .plan import BEST_NAME, EVALUATIONS_HEADER, EVALUATIONS_NAME
from .saved_agent import read_record
from .saved_wrappers import restore_wrappers
from .task import TaskRecord, cannot_evaluate, check_task
from .time_limit import ENDLESS_STEPS, TIME_LIMIT_CURE, has_time_limit


class Evaluator:
    """It plays in an environment of its own, by default the run's task with the next seed.

    That is rewound each time, so evaluations differ only by the agent, and a resumed run repeats them.
    `rows` holds each one's step, and the mean and sd of its returns.
    """

    def __init__(self, config: dict[str, Any], folder: Path, env: dm_env.Environment, data_dir: Path | None) -> None:
        self._config, self._path, self._env, self._data_dir = config, folder / EVALUATIONS_NAME, env, data_dir
        self.rows: list[list[float]] = []
        self._kept: list[list[float]] = []
        self._has_cut, self._is_a_copy, self._next_check = False, env is None, 0

    def open(self, held: ExitStack) -> None:
        """After a kill, the best agent may be one from after the checkpoint. It stands until another beats it."""
        with suppress(FileNotFoundError, InputError, KeyError):  # earlier releases stored no evaluation there
            self._kept = [read_record(self._path.with_name(BEST_NAME))["evaluation"]]
        if self._env is None:
            with global_generators_kept():
                self._env = held.enter_context(closing(load_for_evaluation(self._config, None, self._data_dir)))

    def is_due(self, steps: int) -> bool:
        return bool(steps % self._config["eval_every"] == 0)

    def next_due(self, steps: int) -> int:
        return int(steps + self._config["eval_every"] - steps % self._config["eval_every"])

    def rewind(self, run: State, steps: int) -> None:
        """That may make the environment anew, and a constructor may draw another task each time."""
        with global_generators_kept():
            if isinstance(self._env, SeededEnvironment):
                self._env.rewind()
            is_due = self._is_a_copy and steps >= self._next_check
            if is_due and check_task(self._env, run, cannot_evaluate, self._config["env_seed"]):
                self._next_check = 2 * steps  # so that all replays together are at most twice the run

    def evaluate(self, agent: Agent, run: State, steps: int, show: Callable[[str], object]) -> float | None:
        """The mean return, in the `run`'s task and behind its wrappers. None if a member has diverged."""
        returns, wrapped = [], TaskRecord.of(run).wrapped_returns
        try:
            with global_generators_kept(), greedy_policy(agent) as policy, ExitStack() as held:
                self.rewind(run, steps)
                restore_wrappers(self._env, run)
                put_back = held.enter_context(frozen(self._env))
                for episode in range(self._config["eval_episodes"]):
                    show(f"evaluating, at episode {episode}")
                    put_back()
                    most_steps = None if has_time_limit(self._env) else ENDLESS_STEPS
                    total, has_ended = play_episode(policy, self._env, most_steps, wrapped=wrapped)
                    returns.append(total)
                    if not (has_ended or self._has_cut):
                        self._has_cut = True
                        warn(
                            PerformanceWarning,
                            f"evaluation cuts episodes at {ENDLESS_STEPS:,} steps: {TIME_LIMIT_CURE}",
                        )
        except DivergenceError:
            warn(RuntimeWarning, f"the evaluation at step {steps} is left out, since a member's values are not finite")
            return None
        self.rows.append([steps, mean := statistics.fmean(returns), float(np.std(returns))])
        self.write()
        return mean

    @property
    def best(self) -> list[float]:
        """Of equal ones, the latest."""
        return max(self.rows + self._kept, key=lambda row: (row[1], row[0]))

    def write(self) -> None:
        lines = ("\t".join(map(repr, row)) for row in self.rows)
        write_atomically(self._path, "\n".join([EVALUATIONS_HEADER, *lines, ""]))

    def summary(self) -> dict[str, float | None]:
        values = (self.rows[-1][1], self.best[1], self.best[0]) if self.rows else (None,) * 3
        return dict(zip(("last_evaluation", "best_evaluation", "best_evaluation_step"), values, strict=True))

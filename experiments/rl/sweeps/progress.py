"""A sweep's progress, its time left and its failures."""

import time
from collections.abc import Callable, Sequence
from datetime import timedelta

from ..runs.plan import budget
from .batch import JobOutcome
from .job import Job


class SweepProgress:
    """`show` takes the runs done and a status text; `say` prints a line that stays."""

    def __init__(self, jobs: Sequence[Job], show: Callable[[int, str], None], say: Callable[[str], None]) -> None:
        self._show, self.say = show, say
        self.failures: dict[str, str] = {}
        self._tracebacks: set[str] = set()
        self._warned: set[tuple[str, str]] = set()
        self._total, self._done = len(jobs), 0
        self._shares: dict[str, float] = {}
        self._cost_left, self._cost_spent = sum(job.cost for job in jobs), 0.0
        self._start: float | None = None

    def note(self, job: Job, message: int | str | JobOutcome) -> None:
        """What a worker reports of a run: the episodes or steps done, a warning, or its outcome."""
        if isinstance(message, JobOutcome):
            self._finish(job, message)
        elif not isinstance(message, str):
            self._advance(job, message)
        elif (job.title, message) not in self._warned:  # a warning comes when it is given, and again with the outcome
            self._warned.add((job.title, message))
            self.say(f"warning: {job.title}: {message}")

    def _advance(self, job: Job, done: int) -> None:
        """A run's first report says where it resumed, which is no work of this sweep's."""
        share, before = done / budget(job.spec.episodes, job.spec.steps)[1], self._shares.get(job.title)
        self._start = self._start or time.monotonic()
        self._shares[job.title] = share
        self._cost_left -= job.cost * (share - (before or 0))
        if before is not None:
            self._cost_spent += job.cost * (share - before)

    def _finish(self, job: Job, outcome: JobOutcome) -> None:
        self._done += 1
        self._cost_left -= job.cost * (1 - self._shares.pop(job.title, 0))
        for warning in outcome.warnings:
            self.note(job, warning)
        if outcome.traceback and outcome.traceback not in self._tracebacks:  # a bug may fail every run alike
            self._tracebacks.add(outcome.traceback)
            self.say(outcome.traceback)
        if outcome.error is not None:
            self.failures[job.title] = outcome.error
        verdict = "done" if outcome.error is None else f"failed: {outcome.error}"
        self.say(f"[{self._done}/{self._total}] {job.title}: {verdict}")

    def show(self, status: str | None = None) -> None:
        self._show(
            self._done, status or f"{len(self._shares)} running, {len(self.failures)} failed, {self._time_left()}"
        )

    def _time_left(self) -> str:
        if self._start is None or self._cost_spent <= 0:
            return "time left not yet known"
        seconds = (time.monotonic() - self._start) * max(self._cost_left, 0) / self._cost_spent
        return f"about {timedelta(seconds=round(seconds))} left"

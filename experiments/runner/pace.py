"""A loop of steps that reports and saves now and then, and saves when it is stopped."""

import math
import time
from collections.abc import Callable

from ...support.settings import number
from .interrupts import deferred_interrupts

CHECKPOINT_SECONDS = 60.0
CHECKPOINT_PERIOD = number(0, math.inf, "at least 0 seconds")

_SECONDS_BETWEEN_REPORTS = 0.2
# Of the time. Saves grow with a replay, so this leaves a margin below a twentieth.
_SHARE_FOR_SAVING = 1 / 30


def throttled(report: Callable[..., bool | None]) -> Callable[..., bool]:
    """Passes on a few calls a second."""
    due = 0.0

    def call(*arguments: object) -> bool:
        nonlocal due
        if (now := time.monotonic()) < due:
            return False
        due = now + _SECONDS_BETWEEN_REPORTS
        return bool(report(*arguments))

    return call


class Pace:
    """`report` may return True, to ask for a stop. Saves that are slow come more rarely, unless the period is 0."""

    def __init__(self, report: Callable[[], bool | None], save: Callable[[], None], checkpoint_every: float) -> None:
        self._report, self._save, self._checkpoint_every = throttled(report), save, checkpoint_every
        self._start, self._saving_seconds = time.monotonic(), 0.0
        self._next_save = self._start + checkpoint_every

    def complete(self, step: Callable[[], None], is_finished: Callable[[], bool]) -> None:
        """Raises `KeyboardInterrupt` if it was stopped, once it has saved."""
        with deferred_interrupts() as stop:
            while not (stop.is_set() or is_finished()):
                step()
                if stop.is_set() or self.tick():
                    stop.set()
            self._save()

    def tick(self, runs: int = 1) -> bool:
        """Do what is due after a step, in one of so many `runs` that wait for each other. Returns whether to stop."""
        stops = self._report()
        if (before := time.monotonic()) >= self._next_save:
            self._save()
            seconds = runs * ((now := time.monotonic()) - before)
            self._saving_seconds += seconds
            # By then the run can afford the next save, and the one at its end.
            afforded = self._start + (self._saving_seconds + 2 * seconds) / _SHARE_FOR_SAVING
            self._next_save = max(now + self._checkpoint_every, afforded if self._checkpoint_every else 0)
        return stops

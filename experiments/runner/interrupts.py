"""Holding SIGINT and SIGTERM back until the work in hand is safe."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ...support.errors import ResumeWarning, warn

GRACE_SECONDS = 10.0
"""How long a step may go on after a signal. Slurm and Kubernetes kill after 30."""

# Tools such as `timeout` signal a process and then its group, which is not a user insisting.
_SECONDS_BEFORE_INSISTING = 1.0


class _Stop(threading.Event):
    """Notes when the loop has seen it set. From then on the loop is saving, and may take its time."""

    is_seen = False

    def is_set(self) -> bool:
        return super().is_set() and self.wait()

    def wait(self, timeout: float | None = None) -> bool:
        self.is_seen = super().is_set() or super().wait(timeout)
        return self.is_seen


class _Overdue(KeyboardInterrupt):
    pass


@contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    """Yields an event that a signal sets. The signal takes its usual course on leaving, or at a second Ctrl-C.

    Work that has not looked at the event within `GRACE_SECONDS` is abandoned.
    """
    stop = _Stop()
    received: dict[int, float] = {}

    def remind() -> None:
        if not stop.is_seen:
            os.kill(os.getpid(), next(iter(received)))

    reminder = threading.Timer(GRACE_SECONDS, remind)

    def note(number: int, _: Any) -> None:
        is_first = not received
        waited = time.monotonic() - received.setdefault(number, time.monotonic())
        if is_first:
            stop.set()
            reminder.start()
        elif waited >= GRACE_SECONDS and not stop.is_seen:
            raise _Overdue
        elif number == signal.SIGINT and waited > _SECONDS_BEFORE_INSISTING:
            raise KeyboardInterrupt

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {
        number: handler for number in numbers if (handler := signal.getsignal(number)) not in (None, signal.SIG_IGN)
    }
    for number in handlers:
        signal.signal(number, note)
    try:
        yield stop
    except _Overdue:
        message = f"a step went on for {GRACE_SECONDS:g} s after the signal: all since the last checkpoint is dropped"
        warn(ResumeWarning, message)
    finally:
        reminder.cancel()
        for number, handler in handlers.items():
            signal.signal(number, handler)
    for first in received:
        signal.raise_signal(first)
    if stop.is_set():
        raise KeyboardInterrupt

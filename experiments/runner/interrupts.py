"""Holding SIGINT and SIGTERM back until the work in hand is safe."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# Tools such as `timeout` signal a process and then its group, which is not a user insisting.
_SECONDS_BEFORE_INSISTING = 1.0


@contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    """Yields an event that a signal sets. It takes its usual course on leaving, or at a second Ctrl-C."""
    stop = threading.Event()
    received: dict[int, float] = {}

    def note(number: int, _: Any) -> None:
        waited = time.monotonic() - received.setdefault(number, time.monotonic())
        if number == signal.SIGINT and waited > _SECONDS_BEFORE_INSISTING:
            raise KeyboardInterrupt
        stop.set()

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {
        number: handler for number in numbers if (handler := signal.getsignal(number)) not in (None, signal.SIG_IGN)
    }
    for number in handlers:
        signal.signal(number, note)
    try:
        yield stop
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    for first in received:
        signal.raise_signal(first)
    if stop.is_set():
        raise KeyboardInterrupt

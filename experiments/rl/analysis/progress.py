"""Progress on standard error: a passing bar on a terminal, and a line now and then in a log file."""

import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import track

Item = TypeVar("Item")

_SECONDS_BETWEEN_LINES = 5


def with_progress(items: Sequence[Item], activity: str) -> Iterator[Item]:
    console = Console(stderr=True)
    if console.is_interactive:
        yield from track(items, activity, console=console, transient=True)
        return
    next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
    for done, item in enumerate(items):
        if time.monotonic() >= next_line:
            next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
            console.out(f"{activity}: {done}/{len(items)}", highlight=False)
        yield item

"""Progress on standard error: a live bar on a terminal, and a line now and then in a log file."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

_SECONDS_BETWEEN_LINES = 5


@contextmanager
def counted_progress(unit: str, total: int, enabled: bool) -> Iterator[Callable[[int, str], None]]:
    """Yields a function that takes the number done and a status text."""
    console = Console(stderr=True, quiet=not enabled)
    live = enabled and (console.is_interactive or console.is_jupyter)
    columns = unit, MofNCompleteColumn(), BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
    bar = Progress(*columns, console=console, redirect_stdout=False)
    task = bar.add_task("starting", total=total)
    next_line = 0.0

    def show(done: int, status: str) -> None:
        nonlocal next_line
        if live:
            bar.update(task, completed=done, description=status)
        elif time.monotonic() >= next_line:
            next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
            console.out(f"{unit} {done}/{total}: {status}", highlight=False)

    with bar if live else nullcontext():
        yield show

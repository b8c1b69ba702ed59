"""Progress on standard error: a live bar on a terminal, and a line now and then in a log file."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

Item = TypeVar("Item")

QUIET_SECONDS = 3.0
"""The delay for library calls, most of which are over sooner."""

_SECONDS_BETWEEN_LINES = 5


@contextmanager
def counted_progress(
    unit: str, total: int | None, enabled: bool, *, delay: float = 0.0
) -> Iterator[Callable[[int, str], None]]:
    """Yields a function that takes the number done and a status text. Nothing shows in the first `delay` seconds."""
    console = Console(stderr=True, quiet=not enabled)
    live = enabled and (console.is_interactive or console.is_jupyter)
    columns = unit, MofNCompleteColumn(), BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
    bar = Progress(*columns, console=console, redirect_stdout=False)
    task = bar.add_task("starting", total=total)
    due = time.monotonic() + delay

    def show(done: int, status: str) -> None:
        nonlocal due
        if time.monotonic() < due:
            return
        if live:
            bar.update(task, completed=done, description=status)
            if not bar.live.is_started:
                shown.enter_context(bar)
        else:
            due = time.monotonic() + _SECONDS_BETWEEN_LINES
            console.out(f"{unit} {done}{'' if total is None else f'/{total}'}: {status}", highlight=False)

    with ExitStack() as shown:
        if live and not delay:
            shown.enter_context(bar)
        yield show


def with_progress(items: Sequence[Item], unit: str, activity: str) -> Iterator[Item]:
    with counted_progress(unit, len(items), True, delay=QUIET_SECONDS) as show:
        for done, item in enumerate(items, 1):
            yield item
            show(done, activity)

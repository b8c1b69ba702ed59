"""Runs of one shape that step together, as one program."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from threading import Event
from typing import Any

from ...runner.interrupts import deferred_interrupts
from .programs import make_program
from .run import Run

# A smaller program takes some work for each run, so the ended ones leave several at a time.
_SHARE_TO_GO_ON = 0.75


class Lockstep:
    """Each run keeps its own folder, log and checkpoints, and ends or fails by itself.

    `attended(key)` follows each piece of a run's own work, and `ended(key, error)` its end. An ended run is
    deleted from `runs`, since it would keep its whole program's memory.
    """

    def __init__(
        self, runs: dict[int, Run], attended: Callable[[int], None], ended: Callable[[int, Exception | None], None]
    ) -> None:
        self._runs, self._attended, self._ended = runs, attended, ended
        self._held = {key: ExitStack() for key in runs}

    def complete(self, checkpoint_every: float) -> None:
        """Raises `KeyboardInterrupt` if it was stopped, once every run has saved."""
        with ExitStack() as everything:
            for held in self._held.values():
                everything.enter_context(held)
            summaries = self._each(
                list(self._runs), lambda key: self._runs[key].open(self._held[key], checkpoint_every)
            )
            for key, summary in summaries.items():
                if summary:
                    self._end(key, None)
            with deferred_interrupts() as stop:
                self._finish_those_done(list(self._runs))
                while self._runs and not stop.is_set():
                    self._play(stop)
                self._each(list(self._runs), lambda key: self._runs[key].save())

    def _play(self, stop: Event) -> None:
        """Until some have ended. Runs whose environments step elsewhere than the first one's wait for their turn."""
        on_device = bool(next(iter(self._runs.values())).device_env)
        keys = [key for key, run in self._runs.items() if bool(run.device_env) == on_device]
        runs = [self._runs[key] for key in keys]

        def each(places: Iterable[int], work: Callable[[int], Any]) -> dict[int, Any]:
            return self._each(places, work, keys)

        try:
            program = make_program(runs, each)
        except Exception:
            # This is where memory runs out, and every run is between steps. In mid-step none could save.
            self._each(keys, lambda key: self._runs[key].save())
            raise
        while sum(key in self._runs for key in keys) > _SHARE_TO_GO_ON * len(keys) and not stop.is_set():
            program.advance()
            self._finish_those_done(keys)
            if any(self._each(keys, lambda key: self._runs[key].tick()).values()):
                stop.set()
        program.close()

    def _each(self, places: Iterable[int], work: Callable[[int], Any], keys: list[int] | None = None) -> dict[int, Any]:
        """A place is a run's key, or its index in `keys`. A run that has ended is passed over."""
        results = {}
        for place in places:
            key = keys[place] if keys else place
            if key in self._runs:
                try:
                    results[place] = work(place)
                except Exception as error:
                    self._end(key, error)
                self._attended(key)
        return results

    def _finish_those_done(self, keys: list[int]) -> None:
        self._each([key for key in keys if key in self._runs and self._runs[key].is_finished()], self._finish)

    def _finish(self, key: int) -> None:
        self._runs[key].save()
        self._runs[key].finish()
        self._end(key, None)

    def _end(self, key: int, error: Exception | None) -> None:
        del self._runs[key]
        with suppress(OSError):  # a full disk fails again when the events are closed
            self._held[key].close()
        self._attended(key)
        self._ended(key, error)

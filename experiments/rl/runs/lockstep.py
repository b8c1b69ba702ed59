"""Runs of one shape that step together, so that their agents learn as one population."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from threading import Event
from typing import Any

from ....agents.cohorts import make_cohort
from ...runner.interrupts import deferred_interrupts
from .run import Run


class Lockstep:
    """Each run keeps its own folder, log and checkpoints, and ends or fails by itself.

    `attended(key)` follows each piece of a run's own work, and `ended(key, error)` its end. An ended run is
    deleted from `runs`, since its tensors would keep its whole cohort's memory.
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
                while self._runs and not stop.is_set():
                    self._each([key for key, run in self._runs.items() if run.is_finished()], self._finish)
                    if self._runs:
                        self._play(stop)
                self._each(list(self._runs), lambda key: self._runs[key].save())

    def _play(self, stop: Event) -> None:
        """Until a run ends. The others then form a smaller cohort."""
        keys, runs = list(self._runs), list(self._runs.values())

        def each(places: Iterable[int], work: Callable[[int], Any]) -> dict[int, Any]:
            return self._each(places, work, keys)

        def step() -> Iterable[bool]:
            timesteps = each(cohort.due(range(len(runs))), lambda place: runs[place].timestep())
            actions = cohort.select_actions(timesteps)
            steps = each(actions, lambda place: (timesteps[place], actions[place], runs[place].act(actions[place])))
            cohort.update(steps)
            return each(steps, lambda place: runs[place].end_step(*steps[place][1:])).values()

        try:
            cohort = make_cohort([run.agent for run in runs], each)
        except Exception:
            # This is where memory runs out, and every run is between steps. In mid-step none could save.
            self._each(keys, lambda key: self._runs[key].save())
            raise
        while len(self._runs) == len(runs) and not (stop.is_set() or any(map(Run.is_finished, runs))):
            if any(step()):
                stop.set()

    def _each(self, places: Iterable[int], work: Callable[[int], Any], keys: list[int] | None = None) -> dict[int, Any]:
        """A place is a run's key, or its index in `keys`. A run that has failed is passed over."""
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

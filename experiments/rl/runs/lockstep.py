"""Runs of one shape step together, as one program. On a GPU, several programs run side by side, each on a stream."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import partial
from threading import Event
from typing import Any

import torch

from ...runner.interrupts import deferred_interrupts
from .programs import Program, make_program
from .run import Run

# A smaller program takes some work for each run, so the ended ones leave several at a time.
_SHARE_TO_GO_ON = 0.75
# On a GPU, fewer runs than this step no faster, and a new program would have to be captured and compiled.
_FEWEST_TO_SHRINK = 32
# A CUDA context has eight queues, unless it is told otherwise.
_PROGRAMS_AT_ONCE = 8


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

    def complete(self, programs: Sequence[int], checkpoint_every: float) -> None:
        """Runs share a program if their keys have the same entry in `programs`.

        Raises `KeyboardInterrupt` if it was stopped, once every run has saved.
        """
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
                groups = defaultdict(list)
                for key in self._runs:
                    groups[programs[key], bool(self._runs[key].device_env)].append(key)
                _take_turns([self._play(keys, stop) for keys in groups.values()])
                self._each(list(self._runs), lambda key: self._runs[key].save())

    def _play(self, keys: list[int], stop: Event) -> Iterator[Any]:
        """Until all have ended. It yields its stream whenever it would wait for it. An error ends its runs alone."""
        try:
            while (keys := [key for key in keys if key in self._runs]) and not stop.is_set():
                yield from self._play_program(keys, stop)
        except Exception as error:
            for key in self._runs.keys() & keys:
                self._end(key, error)

    def _play_program(self, keys: list[int], stop: Event) -> Iterator[Any]:
        stream = (program := self._program_of(keys)).stream
        fewest = 0 if stream and len(keys) < _FEWEST_TO_SHRINK else _SHARE_TO_GO_ON * len(keys)
        if stream:
            stream.wait_stream(torch.cuda.current_stream(stream.device))
        while sum(key in self._runs for key in keys) > fewest and not stop.is_set():
            with _on(stream):
                program.start()
            yield stream
            with _on(stream):
                program.finish()
                self._finish_those_done(keys)
                if any(self._each(keys, lambda key: self._runs[key].tick()).values()):
                    stop.set()
        if stream:
            stream.synchronize()
        program.close()

    def _program_of(self, keys: list[int]) -> Program:
        try:
            return make_program([self._runs[key] for key in keys], partial(self._each, keys=keys))
        except Exception:
            # This is where memory runs out, and every run is between steps. In mid-step none could save.
            self._each(keys, lambda key: self._runs[key].save())
            raise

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


def _take_turns(plays: Sequence[Iterator[Any]]) -> None:
    """Go on with the first play whose stream is idle. So the host logs for one while the device steps the others."""
    waiting = deque(plays)
    streams: dict[Iterator[Any], Any] = {}
    while waiting or streams:
        if waiting and len(streams) < _PROGRAMS_AT_ONCE:
            streams[waiting.popleft()] = None
        if play := next((each for each, stream in streams.items() if stream is None or stream.query()), None):
            del streams[play]
            with suppress(StopIteration):
                streams[play] = next(play)


def _on(stream: Any) -> AbstractContextManager[Any]:
    return torch.cuda.stream(stream) if stream else nullcontext()

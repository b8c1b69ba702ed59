"""Jobs on a dask.distributed cluster whose workers share the sweep's folder."""

import ctypes
import logging
import os
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ....support.errors import InputError, UnreachableError
from ....support.files import is_writing
from ...runner.interrupts import GRACE_SECONDS
from .batch import Batch, JobOutcome
from .progress import SweepProgress

try:
    import distributed
except ImportError:
    raise InputError('--scheduler needs dask.distributed: install the extra, as in pip install ".[cluster]"') from None

_SECONDS_TO_CONNECT = 10
_SECONDS_BETWEEN_LOOKS = 0.2
_SECONDS_BETWEEN_REPORTS = 2
_WORKERS_GONE = (
    "warning: all the cluster's workers have gone, and the sweep waits for new ones: start one. "
    "With dask-jobqueue, use adapt, since scale never replaces a job whose time has run out"
)

_dask: Any = distributed  # mostly untyped


def run_on_cluster(
    batches: Sequence[Batch], address: str, out: Path, progress: SweepProgress, stop: threading.Event
) -> None:
    """The scheduler gives a lost worker's run to another, which resumes it. Leaving cancels the runs, and they save."""
    for name in [name for name in logging.root.manager.loggerDict if name.partition(".")[0] == "distributed"]:
        logging.getLogger(name).setLevel(logging.CRITICAL)  # they log tracebacks for what is reported in one line
    try:
        client = _dask.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UnreachableError(f"no dask scheduler answers at {address} ({error}): check --scheduler") from None
    with client, tempfile.NamedTemporaryFile(dir=out, prefix=".shared-") as marker:
        while not _has_workers(client, address):
            progress.show("waiting for a worker")
            if stop.wait(_SECONDS_BETWEEN_LOOKS):
                return
        _check_workers(client, marker.name)

        topic = f"ensembayes-{uuid.uuid4().hex}"
        reports: dict[int, list[tuple[int, int | str]]] = {}
        client.subscribe_topic(topic, lambda event: reports.update([event[1]]))
        futures = {
            index: client.submit(_run, batch, index, marker.name, topic, key=f"{topic}-{index}", priority=-index)
            for index, batch in enumerate(batches)
        }
        has_workers = True
        while futures and not stop.wait(_SECONDS_BETWEEN_LOOKS):
            had_workers, has_workers = has_workers, _has_workers(client, address)
            if has_workers != had_workers:
                progress.say("a worker has joined, and the sweep goes on" if has_workers else _WORKERS_GONE)
            for index, future in list(futures.items()):
                jobs = batches[index].jobs
                if future.done() and (outcomes := _outcomes(future, len(jobs))) is not None:
                    for job, outcome in zip(jobs, outcomes, strict=True):
                        progress.note(job, outcome)
                    futures.pop(index).release()
                else:
                    for place, message in reports.pop(index, ()):
                        progress.note(jobs[place], message)
            progress.show(None if has_workers else "waiting for a worker")


def _has_workers(client: Any, address: str) -> bool:
    with suppress(OSError):
        if client.status == "running":
            return bool(client.nthreads())
    raise UnreachableError(f"lost the scheduler at {address}: the same command resumes the sweep")


def _outcomes(future: Any, count: int) -> list[JobOutcome] | None:
    """None if the result was lost with its worker, and is being made again."""
    try:
        outcomes: list[JobOutcome] = future.result(timeout=_SECONDS_TO_CONNECT)
    except TimeoutError:
        return None
    except _dask.KilledWorker:
        return [JobOutcome("each worker that took it died: see the workers' logs")] * count
    except Exception as error:
        return [JobOutcome.of(error)] * count
    return outcomes


def _check_workers(client: Any, marker: str) -> None:
    """These calls are the standard library's, so that they also run where ensembayes is missing."""
    for worker, found in client.run(version, "ensembayes", on_error="return").items():
        if found != version("ensembayes"):
            raise InputError(f"worker {worker} needs ensembayes {version('ensembayes')}, but reports: {found}")
    for worker, shared in client.run(os.access, marker, os.W_OK).items():
        if not shared:
            raise InputError(_not_shared(worker, marker))


def _not_shared(worker: str, marker: str) -> str:
    return f"worker {worker} cannot write to {Path(marker).parent}: --out must be on a file system that all share"


def _run(batch: Batch, index: int, marker: str, topic: str) -> list[JobOutcome]:
    worker, next_report = _dask.get_worker(), 0.0
    key = worker.get_current_task()
    done: dict[int, int] = {}
    warnings: list[tuple[int, str]] = []
    outcomes: dict[int, JobOutcome] = {}

    def is_cancelled() -> bool:
        task = worker.state.tasks.get(key)  # dask cannot stop a running task, and only marks it
        return task is None or task.state == "cancelled" or worker.status.name in ("closing", "closed")

    def should_have_stopped() -> bool:
        return is_cancelled() and not any(is_writing(os.getpid(), job.folder.path) for job in batch.jobs)

    def report(place: int, message: int | str | JobOutcome) -> bool:
        nonlocal next_report
        if isinstance(message, JobOutcome):
            outcomes[place] = message
        elif isinstance(message, str):
            warnings.append((place, message))
        else:
            done[place] = message
        if time.monotonic() >= next_report:
            next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS
            worker.log_event(topic, (index, [*done.items(), *warnings]))
        return is_cancelled()

    if not os.access(marker, os.W_OK):  # a worker may join after the first check
        return [JobOutcome(_not_shared(worker.address, marker))] * len(batch.jobs)
    with _interrupted_if(should_have_stopped):
        batch.run(report)
    return [outcomes.get(place, JobOutcome("interrupted")) for place in range(len(batch.jobs))]


@contextmanager
def _interrupted_if(condition: Callable[[], bool]) -> Iterator[None]:
    """Abandons the work once the condition has held for `GRACE_SECONDS`. No signal reaches a task's thread."""
    done, thread = threading.Event(), ctypes.c_ulong(threading.get_ident())

    def watch() -> None:
        since = time.monotonic()
        while not done.wait(_SECONDS_BETWEEN_LOOKS):
            if not condition():
                since = time.monotonic()
            elif time.monotonic() > since + GRACE_SECONDS:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(KeyboardInterrupt))
                return

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    with suppress(KeyboardInterrupt):
        try:
            yield
        finally:
            done.set()
            watcher.join()

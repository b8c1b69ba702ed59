"""Jobs on a dask.distributed cluster whose workers share the sweep's folder."""

import logging
import os
import tempfile
import threading
import time
import uuid
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ....support.errors import InputError, UnreachableError
from .batch import Batch, JobOutcome
from .progress import SweepProgress

try:
    import distributed
except ImportError:
    raise InputError('--scheduler needs dask.distributed: install the extra, as in pip install ".[cluster]"') from None

_SECONDS_TO_CONNECT = 10
_SECONDS_BETWEEN_LOOKS = 0.2
_SECONDS_BETWEEN_REPORTS = 2

_dask: Any = distributed  # mostly untyped


def run_on_cluster(
    batches: Sequence[Batch], address: str, out: Path, progress: SweepProgress, stop: threading.Event
) -> None:
    """The scheduler gives a lost worker's run to another, which resumes it. Leaving cancels the runs, and they save."""
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # it logs tracebacks for what is reported in one line
    try:
        client = _dask.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UnreachableError(f"no dask scheduler answers at {address} ({error}): check --scheduler") from None
    with client, tempfile.NamedTemporaryFile(dir=out, prefix=".shared-") as marker:
        while not client.nthreads():
            progress.show("waiting for a worker")
            if stop.wait(_SECONDS_BETWEEN_LOOKS):
                return
        _check_workers(client, marker.name)

        topic = f"ensembayes-{uuid.uuid4().hex}"
        reports: dict[int, list[tuple[int, int]]] = {}
        client.subscribe_topic(topic, lambda event: reports.update([event[1]]))
        futures = {
            index: client.submit(_run, batch, index, marker.name, topic, key=f"{topic}-{index}", priority=-index)
            for index, batch in enumerate(batches)
        }
        while futures and not stop.wait(_SECONDS_BETWEEN_LOOKS):
            if client.status != "running":
                raise UnreachableError(f"lost the scheduler at {address}: the same command resumes the sweep")
            for index, future in list(futures.items()):
                jobs = batches[index].jobs
                if future.done() and (outcomes := _outcomes(future, len(jobs))) is not None:
                    for job, outcome in zip(jobs, outcomes, strict=True):
                        progress.finish(job, outcome)
                    futures.pop(index).release()
                elif index in reports:
                    for place, episodes in reports.pop(index):
                        progress.advance(jobs[place], episodes)
            progress.show()


def _outcomes(future: Any, count: int) -> list[JobOutcome] | None:
    """None if the result was lost with its worker, and is being made again."""
    try:
        outcomes: list[JobOutcome] = future.result(timeout=_SECONDS_TO_CONNECT)
    except TimeoutError:
        return None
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
    episodes: dict[int, int] = {}
    outcomes: dict[int, JobOutcome] = {}

    def report(place: int, message: int | JobOutcome) -> bool:
        nonlocal next_report
        if isinstance(message, JobOutcome):
            outcomes[place] = message
        else:
            episodes[place] = message
        if time.monotonic() >= next_report:
            next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS
            worker.log_event(topic, (index, list(episodes.items())))
        # dask cannot stop a running task, and only marks it.
        task = worker.state.tasks.get(key)
        return task is None or task.state == "cancelled" or worker.status.name in ("closing", "closed")

    if not os.access(marker, os.W_OK):  # a worker may join after the first check
        return [JobOutcome(_not_shared(worker.address, marker))] * len(batch.jobs)
    batch.run(report)
    return [outcomes[place] for place in range(len(batch.jobs))]

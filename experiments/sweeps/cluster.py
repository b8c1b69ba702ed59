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

from .job import Job, Outcome
from .progress import SweepProgress

try:
    import distributed
except ImportError:
    raise ValueError('--scheduler needs dask.distributed: install the extra, as in pip install ".[cluster]"') from None

_SECONDS_TO_CONNECT = 10
_SECONDS_BETWEEN_LOOKS = 0.2
_SECONDS_BETWEEN_REPORTS = 2

_dask: Any = distributed  # mostly untyped


def run_on_cluster(
    jobs: Sequence[Job], address: str, out: Path, progress: SweepProgress, stop: threading.Event
) -> None:
    """The scheduler gives a lost worker's run to another, which resumes it. Leaving cancels the runs, and they save."""
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # it logs tracebacks for what is reported in one line
    try:
        client = _dask.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConnectionError(f"no dask scheduler answers at {address} ({error}): check --scheduler") from None
    with client, tempfile.NamedTemporaryFile(dir=out, prefix=".shared-") as marker:
        while not client.nthreads():
            progress.show("waiting for a worker")
            if stop.wait(_SECONDS_BETWEEN_LOOKS):
                return
        _check_workers(client, marker.name)

        topic = f"ensembayes-{uuid.uuid4().hex}"
        reports: dict[int, int] = {}
        client.subscribe_topic(topic, lambda event: reports.update([event[1]]))
        futures = {
            index: client.submit(_run, job, index, marker.name, topic, key=f"{topic}-{index}", priority=-index)
            for index, job in enumerate(jobs)
        }
        while futures and not stop.wait(_SECONDS_BETWEEN_LOOKS):
            if client.status != "running":
                raise ConnectionError(f"lost the scheduler at {address}: the same command resumes the sweep")
            for index, future in list(futures.items()):
                if future.done() and (outcome := _outcome(future)) is not None:
                    progress.finish(jobs[index], outcome)
                    futures.pop(index).release()
                elif index in reports:
                    progress.advance(jobs[index], reports.pop(index))
            progress.show()


def _outcome(future: Any) -> Outcome | None:
    """None if the result was lost with its worker, and is being made again."""
    try:
        outcome: Outcome = future.result(timeout=_SECONDS_TO_CONNECT)
    except TimeoutError:
        return None
    except Exception as error:
        return Outcome(" ".join(f"{type(error).__name__}: {error}".splitlines()))
    return outcome


def _check_workers(client: Any, marker: str) -> None:
    """These calls are the standard library's, so that they also run where ensembayes is missing."""
    for worker, found in client.run(version, "ensembayes", on_error="return").items():
        if found != version("ensembayes"):
            raise ValueError(f"worker {worker} needs ensembayes {version('ensembayes')}, but reports: {found}")
    for worker, shared in client.run(os.access, marker, os.W_OK).items():
        if not shared:
            raise ValueError(_not_shared(worker, marker))


def _not_shared(worker: str, marker: str) -> str:
    return f"worker {worker} cannot write to {Path(marker).parent}: --out must be on a file system that all share"


def _run(job: Job, index: int, marker: str, topic: str) -> Outcome:
    worker, next_report = _dask.get_worker(), 0.0
    key = worker.get_current_task()

    def watch(episodes: int, _: str) -> bool:
        nonlocal next_report
        if time.monotonic() >= next_report:
            next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS
            worker.log_event(topic, (index, episodes))
        # dask cannot stop a running task, and only marks it.
        task = worker.state.tasks.get(key)
        return task is None or task.state == "cancelled" or worker.status.name in ("closing", "closed")

    if not os.access(marker, os.W_OK):  # a worker may join after the first check
        return Outcome(_not_shared(worker.address, marker))
    return job.run(watch)

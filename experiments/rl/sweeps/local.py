"""Worker processes on this machine.

Each has its own pipe, so that one that is killed fails only its own runs, where a pool would fail them all. Closing
the pipe tells a worker to save its runs and leave. dask's `LocalCluster` would open ports on which any user of the
machine can run code.
"""

import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from ....support.files import is_writing
from ...runner.interrupts import GRACE_SECONDS
from .batch import Batch, JobOutcome
from .job import Job
from .progress import SweepProgress

_SECONDS_BETWEEN_LOOKS = 0.2
# Just before a worker that got the signal too would give up, since it could not tell the user.
_SECONDS_TO_STOP = GRACE_SECONDS - 0.5
# Shorter than the next sweep waits for a run's lock.
_SECONDS_AN_ORPHAN_MAY_SAVE = 1.5
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_CONTEXT = multiprocessing.get_context("spawn")  # a forked child cannot use CUDA, and would hold the others' pipes


def run_locally(
    batches: Sequence[Batch], workers: int, progress: SweepProgress, stop: threading.Event, gpus: Sequence[str]
) -> None:
    """A new worker gets the least used of any `gpus`, and keeps it."""
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))
    waiting = deque(batches)
    processes: dict[Any, BaseProcess] = {}
    running: dict[Any, dict[int, Job]] = {}
    gpu_of: dict[Any, str | None] = {}

    def give_work(pipe: Any) -> None:
        if not waiting:
            pipe.close()
            return
        batch = waiting.popleft()
        running[pipe] = dict(enumerate(batch.jobs))
        with suppress(OSError):  # a dead worker shows at the next read
            pipe.send(batch)

    try:
        while not stop.is_set() and (waiting or running or any(each.is_alive() for each in processes.values())):
            while waiting and len(running) < workers:
                pipe, workers_end = _CONTEXT.Pipe()
                gpu_of[pipe] = min(gpus, key=[gpu_of[each] for each in running].count, default=None)
                processes[pipe] = _CONTEXT.Process(target=_work, args=(workers_end, gpu_of[pipe]))
                _start_deaf_to_ctrl_c(processes[pipe])
                workers_end.close()
                give_work(pipe)
            ready: list[Any] = wait(running, _SECONDS_BETWEEN_LOOKS)
            for pipe in ready:
                try:
                    index, message = pipe.recv()
                except (EOFError, OSError):
                    processes[pipe].join()
                    if not stop.is_set():
                        status = processes[pipe].exitcode
                        for job in running.pop(pipe).values():
                            progress.note(job, JobOutcome(f"its worker died with exit status {status}"))
                    continue
                progress.note(running[pipe][index], message)
                if isinstance(message, JobOutcome):
                    del running[pipe][index]
                    if not running[pipe]:
                        del running[pipe]
                        give_work(pipe)
            progress.show()
    finally:
        for pipe in processes:
            pipe.close()
        _see_off({process: [*running.get(pipe, {}).values()] for pipe, process in processes.items()}, progress)


def _see_off(workers: dict[BaseProcess, list[Job]], progress: SweepProgress) -> None:
    """Kill those that neither leave nor write in time, or all at a second Ctrl-C. Their last checkpoints stay."""
    last_active = dict.fromkeys(workers, time.monotonic())
    try:
        while alive := [process for process in workers if process.is_alive()]:
            wait([process.sentinel for process in alive], _SECONDS_BETWEEN_LOOKS)
            for process in alive:
                if any(is_writing(process.pid, job.folder.path) for job in workers[process]):
                    last_active[process] = time.monotonic()
                elif time.monotonic() > last_active[process] + _SECONDS_TO_STOP:
                    process.kill()
                    process.join()
                    for job in workers[process]:
                        progress.note(job, "it did not stop in time, and keeps its last checkpoint")
    finally:
        for process in workers:
            process.kill()
            process.join()


def _start_deaf_to_ctrl_c(process: BaseProcess) -> None:
    """Ctrl-C reaches the whole group, and the parent answers it. A child inherits the mask, so its imports are safe."""
    resource_tracker.ensure_running()  # starting it would clear the mask
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        process.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _work(pipe: Connection, gpu: str | None) -> None:
    def report(index: int, message: int | str | JobOutcome) -> bool:
        try:
            pipe.send((index, message))
        except OSError:
            return True
        return False

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    if gpu:
        import torch

        torch.cuda.set_device(gpu)
    with suppress(EOFError, OSError):
        while True:
            pipe.recv().run(report)
    os._exit(0)  # everything is on disk, and tearing torch down would keep the sweep waiting


def _leave_with_parent() -> None:
    """Even in the middle of a long step, a killed sweep's workers must free their runs for the next one."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    time.sleep(_SECONDS_AN_ORPHAN_MAY_SAVE)
    os._exit(1)

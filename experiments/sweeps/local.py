"""Worker processes on this machine.

Each has its own pipe, so that one that is killed fails only its own run, where a pool would fail them all. Closing
the pipe tells a worker to save its run and leave.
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

from .job import Job, Outcome
from .progress import SweepProgress

_SECONDS_BETWEEN_LOOKS = 0.2
# Shorter than the next sweep waits for a run's lock.
_SECONDS_AN_ORPHAN_MAY_SAVE = 1.5
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def run_locally(jobs: Sequence[Job], workers: int, progress: SweepProgress, stop: threading.Event) -> None:
    context = multiprocessing.get_context("spawn")  # a forked child cannot use CUDA, and would hold the others' pipes
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))
    waiting, processes = deque(jobs), {}
    running: dict[Any, Job] = {}

    def give_work(pipe: Any) -> None:
        if not waiting:
            pipe.close()
            return
        running[pipe] = waiting.popleft()
        with suppress(OSError):  # a dead worker shows at the next read
            pipe.send(running[pipe])

    try:
        while (waiting or running) and not stop.is_set():
            while waiting and len(running) < workers:
                pipe, workers_end = context.Pipe()
                processes[pipe] = context.Process(target=_work, args=(workers_end,))
                _start_deaf_to_ctrl_c(processes[pipe])
                workers_end.close()
                give_work(pipe)
            ready: list[Any] = wait(running, _SECONDS_BETWEEN_LOOKS)
            for pipe in ready:
                try:
                    message = pipe.recv()
                except (EOFError, OSError):
                    processes[pipe].join()
                    if not stop.is_set():
                        status = processes[pipe].exitcode
                        progress.finish(running.pop(pipe), Outcome(f"its worker died with exit status {status}"))
                    continue
                if isinstance(message, Outcome):
                    progress.finish(running.pop(pipe), message)
                    give_work(pipe)
                else:
                    progress.advance(running[pipe], message)
            progress.show()
    except BaseException:
        for process in processes.values():
            process.terminate()
        raise
    finally:
        for pipe in processes:
            pipe.close()
        for process in processes.values():
            process.join()


def _start_deaf_to_ctrl_c(process: BaseProcess) -> None:
    """Ctrl-C reaches the whole group, and the parent answers it. A child inherits the mask, so its imports are safe."""
    resource_tracker.ensure_running()  # starting it would clear the mask
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        process.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _work(pipe: Connection) -> None:
    def watch(episodes: int, _: str) -> bool:
        try:
            pipe.send(episodes)
        except OSError:
            return True
        return False

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    with suppress(EOFError, OSError):
        while True:
            pipe.send(pipe.recv().run(watch))
    os._exit(0)  # everything is on disk, and tearing torch down would keep the sweep waiting


def _leave_with_parent() -> None:
    """Even in the middle of a long step, a killed sweep's workers must free their runs for the next one."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    time.sleep(_SECONDS_AN_ORPHAN_MAY_SAVE)
    os._exit(1)

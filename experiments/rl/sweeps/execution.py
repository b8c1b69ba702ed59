"""Running a sweep's jobs, here or on a cluster."""

import sys
from collections.abc import Sequence
from pathlib import Path

from ....support.progress import counted_progress
from ...runner.interrupts import deferred_interrupts
from .batch import plan_batches, side_by_side
from .claim import claimed
from .job import Job
from .local import run_locally
from .progress import SweepProgress


def execute(
    jobs: Sequence[Job], out: Path, scheduler: str | None, workers: int, batch_runs: int, gpus: Sequence[str]
) -> dict[str, str]:
    """Returns the error of each run that failed. On SIGINT or SIGTERM the runs in hand save and stop."""
    if scheduler is not None:
        from .cluster import run_on_cluster
    elif jobs[0].spec.device != "cpu":
        from ....support.devices import check_device

        for device in gpus or [jobs[0].spec.device]:
            check_device(device)
    batches = plan_batches(jobs, batch_runs, len(gpus))
    if not jobs[0].spec.on_cpu and scheduler is None:
        batches = side_by_side(batches, workers)
    out.mkdir(parents=True, exist_ok=True)
    with claimed(jobs, out), deferred_interrupts() as stop, counted_progress("runs done", len(jobs), True) as show:
        progress = SweepProgress(jobs, show, lambda line: print(line, file=sys.stderr))
        if scheduler is None:
            run_locally(batches, workers, progress, stop, gpus)
        else:
            run_on_cluster(batches, scheduler, out, progress, stop)
    return progress.failures

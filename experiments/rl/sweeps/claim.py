"""Sweeps may share a folder, but not a run."""

import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from random import Random

from filelock import FileLock, Timeout

from ....support.files import naming, write_atomically
from ...runner.folder import in_use
from .job import Job

_TRIES, _LONGEST_PAUSE = 20, 0.2


@contextmanager
def claimed(jobs: Sequence[Job], out: Path) -> Iterator[None]:
    """Lists the jobs in a file, which counts for as long as its lock is held.

    A sweep writes its list before it reads the others', so of two rivals at least one sees the other. If both do,
    their random pauses let one through. No lock is common to all sweeps, so a thousand shards need not queue.
    """
    own, runs = out / f".sweep-{uuid.uuid4().hex}.runs", {str(job.folder.path.relative_to(out)) for job in jobs}
    lock = FileLock(own.with_suffix(".lock"))
    try:
        with naming(out):
            lock.acquire()
        for _ in range(_TRIES):
            write_atomically(own, "\n".join(runs))
            if not (rivals := [other for other in out.glob(".sweep-*.runs") if other != own and _holds(other, runs)]):
                yield
                return
            own.unlink()
            time.sleep(Random().uniform(0, _LONGEST_PAUSE))
        raise in_use(out, "sweep of the same runs", rivals[0])
    finally:
        lock.release()
        _remove(own)


def _holds(claim: Path, runs: set[str]) -> bool:
    """Whether a live sweep has claimed any of these runs. A dead one's claim is removed."""
    try:
        if not runs.isdisjoint(claim.read_text(encoding="utf-8").splitlines()):
            with FileLock(claim.with_suffix(".lock"), timeout=0):
                _remove(claim)
    except FileNotFoundError:
        pass
    except Timeout:
        return True
    return False


def _remove(claim: Path) -> None:
    for path in claim, claim.with_suffix(".lock"):
        path.unlink(missing_ok=True)

"""A run's folder, which is never written over by another run."""

import hashlib
import json
import os
import platform
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ...support.errors import FolderError, ResumeWarning, warn
from ...support.files import CHECKPOINT_NAME, naming, remove_all_partials, remove_partials
from ...support.json_file import first_difference, read_json, write_json

Summary = dict[str, Any]

_SECONDS_FOR_A_DYING_PROCESS = 2.0


class Plan(ABC):
    """What a folder must know of the run that wants it."""

    outputs: Sequence[str] = ()
    """The files that a finished run has, beside its config and summary."""
    state: Sequence[str] = ()
    """The files that it resumes from."""
    packages: Sequence[str] = "ensembayes", "torch", "numpy", "numba", "scipy"

    @abstractmethod
    def config(self) -> dict[str, Any]: ...

    @abstractmethod
    def conflict(self, folder: "RunFolder") -> str | None:
        """In words, what the folder holds, if its config is not this run's."""

    def way_on(self, folder: "RunFolder") -> str:
        """How to go on with the run in a folder, whatever its settings."""
        return shlex.join(["--config", str(folder.config), "--out", str(folder.path)])

    @abstractmethod
    def is_complete(self, folder: "RunFolder", summary: Summary) -> bool:
        """Whether the run that finished there did all that this one asks."""


class RunFolder:
    """`summary.json` is written last, so it marks a finished run."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.config, self.summary = self.path / "config.json", self.path / "summary.json"
        self.checkpoint, self._lock = self.path / CHECKPOINT_NAME, self.path / ".lock"

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Create the folder and hold it. The system frees an flock when a process dies, however that happens."""
        if self.path.is_file():
            raise FolderError(f"{self.path} is a file: choose a folder")
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._lock, timeout=_SECONDS_FOR_A_DYING_PROCESS)
        with naming(self._lock):
            try:
                lock.acquire()
            except Timeout:
                raise in_use(self.path, "process", self._lock) from None
        try:
            yield
        finally:
            lock.release()

    def check_idle(self) -> None:
        if self._lock.exists():
            with self.lock():
                pass

    def results(self, plan: Plan) -> list[Path]:
        """The files here that the run would write."""
        paths = self.summary, *(self.path / name for name in (*plan.state, *plan.outputs))
        return [path for path in paths if path.exists()]

    def finished_summary(self, plan: Plan) -> Summary | None:
        """The summary, if the run has nothing left to do here. Refuses a folder that holds another's results."""
        if not self.config.exists():
            self.check_unused(plan)
            return None
        if held := plan.conflict(self):
            raise FolderError(
                f"{self.path} holds {held}: choose another folder, or go on with it by {plan.way_on(self)}"
            )
        if not self.summary.exists():
            return None
        summary = read_json(self.summary)
        return summary if plan.is_complete(self, summary) else None

    def check_unused(self, plan: Plan) -> None:
        if taken := self.results(plan):
            raise FolderError(f"{taken[0]} exists, and may be another run's: choose another folder")

    def begin(self, plan: Plan) -> None:
        """Mark the run as unfinished, and write its config. The caller holds the lock."""
        versions = {name: version(name) for name in plan.packages} | {"python": platform.python_version()}
        earlier = read_json(self.config).get("versions") if self.config.exists() and self.results(plan) else None
        if difference := first_difference(earlier or versions, versions):
            message = f"{self.path} resumes with other packages ({difference}), so it may differ from an unbroken run"
            warn(ResumeWarning, message)
        self.summary.unlink(missing_ok=True)
        paths = [self.config, self.summary, *(self.path / name for name in (*plan.state, *plan.outputs))]
        for path in paths:
            if path.parent == self.path:
                remove_partials(path)
        for subfolder in {path.parent for path in paths} - {self.path}:
            remove_all_partials(subfolder)
        write_json(self.config, plan.config() | {"versions": versions})

    def finish(self, summary: Summary) -> None:
        write_json(self.summary, summary)


def in_use(folder: Path, rival: str, marker: Path) -> FolderError:
    return FolderError(
        f"{folder} is in use by another {rival}: wait for it, or stop it. If none is running, this file system lacks "
        f"flock, so that the lock outlived a kill: delete {marker}"
    )


def another_run(stored: dict[str, Any], wanted: dict[str, Any]) -> str | None:
    """A `conflict` of settings."""
    return (difference := first_difference(stored, wanted)) and f"a different run ({difference})"


def default_folder(name: str, identity: dict[str, Any]) -> Path:
    """The same settings always give the same folder, so that a command finds its run again."""
    return Path("runs", f"{name}_{hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:6]}")

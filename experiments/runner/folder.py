"""What every command's output folder has: a lock, and a config and summary in versioned JSON."""

import json
import os
import platform
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ...support.errors import FolderError, InputError, ResumeWarning
from ...support.files import write_atomically

FORMAT_VERSION = 1

_SECONDS_FOR_A_DYING_PROCESS = 2.0


class ResultsFolder:
    """`summary.json` is written last, so it marks a finished run."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.config, self._summary = self.path / "config.json", self.path / "summary.json"
        self._lock = self.path / ".lock"

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Create the folder and hold it. The system frees the lock when a process dies, however that happens."""
        if self.path.is_file():
            raise FolderError(f"{self.path} is a file: choose a folder")
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._lock, timeout=_SECONDS_FOR_A_DYING_PROCESS)
        try:
            lock.acquire()
        except Timeout:
            raise FolderError(f"{self.path} is in use by another process: wait for it, or stop it") from None
        try:
            yield
        finally:
            lock.release()

    def check_idle(self) -> None:
        if self._lock.exists():
            with self.lock():
                pass

    def finish(self, summary: dict[str, Any]) -> None:
        write_json(self._summary, summary)

    def _refuse_a_different_run(self, stored: dict[str, Any], wanted: dict[str, Any]) -> None:
        if difference := first_difference(stored, wanted):
            raise FolderError(f"{self.path} holds a different run ({difference}): choose another folder")

    def _write_config(self, description: dict[str, Any], packages: Iterable[str], resuming: bool) -> None:
        versions = {name: version(name) for name in packages} | {"python": platform.python_version()}
        earlier = (read_json(self.config).get("versions") or versions) if resuming else versions
        if difference := first_difference(earlier, versions):
            message = f"{self.path} resumes with other packages ({difference}), so it may differ from an unbroken run"
            warnings.warn(message, ResumeWarning, stacklevel=3)
        write_json(self.config, description | {"versions": versions})


def first_difference(stored: dict[str, Any], wanted: dict[str, Any]) -> str | None:
    """In words, the first setting under `wanted`'s keys that `stored` has otherwise."""
    there, here = _flat({key: stored.get(key) for key in wanted}), _flat(json.loads(json.dumps(wanted)))
    for key in here | there:
        if there.get(key) != here.get(key):
            return f"{key} is {there.get(key)!r} there and {here.get(key)!r} here"
    return None


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a JSON object")
    if content.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise InputError(f"{path} has format version {content['format_version']!r}: upgrade ensembayes to read it")
    return content


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, json.dumps({"format_version": FORMAT_VERSION} | content, indent=2) + "\n")


def _flat(content: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in content.items():
        flat |= {f"{key}.{name}": item for name, item in value.items()} if isinstance(value, dict) else {key: value}
    return flat

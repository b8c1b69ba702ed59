"""A run's folder: its lock, and its versioned config and summary, written atomically and never over another run's."""

import json
import os
import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ...agents.checkpoint_file import CHECKPOINT_NAME
from ...samplers.io.atomic import remove_partials, write_atomically

FORMAT_VERSION = 1

_SUMMARY_KEYS = ("episodes", "steps", "seconds", "mean_return_last_100", "solved_at", "solved_at_logged")
_PACKAGES = ("ensembayes", "torch", "numpy", "numba", "scipy", "bsuite", "gymnasium")
_SECONDS_FOR_A_DYING_PROCESS = 2.0

_CONFIG_TYPES: dict[str, type] = {
    "format_version": int,
    "env": str,
    "env_args": dict,
    "env_seed": int,
    "env_settings": dict,
    "agent": str,
    "agent_config": dict,
    "seed": int,
    "episodes": int,
    "stop_when_solved": bool,
    "device": str,
    "backend": str,
    "versions": dict,
}


class RunFolder:
    """`summary.json` is written last, so it marks a finished run."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.config, self._summary = self.path / "config.json", self.path / "summary.json"
        self.checkpoint, self._lock = self.path / CHECKPOINT_NAME, self.path / ".lock"

    def finished_summary(self, description: dict[str, Any]) -> dict[str, Any] | None:
        """The summary, if the described run has nothing left to do here. A folder that holds another is refused."""
        if not self.config.exists():
            return None
        if difference := first_difference(read_config(self.config), identity(description)):
            raise FileExistsError(f"{self.path} holds a different run ({difference}): choose another folder")
        if not (self._summary.exists() and any(self.path.glob("*.csv"))):  # the checkpoint can give back either
            return None
        summary = _read_json(self._summary)
        summary.pop("format_version", None)
        if missing := [key for key in _SUMMARY_KEYS if key not in summary]:
            raise ValueError(f"{self._summary} lacks {missing[0]}: move it away, and it will be written again")
        stops_solved = description["stop_when_solved"] and summary["solved_at_logged"] is not None
        return summary if stops_solved or summary["episodes"] >= description["episodes"] else None

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Create the folder and hold it. The system frees the lock when a process dies, however that happens."""
        if self.path.is_file():
            raise FileExistsError(f"{self.path} is a file: choose a folder")
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._lock, timeout=_SECONDS_FOR_A_DYING_PROCESS)
        try:
            lock.acquire()
        except Timeout:
            raise FileExistsError(f"{self.path} is in use by another process: wait for it, or stop it") from None
        try:
            yield
        finally:
            lock.release()

    def check_idle(self) -> None:
        if self._lock.exists():
            with self.lock():
                pass

    def check_free(self, description: dict[str, Any], log: Path, resumable: bool) -> None:
        """Refuse a folder in which training would destroy a result."""
        self.finished_summary(description)
        for result in (self._summary, log, self.checkpoint):
            if result.exists() and not (resumable and self.config.exists()):
                raise FileExistsError(f"{result} exists, and may be another run's: choose another folder")
        if self._summary.exists() and not self.checkpoint.exists():
            raise FileExistsError(
                f"{self.path} holds a finished run with no checkpoint to extend: choose another folder"
            )

    def begin(self, description: dict[str, Any]) -> None:
        """Mark the run as unfinished. An earlier summary can be made again from the checkpoint."""
        self._summary.unlink(missing_ok=True)
        for path in (self.config, self._summary, self.checkpoint):
            remove_partials(path)
        versions = {name: version(name) for name in _PACKAGES} | {"python": platform.python_version()}
        earlier = read_config(self.config).get("versions", versions) if self.checkpoint.exists() else versions
        if difference := first_difference(earlier, versions):
            message = f"{self.path} resumes with other packages ({difference}), so it may differ from an unbroken run"
            warnings.warn(message, stacklevel=2)
        _write_json(self.config, description | {"versions": versions})

    def finish(self, summary: dict[str, Any]) -> None:
        _write_json(self._summary, summary)


def folder_name(env: str) -> str:
    return env.replace("/", "-").replace(":", "-")


def identity(description: dict[str, Any]) -> dict[str, Any]:
    """The settings that decide what a run computes. Where it ends may change between attempts."""
    return {key: value for key, value in description.items() if key not in ("episodes", "stop_when_solved")}


def first_difference(stored: dict[str, Any], wanted: dict[str, Any]) -> str | None:
    """In words, the first setting under `wanted`'s keys that `stored` has otherwise."""
    there, here = _flat({key: stored.get(key) for key in wanted}), _flat(json.loads(json.dumps(wanted)))
    for key in here | there:
        if there.get(key) != here.get(key):
            return f"{key} is {there.get(key)!r} there and {here.get(key)!r} here"
    return None


def read_config(path: Path) -> dict[str, Any]:
    """A run's config, or part of one. Keys that are null are left out."""
    config = {key: value for key, value in _read_json(path).items() if value is not None}
    for key, value in config.items():
        if key not in _CONFIG_TYPES:
            raise ValueError(f"{path} has the unknown key {key!r}: a run's config has {', '.join(_CONFIG_TYPES)}")
        if type(value) is not _CONFIG_TYPES[key]:
            raise ValueError(f"{key} in {path} must be of type {_CONFIG_TYPES[key].__name__}, not {value!r}")
    return config


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path} must hold a JSON object")
    if content.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise ValueError(f"{path} has format version {content['format_version']!r}: upgrade ensembayes to read it")
    return content


def _write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, json.dumps({"format_version": FORMAT_VERSION} | content, indent=2) + "\n")


def _flat(content: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in content.items():
        flat |= {f"{key}.{name}": item for name, item in value.items()} if isinstance(value, dict) else {key: value}
    return flat

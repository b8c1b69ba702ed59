"""A run's folder: its versioned config and summary, written atomically and never over another run's."""

import json
import os
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1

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
        self._config, self._summary = self.path / "config.json", self.path / "summary.json"

    def finished_summary(self, description: dict[str, Any]) -> dict[str, Any] | None:
        """The summary, if the described run has finished here. A folder that holds another run is refused."""
        if not self._config.exists():
            return None
        stored, wanted = _flat(read_config(self._config)), _flat(json.loads(json.dumps(description)))
        for key in wanted | stored:
            if key != "format_version" and not key.startswith("versions.") and stored.get(key) != wanted.get(key):
                raise FileExistsError(
                    f"{self.path} holds a different run ({key} is {stored.get(key)!r} there and "
                    f"{wanted.get(key)!r} here): choose another folder"
                )
        return _read_json(self._summary) if self._summary.exists() else None

    def start(self, description: dict[str, Any], log_name: str, repeatable: bool) -> None:
        """Write the config. An unfinished run starts again only if it is `repeatable`, and so loses nothing."""
        if self.finished_summary(description) is not None:
            raise FileExistsError(f"{self.path} holds a finished run: choose another folder")
        for result in (self._summary, self.path / log_name):
            if result.exists() and not (repeatable and self._config.exists()):
                raise FileExistsError(f"{result} exists, and may be another run's: choose another folder")
        if self.path.is_file():
            raise FileExistsError(f"{self.path} is a file: choose a folder")
        self.path.mkdir(parents=True, exist_ok=True)
        versions = {name: version(name) for name in ("ensembayes", "torch", "numpy", "numba", "scipy", "bsuite")}
        _write_json(self._config, description | {"versions": versions | {"python": platform.python_version()}})

    def finish(self, summary: dict[str, Any]) -> None:
        _write_json(self._summary, summary)


def read_config(path: Path) -> dict[str, Any]:
    """A run's config, or part of one. Keys that are null are left out."""
    config = {key: value for key, value in _read_json(path).items() if value is not None}
    for key, value in config.items():
        if key not in _CONFIG_TYPES:
            raise ValueError(f"{path} has the unknown key {key!r}: a run's config has {', '.join(_CONFIG_TYPES)}")
        if type(value) is not _CONFIG_TYPES[key]:
            raise ValueError(f"{key} in {path} must be of type {_CONFIG_TYPES[key].__name__}, not {value!r}")
    return config


def write_atomically(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("w", encoding="utf-8", newline="") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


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

"""An agent's run folder, which is never written over by another run."""

import os
from pathlib import Path
from typing import Any

from ....agents.saving.checkpoint_file import CHECKPOINT_NAME
from ....agents.tabular.earlier_settings import completed
from ....support.errors import FolderError, InputError
from ....support.files import remove_partials
from ...runner.folder import ResultsFolder, read_json

_SUMMARY_KEYS = ("episodes", "steps", "seconds", "mean_return_last_100", "solved_at", "solved_at_logged")
_PACKAGES = ("ensembayes", "torch", "numpy", "numba", "scipy", "bsuite", "gymnasium")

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


class RunFolder(ResultsFolder):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)
        self.checkpoint = self.path / CHECKPOINT_NAME

    def finished_summary(self, description: dict[str, Any]) -> dict[str, Any] | None:
        """The summary, if the described run has nothing left to do here. A folder that holds another is refused."""
        if not self.config.exists():
            return None
        self._refuse_a_different_run(read_config(self.config), identity(description))
        if not (self._summary.exists() and any(self.path.glob("*.csv"))):  # the checkpoint can give back either
            return None
        summary = read_json(self._summary)
        summary.pop("format_version", None)
        if missing := [key for key in _SUMMARY_KEYS if key not in summary]:
            raise InputError(f"{self._summary} lacks {missing[0]}: move it away, and it will be written again")
        stops_solved = description["stop_when_solved"] and summary["solved_at_logged"] is not None
        return summary if stops_solved or summary["episodes"] >= description["episodes"] else None

    def check_free(self, description: dict[str, Any], log: Path, resumable: bool) -> None:
        """Refuse a folder in which training would destroy a result."""
        self.finished_summary(description)
        for result in (self._summary, log, self.checkpoint):
            if result.exists() and not (resumable and self.config.exists()):
                raise FolderError(f"{result} exists, and may be another run's: choose another folder")
        if self._summary.exists() and not self.checkpoint.exists():
            raise FolderError(f"{self.path} holds a finished run with no checkpoint to extend: choose another folder")

    def begin(self, description: dict[str, Any]) -> None:
        """Mark the run as unfinished. An earlier summary can be made again from the checkpoint."""
        self._summary.unlink(missing_ok=True)
        for path in (self.config, self._summary, self.checkpoint):
            remove_partials(path)
        self._write_config(description, _PACKAGES, resuming=self.checkpoint.exists())


def folder_name(env: str) -> str:
    return env.replace("/", "-").replace(":", "-")


def identity(description: dict[str, Any]) -> dict[str, Any]:
    """The settings that decide what a run computes. Where it ends may change between attempts."""
    return {key: value for key, value in description.items() if key not in ("episodes", "stop_when_solved")}


def read_config(path: Path) -> dict[str, Any]:
    """A run's config, or part of one. Keys that are null are left out."""
    config = {key: value for key, value in read_json(path).items() if value is not None}
    for key, value in config.items():
        if key not in _CONFIG_TYPES:
            raise InputError(f"{path} has the unknown key {key!r}: a run's config has {', '.join(_CONFIG_TYPES)}")
        if type(value) is not _CONFIG_TYPES[key]:
            raise InputError(f"{key} in {path} must be of type {_CONFIG_TYPES[key].__name__}, not {value!r}")
    if "agent_config" in config:
        config["agent_config"] = completed(config["agent_config"])
    return config

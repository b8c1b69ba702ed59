"""A study: an identity, and work that fills a folder. The runner does the rest."""

import os
import shutil
import sys
from abc import abstractmethod
from pathlib import Path
from typing import Any

from ...support.errors import DataWarning, warn
from ...support.json_file import first_difference, read_json
from ...support.messages import listing
from .folder import Plan, RunFolder, Summary, another_run, default_folder
from .settings import READING

_SCRATCH = ".again"


class Study(Plan):
    """Making one finds the user's mistakes, and writes nothing."""

    command: str
    identity: dict[str, Any]
    """All that decides the results: the settings, and fingerprints of the data."""

    @abstractmethod
    def run(self, folder: Path) -> Summary:
        """Write the `outputs`, going on from any `state` that is there."""

    @abstractmethod
    def describe(self, summary: Summary) -> str:
        """What the command prints."""

    def check(self, folder: Path) -> None:
        """Refuse work that is too large. A finished run is not asked."""

    def default_folder(self) -> Path:
        return default_folder(self.command, self.identity)

    def config(self) -> dict[str, Any]:
        return {"command": self.command, "settings": self.identity}

    def conflict(self, folder: RunFolder) -> str | None:
        stored = settings_in(folder.config, self.command)
        return f"a config that is not from {self.command}" if stored is None else self._conflict_with(stored, folder)

    def _conflict_with(self, stored: dict[str, Any], folder: RunFolder) -> str | None:
        return another_run(_unread(stored), _unread(dict.fromkeys(stored) | self.identity))

    def way_on(self, folder: RunFolder) -> str:
        return f"{super().way_on(folder)}, beside the same data"

    def is_complete(self, folder: RunFolder, summary: Summary) -> bool:
        stored, own = (
            each | {"settings": _unread(each["settings"])} for each in (read_json(folder.config), self.config())
        )
        return not first_difference(stored, own)


def _unread(settings: dict[str, Any]) -> dict[str, Any]:
    """Without the flags that say how data are read: if the data come out the same, so does the run."""
    return settings | dict.fromkeys(READING)


def settings_in(config: Path, command: str) -> dict[str, Any] | None:
    """None if the config is another command's."""
    content = read_json(config)
    settings = content.get("settings")
    return settings if content.get("command") == command and isinstance(settings, dict) else None


def complete(study: Study, out: str | os.PathLike[str], *, progress: bool = True) -> Summary:
    """Start or resume the study. If it has finished there, only outputs that have gone missing are written."""
    folder = RunFolder(out)
    if (summary := folder.finished_summary(study)) is None:  # before the lock, so that a refused folder gains no file
        study.check(folder.path)
        with folder.lock():
            if (summary := folder.finished_summary(study)) is None:
                folder.begin(study)
                folder.finish(summary := study.run(folder.path))
        return summary
    missing, lost = (
        [name for name in names if not (folder.path / name).exists()] for names in (study.outputs, study.state)
    )
    if progress:
        print("This run has already finished. Choose another --out to run it again.", file=sys.stderr)
    if missing and lost:
        warn(
            DataWarning, f"{folder.path} lacks {listing(missing, 3)}: without {lost[0]}, only a new run can write that"
        )
    elif missing:
        if progress:
            print(f"Writing {listing(missing)} again.", file=sys.stderr)
        try:
            _write_again(study, folder, missing)
        except PermissionError as error:
            warn(DataWarning, f"{folder.path} lacks {listing(missing, 3)}, which cannot be written: {error}")
    return summary


def _write_again(study: Study, folder: RunFolder, missing: list[str]) -> None:
    """The work is done aside, so that nothing that is still there can change."""
    scratch = folder.path / _SCRATCH
    with folder.lock():
        shutil.rmtree(scratch, ignore_errors=True)  # a killed attempt's
        scratch.mkdir()
        try:
            for name in study.state:
                (scratch / name).parent.mkdir(exist_ok=True)
                (scratch / name).symlink_to((folder.path / name).absolute())
            study.run(scratch)
            for name in missing:
                (scratch / name).replace(folder.path / name)
        finally:
            shutil.rmtree(scratch)

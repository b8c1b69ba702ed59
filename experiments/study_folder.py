"""The folder of a supervised run, such as one of `classify` or `regress`."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ..support.errors import FolderError
from ..support.files import remove_partials
from .runner.folder import ResultsFolder, read_json

_PACKAGES = ("ensembayes", "torch", "numpy", "numba", "scipy")


class StudyFolder(ResultsFolder):
    """`config.json` holds `command`, `settings` and `versions`. The settings are all that decides the results.

    `outputs` names the files and folders that the command writes here, beside the config and the summary:

        folder = StudyFolder(out, "regress", outputs=["fit.png"])
        summary = folder.finished_summary(settings)
        if summary is None:
            with folder.running(settings):
                ...
                folder.finish(summary)
    """

    def __init__(self, path: str | os.PathLike[str], command: str, outputs: Iterable[str] = ()) -> None:
        super().__init__(path)
        self._command = command
        self._outputs = [self._summary, *(self.path / name for name in outputs)]

    def stored_settings(self) -> dict[str, Any]:
        config = read_json(self.config)
        if config.get("command") != self._command or not isinstance(config.get("settings"), dict):
            raise FolderError(f"{self.config} is not the config of a {self._command} run: choose another folder")
        return dict(config["settings"])

    def finished_summary(self, settings: dict[str, Any]) -> dict[str, Any] | None:
        """The summary, if this run has finished here. A folder in which it would destroy a result is refused."""
        if not self.config.exists():
            if taken := [path for path in self._outputs if path.exists()]:
                raise FolderError(f"{taken[0]} exists, and may be another run's: choose another folder")
            return None
        stored = self.stored_settings()
        self._refuse_a_different_run(stored, dict.fromkeys(stored) | settings)
        if not self._summary.exists():
            return None
        return {key: value for key, value in read_json(self._summary).items() if key != "format_version"}

    @contextmanager
    def running(self, settings: dict[str, Any]) -> Iterator[None]:
        """Hold the folder for this run, and mark it as unfinished until `finish`."""
        self.finished_summary(settings)  # so that a refused folder gains no lock file
        with self.lock():
            self.finished_summary(settings)
            self._summary.unlink(missing_ok=True)
            for path in (self.config, *self._outputs):
                remove_partials(path)
            description = {"command": self._command, "settings": settings}
            self._write_config(description, _PACKAGES, resuming=self.config.exists())
            yield

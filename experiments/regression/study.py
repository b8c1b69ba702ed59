"""What the studies of `regress` share."""

from pathlib import Path

from ..runner.folder import RunFolder, Summary, default_folder
from ..runner.study import Study
from .settings import COMMAND


class Regression(Study):
    """A fit that has gone missing is made again, and the summary with it."""

    command = COMMAND
    kind: str

    def default_folder(self) -> Path:
        return default_folder(f"regress_{self.kind}", self.identity | {"seeds": None})

    def is_complete(self, folder: RunFolder, summary: Summary) -> bool:
        return super().is_complete(folder, summary) and all((folder.path / name).exists() for name in self.state)

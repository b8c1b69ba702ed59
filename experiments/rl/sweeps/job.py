"""One run of a sweep."""

from dataclasses import dataclass
from pathlib import Path

from ....support.files import write_atomically
from ..runs.run_folder import RunFolder
from ..runs.run_spec import RunSpec


@dataclass(frozen=True)
class Job:
    """`log_copy` lies in the seed's folder, for bsuite's loader. `cost` is a guess at the run's length, in no unit."""

    spec: RunSpec
    folder: RunFolder
    log_copy: Path | None
    cost: float

    @property
    def agent_folder(self) -> Path:
        return self.folder.path.parents[1]

    @property
    def title(self) -> str:
        return f"{self.agent_folder.name} on {self.spec.env}, seed {self.spec.seed}"

    def is_finished(self) -> bool:
        """Raises `FileExistsError` if the folder holds a different run."""
        return self.folder.finished_summary(self.spec.known_description()) is not None

    def refresh_log_copy(self) -> None:
        """`train` may have finished or extended the run, and it knows nothing of the copy."""
        if self.log_copy:
            log = (self.folder.path / self.log_copy.name).read_bytes()
            if not self.log_copy.exists() or self.log_copy.read_bytes() != log:
                write_atomically(self.log_copy, log)

"""One run of a sweep."""

from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ....agents import SMCDQNConfig
from ....support.errors import FolderError
from ....support.files import write_atomically
from ...runner.folder import RunFolder
from ..runs.plan import RunPlan
from ..runs.run_spec import RunSpec

_SMC_STEP_COST = 4


@dataclass(frozen=True)
class Job:
    """`log_copy` lies in the seed's folder, for bsuite's loader. `steps` is a guess at the run's length."""

    spec: RunSpec
    folder: RunFolder
    log_copy: Path | None
    steps: float
    env_settings: dict[str, Any] | None = field(hash=False)

    @property
    def cost(self) -> float:
        """In no unit."""
        return self.steps * (_SMC_STEP_COST if isinstance(self.spec.agent_config, SMCDQNConfig) else 1)

    @property
    def agent_folder(self) -> Path:
        return self.folder.path.parents[1]

    @property
    def title(self) -> str:
        return f"{self.agent_folder.name} on {self.spec.env}, seed {self.spec.seed}"

    def is_finished(self) -> bool:
        """Raises `FolderError` if the folder holds a different run."""
        known = {"env_settings": self.env_settings} if self.env_settings else {}
        plan = RunPlan(self.spec.description() | known, self.spec.env if self.log_copy else None)
        if self.folder.finished_summary(plan) is None:
            return False
        if (":" in self.spec.env or self.spec.env_wrappers) and self.folder.checkpoint.exists():
            self._check_task()
        return True

    def _check_task(self) -> None:
        """The user's own code may have changed. Other tasks go by their configs, since a checkpoint is slow to read."""
        from ..runs.saved_agent import read_record
        from ..runs.task import check_task

        def refusal(cause: str) -> Exception:
            return FolderError(f"in {self.folder.path}, {cause}: add --label, choose another --out, or undo the change")

        with closing(self.spec.build_env()) as env:
            check_task(env, read_record(self.folder.checkpoint).get("run", {}), refusal)

    def refresh_log_copy(self) -> None:
        """`train` may have finished or extended the run, and it knows nothing of the copy."""
        if self.log_copy:
            log = (self.folder.path / self.log_copy.name).read_bytes()
            if not self.log_copy.exists() or self.log_copy.read_bytes() != log:
                write_atomically(self.log_copy, log)

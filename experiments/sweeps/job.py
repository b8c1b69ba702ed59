"""One run of a sweep, as a worker does it."""

import warnings
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...samplers.io.atomic import write_atomically
from ..runs.run_folder import RunFolder
from ..runs.run_spec import RunSpec

if TYPE_CHECKING:
    from ..runs.run import Watcher


class Outcome(NamedTuple):
    error: str | None = None
    warnings: tuple[str, ...] = ()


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

    def run(self, watch: "Watcher") -> Outcome:
        """No error escapes, so that the sweep goes on."""
        with warnings.catch_warnings(record=True) as caught:
            try:
                self._train(watch)
                error = None
            except KeyboardInterrupt:
                error = "interrupted"
            except (ValueError, OSError, FloatingPointError) as mistake:
                error = str(mistake)
            except Exception as fault:
                error = f"{type(fault).__name__}: {fault}"
        messages = tuple(dict.fromkeys(str(warning.message) for warning in caught))
        return Outcome(error and " ".join(error.splitlines()), messages)

    def _train(self, watch: "Watcher") -> None:
        import torch

        from ..runs.run import Run
        from ..runs.training import describe_run

        torch.set_num_threads(1)
        with closing(self.spec.build_env()) as env:
            agent = self.spec.build_agent(env)
            description = describe_run(agent, env, self.spec.episodes, self.spec.stop_when_solved)
            copies = [self.log_copy] if self.log_copy else []
            Run(agent, env, self.folder, description, watch, copies).complete(self.spec.checkpoint_every)

"""The folder of an `invert` run."""

import json
import time
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ..study_folder import StudyFolder

Summary = dict[str, Any]


def run_once(
    problem: str, settings: dict[str, Any], out: Path | None, outputs: Iterable[str], work: Callable[[Path], Summary]
) -> tuple[Summary, Path]:
    """The summary and its folder. `work` writes the `outputs` there, unless this run has already finished."""
    default = Path("runs", f"invert_{problem}_{zlib.crc32(json.dumps(settings, sort_keys=True).encode()):08x}")
    folder = StudyFolder(out or default, f"invert {problem}", outputs)
    summary = folder.finished_summary(settings)
    if summary is None:
        with folder.running(settings):
            started = time.process_time()
            summary = work(folder.path)
            summary["cpu_seconds"] = time.process_time() - started
            folder.finish(summary)
    return summary, folder.path

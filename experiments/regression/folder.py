"""The folder of a `regress` run."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ...support.errors import FolderError
from ..runner.folder import first_difference
from ..study_folder import StudyFolder

COMMAND = "regress"

_ANY_DATA = {"data_fingerprint": None}


class RegressFolder(StudyFolder):
    """A study may grow here by more seeds and methods. Any other change of settings is a different run."""

    def __init__(self, out: Path | None, name: str, settings: dict[str, Any], outputs: Iterable[str]) -> None:
        lasting = json.dumps(settings | {"seeds": None}, sort_keys=True)
        default = Path("runs", f"{COMMAND}_{name}_{hashlib.sha256(lasting.encode()).hexdigest()[:6]}")
        super().__init__(out or default, COMMAND, outputs)

    def _refuse_a_different_run(self, stored: dict[str, Any], wanted: dict[str, Any]) -> None:
        if ("seeds" in stored) != bool(wanted.get("seeds")):
            held = "the study" if "seeds" in stored else "a fit to a table"
            raise FolderError(f"{self.path} holds {held}: choose another folder")
        if "seeds" not in stored:
            if not any(path.exists() for path in self._outputs):
                return  # a fit that failed or was stopped left nothing to lose, and its cure is other settings
            if first_difference(stored, wanted) and not first_difference(stored | _ANY_DATA, wanted | _ANY_DATA):
                raise FolderError(f"{self.path} holds a fit to other data: choose another folder")
        if isinstance(stored.get("seeds"), int) and isinstance(stored.get("methods"), list):
            if stored["seeds"] <= wanted["seeds"]:
                wanted = wanted | {"seeds": stored["seeds"]}
            if all(method in wanted["methods"] for method in stored["methods"]):
                wanted = wanted | {"methods": stored["methods"]}
        super()._refuse_a_different_run(stored, wanted)

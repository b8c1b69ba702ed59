"""The file that holds an agent, and with it a run's state."""

from typing import Any

from ...samplers.io.tensor_file import FileFormat
from ..tabular.earlier_settings import upgrade_format_1

CHECKPOINT_NAME = "checkpoint.safetensors"


def _from_version_1(state: dict[str, Any]) -> None:
    state["agent"]["member"] = 0
    upgrade_format_1(state["agent"])


_FORMAT = FileFormat("checkpoint", "ensembayes_format_version", 2, (_from_version_1,))
read_checkpoint, write_checkpoint = _FORMAT.read, _FORMAT.write

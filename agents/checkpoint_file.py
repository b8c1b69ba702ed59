"""The file that holds an agent, and with it a run's state."""

from typing import Any

from ..samplers.io.tensor_file import FileFormat
from .config import SMCDQNConfig
from .earlier_settings import completed

CHECKPOINT_NAME = "checkpoint.safetensors"


def _from_version_1(state: dict[str, Any]) -> None:
    """Its SMC-DQN had the paper's TD targets, which keep no state and never ask which member acts."""
    agent = state["agent"]
    agent["member"] = 0
    if agent["made_with"]["config_class"] == SMCDQNConfig.__name__:
        agent["made_with"]["config"] = completed(agent["made_with"]["config"])
        agent |= {"targets": {}, "episode_is_weighed": False}


_FORMAT = FileFormat("checkpoint", "ensembayes_format_version", 2, (_from_version_1,))
read_checkpoint, write_checkpoint = _FORMAT.read, _FORMAT.write

"""The file that holds an agent, and with it a run's state."""

from typing import Any

from ...support.tensor_file import FileFormat
from ..tabular.earlier_settings import upgrade_format_1

CHECKPOINT_NAME = "checkpoint.safetensors"


def _from_version_1(state: dict[str, Any]) -> None:
    state["agent"]["member"] = 0
    upgrade_format_1(state["agent"])


def _from_version_2(state: dict[str, Any]) -> None:
    """It had no check of the values. The replay holds the rewards, though it may have averaged or dropped some."""
    agent = state["agent"]
    rewards = agent["replay" if "replay" in agent else "data"]["fields"]["reward"]
    largest = float(abs(rewards).max())
    agent["value_check"] = {"largest_reward": largest, "initial_size": None, "warned": False, "observation": None}


_FORMAT = FileFormat("checkpoint", "ensembayes_format_version", 3, (_from_version_1, _from_version_2))
read_checkpoint, write_checkpoint = _FORMAT.read, _FORMAT.write

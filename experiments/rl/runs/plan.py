"""What an agent's run asks of its folder, and the config that it keeps there."""

import math
from pathlib import Path
from typing import Any

from ....agents.former_settings import completed, converted
from ....support.errors import InputError, ResumeWarning, warn
from ....support.files import CHECKPOINT_NAME
from ....support.json_file import read_json
from ...runner.folder import Plan, RunFolder, Summary, another_run
from .episode_log import log_name
from .returns_file import RETURNS_NAME

BEST_NAME, EVALUATIONS_NAME = "best.safetensors", "evaluations.tsv"
EVALUATIONS_HEADER = "steps\tmean_return\tsd_return"

_SUMMARY_KEYS = ("episodes", "steps", "seconds", "mean_return_last_100", "solved_at", "solved_at_logged")
_MAY_CHANGE = "episodes", "steps", "stop_when_solved", "agent_source"
_CONFIG_TYPES: dict[str, type] = {
    "env": str,
    "env_args": dict,
    "env_seed": int,
    "env_wrappers": list,
    "env_settings": dict,
    "agent": str,
    "agent_config": dict,
    "agent_source": str,
    "agent_fingerprint": dict,
    "seed": int,
    "episodes": int,
    "steps": int,
    "eval_every": int,
    "eval_episodes": int,
    "stop_when_solved": bool,
    "device": str,
    "backend": str,
    "versions": dict,
}


class RunPlan(Plan):
    state = (CHECKPOINT_NAME,)
    packages = *Plan.packages, "bsuite", "gymnasium"

    def __init__(self, description: dict[str, Any], bsuite_id: str | None) -> None:
        self.description, self.log_name = description, log_name(bsuite_id)
        self.outputs = (
            self.log_name,
            RETURNS_NAME,
            *((EVALUATIONS_NAME, BEST_NAME) if "eval_every" in description else ()),
        )
        self.episodes, self.steps = description["episodes"], description.get("steps")

    def config(self) -> dict[str, Any]:
        return self.description

    def conflict(self, folder: RunFolder) -> str | None:
        stored, source = read_config(folder.config), self.description.get("agent_source")
        stored["agent_config"] = settings_today(stored)
        wanted = {"eval_every": None, "env_wrappers": None} | identity(self.description)
        if not folder.results(self):  # a script that has failed at once is mended, and run again
            wanted.pop("agent_fingerprint", None)
        conflict = another_run(stored, wanted)
        if not conflict and source and stored.get("agent_source", source) != source:
            message = f"the file that defines {stored['agent']} has changed since a run began, and the run is kept"
            warn(ResumeWarning, f"{message}: if the agent has changed, choose another folder or --label")
        return conflict

    def way_on(self, folder: RunFolder) -> str:
        calls = f"load({str(folder.path)!r}) and then train() there, with the same environment and evaluations"
        return super().way_on(folder) + (f" or, in a script, the agent's {calls}" if folder.checkpoint.exists() else "")

    def is_complete(self, folder: RunFolder, summary: Summary) -> bool:
        if missing := [key for key in _SUMMARY_KEYS if key not in summary]:
            raise InputError(f"{folder.summary} lacks {missing[0]}: move it away, and it will be written again")
        has_log = (folder.path / self.log_name).exists()  # the checkpoint can give it back
        return has_log and self.ends_at(summary["episodes"], summary["steps"], summary["solved_at_logged"])

    def ends_at(self, episodes: int, steps: int, solved_at_logged: int | None) -> bool:
        stops_solved = self.description["stop_when_solved"] and solved_at_logged is not None
        return bool(stops_solved or episodes >= (self.episodes or math.inf) or steps >= (self.steps or math.inf))


def budget(episodes: int | None, steps: int | None) -> tuple[str, int]:
    """The unit in which a run's progress counts, and its length in that unit."""
    return ("step", steps) if steps else ("episode", episodes or 0)


def folder_name(env: str) -> str:
    return env.replace("/", "-").replace(":", "-")


def identity(description: dict[str, Any]) -> dict[str, Any]:
    """The settings that decide what a run computes. Where it ends may change between attempts."""
    return {key: value for key, value in description.items() if key not in _MAY_CHANGE}


def read_config(path: Path) -> dict[str, Any]:
    """A run's config, or part of one. Keys that are null are left out."""
    config = {key: value for key, value in read_json(path).items() if value is not None}
    for key, value in config.items():
        if key not in _CONFIG_TYPES:
            raise InputError(f"{path} has the unknown key {key!r}: a run's config has {', '.join(_CONFIG_TYPES)}")
        if type(value) is not _CONFIG_TYPES[key]:
            raise InputError(f"{key} in {path} must be of type {_CONFIG_TYPES[key].__name__}, not {value!r}")
    if "agent_config" in config and config.get("agent") in ("smc-dqn", "bootdqn-prior", "bootdqn", "dqn"):
        config["agent_config"] = completed(config["agent_config"])
    return config


def settings_today(config: dict[str, Any]) -> dict[str, Any] | None:
    """The agent's settings that a stored run goes on with."""
    settings = config.get("agent_config")
    return converted(settings) if settings and config.get("agent") == "smc-dqn" else settings

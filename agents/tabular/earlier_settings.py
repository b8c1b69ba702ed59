"""SMC-DQN's settings as runs of checkpoint format 1 stored them."""

from dataclasses import fields, replace
from typing import Any

from .config import KIND, WITHOUT_LATER_SETTINGS, TabularConfig

FORMAT_1_DEFAULTS: dict[str, Any] = WITHOUT_LATER_SETTINGS | {
    "output_scale": 10.0,
    "likelihood_sd": 0.01,
    "update_period": 20,
    "data_moves": 25,
    "target_moves": 25,
    "cycle_length": 25,
    "max_drift": 0.005,
    "ess_target": 0.9,
    "open_jitter": 0.4,
}
"""Where they differ from today's."""


def as_in_format_1(config: TabularConfig) -> TabularConfig:
    """With the earlier default wherever it has today's."""
    today = TabularConfig()
    unset = [name for name in FORMAT_1_DEFAULTS if getattr(config, name) == getattr(today, name)]
    return replace(config, **{name: FORMAT_1_DEFAULTS[name] for name in unset})


def completed(settings: dict[str, Any]) -> dict[str, Any]:
    """A whole config of format 1 gains the later settings, turned off. Any other, such as part of one, is as it was."""
    missing = {setting.name for setting in fields(TabularConfig)} - settings.keys()
    return settings | WITHOUT_LATER_SETTINGS if missing == WITHOUT_LATER_SETTINGS.keys() else settings


def upgrade_format_1(agent: dict[str, Any]) -> None:
    """Its SMC-DQN had the paper's TD targets, which keep no state. Any other agent's state is left as it is."""
    if agent["made_with"]["config_class"] == KIND:
        agent["made_with"]["config"] = completed(agent["made_with"]["config"])
        agent |= {"targets": {}, "episode_is_weighed": False}

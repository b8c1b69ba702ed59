"""SMC-DQN's settings as runs of checkpoint format 1 stored them."""

from dataclasses import fields, replace
from typing import Any

from .config import WITHOUT_LATER_SETTINGS, SMCDQNConfig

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


def as_in_format_1(config: SMCDQNConfig) -> SMCDQNConfig:
    """With the earlier default wherever it has today's."""
    today = SMCDQNConfig()
    unset = [name for name in FORMAT_1_DEFAULTS if getattr(config, name) == getattr(today, name)]
    return replace(config, **{name: FORMAT_1_DEFAULTS[name] for name in unset})


def completed(settings: dict[str, Any]) -> dict[str, Any]:
    """A whole config of format 1 gains the later settings, turned off. Any other, such as part of one, is as it was."""
    missing = {setting.name for setting in fields(SMCDQNConfig)} - settings.keys()
    return settings | WITHOUT_LATER_SETTINGS if missing == WITHOUT_LATER_SETTINGS.keys() else settings

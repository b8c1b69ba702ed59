"""SMC-DQN's earlier defaults, with which the runs that began under them go on."""

from dataclasses import asdict, fields
from typing import Any

from ..config import SMCDQNConfig
from .config import KIND, WITHOUT_LATER_SETTINGS, TabularConfig
from .selection import DEFAULT_ONLY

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
"""Where they differ from the tabular preset."""

EARLIER_DEFAULTS = asdict(TabularConfig()), asdict(TabularConfig()) | FORMAT_1_DEFAULTS
"""Those of checkpoint formats 2 and 1."""


def earlier_configs(config: SMCDQNConfig | TabularConfig, stored: dict[str, Any]) -> list[TabularConfig]:
    """What a script that makes `config` may once have made. A value that is a default now may have been unset.

    `stored` holds the settings of the run in question, which tell if the script spelled such a value out.
    """
    defaults = asdict(type(config)())
    stored = {name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()}
    chosen = {
        name: value
        for name, value in asdict(config).items()
        if value != defaults[name] or value == stored.get(name, ...)
    }
    if not DEFAULT_ONLY.isdisjoint(chosen):
        return []
    return [TabularConfig(**earlier | chosen) for earlier in EARLIER_DEFAULTS]


def completed(settings: dict[str, Any]) -> dict[str, Any]:
    """A whole config of format 1 gains the later settings, turned off. Any other, such as part of one, is as it was."""
    missing = {setting.name for setting in fields(TabularConfig)} - settings.keys()
    return settings | WITHOUT_LATER_SETTINGS if missing == WITHOUT_LATER_SETTINGS.keys() else settings


def upgrade_format_1(agent: dict[str, Any]) -> None:
    """Its SMC-DQN had the paper's TD targets, which keep no state. Any other agent's state is left as it is."""
    if agent["made_with"]["config_class"] == KIND:
        agent["made_with"]["config"] = completed(agent["made_with"]["config"])
        agent |= {"targets": {}, "episode_is_weighed": False}

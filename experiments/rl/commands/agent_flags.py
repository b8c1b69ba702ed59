"""The agents by name, and a command-line flag for each field of their configs."""

import argparse
from dataclasses import Field, fields, replace
from typing import Any

from ....agents.config import BootDQNConfig, EnsembleConfig, SMCDQNConfig
from ....agents.tabular.config import TabularConfig
from ....agents.tabular.selection import DEFAULT_ONLY
from ....support.errors import InputError

DEFAULT_CONFIGS: dict[str, EnsembleConfig] = {
    "smc-dqn": SMCDQNConfig(),
    "bootdqn-prior": BootDQNConfig(),
    "bootdqn": BootDQNConfig(prior_scale=0),
}

PRESETS = "default", "tabular", "paper"

_AUTO = "auto"
_SMC, _TABULAR, _BOOT = (
    {setting.name: setting for setting in fields(kind)} for kind in (SMCDQNConfig, TabularConfig, BootDQNConfig)
)
_SETTINGS = {"smc-dqn": _SMC | _TABULAR, "bootdqn-prior": _BOOT, "bootdqn": _BOOT}
_ALL_SETTINGS = _SMC | _TABULAR | _BOOT


def add_agent_flags(parser: argparse.ArgumentParser) -> None:
    titles = (
        "every agent",
        "smc-dqn",
        "smc-dqn's tabular and paper presets (any of them selects tabular)",
        "both BootDQNs",
    )
    shared, smc_only, tabular_only, boot_only = (parser.add_argument_group(f"settings of {each}") for each in titles)
    for name, setting in _ALL_SETTINGS.items():
        helps = {"smc-dqn": _smc_help(name)} if name in _SETTINGS["smc-dqn"] else {}
        if name in _BOOT:
            helps["BootDQN"] = f"{setting.metadata['help']} (default: {_typed(setting.default)})"
        texts = set(helps.values())
        text = texts.pop() if len(texts) == 1 else ". ".join(f"{agent}: {text}" for agent, text in helps.items())
        own = smc_only if name in _SMC else tabular_only if name in _TABULAR else boot_only
        (shared if len(helps) == 2 else own).add_argument(_flag(name), help=text, **_parsing(setting.default))


def _smc_help(name: str) -> str:
    setting: Field[Any] = _SMC.get(name) or _TABULAR[name]
    values = {"default": setting.default}
    if name in _TABULAR:
        presets = {"tabular": _TABULAR[name].default, "paper": getattr(TabularConfig.paper(), name)}
        values |= {preset: value for preset, value in presets.items() if value != setting.default}
    return f"{setting.metadata['help']} ({'; '.join(f'{key}: {_typed(value)}' for key, value in values.items())})"


def resolve_config(
    agent: str,
    preset: str | None,
    saved: dict[str, Any],
    options: argparse.Namespace,
    earlier_defaults: dict[str, Any] | None = None,
) -> EnsembleConfig:
    """Flags override the preset, which overrides the saved settings, which override the defaults.

    `earlier_defaults` stand in for SMC-DQN's, unless a setting is given that they did not have.
    """
    flags = {name: value for name in sorted(_ALL_SETTINGS) if (value := getattr(options, name)) is not None}
    flags = {name: None if value == _AUTO else value for name, value in flags.items()}
    for name in [*flags, *saved]:
        if name not in _SETTINGS[agent]:
            raise InputError(f"{_flag(name) if name in flags else name} is not a setting of {agent}: see --help")
    settings = saved | flags if preset is None else flags
    if agent != "smc-dqn":  # BootDQN's defaults are the paper's
        return replace(DEFAULT_CONFIGS[agent], **settings)
    if preset == "paper":
        return replace(TabularConfig.paper(), **settings)
    if earlier_defaults and DEFAULT_ONLY.isdisjoint(settings):
        return TabularConfig(**earlier_defaults | settings)
    return TabularConfig(**settings) if preset == "tabular" else SMCDQNConfig(**settings)


def flags_for_others(agent: str, agents: list[str]) -> set[str]:
    """In a sweep, the settings that only its other agents have. `bootdqn` keeps its prior scale of 0 beside them."""
    own, *others = (set(_SETTINGS.get(name, ())) for name in (agent, *agents))
    if agent == "bootdqn" and "bootdqn-prior" in agents:
        own.remove("prior_scale")
    return set().union(*others) - own


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _typed(value: Any) -> str:
    if value is None:
        return _AUTO
    if isinstance(value, bool):
        return "on" if value else "off"
    return " ".join(map(str, value)) if isinstance(value, tuple) else str(value)


def _number_or_auto(text: str) -> float | str:
    """Not None, which stands for a flag that was not given."""
    try:
        return _AUTO if text.lower() == _AUTO else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"write a number or {_AUTO}, not {text!r}") from None


def _parsing(default: Any) -> dict[str, Any]:
    if default is None:
        return {"type": _number_or_auto, "metavar": "X"}
    if isinstance(default, bool):
        return {"action": argparse.BooleanOptionalAction}
    if isinstance(default, tuple):
        return {"type": int, "nargs": "*", "metavar": "N"}
    return {"type": type(default), "metavar": "N" if isinstance(default, int) else "X"}

"""The agents by name, and a command-line flag for each field of their configs."""

import argparse
from dataclasses import fields, replace
from typing import Any

from ...agents import SMCDQNConfig
from ...agents.config import BootDQNConfig, EnsembleConfig

DEFAULT_CONFIGS: dict[str, EnsembleConfig] = {
    "smc-dqn": SMCDQNConfig(),
    "bootdqn-prior": BootDQNConfig(),
    "bootdqn": BootDQNConfig(prior_scale=0),
}

_AUTO = "auto"
_SETTINGS = {setting.name for config in DEFAULT_CONFIGS.values() for setting in fields(config)}


def add_agent_flags(parser: argparse.ArgumentParser) -> None:
    smc, boot = ({setting.name: setting for setting in fields(kind)} for kind in (SMCDQNConfig, BootDQNConfig))
    shared, smc_only, boot_only = map(
        parser.add_argument_group, ("settings of every agent", "settings of smc-dqn", "settings of both BootDQNs")
    )
    paper = SMCDQNConfig.paper()
    for name, setting in (smc | boot).items():
        helps = {}
        if name in smc:
            published = getattr(paper, name)
            preset = "" if published == smc[name].default else f"; paper: {_typed(published)}"
            helps["smc-dqn"] = f"{smc[name].metadata['help']} (default: {_typed(smc[name].default)}{preset})"
        if name in boot:
            helps["BootDQN"] = f"{setting.metadata['help']} (default: {_typed(setting.default)})"
        texts = set(helps.values())
        text = texts.pop() if len(texts) == 1 else ". ".join(f"{agent}: {text}" for agent, text in helps.items())
        group = shared if len(helps) == 2 else smc_only if name in smc else boot_only
        group.add_argument(_flag(name), help=text, **_parsing(setting.default))


def resolve_config(
    agent: str, preset: str | None, saved: dict[str, Any], options: argparse.Namespace
) -> EnsembleConfig:
    """Flags override the preset, which overrides the saved settings, which override the defaults."""
    config = DEFAULT_CONFIGS[agent]
    flags = {name: value for name in sorted(_SETTINGS) if (value := getattr(options, name)) is not None}
    flags = {name: None if value == _AUTO else value for name, value in flags.items()}
    for name in [*flags, *saved]:
        if name not in vars(config):
            raise ValueError(f"{_flag(name) if name in flags else name} is not a setting of {agent}: see --help")
    if preset is None:
        flags = saved | flags
    elif preset == "paper" and agent == "smc-dqn":  # BootDQN's defaults are the paper's
        config = SMCDQNConfig.paper()
    return replace(config, **flags)


def flags_for_others(agent: str, agents: list[str]) -> set[str]:
    """In a sweep, the settings that only its other agents have. `bootdqn` keeps its prior scale of 0 beside them."""
    own, *others = (set(vars(DEFAULT_CONFIGS[name])) if name in DEFAULT_CONFIGS else set() for name in (agent, *agents))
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

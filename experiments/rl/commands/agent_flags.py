"""The agents by name, and the configs that their flags stand for."""

import argparse
from dataclasses import asdict, replace
from typing import Any

from ....agents.config import BootDQNConfig, EnsembleConfig, SMCDQNConfig
from ....agents.saving.old_formats import earlier_meanings
from ....agents.tabular.config import TabularConfig
from ....support.errors import InputError
from ....support.settings import flag
from ...runner.flags import add_settings

_SMC, _TABULAR, _BOOT = SMCDQNConfig(), TabularConfig(), BootDQNConfig()
AGENTS = {"smc-dqn": asdict(_SMC) | asdict(_TABULAR), "bootdqn-prior": asdict(_BOOT), "bootdqn": asdict(_BOOT)}
"""Each one's settings."""


def add_agent_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--preset",
        choices=("default", "tabular", "paper"),
        help="of smc-dqn: tabular is for observations that come back exactly, and any setting that only it has "
        "selects it; paper sets every published value",
    )
    add_settings(parser, {"smc-dqn": _SMC, "tabular": _TABULAR, "paper": _TABULAR.paper(), "BootDQN": _BOOT})


def agent_configs(agent: str, preset: str | None, saved: dict[str, Any], flags: dict[str, Any]) -> list[EnsembleConfig]:
    """What these settings mean today, followed by what they meant under earlier defaults.

    Flags override the preset, which overrides the saved config, which overrides the defaults.
    """
    if agent not in AGENTS:
        raise InputError(f"unknown agent {agent!r}: use --agent with one of {', '.join(AGENTS)}")
    kept = saved.get("agent_config", {}) if saved.get("agent", agent) == agent else {}
    for name in [*sorted(flags), *kept]:
        if name not in AGENTS[agent]:
            raise InputError(f"{flag(name) if name in flags else name} is not a setting of {agent}: see --help")
    settings = kept | flags if preset is None else flags
    if agent != "smc-dqn":  # BootDQN's defaults are the paper's
        return [replace(BootDQNConfig(prior_scale=0) if agent == "bootdqn" else _BOOT, **settings)]
    if preset == "paper":
        return [replace(_TABULAR.paper(), **settings)] * 2  # it never changed, but its default folder's name did
    return [(TabularConfig if preset == "tabular" else SMCDQNConfig)(**settings), *earlier_meanings(settings)]


def flags_for(agent: str, agents: list[str], flags: dict[str, Any]) -> dict[str, Any]:
    """In a sweep, without those that only its other agents have. `bootdqn` keeps its prior scale of 0 beside them."""
    own, *others = (set(AGENTS.get(name, ())) for name in (agent, *agents))
    if agent == "bootdqn" and "bootdqn-prior" in agents:
        own.remove("prior_scale")
    return {name: value for name, value in flags.items() if name in own or name not in set().union(*others)}

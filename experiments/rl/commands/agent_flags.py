"""The agents by name, and the configs that their flags stand for."""

import argparse
from dataclasses import asdict, replace
from typing import Any

from ....agents.config import BootDQNConfig, DQNConfig, EnsembleConfig, SMCDQNConfig, own_parts
from ....agents.former_settings import converted
from ....support.errors import InputError, ResumeWarning, warn
from ....support.settings import flag
from ...runner.flags import add_settings
from ..runs.own_agent import OwnAgent, is_own
from .values import key_value

_SMC, _BOOT, _DQN = SMCDQNConfig(), BootDQNConfig(), DQNConfig()
_SMC_PRESETS: dict[str | None, Any] = {"default": _SMC, "paper": _SMC.paper()}
_BOOT_PRESETS: dict[str | None, Any] = {"default": _BOOT, "paper": _BOOT.paper(), "bsuite": _BOOT.bsuite()}
_DQN_PRESETS: dict[str | None, Any] = {"default": _DQN, "paper": _DQN.paper(), "bsuite": _DQN.bsuite()}
AGENTS = {
    "smc-dqn": asdict(_SMC),
    "bootdqn-prior": asdict(_BOOT),
    "bootdqn": asdict(_BOOT),
    "dqn": asdict(_DQN),
}
"""Each one's settings."""

AGENT_CHOICES = f"{', '.join(AGENTS)}, or your own module:Class"


def agent_choice(text: str) -> str:
    if text not in AGENTS and not is_own(text):
        raise argparse.ArgumentTypeError(f"invalid choice: {text!r} (choose from {AGENT_CHOICES})")
    return text


def saved_agent(saved: dict[str, Any]) -> str:
    """The agent of a `--config`, which may be a stranger's and so must not choose code to run."""
    if is_own(agent := str(saved.get("agent", "smc-dqn"))):
        raise InputError(f"the config's agent is code, which only you can name: if you trust it, add --agent {agent!r}")
    return agent


def add_agent_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--preset",
        choices=("default", "paper", "bsuite"),
        help="paper has each agent's published settings, and bsuite those of bsuite's own BootDQN and DQN",
    )
    about = "a keyword argument of your own agent's class"
    parser.add_argument("--agent-arg", type=key_value, nargs="+", action="extend", metavar="KEY=VALUE", help=about)
    add_settings(parser, {"smc-dqn": _SMC, "paper": _SMC.paper(), "BootDQN": _BOOT, "DQN": _DQN})


def own_agent(agent: str, saved: dict[str, Any], flags: dict[str, Any], args: dict[str, Any]) -> OwnAgent:
    if flags:
        raise InputError(f"{flag(min(flags))} is not a setting of {agent}: give its arguments by --agent-arg")
    config = OwnAgent(agent, (saved.get("agent_config", {}) if saved.get("agent") == agent else {}) | args)
    config.check()
    return config


def args_for(agent: str, agents: list[str], args: dict[str, Any]) -> dict[str, Any]:
    """Of `--agent-arg`, without those that only the sweep's other agents take."""
    own = list(filter(is_own, agents))
    if args and not own:
        raise InputError("--agent-arg is for an agent of your own: ours have a flag for each setting, as --help shows")
    return {key: value for key, value in args.items() if agent in (takers(key, own) or own)}


def takers(setting: str, agents: list[str]) -> list[str]:
    """The agents that have it. A class with `**kwargs` has only what no other agent names."""
    names = {
        agent: OwnAgent(agent).keywords() if is_own(agent) else flags_for(agent, agents, AGENTS.get(agent, {}))
        for agent in agents
    }
    return [agent for agent in agents if setting in names[agent]] or [agent for agent in agents if "**" in names[agent]]


def check_preset(preset: str | None, agents: list[str]) -> None:
    if preset and all(map(is_own, agents)):
        raise InputError("--preset is for our agents: give your own agent its arguments by --agent-arg")
    if preset == "bsuite" and {"bootdqn-prior", "bootdqn", "dqn"}.isdisjoint(agents):
        raise InputError("--preset bsuite holds BootDQN's settings: add --agent bootdqn-prior")


def agent_config(agent: str, preset: str | None, saved: dict[str, Any], flags: dict[str, Any]) -> EnsembleConfig:
    """Flags override the agent's own preset, which overrides the saved config, which overrides the defaults."""
    if agent not in AGENTS:
        raise InputError(f"unknown agent {agent!r}: use --agent with one of {', '.join(AGENTS)}")
    presets = _SMC_PRESETS if agent == "smc-dqn" else _DQN_PRESETS if agent == "dqn" else _BOOT_PRESETS
    stored = saved.get("agent_config", {}) if saved.get("agent", agent) == agent and preset not in presets else {}
    if code := own_parts(stored) + ["update"] * ("update" in stored):
        raise InputError(f"the config's agent has its own {' and '.join(code)}: load and train it in a script")
    if (kept := converted(stored)) != stored:
        warn(ResumeWarning, "--config has the former tabular agent: its runs, even new ones, are SMC-DQN without cells")
    for name in [*sorted(flags), *kept]:
        if name not in AGENTS[agent]:
            raise InputError(f"{flag(name) if name in flags else name} is not a setting of {agent}: see --help")
    config: EnsembleConfig = presets.get(preset, presets["default"])
    fixed: dict[str, Any] = {"prior_scale": 0} if agent == "bootdqn" else {}
    return replace(config, **fixed | kept | flags)


def flags_for(agent: str, agents: list[str], flags: dict[str, Any]) -> dict[str, Any]:
    """In a sweep, without those that only its other agents have. `bootdqn` keeps its prior scale of 0 beside them."""
    own, *others = (set(AGENTS.get(name, ())) for name in (agent, *agents))
    if agent == "bootdqn" and "bootdqn-prior" in agents:
        own.remove("prior_scale")
    return {name: value for name, value in flags.items() if name in own or name not in set().union(*others)}

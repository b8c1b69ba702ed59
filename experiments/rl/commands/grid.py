"""A sweep's `--grid`: every combination of some settings' values, each under a label of its own."""

import argparse
import math
import re
from dataclasses import fields
from itertools import product
from typing import Any

from ....agents.config import BootDQNConfig, DQNConfig, SMCDQNConfig
from ....support.errors import InputError
from ....support.settings import SWITCH, flag
from ..runs.own_agent import is_own
from .agent_flags import takers
from .values import typed_value

MAX_COMBINATIONS = 500

_MAX_LABEL_BYTES = 150  # a folder's name may have 255

Axis = tuple[str, list[str]]


def grid_axis(text: str) -> Axis:
    name, _, values = text.partition("=")
    items = [item.strip() for item in re.split(r",(?![^\[]*\])", values)]  # not at the commas in a list
    if not (name := name.strip().replace("-", "_")).isidentifier() or not all(items):
        raise argparse.ArgumentTypeError(f"write NAME=VALUE,VALUE, such as learning-rate=0.01,0.001, not {text!r}")
    return name, items


def combinations(agent: str, agents: list[str], axes: list[Axis], fixed: set[str]) -> dict[str, dict[str, Any]]:
    """By label, over the settings that this agent has. `fixed` names those that it is given otherwise.

    A label does not depend on the order or the spelling of what was typed, so a wider grid finds its finished runs.
    """
    values: dict[str, list[Any]] = {}
    for name, texts in sorted(axes):
        if not (owners := takers(name, agents)):
            raise InputError(f"--grid varies {name}, which is no setting of {' or '.join(agents)}: see --help")
        if agent in owners:
            if name in fixed or name in values:
                raise InputError(f"{name} is given twice: put all its values in one --grid {name}=VALUE,VALUE")
            values[name] = [typed_value(text) if is_own(agent) else _parsed(agent, name, text) for text in texts]
    if (count := math.prod(map(len, values.values()))) > MAX_COMBINATIONS:
        raise InputError(f"--grid has {count:,} combinations, past the limit of {MAX_COMBINATIONS}: vary less")
    labelled: dict[str, dict[str, Any]] = {}
    for settings in (dict(zip(values, each, strict=True)) for each in product(*values.values())):
        label = ",".join(f"{name}={_spelled(value)}" for name, value in settings.items())
        if len(label.encode()) > _MAX_LABEL_BYTES or labelled.setdefault(label, settings) != settings:
            raise InputError(f"--grid cannot name a folder {label[:60]!r}: vary fewer settings, with plainer values")
    return labelled


def _parsed(agent: str, name: str, text: str) -> Any:
    kinds = (SMCDQNConfig,) if agent == "smc-dqn" else (BootDQNConfig, DQNConfig)
    rule = next(each.metadata["rule"] for kind in kinds for each in fields(kind) if each.name == name)
    try:
        if rule.fewest is not None:
            return tuple(map(rule.plain, re.findall(r"[^x,\s]+", text.strip("[]"))))
        return typed_value(text) if rule is SWITCH else rule.plain(text)
    except (ValueError, ArithmeticError):
        raise InputError(f"in --grid, {flag(name)[2:]} must be {rule.wording}, not {text!r}") from None


def _spelled(value: Any) -> str:
    if isinstance(value, tuple | list):
        return "x".join(map(_spelled, value)) or "none"
    return re.sub(r"[^\w.+-]", "_", str(value))

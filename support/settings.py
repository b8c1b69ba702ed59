"""Config fields that carry their help, and the rule for their values."""

import math
from collections.abc import Callable
from dataclasses import field
from numbers import Integral, Real
from typing import Any, NamedTuple


class Rule(NamedTuple):
    wording: str
    holds: Callable[[Any], bool]


def whole(low: int, high: float = math.inf) -> Rule:
    wording = f"a whole number of at least {low}" if high == math.inf else f"a whole number from {low} to {high}"
    return Rule(wording, lambda value: isinstance(value, Integral) and low <= int(value) <= high)


def number(wording: str, holds: Callable[[float], bool]) -> Rule:
    return Rule(wording, lambda value: isinstance(value, Real) and holds(float(value)))


# These bounds keep squares and reciprocals within float32.
POSITIVE = number("a positive number from 1e-12 to 1e12", lambda value: 1e-12 <= value <= 1e12)
POSITIVE_OR_NONE = Rule(f"{POSITIVE.wording}, or None", lambda value: value is None or POSITIVE.holds(value))
NON_NEGATIVE = number("a number from 0 to 1e12", lambda value: 0 <= value <= 1e12)
ZERO_OR_POSITIVE = Rule(f"0 or {POSITIVE.wording}", lambda value: value == 0 or POSITIVE.holds(value))
FRACTION = number("from 0 to 1", lambda value: 0 <= value <= 1)
BELOW_ONE = number("at least 0 and below 1", lambda value: 0 <= value < 1)
ABOVE_ZERO = number("above 0 and at most 1", lambda value: 0 < value <= 1)
INSIDE = number("above 0 and below 1", lambda value: 0 < value < 1)
SWITCH = Rule("True or False", lambda value: isinstance(value, bool))
WIDTHS = Rule(
    "a sequence of positive whole numbers",
    lambda value: isinstance(value, tuple | list) and all(map(whole(1).holds, value)),
)


def setting(default: Any, rule: Rule, meaning: str) -> Any:
    return field(default=default, metadata={"rule": rule, "help": meaning})

"""Settings as frozen dataclasses. Each field carries its rule and its help, from which its flag is made."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, NamedTuple

from .errors import InputError


class Rule(NamedTuple):
    """`plain` turns an allowed value, or a flag's text, into what is stored. `fewest` makes it a rule for a list."""

    wording: str
    holds: Callable[[Any], bool]
    plain: Callable[[Any], Any]
    metavar: str
    fewest: int | None = None

    def checked(self, name: str, value: Any) -> Any:
        """A plain Python value, which compares, hashes and goes into JSON alike whatever the caller passed."""
        if self.fewest is None:
            return self._checked_item(name, value)
        if not isinstance(value, tuple | list):
            raise InputError(f"{name} must be a sequence, each {self.wording}, not {value!r}")
        if len(value) < self.fewest:
            raise InputError(f"{name} needs at least one value: {self.wording}")
        return tuple(self._checked_item(name, item) for item in value)

    def _checked_item(self, name: str, value: Any) -> Any:
        if not self.holds(value):
            raise InputError(f"{name} must be {self.wording}, not {value!r}")
        return self.plain(value)

    def several(self, fewest: int = 0) -> "Rule":
        return self._replace(fewest=fewest)

    def or_word(self, word: str) -> "Rule":
        return self._replace(
            wording=f"{word} or {self.wording}",
            holds=lambda value: value == word or self.holds(value),
            plain=lambda value: word if str(value).lower() == word.lower() else self.plain(value),
        )


def whole(low: int, high: float = math.inf) -> Rule:
    wording = f"a whole number of at least {low}" if high == math.inf else f"a whole number from {low} to {high}"
    return Rule(wording, lambda value: isinstance(value, Integral) and low <= int(value) <= high, int, "N")


def number(low: float, high: float, wording: str = "") -> Rule:
    wording = wording or f"a number from {low:g} to {high:g}"
    return Rule(wording, lambda value: isinstance(value, Real) and low <= float(value) <= high, _real, "X")


def one_of(names: Collection[str]) -> Rule:
    return Rule(f"one of {', '.join(names)}", lambda value: isinstance(value, str) and value in names, str, "NAME")


def _real(value: Any) -> float:
    """A flag's text may be a fraction, such as 1/6."""
    if isinstance(value, str) and "/" in value:
        top, bottom = map(int, value.split("/"))
        return top / bottom
    return float(value)


_TINY, _NEARLY_ONE = math.ulp(0), math.nextafter(1, 0)

# These bounds keep squares and reciprocals within float32.
POSITIVE = number(1e-12, 1e12, "a positive number from 1e-12 to 1e12")
NON_NEGATIVE = number(0, 1e12, "a number from 0 to 1e12")
POSITIVE_OR_AUTO = POSITIVE._replace(
    wording=f"{POSITIVE.wording}, or None (as a flag, auto)",
    plain=lambda value: None if str(value).lower() == "auto" else _real(value),
)
FRACTION = number(0, 1, "from 0 to 1")
BELOW_ONE = number(0, _NEARLY_ONE, "at least 0 and below 1")
ABOVE_ZERO = number(_TINY, 1, "above 0 and at most 1")
INSIDE = number(_TINY, _NEARLY_ONE, "above 0 and below 1")
SEED = whole(0, 2**32 - 1)
SWITCH = Rule("True or False", lambda value: isinstance(value, bool), bool, "")
TEXT = Rule("text", lambda value: isinstance(value, str), str, "NAME")

MAIN = "main"
"""The group of the few settings that `--help` shows first."""


def setting(default: Any, rule: Rule, meaning: str, group: str = "", **parsing: Any) -> Any:
    """A default of None makes None allowed. `group` titles its part of `--help`, and `parsing` goes to argparse."""
    return field(default=default, metadata={"rule": rule, "help": meaning, "group": group, "parsing": parsing})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Checks every field when it is made."""

    def __post_init__(self) -> None:
        for each in fields(self):
            if (value := getattr(self, each.name)) is not None or each.default is not None:
                object.__setattr__(self, each.name, each.metadata["rule"].checked(self._spelled(each.name), value))

    @staticmethod
    def _spelled(name: str) -> str:
        """A setting's name in a message."""
        return name

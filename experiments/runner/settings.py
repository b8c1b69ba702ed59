"""What the studies' settings share."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from numbers import Real
from typing import Any, Self

from ...support.errors import InputError
from ...support.settings import MAIN, TEXT, Settings, flag, one_of, setting

TOTALS, PAGES = ("drop", "keep"), ("examples", "first")
READING = "column", "missing", "totals", "pages"

_TEXT_OR_NUMBER = TEXT._replace(holds=lambda value: isinstance(value, str | Real))


@dataclass(frozen=True, kw_only=True)
class StudySettings(Settings):
    """Messages call these by their flags."""

    _spelled = staticmethod(flag)

    @classmethod
    def of(cls, given: dict[str, Any]) -> Self:
        """From flags or a config, in which one value may stand for a list."""
        rules = {each.name: each.metadata["rule"] for each in fields(cls)}
        if unknown := given.keys() - rules:
            raise InputError(f"{min(unknown)!r} is not a setting: use only {', '.join(rules)}")
        lone = [name for name in given if rules[name].fewest is not None and isinstance(given[name], int | float | str)]
        return cls(**given | {name: [given[name]] for name in lone})

    def stored(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True, kw_only=True)
class SchemaSettings(StudySettings):
    """Of a study that reads a table."""

    column: tuple[str, ...] = setting(
        (),
        TEXT.several(),
        "read a table's column as number, category, date or ignore. A format may follow: number:decimal-comma, "
        "number:decimal-point, category:match-case, category:ignore-case, date:day-first, date:month-first, "
        "date:year-first, or date:1920 for years of two digits",
        MAIN,
        metavar="NAME=TYPE",
        nargs="+",
        action="extend",
    )
    missing: tuple[str, ...] = setting(
        (),
        _TEXT_OR_NUMBER.several(),
        "cells that stand for a gap, such as -9999",
        MAIN,
        metavar="MARK",
        nargs="+",
        action="extend",
    )
    totals: str | None = setting(
        None, one_of(TOTALS), "drop or keep a row that may be a table's totals", MAIN, metavar="CHOICE"
    )

    @classmethod
    def of(cls, given: dict[str, Any]) -> Self:
        if isinstance(types := given.get("column"), Mapping):
            given = given | {"column": [f"{name}={kind}" for name, kind in types.items()]}
        return super().of(given)

    def stored(self) -> dict[str, Any]:
        """Runs that were stored before these settings existed keep their folders."""
        return {name: value for name, value in super().stored().items() if value or name not in READING}

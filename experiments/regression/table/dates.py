"""Columns of dates, as days since 1970."""

from datetime import UTC, datetime
from itertools import product

import numpy as np
from numpy.typing import NDArray

from ....support.errors import InputError
from ...data import Table
from ...data.tables.cells import is_missing, is_number

_ISO = "ISO 8601"
_WITH_A_FULL_YEAR = "%Y-%m", "%Y/%m/%d", "%Y.%m.%d", "%d %B %Y", "%B %d, %Y"
_WITH_ANY_YEAR = "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d-%b-%Y", "%d %b %Y", "%b %d, %Y"
_DAYS = *_WITH_A_FULL_YEAR, *_WITH_ANY_YEAR, *(f"{day[:-1]}y" for day in _WITH_ANY_YEAR)
_TIMES = "", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"
_FORMATS = _ISO, *map("".join, product(_DAYS, _TIMES))
_CELLS_THAT_SUGGEST_FORMATS = 3
_SECONDS_IN_A_DAY = 86_400
_CURE = "write the dates as 2024-01-31"


def holds_dates(table: Table, name: str) -> bool:
    """Whether most cells are dates. The others are then typos, which `days` names."""
    cells = _filled(table, name)
    return any(2 * len(reading) > len(cells) for reading in _readings(cells))


def days(table: Table, name: str) -> NDArray[np.float64]:
    """NaN for an empty cell. The column must have one format throughout, and only one that fits it."""
    texts, cells = table.texts(name), _filled(table, name)
    best, *others = sorted(_readings(cells), key=len, reverse=True) or [{}]
    for cell in cells:
        if cell not in best:
            problem = "is not a date like the others" if best else "is not a date"
        elif any(len(other) == len(cells) and other[cell] != best[cell] for other in others):
            problem = "could have the day or the month first"
        else:
            continue
        raise InputError(f"{table.place(name, texts.index(cell))}: {cell[:40]!r} {problem}: {_CURE}")
    return np.array([best.get(text, np.nan) for text in texts])


def _filled(table: Table, name: str) -> list[str]:
    return [cell for cell in dict.fromkeys(table.texts(name)) if not is_missing(cell)]


def _readings(cells: list[str]) -> list[dict[str, float]]:
    """For each likely format, the cells that it can read."""
    first = [cell for cell in cells[:_CELLS_THAT_SUGGEST_FORMATS] if not is_number(cell)]
    likely = [form for form in _FORMATS if any(_day(cell, form) is not None for cell in first)]
    return [{cell: day for cell in cells if (day := _day(cell, form)) is not None} for form in likely]


def _day(cell: str, form: str) -> float | None:
    try:
        moment = datetime.fromisoformat(cell) if form == _ISO else datetime.strptime(cell, form)
    except ValueError:
        return None
    # The machine's own time zone must not change a fit.
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / _SECONDS_IN_A_DAY

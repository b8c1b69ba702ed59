"""Columns of dates, as days since 1970."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from itertools import product
from typing import NamedTuple

from ....support.errors import DataWarning, warn
from .cells import is_number
from .table import Table, column_flag

_ISO = "ISO 8601"
_WITH_A_FULL_YEAR = "%Y-%m", "%Y/%m/%d", "%Y.%m.%d", "%d %B %Y", "%B %d, %Y"
_WITH_ANY_YEAR = "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d-%b-%Y", "%d %b %Y", "%b %d, %Y"
_DAYS = *_WITH_A_FULL_YEAR, *_WITH_ANY_YEAR, *(f"{day[:-1]}y" for day in _WITH_ANY_YEAR), "%y-%m-%d", "%y/%m/%d"
_TIMES = "", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"
_FORMATS = _ISO, *map("".join, product(_DAYS, _TIMES))
_CELLS_THAT_SUGGEST_FORMATS = 3
_SECONDS_IN_A_DAY = 86_400
_LATEST_YEAR = 2049  # that two digits can stand for, as in spreadsheets


class Dates(NamedTuple):
    """Each cell's day, and what settled the doubts. None if there was nothing to settle."""

    days: dict[str, float]
    first: str | None
    first_year: int | None


def holds_dates(cells: Sequence[str]) -> bool:
    """Whether most are dates. The others are then typos, which `read_days` names."""
    readings = _readings([cell for cell in cells[:100] if not is_number(cell)])
    return any(2 * len(reading) > len(cells[:100]) for reading in readings.values())


def read_days(table: Table, name: str, missing: Collection[str], first: str | None, first_year: int | None) -> Dates:
    """The column must have one format throughout. Of several that fit, `first` (day, month or year) must choose."""
    cells = table.known(name, missing)
    readings = _readings(cells)
    form, *others = sorted(readings, key=lambda each: (-len(readings[each]), _first(each) != first)) or [""]
    moments = readings.get(form, {})
    rivals = [each for each in others if len(readings[each]) == len(cells) and (first is None or _first(form) != first)]
    # Nearly any date with a short year could have that first, so it is a rival only if it draws the dates together.
    rivals = [each for each in rivals if _first(each) != "year" or 2 * _span(readings[each]) < _span(moments)]
    for cell in cells:
        if cell not in moments:
            problem = f"is not a date{' like the others' * bool(form)}: write it as 2024-01-31"
            raise table.fault(name, cell, problem, "category or ignore")
        for rival in (each for each in rivals if readings[each][cell] != moments[cell]):
            problem = f"could have the {_first(form)} or the {_first(rival)} first: write the dates as 2024-01-31"
            raise table.fault(name, cell, problem, f"date:{_first(form)}-first or date:{_first(rival)}-first")
    years = {moment.year for moment in moments.values()}
    if "%y" in form:
        first_year = first_year or _first_year(table, name, sorted({year % 100 for year in years}))
    elif years:
        first_year = first_year or (min(years) + max(years)) // 2 - 49
    days = {}
    for cell, moment in moments.items():
        # A whole number of days, since a century may end in a year that has no 29 February.
        year = first_year + (moment.year - first_year) % 100 if first_year and "%y" in form else moment.year
        shift = (datetime(year, moment.month, 1) - datetime(moment.year, moment.month, 1)).days
        # The machine's own time zone must not change a fit.
        days[cell] = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / _SECONDS_IN_A_DAY + shift
    return Dates(days, _first(form) or first, first_year)


def _first_year(table: Table, name: str, years: list[int]) -> int:
    """Of the hundred that keep these years together: the cut is in the middle of their longest gap."""
    gap, last = max(((later - year - 1) % 100, year) for year, later in zip(years, [*years[1:], years[0]], strict=True))
    last = _LATEST_YEAR - (_LATEST_YEAR - last) % 100
    first = last - 99 + gap
    if first // 100 != last // 100 or gap < 10:
        message = f"{table.where}, column {name}: read the two-digit years as {first} to {last}"
        warn(DataWarning, f"{message}: to start the hundred elsewhere, give {column_flag(name, 'date:YEAR')}")
    return first - gap // 2


def _first(form: str) -> str | None:
    """The part that comes first, in a format where another might."""
    return {"%d": "day", "%m": "month", "%y": "year"}.get(form[:2]) if "%m" in form else None


def _span(moments: dict[str, datetime]) -> timedelta:
    return max(moments.values()) - min(moments.values())


def _readings(cells: Sequence[str]) -> dict[str, dict[str, datetime]]:
    """For each likely format, the cells that it can read."""
    likely = [form for form in _FORMATS if any(_moment(cell, form) for cell in cells[:_CELLS_THAT_SUGGEST_FORMATS])]
    return {form: {cell: moment for cell in cells if (moment := _moment(cell, form))} for form in likely}


def _moment(cell: str, form: str) -> datetime | None:
    try:
        return datetime.fromisoformat(cell) if form == _ISO else datetime.strptime(cell, form)
    except ValueError:
        return None

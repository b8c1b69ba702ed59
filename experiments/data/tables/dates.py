"""Columns of dates, as days since 1970."""

import re
from collections.abc import Collection
from datetime import datetime
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .cells import Values, is_number
from .table import Table, column_flag

_ISO = "ISO 8601"
_WITH_A_FULL_YEAR = "%Y-%m", "%Y/%m/%d", "%Y.%m.%d", "%d %B %Y", "%B %d, %Y", "%b %d %Y"
_WITH_ANY_YEAR = "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d-%b-%Y", "%d %b %Y", "%b %d, %Y"
_DAYS = *_WITH_A_FULL_YEAR, *_WITH_ANY_YEAR, *(f"{day[:-1]}y" for day in _WITH_ANY_YEAR), "%y-%m-%d", "%y/%m/%d"
_TIMES = "", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"
_FORMATS = _ISO, *map("".join, product(_DAYS, _TIMES))
# pandas would take "now" for a date in any format.
_LIKE_A_DATE = re.compile(r"\w+[-./ ]+\w*\d|\d+[- ][^\W\d]+[- ]\d|\d{4}[W\d]")
_PLAIN_YEARS, _PLAIN_SPAN = range(1950, 2036), 50


def holds_dates(texts: NDArray[Any]) -> bool:
    """Whether most are dates. The others are then typos, which `read_days` names."""
    readings = _readings(np.array([text for text in texts[:100] if not is_number(text)], object))
    return any(2 * np.sum(~np.isnat(moments)) > len(texts[:100]) for moments in readings.values())


def read_days(
    table: Table, name: str, missing: Collection[str], first: str | None, first_year: int | None
) -> tuple[Values, str | None, int | None]:
    """Each row's day, which part is written `first`, and the `first_year` of the hundred that two digits stand for."""
    cells = table[name]
    days, known = np.full(len(cells.texts), np.nan), np.flatnonzero(cells.known(missing))
    if not len(known):
        return days[cells.rows], first, first_year
    readings = _readings(cells.texts[known]) or {"": np.full(len(known), np.datetime64("NaT", "us"))}
    form, *others = sorted(readings, key=lambda each: (np.isnat(readings[each]).sum(), _first(each) != first))
    for at in known[np.isnat(moments := readings[form])]:
        raise table.fault(name, at, f"is not a date{' like the others' * bool(form)}: write it as 2024-01-31")
    for rival in [] if first and _first(form) == first else others:
        # Nearly any date with a short year could have that first, so it is a rival only if it draws the dates together.
        is_likely = _first(rival) != "year" or 2 * np.ptp(readings[rival]) < np.ptp(moments)
        for at in known[readings[rival] != moments] if is_likely and not np.isnat(readings[rival]).any() else ():
            problem = f"could have the {_first(form)} or the {_first(rival)} first: write the dates as 2024-01-31"
            raise table.fault(name, at, problem, column_flag(name, *(f"date:{_first(x)}-first" for x in (form, rival))))
    years, months = moments.astype("M8[Y]").astype(int) + 1970, moments.astype("M8[M]")
    days[known] = (moments - np.datetime64("1970")) / np.timedelta64(1, "s") / 86_400
    if "%y" in form:
        start = first_year or _PLAIN_YEARS.start
        written, years = years, start + (years - start) % 100
        days[known] += ((months + 12 * (years - written)).astype("M8[D]") - months).astype(int)
        if not first_year and (years.max() not in _PLAIN_YEARS or np.ptp(years) >= _PLAIN_SPAN):
            flags = f"{column_flag(name, 'date:1920')} for years from 1920 to 2019, or another first year"
            ordered = np.unique(years)
            last = ordered[np.diff(ordered, append=ordered[0] + 100).argmax()]  # before their longest gap
            problem, former = "could be in two centuries: write the years in full", f"{name}=date:{last - 99}"
            raise table.fault(name, known[years.argmax()], problem, flags, [("column", former)])
    return days[cells.rows], _first(form) or first, first_year or int(years.min() + years.max()) // 2 - 49


def _first(form: str) -> str | None:
    """The part that comes first, in a format where another might."""
    return {"%d": "day", "%m": "month", "%y": "year"}.get(form[:2]) if "%m" in form else None


def _readings(texts: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """For each format that fits one of the first texts, the moments in UTC, with NaT where it does not fit."""
    import pandas

    def read(some: NDArray[Any], form: str) -> NDArray[Any]:
        likely = [text if _LIKE_A_DATE.match(text) else "" for text in some]
        options = {"arg": list(map(_from_iso, likely))} if form == _ISO else {"arg": likely, "format": form}
        return np.asarray(pandas.to_datetime(**options, errors="coerce", utc=True).tz_convert(None), "M8[us]")

    forms = _FORMATS if any(map(_LIKE_A_DATE.match, texts[:3])) else ()
    return {form: read(texts, form) for form in forms if not np.isnat(read(texts[:3], form)).all()}


def _from_iso(text: str) -> datetime | None:
    """pandas would take 2024.5, and refuse the week 2024-W05."""
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return None

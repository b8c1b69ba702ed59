"""What a column's values say about it: its type, whether it counts the rows, and whether one value marks gaps."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from ....support.errors import DataWarning, warn
from .cells import BARE, is_missing, is_word, split_unit
from .columns import CategoryColumn, Column, DateColumn, NumberColumn, Values
from .dates import holds_dates, read_days
from .table import Table, column_flag, tell_time

# As in id, index, site_id and PatientId, but not LIPID. Keys drawn at random have nothing else to tell them by.
_ID = re.compile(r"(?i:(^|[ _-])id|^index)$|Id$|[^A-Z]ID$")
_VALUES_FOR_EACH_ODD_ONE = 3
_FEWEST_ROWS_OF_A_COUNT = 10
_MOST_CODES = 8


def typed(table: Table, name: str, missing: list[str], asked: str | None, formats: Mapping[str, Any]) -> Column:
    """The column's type and spelling, with no scale and no categories yet."""
    kind, unit = asked or "number", BARE
    if kind != "category" and (kind == "date" or table.plain(name) is None):
        counts = table.filled(name, missing)
        words = [cell for cell in counts if is_word(cell) and not is_missing(cell)]
        units = {cell: split_unit(cell)[1] for cell in counts if not (is_word(cell) or is_missing(cell))}
        kind = asked or _kind(counts, words, units)
        unit = _unit(units, is_asked=bool(asked))
        if kind != "category":
            missing = missing + words
        if kind != "category" and not asked:
            _warn_of_guesses(table, name, words, units if kind == "number" else {})
    if kind == "category":
        return CategoryColumn(name, [], missing=missing)
    if kind == "date":
        found = read_days(table, name, missing, formats.get("first"), formats.get("first_year"))
        return DateColumn(name, missing=missing, first=found.first, first_year=found.first_year)
    decimal = table.decimal(name, missing, unit, formats.get("decimal"))
    return NumberColumn(name, missing=missing, affix=unit, decimal=decimal)


def _kind(counts: Counter[str], words: list[str], units: Mapping[str, str | None]) -> str:
    """`units` has the cells with a digit. Beside enough of those, the cells with none mark gaps."""
    marks = len(counts) - len(words) - len(units)
    if len(units) < max(1, min(2, marks), _VALUES_FOR_EACH_ODD_ONE * len(words)):
        return "category"
    if holds_dates(list(units)):
        return "date"
    is_mostly_bare = 2 * sum(counts[cell] for cell, unit in units.items() if unit == BARE) > counts.total()
    kinds = Counter(units.values())
    ((usual, count),) = kinds.most_common(1)
    if is_mostly_bare or usual is None:
        return "number" if is_mostly_bare else "category"
    if _is_code(usual):
        return "number" if len(kinds) == 1 and _are_amounts(list(units)) else "category"
    # Many numbers in a few units are refused, where 1st, 2nd and 3rd are categories.
    is_mixed = len(units) > _MOST_CODES and len(kinds) <= _VALUES_FOR_EACH_ODD_ONE
    return "number" if is_mixed or count >= _VALUES_FOR_EACH_ODD_ONE * (len(units) - count) else "category"


def _are_amounts(cells: list[str]) -> bool:
    """As USD 250 is. A word before 1, 2, 3 and so on, as in site 3, makes names."""
    digits = {split_unit(cell)[0] for cell in cells}
    are_numbered = any(digits == set(map(str, range(start, start + len(digits)))) for start in (0, 1))
    return len(cells) > _MOST_CODES and all(" " in cell for cell in cells) and not are_numbered


def _unit(units: Mapping[str, str | None], is_asked: bool) -> str:
    """Unless the user says so, bare numbers beside 5k are not taken to be in thousands too."""
    if not is_asked and any(unit == BARE and cell.strip("0.,") for cell, unit in units.items()):
        return BARE
    return next((unit for unit, _ in Counter(units.values()).most_common() if unit not in (BARE, None)), None) or BARE


def _warn_of_guesses(table: Table, name: str, words: list[str], units: Mapping[str, str | None]) -> None:
    if words:
        message = f"{table.where}, column {name}: read {', '.join(repr(word[:40]) for word in words[:3])} as missing"
        warn(DataWarning, f"{message}: say so with --missing, or give {column_flag(name, 'category')}")
    if _is_code(unit := _unit(units, is_asked=False)):
        message = f"{table.where}, column {name}: read cells such as {next(iter(units))[:40]!r} as numbers"
        warn(DataWarning, f"{message}: to choose, give {column_flag(name, 'number, category or ignore')}")
    if "{}%" in units.values() and unit == BARE:
        message = f"{table.where}, column {name}: only some cells have a %, and only those are divided by 100"
        warn(DataWarning, f"{message}: write them alike, or give {column_flag(name)}")


def _is_code(unit: str) -> bool:
    """What stands before a number makes it a name, as in B12 or #3, unless it has a currency's sign."""
    before = unit.partition("{}")[0]
    return bool(before) and "Sc" not in map(unicodedata.category, before)


def may_be_quantities(texts: set[str]) -> bool:
    """Whether these categories look like numbers with units. A few codes, such as T1 and T2, do not."""
    units = [(text, unit) for text in texts if (unit := split_unit(text)[1]) is not None]
    doubtful = [text for text, unit in units if len(texts) > _MOST_CODES or " " in text or not _is_code(unit)]
    return 2 * len(doubtful) > len(texts)


def is_id(name: str) -> bool:
    return bool(_ID.search(name))


def counts_rows(values: Values) -> bool:
    """Whole numbers that mostly rise by one, as they still do when rows are removed, or a whole count shuffled."""
    known = values[~np.isnan(values)]
    distinct = len(np.unique(known))
    # A short run from elsewhere than the start, such as heights from 58 to 72, is more often a design.
    fewest = _FEWEST_ROWS_OF_A_COUNT * (1 if known.min() in (0, 1) else 2)
    if distinct < fewest or 2 * distinct <= len(values) or tell_time(known):
        return False
    return bool(np.mean(np.diff(known) == 1) > 0.5 or np.ptp(known) + 1 == distinct == len(known))


def far_out(values: Values) -> float | None:
    """An extreme that recurs far from the rest, or well below 0 where nothing else is negative."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) < 3:
        return None
    if counts[0] > 1 and distinct[0] < 0 <= distinct[1] and np.diff(distinct)[0] > 10 * np.median(np.diff(distinct)):
        return float(distinct[0])
    for ordered, times in (distinct, counts), (distinct[::-1], counts[::-1]):
        # There may be two such marks at each end. A few levels say less of the range than many do.
        for marks in (1, 2) if len(distinct) > _MOST_CODES else (1,):
            rest = ordered[marks : -2 if len(distinct) > _MOST_CODES else None]
            if times[marks - 1] > 1 and abs(rest[0] - ordered[marks - 1]) > max(2, 200 / len(rest) ** 2) * np.ptp(rest):
                return float(ordered[marks - 1])
    return None

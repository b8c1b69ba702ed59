"""What a column's values say about it. Where they leave two readings open, the user must choose."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection

import numpy as np

from ....support.errors import AmbiguityError
from .cells import BARE, Values
from .dates import holds_dates
from .table import Table, column_flag, missing_flag, tell_time

# As in id, index, site_id and PatientId, but not LIPID. Keys drawn at random have nothing else to tell them by.
_ID = re.compile(r"(?i:(^|[ _-])id|^index)$|Id$|[^A-Z]ID$")
_PLAIN_GAP = re.compile(r"[-–—?.…_]+|.*\w.*")  # + and * may well be values
_FEWEST_ROWS_OF_A_COUNT = 10
_MOST_CODES, _MOST_UNITS, _MOST_MARKS = 8, 3, 4


def doubt(table: Table, name: str, problem: str, *types: str, more: str = "") -> AmbiguityError:
    """The first of the `types` is the one that earlier releases took."""
    message = f"{table.where}, column {name} {problem}: give {column_flag(name, *types)}{more}"
    return AmbiguityError(message, [("column", f"{name}={types[0]}")])


def kind_of(table: Table, name: str, missing: Collection[str]) -> str:
    """Whether it holds numbers, dates or categories."""
    cells = table[name]
    known, filled = cells.known(missing), cells.filled(missing)
    gaps = cells.texts[filled & ~known]
    units = Counter(cells.units[known & cells.is_number])
    usual, count = (units.most_common(1) or [(BARE, 0)])[0]
    example = cells.texts[np.argmax(known & (cells.units == usual))]
    # 0 is the same in any unit.
    is_odd = known & (cells.units != usual) & ((cells.units != BARE) | (cells.point != 0))
    is_odd[filled & ~known] = [not _PLAIN_GAP.fullmatch(gap) for gap in gaps]
    if count >= max(1, min(2, len(gaps))) and not is_odd.any() and not _is_code(usual):
        return "date" if usual and holds_dates(cells.texts[known]) else "number"
    if holds_dates(cells.texts[known]):
        return "date"
    # Many numbers in a few units are measurements, where 1st, 2nd and 3rd, or addresses, are not.
    are_many = max(_MOST_CODES, known.sum() / 4) < units.total() <= _MOST_UNITS * count
    if is_id(name) or not (are_many or count > max(1, known.sum() / 2)):
        return "category"
    if _is_code(usual):
        if count > _MOST_CODES and " " in example:
            raise doubt(table, name, f"holds amounts or names, such as {example!r}", "number", "category", "ignore")
        return "category"
    flags = f"{column_flag(name, 'category', 'ignore')}, or {missing_flag(cells.texts[is_odd][:_MOST_MARKS])}"
    marks = [("missing", text) for text in cells.texts[is_odd]]
    former = marks if count >= 3 * len(marks) else [("column", f"{name}=category")]
    problem = f"stands among numbers such as {example!r}: write it as they are"
    raise table.fault(name, is_odd.argmax(), problem, flags, former)


def _is_code(unit: str) -> bool:
    """What stands before a number makes it a name, as in B12 or #3, unless it has a currency's sign."""
    before = unit.partition("{}")[0]
    return bool(before) and "Sc" not in map(unicodedata.category, before)


def is_id(name: str) -> bool:
    return bool(_ID.search(name))


def counts_rows(known: Values, rows: int) -> bool:
    """Whole numbers that mostly rise by one, as they still do when rows are removed, or a whole count shuffled."""
    distinct = len(np.unique(known))
    # A short run from elsewhere than the start, such as heights from 58 to 72, is a design.
    if distinct < _FEWEST_ROWS_OF_A_COUNT * (1 if known.min() in (0, 1) else 2) or 2 * distinct <= rows:
        return False
    is_count = np.mean(np.diff(known) == 1) > 0.5 or np.ptp(known) + 1 == distinct == len(known)
    return bool(is_count) and not tell_time(known)


def gap_code(known: Values) -> str | None:
    """A value that recurs far from the rest, and is all nines or the only negative one."""
    distinct, counts = np.unique(known, return_counts=True)
    for end, rest in ((0, distinct[1:]), (-1, distinct[:-1])) if len(distinct) > 2 else ():
        text, distance = repr(float(distinct[end])).removesuffix(".0"), abs(distinct[end] - rest[end])
        are_nines = re.fullmatch(r"-?9[9.]+", text) and distance > 2 * np.ptp(rest)
        is_negative = distinct[end] < 0 <= rest[0] and distance > 10 * np.median(np.diff(rest))
        if counts[end] > 1 and (are_nines or is_negative):
            return text
    return None

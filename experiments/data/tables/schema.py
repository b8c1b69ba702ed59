"""What each column holds, judged by its values unless the user says."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....support.errors import DataWarning, InputError, warn
from ....support.progress import QUIET_SECONDS, counted_progress
from ..limits import MAX_CATEGORIES
from ..messages import listing, printable
from ..spreads import is_constant
from .cells import is_missing, is_word, split_unit
from .columns import CategoryColumn, Column, DateColumn, NumberColumn, Values, text_key
from .dates import holds_dates, read_days
from .table import UNNAMED, CellError, Table, tell_time

_TYPES = "number", "category", "date", "ignore"
_FORMATS: dict[tuple[str, str], dict[str, Any]] = {
    ("number", "decimal-point"): {"decimal": "."},
    ("number", "decimal-comma"): {"decimal": ","},
    ("date", "day-first"): {"day_first": True},
    ("date", "month-first"): {"day_first": False},
}
# As in id, index, site_id and PatientId, but not LIPID. Keys drawn at random have nothing else to tell them by.
_ID = re.compile(r"(?i:(^|[ _-])id|^index)$|Id$|[^A-Z]ID$")
_VALUES_FOR_EACH_ODD_ONE = 3
_FEWEST_ROWS_OF_A_PATTERN = 10
_FAR_OUT = 10  # median deviations of the distinct values
_MOST_LINES = 100
_COUNTS, _EMPTY, _CONSTANT = "counts the rows", "is empty", "is constant"


@dataclass
class Schema:
    """Reads a table's columns one by one, and keeps a line about each. `types` and `missing` are the user's flags."""

    table: Table
    types: Sequence[str] = ()
    missing: Sequence[str] = ()
    progress: bool = True
    left_out: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._asked = dict(map(self._choice, self.types))
        self._lines: dict[str, tuple[str, str, int]] = {}
        self._far_out: dict[str, float] = {}

    def asked(self, name: str) -> str | None:
        return self._asked[name][0] if name in self._asked else None

    def column(self, name: str) -> Column:
        """Its type and spelling, with no scale and no categories yet."""
        with _curable(name):
            kind, formats = self._asked.get(name, (None, {}))
            return _typed(self.table, name, list(self.missing), kind, formats)

    def features(
        self, target: str, rows: NDArray[np.int64], *, others: Sequence[Table] = (), keep_constants: bool = False
    ) -> list[Column]:
        """The columns beside the target that are of use. Only the `rows` set scales, and `others` add categories."""
        table, found = self.table, {}
        names = [name for name in dict.fromkeys([UNNAMED] * (UNNAMED in table) + table.names) if name != target]
        with counted_progress("column", len(names), self.progress, delay=QUIET_SECONDS) as show:
            for name in names:
                found[name] = self._feature(name, rows, others, keep_constants)
                show(len(found), "reading")
        counters = [name for name, each in found.items() if each == _COUNTS and name in table.names]
        if counters and all(isinstance(each, str) for each in found.values()):
            name = counters[-1]
            warn(DataWarning, f"{table.where}: {name} counts the rows, and is the only feature: {_flag(name)} says so")
            self._asked[name] = "number", {}
            found[name] = self._feature(name, rows, others, keep_constants)
        self.left_out = {name: each for name, each in found.items() if isinstance(each, str)}
        if len(self.left_out) == len(found):
            reasons = "".join(f"{name} {reason}; " for name, reason in list(self.left_out.items())[:3])
            raise InputError(f"{table.where} has no features beside {target}: {reasons}add some, or see --column")
        for name, reason in self.left_out.items():
            self._lines[name] = "ignore", reason, -1
            if name in table.names and not self.asked(name):
                cure = _flag(name, "ignore" if reason in (_EMPTY, _CONSTANT) else "number, category or ignore")
                warn(DataWarning, f"{table.where}: left out column {name}, which {reason}: to choose, give {cure}")
        for name, value in list(self._far_out.items())[:1]:
            warn(
                DataWarning,
                f"{table.where}: {value:g} recurs far from the other values of {listing(self._far_out, 3)}: if it "
                f"marks a gap, give --missing {value:g}, and if not, {_flag(name)}",
            )
        return [each for each in found.values() if not isinstance(each, str)]

    def note(self, column: Column, role: str = "") -> Values:
        """Write the column's line. Returns its values, which for categories are NaN or 0."""
        if isinstance(column, CategoryColumn):
            values = np.where(np.array([bool(key) for key in column.keys(self.table)]), 0, np.nan)
            names = [name for name in column.categories if name]
            kind, about = "category", f"{len(names)}: {listing(names, 8)}"
        else:
            with _curable(column.name):
                values = column.values(self.table)
            kind, about = _described(column, values[~np.isnan(values)])
            if kind == "number" and not self.asked(column.name) and (mark := _far_out(values)) is not None:
                self._far_out[column.name] = mark
        self._lines[column.name] = kind + role, about, int(np.isnan(values).sum())
        return values

    def __str__(self) -> str:
        names = [name for name in dict.fromkeys([UNNAMED, *self.table.names]) if name in self._lines]
        plain = [name for name in names if self._lines[name][::2] == ("number", 0)]
        unlisted = set(plain[_MOST_LINES:])
        rows = [("column", "type", "missing", "values")]
        for name, (kind, about, gaps) in ((name, self._lines[name]) for name in names if name not in unlisted):
            rows.append((printable(name[:40]), kind, f"{gaps:,}" * (gaps >= 0), printable(about)))
        widths = [max(len(row[place]) for row in rows) for place in range(3)]
        lines = [
            f"  {name:{widths[0]}}  {kind:{widths[1]}}  {gaps:>{widths[2]}}  {about}"
            for name, kind, gaps, about in rows
        ]
        lines += [f"  and {len(unlisted):,} more columns of numbers, with none missing"] * bool(unlisted)
        title = (
            f"{self.table.where}, {len(self.table):,} rows. To read it otherwise: --column NAME=TYPE, --missing MARK"
        )
        return "\n".join([title, *lines])

    def _feature(
        self, name: str, rows: NDArray[np.int64], others: Sequence[Table], keep_constants: bool
    ) -> Column | str:
        """The column, or why it is of no use."""
        table, asked = self.table, self.asked(name)
        if asked == "ignore":
            return "as asked"
        if name not in table.names and not asked:
            return _COUNTS
        column = self.column(name)
        if not isinstance(column, CategoryColumn):
            values = self.note(column)
            known = values[rows][~np.isnan(values[rows])]
            if not len(known):
                return _EMPTY
            is_guessed_whole = not (asked or isinstance(column, DateColumn) or (known % 1).any())
            if is_guessed_whole and _counts_rows(values):
                return _COUNTS
            if not (is_guessed_whole and is_id(name)):
                is_useful = keep_constants or len(known) < len(rows) or not is_constant(known)
                return column.fitted(values[rows]) if is_useful else _CONSTANT
            column = CategoryColumn(name, [], missing=column.missing)  # an ID's size means nothing
            self._far_out.pop(name, None)
        keys = column.keys(table)
        own = {keys[row] for row in rows}
        if len(own) == 1:
            return _EMPTY if own == {""} else _CONSTANT
        if not asked and len(own) == len(rows) and (name == UNNAMED or is_id(name)):
            return "names the rows"
        if not asked and len(own) > min(MAX_CATEGORIES, max(len(rows) // 2, 5)):
            return f"has too many different texts ({len(own):,}) to be a category"
        if not (asked or is_id(name)) and 2 * sum(split_unit(key)[1] is not None for key in own) > len(own):
            cure = _flag(name, "number or category")
            warn(DataWarning, f"{table.where}: read {name} as categories, though they hold numbers: give {cure}")
        respelt(table, name, column.missing, others)
        column = replace(column, categories=sorted(own.union(*map(column.keys, others))))
        self.note(column)
        return column

    def _choice(self, text: str) -> tuple[str, tuple[str, dict[str, Any]]]:
        name, _, wanted = text.rpartition("=")
        kind, *words = wanted.strip().lower().split(":")
        formats: dict[str, Any] = {}
        for word in words:
            formats |= {"first_year": int(word)} if re.fullmatch(r"[12]\d{3}", word) else _FORMATS.get((kind, word), {})
        if not name or kind not in _TYPES or len(formats) < len(words) or ("first_year" in formats and kind != "date"):
            options = ", ".join([*_TYPES, *map(":".join, _FORMATS), "date:1920"])
            raise InputError(f"--column takes NAME=TYPE, not {text!r}: the types are {options}")
        return self.table.find(name.strip()), (kind, formats)


def is_id(name: str) -> bool:
    return bool(_ID.search(name))


def respelt(table: Table, name: str, missing: Sequence[str], others: Sequence[Table]) -> dict[str, str]:
    """For each text in a column, its commonest spelling. It warns of the others, in case they were meant to differ."""
    counts = sum((each.filled(name, missing) for each in others), table.filled(name, missing))
    commonest: dict[str, str] = {}
    usual = {text: commonest.setdefault(text_key(text), text) for text, _ in counts.most_common()}
    if changed := [f"{text!r} as {spelling!r}" for text, spelling in usual.items() if text != spelling]:
        warn(DataWarning, f"{table.where}, column {name}: read {listing(changed, most=3)}")
    return usual


def _typed(table: Table, name: str, missing: list[str], kind: str | None, formats: Mapping[str, Any]) -> Column:
    if kind in (None, "number") and table.plain(name) is not None:
        return NumberColumn(name, missing=missing, decimal=table.decimal(name, missing, "", formats.get("decimal")))
    counts = table.filled(name, missing)
    marks = [cell for cell in counts if is_missing(cell)]
    words = [cell for cell in counts if is_word(cell) and not is_missing(cell)]
    rest = [cell for cell in counts if not (is_word(cell) or is_missing(cell))]
    units = Counter(split_unit(cell)[1] for cell in rest)
    unit = next((each for each, _ in units.most_common() if each or (each == "" and not kind)), "")
    is_asked = kind is not None
    # Beside enough values, a few cells with no digit mark gaps.
    if not kind and _VALUES_FOR_EACH_ODD_ONE * len(words) <= len(rest) >= len(marks) + (len(marks) != 1):
        is_mostly_bare = 2 * sum(counts[cell] for cell in rest if split_unit(cell)[1] == "") > counts.total()
        has_one_unit = units[unit] >= _VALUES_FOR_EACH_ODD_ONE * (len(rest) - units[unit]) and _is_unit(unit, rest)
        kind = "date" if holds_dates(rest) else "number" if is_mostly_bare or has_one_unit else None
        unit = "" if is_mostly_bare or any(split_unit(cell)[1] == "" and cell.strip("0.,") for cell in rest) else unit
    if kind not in ("number", "date"):
        return CategoryColumn(name, [], missing=missing)
    if words and not is_asked:
        message = f"{table.where}, column {name}: read {listing(map(repr, words), 3)} as missing"
        warn(DataWarning, f"{message}: say so with --missing, or give {_flag(name, 'category')}")
    missing = missing + words
    if kind == "number":
        return NumberColumn(
            name, missing=missing, affix=unit, decimal=table.decimal(name, missing, unit, formats.get("decimal"))
        )
    found = read_days(table, name, missing, formats.get("day_first"), formats.get("first_year"))
    return DateColumn(name, missing=missing, day_first=found.day_first, first_year=found.first_year)


def _is_unit(unit: str, cells: list[str]) -> bool:
    """Letters before a whole number more often make a code, such as B12, than a currency."""
    before = unit.partition("#")[0]
    has_fractions = any(not split_unit(cell)[0].lstrip("-").isdecimal() for cell in cells)
    return not any(map(str.isalpha, before)) or has_fractions or "Sc" in map(unicodedata.category, before)


def _counts_rows(values: Values) -> bool:
    """From any start, in any order, and with some rows since removed."""
    steps = np.diff(np.sort(values))
    if not (len(steps) > 1 and (steps >= 1).all()) or tell_time(values):
        return False
    return bool(
        np.median(steps) == 1
        if len(values) >= _FEWEST_ROWS_OF_A_PATTERN
        else values.max() == len(values) == np.ptp(values) + 1
    )


def _far_out(values: Values) -> float | None:
    """A value that recurs far from the rest, or well below 0 where nothing else is negative."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) < 3:
        return None
    deviations = np.abs(distinct - np.median(distinct))
    is_far = deviations > _FAR_OUT * np.median(deviations)
    is_far[0] |= distinct[0] < 0 <= distinct[1] and distinct[1] - distinct[0] > _FAR_OUT * np.median(np.diff(distinct))
    return next((float(value) for value in distinct[is_far & (counts > 1)]), None)


def _described(column: NumberColumn, known: Values) -> tuple[str, str]:
    ends = [known.min(), known.max()] if len(known) else []
    if isinstance(column, DateColumn):
        order = {True: ", day first", False: ", month first", None: ""}[column.day_first]
        return "date", " to ".join(str(np.datetime64(int(end // 1), "D")) for end in ends) + order
    about = " to ".join((column.affix or "#").replace("#", f"{end:.10g}") for end in ends)
    return "number", about + ", with decimal commas" * (column.decimal == ",")


def _flag(name: str, kind: str = "number") -> str:
    return f"--column {name if re.fullmatch(r'[-.+_0-9A-Za-z]+', name) else repr(name)}={kind}"


@contextmanager
def _curable(name: str) -> Iterator[None]:
    try:
        yield
    except CellError as error:
        raise InputError(f"{error}, or give {_flag(name, error.types)}, or --missing for a gap's mark") from None

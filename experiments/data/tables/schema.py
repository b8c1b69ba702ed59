"""What each column holds, as the user says or else as its values do, and a description of that."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....support.errors import DataWarning, InputError, warn
from ....support.messages import aligned, listing, printable
from ....support.progress import QUIET_SECONDS, counted_progress
from ..limits import MAX_CATEGORIES
from ..spreads import is_constant
from .columns import CategoryColumn, Column, DateColumn, NumberColumn, Values, text_key
from .guesses import counts_rows, far_out, is_id, may_be_quantities, typed
from .table import UNNAMED, CellError, Table, column_flag

_TYPES = "number", "category", "date", "ignore"
_FORMATS: dict[tuple[str, str], dict[str, Any]] = {
    ("number", "decimal-point"): {"decimal": "."},
    ("number", "decimal-comma"): {"decimal": ","},
    **{("date", f"{part}-first"): {"first": part} for part in ("day", "month", "year")},
}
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
        self._names = list(dict.fromkeys([UNNAMED] * (UNNAMED in self.table) + self.table.names))
        self._lines: dict[str, tuple[str, str, int]] = {}
        self._far_out: dict[str, float] = {}

    def asked(self, name: str) -> str | None:
        return self._asked[name][0] if name in self._asked else None

    def column(self, name: str) -> Column:
        """Its type and spelling, with no scale and no categories yet."""
        with _curable(name):
            kind, formats = self._asked.get(name, (None, {}))
            return typed(self.table, name, list(self.missing), kind, formats)

    def features(
        self, target: str, rows: NDArray[np.int64], *, others: Sequence[Table] = (), keep_constants: bool = False
    ) -> list[Column]:
        """The columns beside the target that are of use. Only the `rows` set scales, and `others` add categories."""
        table, found = self.table, {}
        names = [name for name in self._names if name != target]
        with counted_progress("column", len(names), self.progress, delay=QUIET_SECONDS) as show:
            for name in names:
                found[name] = self._feature(name, rows, others, keep_constants)
                show(len(found), "reading")
        counters = [name for name, each in found.items() if each == _COUNTS and name in table.names]
        if counters and all(isinstance(each, str) for each in found.values()):
            name = counters[-1]
            warn(
                DataWarning,
                f"{table.where}: {name} counts the rows, and is the only feature: {column_flag(name)} says so",
            )
            self._asked[name] = "number", {}
            found[name] = self._feature(name, rows, others, keep_constants)
        self.left_out = {name: each for name, each in found.items() if isinstance(each, str)}
        if len(self.left_out) == len(found):
            reasons = "".join(f"{name} {reason}; " for name, reason in list(self.left_out.items())[:3])
            raise InputError(f"{table.where} has no features beside {target}: {reasons}add some, or see --column")
        self._lines |= {name: ("ignore", reason, -1) for name, reason in self.left_out.items()}
        self._warn()
        return [each for each in found.values() if not isinstance(each, str)]

    def _warn(self) -> None:
        where = self.table.where
        for name, reason in self.left_out.items():
            if not self.asked(name) and (name in self.table.names or reason != _COUNTS):
                cure = column_flag(name, "ignore" if reason == _EMPTY else "number, category or ignore")
                warn(DataWarning, f"{where}: left out column {name}, which {reason}: to choose, give {cure}")
        for value in list(dict.fromkeys(self._far_out.values()))[:3]:
            names = [name for name, own in self._far_out.items() if own == value]
            text = repr(value).removesuffix(".0")
            warn(
                DataWarning,
                f"{where}: {text} recurs far from the other values of {listing(names, 3)}: if it marks a gap, give "
                f"--missing{'=' if 'e' in text else ' '}{text}, and if not, {column_flag(names[0])}",
            )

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
            if kind == "number" and not self.asked(column.name) and (mark := far_out(values)) is not None:
                self._far_out[column.name] = mark
        self._lines[column.name] = kind + role, about, int(np.isnan(values).sum())
        return values

    def __str__(self) -> str:
        names = [name for name in self._names if name in self._lines]
        plain = [name for name in names if self._lines[name][::2] == ("number", 0)]
        unlisted = set(plain[_MOST_LINES:])
        rows = [("column", "type", "missing", "values")]
        for name, (kind, about, gaps) in ((name, self._lines[name]) for name in names if name not in unlisted):
            rows.append((printable(name[:40]), kind, f"{gaps:,}" * (gaps >= 0), printable(about)))
        lines = [f"  {line}" for line in aligned(rows, right=[2])]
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
            values = table.numbers(name)
            return _COUNTS if values.min() <= 1 or counts_rows(values) else "looks like an index"
        column = self.column(name)
        if not isinstance(column, CategoryColumn):
            values = self.note(column)
            known = values[rows][~np.isnan(values[rows])]
            if not len(known):
                return _EMPTY
            is_guessed_whole = not (asked or isinstance(column, DateColumn) or (known % 1).any())
            if is_guessed_whole and counts_rows(values):
                return _COUNTS
            if not (is_guessed_whole and is_id(name)):
                is_useful = asked or keep_constants or len(known) < len(rows) or not is_constant(known)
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
        if not (asked or is_id(name)) and may_be_quantities(own):
            cure = column_flag(name, "number or category")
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


def respelt(table: Table, name: str, missing: Sequence[str], others: Sequence[Table]) -> dict[str, str]:
    """For each text in a column, its commonest spelling. It warns of the others, in case they were meant to differ."""
    counts = sum((each.filled(name, missing) for each in others), table.filled(name, missing))
    commonest: dict[str, str] = {}
    usual = {text: commonest.setdefault(text_key(text), text) for text, _ in counts.most_common()}
    if changed := [f"{text!r} as {spelling!r}" for text, spelling in usual.items() if text != spelling]:
        warn(DataWarning, f"{table.where}, column {name}: read {listing(changed, most=3)}")
    return usual


def _described(column: NumberColumn, known: Values) -> tuple[str, str]:
    ends = [known.min(), known.max()] if len(known) else []
    if isinstance(column, DateColumn):
        order = f", {column.first} first" * bool(column.first)
        return "date", " to ".join(str(np.datetime64(int(end // 1), "D")) for end in ends) + order
    scale = 100 if column.affix == "{}%" else 1
    about = " to ".join((column.affix or "{}").replace("{}", f"{end * scale:.10g}") for end in ends)
    return "number", about + ", with decimal commas" * (column.decimal == ",")


@contextmanager
def _curable(name: str) -> Iterator[None]:
    try:
        yield
    except CellError as error:
        raise InputError(f"{error}, or give {column_flag(name, error.types)}, or --missing for a gap's mark") from None

"""What each column holds, as the user says or as its values make plain, and a description of that."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....support.errors import AmbiguityError, DataWarning, InputError, warn
from ....support.messages import aligned, listing, printable
from ..limits import MAX_CATEGORIES
from ..spreads import is_constant
from .cells import BARE, PERCENT, Values
from .columns import CategoryColumn, Column, DateColumn, NumberColumn, text_key
from .dates import read_days
from .kinds import counts_rows, doubt, gap_code, is_id, kind_of
from .table import UNNAMED, CellError, Table, column_flag, missing_flag

_FORMATS: dict[str, dict[str, dict[str, Any]]] = {
    "number": {"decimal-point": {"decimal": "."}, "decimal-comma": {"decimal": ","}},
    "category": {"match-case": {"exact": True}, "ignore-case": {"exact": False}},
    "date": {f"{part}-first": {"first": part} for part in ("day", "month", "year")},
    "ignore": {},
}
_MOST_LINES, _MOST_DOUBTS = 100, 3
_HARDLY_REPEATED = 0.9
_NAMES, _EMPTY, _CONSTANT = "names the rows", "is empty", "is constant"


class Schema:
    """Reads a table's columns one by one, and keeps a line about each. `types` and `missing` are the user's flags."""

    def __init__(self, table: Table, types: Sequence[str] = (), missing: Sequence[str] = ()) -> None:
        self.table, self.missing = table, list(missing)
        self.left_out: dict[str, str] = {}
        self._asked = dict(map(self._choice, types))
        self._lines: dict[str, tuple[str, str, str]] = {}

    def asked(self, name: str) -> str | None:
        return self._asked[name]["kind"] if name in self._asked else None

    def column(self, name: str) -> Column:
        """Its type and spelling, with no scale and no categories yet."""
        table, missing, asked = self.table, self.missing, self._asked.get(name, {})
        with _curable():
            if (kind := self.asked(name) or kind_of(table, name, missing)) == "category":
                return CategoryColumn(name, [], missing=missing)
            if kind == "date":
                _, first, first_year = read_days(table, name, missing, asked.get("first"), asked.get("first_year"))
                return DateColumn(name, missing=missing, first=first, first_year=first_year)
        cells = table[name]
        units = Counter(cells.units[cells.known(missing) & cells.is_number & (cells.units != BARE)])
        unit, decimal = max(units, key=units.__getitem__, default=BARE), asked.get("decimal")
        return NumberColumn(name, missing=missing, affix=unit, decimal=table.decimal(name, missing, decimal))

    def features(
        self, target: str, rows: NDArray[np.int64], *, others: Sequence[Table] = (), keep_constants: bool = False
    ) -> list[Column]:
        """The columns beside the target that are of use. Only the `rows` set scales, and `others` add categories."""
        table, found, doubts = self.table, {}, list[AmbiguityError]()
        for name in (name for name in table.columns if name != target):
            try:
                found[name] = self._feature(name, rows, others, keep_constants)
            except AmbiguityError as error:  # all at once, so that one more command settles them
                doubts.append(error)
        if doubts:
            shown = [str(each).removeprefix(f"{table.where}, ") for each in doubts[:_MOST_DOUBTS]]
            shown += [f"and {len(doubts) - _MOST_DOUBTS:,} more columns"] * (len(doubts) > _MOST_DOUBTS)
            raise AmbiguityError(f"{table.where}, {'; '.join(shown)}", [x for each in doubts for x in each.former])
        self.left_out = {name: each for name, each in found.items() if isinstance(each, str)}
        if len(self.left_out) == len(found):
            reasons = "".join(f"{name} {reason}; " for name, reason in list(self.left_out.items())[:3])
            raise InputError(f"{table.where} has no features beside {target}: {reasons}add some, or see --column")
        for name, reason in self.left_out.items():
            self._lines[name] = "ignore", "", reason
            if not self.asked(name) and name in table.names:
                cure = column_flag(name, "ignore")
                warn(DataWarning, f"{table.where}: left out column {name}, which {reason}: {cure} says so")
        return [each for each in found.values() if not isinstance(each, str)]

    def note(self, column: Column, role: str = "") -> Values:
        """Write the column's line. Returns its values, which for categories are NaN or 0."""
        table, name = self.table, column.name
        if isinstance(column, CategoryColumn):
            values: Values = np.where(table[name].filled(column.missing), 0, np.nan)[table[name].rows]
            names = [each for each in column.categories if each]
            kind, about = "category", f"{len(names)}: {listing(names, 8)}"
        else:
            with _curable():
                values = column.values(table)
            kind, about = _described(column, known := values[~np.isnan(values)])
            if kind == "number" and not self.asked(name) and (code := gap_code(known)):
                problem = f"has {code} again and again, far from its other values"
                raise doubt(table, name, problem, "number", more=f", or {missing_flag([code])}")
        self._lines[name] = kind + role, f"{np.isnan(values).sum():,}", about
        return values

    def spellings(self, name: str, others: Sequence[Table]) -> dict[str, str]:
        """For each text in a column, the commonest spelling of its category."""
        counts = sum((each.filled(name, self.missing) for each in others), self.table.filled(name, self.missing))
        exact, commonest = self._asked.get(name, {}).get("exact"), dict[str, str]()
        usual = {
            text: commonest.setdefault(text if exact else text_key(text), text) for text, _ in counts.most_common()
        }
        changed = {text: spelling for text, spelling in usual.items() if text != spelling}
        for text, spelling in changed.items() if exact is None else ():
            # Clay is plainly clay, but the genotypes AaBb and AABB, or mAb and MAB, may be two things.
            if any(letter.isupper() for word in f"{text} {spelling}".split() for letter in word[1:]):
                problem = f"has {spelling!r} and {text!r}, which may be one category or two"
                raise doubt(self.table, name, problem, "category:ignore-case", "category:match-case")
        if changed and exact is None:
            pairs = listing((f"{text!r} as {spelling!r}" for text, spelling in changed.items()), most=3)
            warn(DataWarning, f"{self.table.where}, column {name}: read {pairs}")
        return usual

    def __str__(self) -> str:
        names = [name for name in self.table.columns if name in self._lines]
        unlisted = set([name for name in names if self._lines[name][:2] == ("number", "0")][_MOST_LINES:])
        rows = [list(map(printable, (name[:40], *self._lines[name]))) for name in names if name not in unlisted]
        lines = aligned([("column", "type", "missing", "values"), *rows], right=[2])
        lines += [f"and {len(unlisted):,} more columns of numbers, with none missing"] * bool(unlisted)
        cure = "To read it otherwise: --column NAME=TYPE, --missing MARK"
        return "\n  ".join([f"{self.table.where}, {len(self.table):,} rows. {cure}", *lines])

    def _feature(self, name: str, rows: NDArray[np.int64], others: Sequence[Table], constants: bool) -> Column | str:
        """The column, or why it is of no use."""
        table, asked = self.table, self.asked(name)
        if asked == "ignore" or (name == UNNAMED and name not in table.names and not asked):
            return "as asked" if asked else "counts the rows"
        if not isinstance(column := self.column(name), CategoryColumn):
            values = self.note(column)
            everywhere, known = (each[~np.isnan(each)] for each in (values, values[rows]))
            if not len(known):
                return _EMPTY
            is_whole = not (asked or isinstance(column, DateColumn) or column.affix or (everywhere % 1).any())
            is_count = is_whole and counts_rows(everywhere, len(table))
            # A column named index may also hold one of prices, or of sunlight.
            if not (is_whole and is_id(name) and (is_count or name.lower() != "index")):
                is_index = is_whole and is_id(name) and len(np.unique(everywhere)) == len(table)
                if (is_count or is_index) and len(table.names) > 2:  # a table's only feature is meant as one
                    raise doubt(table, name, "may only number the rows, or be a feature", "ignore", "number")
                is_useful = asked or constants or len(known) < len(rows) or not is_constant(known)
                return column.fitted(values[rows]) if is_useful else _CONSTANT
        return self._categories(name, rows, others)  # also an ID, whose size means nothing

    def _categories(self, name: str, rows: NDArray[np.int64], others: Sequence[Table]) -> Column | str:
        table, asked = self.table, self.asked(name)
        exact = list(table.filled(name, self.missing)) if self._asked.get(name, {}).get("exact") else []
        column = CategoryColumn(name, exact, missing=self.missing)
        keys = np.array(column.keys(table), object)[rows]
        own, is_key = set(keys), name == UNNAMED or is_id(name)
        if not asked and len(own) > min(MAX_CATEGORIES, max(len(rows) // 2, 5), len(rows) - is_key):
            # Texts that begin with a digit may be times or sizes, in a form that is not read here.
            are_names = is_key or 2 * sum(key[:1].isdigit() for key in own) < len(own)
            if are_names and len(own) >= _HARDLY_REPEATED * np.sum(keys != ""):
                return _NAMES
            problem = f"has {len(own):,} different texts, such as {max(own)[:40]!r}, which are many for a category"
            raise doubt(table, name, problem, "ignore", "category")
        self.spellings(name, others)
        if len(own) == 1:
            return _EMPTY if own == {""} else _CONSTANT
        column = replace(column, categories=sorted(own.union(*map(column.keys, others))))
        self.note(column)
        return column

    def _choice(self, text: str) -> tuple[str, dict[str, Any]]:
        name, _, wanted = text.rpartition("=")
        kind, *words = wanted.strip().lower().split(":")
        years = {word: {"first_year": int(word)} for word in words if re.fullmatch(r"[12]\d{3}", word)}
        formats = _FORMATS.get(kind, {}) | (years if kind == "date" else {})
        if not name or kind not in _FORMATS or set(words) - set(formats):
            options = ", ".join([*_FORMATS, *(f"{kind}:{word}" for kind in _FORMATS for word in _FORMATS[kind])])
            raise InputError(f"--column takes NAME=TYPE, not {text!r}: the types are {options}, date:1920")
        return self.table.find(name.strip()), {"kind": kind} | {k: v for x in words for k, v in formats[x].items()}


def _described(column: NumberColumn, known: Values) -> tuple[str, str]:
    ends = [known.min(), known.max()] if len(known) else []
    if isinstance(column, DateColumn):
        order = f", {column.first} first" * bool(column.first)
        return "date", " to ".join(str(np.datetime64(int(end // 1), "D")) for end in ends) + order
    scale = 100 if column.affix == PERCENT else 1
    about = " to ".join((column.affix or "{}").replace("{}", f"{end * scale:.10g}") for end in ends)
    return "number", about + ", with decimal commas" * (column.decimal == ",")


@contextmanager
def _curable() -> Iterator[None]:
    try:
        yield
    except CellError as error:
        raise AmbiguityError(f"{error}, or give {error.flags}", error.former) from None

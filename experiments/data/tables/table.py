"""Named columns of cells."""

import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import SupportsIndex

import numpy as np

from ....support.errors import AmbiguityError, InputError
from ....support.messages import listing
from .cells import BARE, PERCENT, ColumnCells, Values

UNNAMED = "Unnamed: 0"
"""A first column that has no name goes by the one that pandas gives it."""

Former = Sequence[tuple[str, str]]
_ROWS_OF_A_GROUP = 4


class CellError(AmbiguityError):
    """`flags` would cure it, in a command that fits the table."""

    flags = ""


class Table:
    """`lines` holds each row's line in the file, and `where` the file's name. `names` leaves out an unnamed index."""

    def __init__(self, where: str, columns: Mapping[str, ColumnCells], lines: list[int], delimiter: str) -> None:
        self.where, self.columns, self.lines, self.delimiter = where, columns, lines, delimiter
        self.names = [name for name, cells in columns.items() if name != UNNAMED or not _is_index(cells)]
        self._spellings: dict[str, list[str]] = {}
        for name in columns:
            self._spellings.setdefault(column_key(name), []).append(name)

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        return column_key(name) in self._spellings

    def __getitem__(self, name: str) -> ColumnCells:
        return self.columns[self.find(name)]

    def find(self, name: str) -> str:
        """The column's name as the file spells it. Letter case, spaces, hyphens and underscores do not matter."""
        matches = [name] if name in self.columns else self._spellings.get(column_key(name), [])
        if len(matches) != 1:
            problem = "several columns like" if matches else "no column"
            found = listing(matches or self.names, 30)
            raise InputError(f"{self.where} has {problem} {name!r}: its columns are {found}")
        return matches[0]

    def texts(self, name: str) -> list[str]:
        return list(self[name].texts[self[name].rows])

    def filled(self, name: str, missing: Collection[str]) -> Counter[str]:
        kept = (cells := self[name]).filled(missing)
        return Counter(dict(zip(cells.texts[kept], np.bincount(cells.rows)[kept], strict=True)))

    def numbers(self, name: str, missing: Collection[str] = (), unit: str = BARE, decimal: str | None = None) -> Values:
        """NaN for a missing cell. Cells may carry the `unit`, and `decimal` settles those such as 1,234."""
        cells, mark = self[name], self.decimal(name, missing, decimal)
        known, values = cells.known(missing), cells.values(mark)
        is_right = np.isfinite(values) & ((cells.units == BARE) | (cells.units == (unit or PERCENT)))
        like = f"one like {unit.replace('{}', '12')}" if unit else "a plain number"
        for at in np.flatnonzero(known & ~is_right):
            raise self.fault(name, at, f"is not a finite number: write {like}")
        for at in np.flatnonzero(known & (values != cells.values(mark or ","))):
            problem = f"could be {cells.point[at]:g} or {cells.comma[at]:g}: write no thousands separators"
            raise self.fault(name, at, problem, column_flag(name, "number:decimal-point", "number:decimal-comma"))
        return np.asarray(np.where(known, values, np.nan)[cells.rows])

    def decimal(self, name: str, missing: Collection[str], usual: str | None = None) -> str | None:
        """The column's decimal mark: the one that it proves, or else the `usual` one, or else the table's."""
        known = (cells := self[name]).known(missing)
        if (proven := cells.marks(known)) or usual:
            return proven.pop() if len(proven) == 1 else usual
        doubtful = cells.texts[known & cells.is_number & (cells.point != cells.comma)]
        has_points, has_commas = (any(mark in text for text in doubtful) for mark in ".,")
        if self.delimiter == "," and not has_commas:
            return "." if has_points else None
        if self._proven:
            return min(self._proven) if len(self._proven) == 1 else None
        return "." if has_points and not has_commas and self.delimiter != ";" else None

    def place(self, name: str, row: SupportsIndex) -> str:
        """How a message about one cell begins."""
        return f"{self.where}, line {self.lines[row]}, column {self.find(name)}"

    def fault(self, name: str, at: SupportsIndex, problem: str, flags: str = "", former: Former = ()) -> CellError:
        """About the first row with the text at this place among the distinct ones."""
        cells = self[name]
        message = f"{self.place(name, np.argmax(cells.rows == at))}: {cells.texts[at][:40]!r} {problem}"
        error = CellError(message, former or [("missing", cells.texts[at])])
        error.flags = flags or f"{column_flag(name, 'category', 'ignore')}, or {missing_flag([cells.texts[at]])}"
        return error

    @cached_property
    def _proven(self) -> set[str]:
        return {mark for cells in self.columns.values() for mark in cells.marks(np.isin(cells.units, [BARE, PERCENT]))}


def column_key(name: str) -> str:
    return " ".join(re.sub("[-_]", " ", unicodedata.normalize("NFKC", name).casefold()).split())


def column_flag(name: str, *types: str) -> str:
    """As a message spells the choice, such that each can be pasted."""
    return " or ".join(f"--column {shlex.quote(name)}={each}" for each in types)


def missing_flag(marks: Collection[str]) -> str:
    return "for gaps " + " ".join(
        f"--missing{'=' if mark[0] == '-' else ' '}{shlex.quote(mark[:40])}" for mark in marks
    )


def tell_time(values: Values) -> bool:
    """Whether these whole numbers may be years, dates written 20240131, or Unix times."""
    low, high = values.min(), values.max()
    return bool((low >= 1800 and high <= 2100) or (low >= 1800e4 and high <= 2100e4) or low >= 1e9)


def _is_index(cells: ColumnCells) -> bool:
    """The row numbers that pandas and R write first, even if rows were since drawn, shuffled or joined."""
    # R calls the second draw of row 7 "7.1".
    are_numbers = (cells.units == BARE).all() and np.isin(cells.point // 1, cells.point[cells.point >= 0]).all()
    return bool(are_numbers and len(cells.rows) < _ROWS_OF_A_GROUP * len(cells.texts) and not tell_time(cells.point))

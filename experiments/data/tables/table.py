"""Named columns of cells, and the numbers that they spell."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from itertools import filterfalse
from typing import SupportsIndex

import numpy as np
from numpy.typing import NDArray

from ....support.errors import InputError
from ....support.messages import listing
from .cells import MISSING_WORDS, decimal_mark, is_missing, is_plain, likely_number, number, split_unit

UNNAMED = "Unnamed: 0"
"""A first column that has no name goes by the one that pandas gives it."""

_ROWS_OF_A_GROUP = 4


class CellError(InputError):
    """`types` are those of `--column` that would cure it."""

    types = "number, category or ignore"


class Table:
    """Named columns of cells. `lines` holds each row's line in the file, and `where` the file's name."""

    def __init__(self, where: str, columns: Mapping[str, Sequence[str]], lines: list[int], delimiter: str) -> None:
        self.where, self.lines, self._columns, self._delimiter = where, lines, columns, delimiter
        self.names = [name for name, cells in columns.items() if name != UNNAMED or not _is_index(cells)]
        self._plain: dict[str, NDArray[np.float64] | None] = {}
        self._spellings: dict[str, list[str]] = {}
        for name in columns:
            self._spellings.setdefault(column_key(name), []).append(name)

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        return column_key(name) in self._spellings

    def find(self, name: str) -> str:
        """The column's name as the file spells it. Letter case, spaces, hyphens and underscores do not matter."""
        matches = [name] if name in self._columns else self._spellings.get(column_key(name), [])
        if len(matches) != 1:
            problem = "several columns like" if matches else "no column"
            raise InputError(
                f"{self.where} has {problem} {name!r}: its columns are {listing(matches or self.names, 30)}"
            )
        return matches[0]

    def texts(self, name: str) -> list[str]:
        return list(self._columns[self.find(name)])

    def filled(self, name: str, missing: Collection[str] = ()) -> Counter[str]:
        """The cells that are neither empty nor one of these marks, in any letter case or as another spelling of it."""
        counts = Counter(self._columns[self.find(name)])
        marks = {"", *(mark.casefold() for mark in missing)}
        values = _values_of(missing)
        for cell in list(counts) if missing else [""]:
            if cell.casefold() in marks or (values and not values.isdisjoint(number(cell, mark) for mark in ".,")):
                del counts[cell]
        return counts

    def known(self, name: str, missing: Collection[str]) -> list[str]:
        """The distinct cells that are no gaps among numbers or dates."""
        return [cell for cell in self.filled(name, missing) if not is_missing(cell)]

    def numbers(
        self, name: str, *, missing: Collection[str] = (), unit: str = "", decimal: str | None = None
    ) -> NDArray[np.float64]:
        """NaN for a missing cell. Cells may carry the `unit`, and `decimal` settles those such as 1,234."""
        if (plain := self.plain(name)) is not None:
            return np.where(np.isin(plain, list(_values_of(missing))), np.nan, plain)
        digits = self._digits(name, missing, unit)
        mark, values = self.decimal(name, missing, unit, decimal), {}
        for cell, text in digits.items():
            readings = [value for each in mark or ".," if (value := number(text, each)) is not None]
            readings = readings or [value for each in ".," if (value := number(text, each)) is not None]
            if not readings or not math.isfinite(readings[0]):
                like = f"one like {unit.replace('{}', '12')}" if unit else "a plain number"
                raise self.fault(name, cell, f"is not a finite number: write {like}")
            if readings[0] != readings[-1]:
                problem = f"could be {readings[0]:g} or {readings[1]:g}: write no thousands separators"
                raise self.fault(name, cell, problem, "number:decimal-point or number:decimal-comma")
            values[cell] = readings[0]
        return self.mapped(name, values)

    def plain(self, name: str) -> NDArray[np.float64] | None:
        """The column, if it is as programs write numbers and can be read in one way only. This is many times faster."""
        if (name := self.find(name)) not in self._plain:
            cells = self._columns[name]
            distinct = set(cells)
            gaps = set(filterfalse(is_plain, distinct))
            pointed = [cell for cell in distinct if "." in cell]
            is_clear = len(gaps) < len(distinct) and all(cell.lower() in ("", *MISSING_WORDS) for cell in gaps)
            is_clear = is_clear and (not pointed or any(map(decimal_mark, pointed)))
            texts = ["nan" if cell in gaps else cell for cell in cells] if gaps and is_clear else cells
            self._plain[name] = np.array(texts, np.float64) if is_clear else None
        return self._plain[name]

    def decimal(self, name: str, missing: Collection[str], unit: str, usual: str | None = None) -> str | None:
        """The column's decimal mark: the one that it proves, or else the `usual` one, or else the table's."""
        is_plain_column = self.plain(name) is not None
        if is_plain_column and any("." in cell for cell in self._columns[self.find(name)]):
            return "."
        texts = [] if is_plain_column else list(self._digits(name, missing, unit).values())
        proven = set(map(decimal_mark, texts)) - {None}
        if proven or usual:
            return proven.pop() if len(proven) == 1 else usual
        has_points, has_commas = (any(mark in text for text in texts) for mark in ".,")
        if self._delimiter == "," and not has_commas:
            return "." if has_points else None
        if self._proven:
            return next(iter(self._proven)) if len(self._proven) == 1 else None
        return "." if has_points and not has_commas and self._delimiter != ";" else None

    def mapped(self, name: str, values: Mapping[str, float]) -> NDArray[np.float64]:
        """Each cell's value, or NaN."""
        return np.array([values.get(cell, math.nan) for cell in self._columns[self.find(name)]], np.float64)

    def without(self, row: int) -> "Table":
        columns = {name: [*cells[:row], *cells[row + 1 :]] for name, cells in self._columns.items()}
        return Table(self.where, columns, self.lines[:row] + self.lines[row + 1 :], self._delimiter)

    def place(self, name: str, row: SupportsIndex) -> str:
        """How a message about one cell begins."""
        return f"{self.where}, line {self.lines[row]}, column {self.find(name)}"

    def fault(self, name: str, cell: str, problem: str, types: str = CellError.types) -> CellError:
        error = CellError(f"{self.place(name, self.texts(name).index(cell))}: {cell[:40]!r} {problem}")
        error.types = types
        return error

    def _digits(self, name: str, missing: Collection[str], unit: str) -> dict[str, str]:
        """The cells that should be numbers, each with its text less the unit."""
        cells = self.known(name, missing)
        return {cell: parts[0] if unit and (parts := split_unit(cell))[1] == unit else cell for cell in cells}

    @cached_property
    def _proven(self) -> set[str]:
        marks = (
            {"." for cell in cells if "." in cell}
            if self.plain(name) is not None
            else set(map(decimal_mark, set(cells)))
            for name, cells in self._columns.items()
        )
        return {mark for each in marks for mark in each if mark}


def _values_of(marks: Collection[str]) -> set[float]:
    return {value for value in map(likely_number, marks) if value is not None}


def column_key(name: str) -> str:
    plain = unicodedata.normalize("NFKC", name).casefold()
    return " ".join(plain.replace("_", " ").replace("-", " ").split())


def column_flag(name: str, types: str = "number") -> str:
    """As a message spells it."""
    return f"--column {name if re.fullmatch(r'[-.+_0-9A-Za-z]+', name) else repr(name)}={types}"


def tell_time(values: NDArray[np.float64]) -> bool:
    """Whether these whole numbers may be years, dates written 20240131, or Unix times."""
    low, high = values.min(), values.max()
    return bool((low >= 1800 and high <= 2100) or (low >= 1800e4 and high <= 2100e4) or low >= 1e9)


def _is_index(cells: Sequence[str]) -> bool:
    """The row numbers that pandas and R write first, even if rows were since drawn, shuffled or joined."""
    distinct = set(cells)
    # R calls the second draw of row 7 "7.1".
    if not all(
        (match := re.fullmatch(r"([0-9]{1,18})(\.[0-9]+)?", cell)) and match[1] in distinct for cell in distinct
    ):
        return False
    return len(cells) < _ROWS_OF_A_GROUP * len(distinct) and not tell_time(np.array(cells, np.float64))

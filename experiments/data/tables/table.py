"""CSV files, read as spreadsheets anywhere save them or people type them, and written safely."""

import csv
import io
import math
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ....support.errors import InputError
from ....support.files import write_atomically
from ....support.progress import counted_progress
from .. import limits
from ..files import File
from ..messages import listing
from .cells import decimal_mark, is_missing, is_nearly_a_number, is_number, is_plain, number
from .layout import TITLE_ROWS, Row, TableLayout, find_layout, split_rows

TABLE_SUFFIXES = (".csv", ".tsv")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_TOTALS = {"total", "totals", "grand total", "sum", "average", "mean"}
_LONG_TABLE_BYTES = 16 * 2**20


class Table:
    """Named columns of cells. `lines` holds each row's line in the file, and `where` the file's name."""

    def __init__(self, where: str, columns: dict[str, Sequence[str]], lines: list[int], delimiter: str) -> None:
        self.where = where
        self.names = list(columns)
        self.lines = lines
        self._columns = columns
        self._delimiter = delimiter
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

    def numbers(self, name: str) -> NDArray[np.float64]:
        """NaN for an empty cell."""
        name = self.find(name)
        cells = self._columns[name]
        distinct = dict.fromkeys(cells)
        if self._delimiter == "," and all(map(is_plain, distinct)):  # the usual case, several times faster
            return np.array(cells, np.float64)
        marks = set(map(decimal_mark, distinct)) - {None}
        values = {cell: self._number(name, cell, marks) for cell in distinct}
        return np.fromiter(map(values.__getitem__, cells), np.float64, len(cells))

    def is_numeric(self, name: str) -> bool:
        """Raises if most cells are numbers and some are not, since those are typos rather than categories."""
        counts = Counter(self._columns[self.find(name)])
        filled = {cell: count for cell, count in counts.items() if not is_missing(cell)}
        if all(map(is_number, filled)):
            return True
        if 2 * sum(count for cell, count in filled.items() if is_nearly_a_number(cell)) < sum(filled.values()):
            return False
        raise self._not_a_number(name, next(cell for cell in filled if not is_number(cell)))

    def place(self, name: str, row: int) -> str:
        """How a message about one cell begins."""
        return f"{self.where}, line {self.lines[row]}, column {self.find(name)}"

    def _place_of(self, name: str, cell: str) -> str:
        return self.place(name, self._columns[self.find(name)].index(cell))

    def _not_a_number(self, name: str, cell: str) -> InputError:
        return InputError(
            f"{self._place_of(name, cell)}: {cell[:40]!r} is not a finite number: write a plain number, "
            "or delete the row"
        )

    def _number(self, name: str, cell: str, column_marks: set[str | None]) -> float:
        value, other = number(cell, "."), number(cell, ",")
        if value is None or (other not in (None, value) and self._mark(name, cell, column_marks) == ","):
            value = other
        if value is None and is_missing(cell):
            return math.nan
        if value is None or not math.isfinite(value):
            raise self._not_a_number(name, cell)
        return value

    def _mark(self, name: str, cell: str, column_marks: set[str | None]) -> str | None:
        """The decimal mark of a cell such as 1,234: that of its column, or else of the table."""
        if not column_marks and "." in cell and self._delimiter == ",":
            return "."
        marks = column_marks or self._marks
        if len(marks) == 1:
            return next(iter(marks))
        if not marks and "." in cell and self._delimiter != ";":
            return "."
        raise InputError(
            f"{self._place_of(name, cell)}: {cell!r} could be {number(cell, '.'):g} or {number(cell, ','):g}: "
            "save the file with commas between cells, decimal points and no thousands separators"
        )

    @cached_property
    def _marks(self) -> set[str | None]:
        return {decimal_mark(cell) for cells in self._columns.values() for cell in set(cells)} - {None}


def column_key(name: str) -> str:
    plain = unicodedata.normalize("NFKC", name).casefold()
    return " ".join(plain.replace("_", " ").replace("-", " ").split())


def read_table(path: str | Path, *, progress: bool = True) -> Table:
    path = Path(path).expanduser()
    if path.is_dir():
        raise InputError(f"{path} is a folder: give a CSV file")
    return parse_table(File.at(path), progress)


def parse_table(file: File, progress: bool) -> Table:
    lines = _read_lines(file)
    layout = find_layout(lines)
    if layout is None:
        raise InputError(
            f"{file.where} has no header in its first {TITLE_ROWS + 1} rows: put a row above the data with a name for "
            "every column, and quotes around any number with a comma"
        )
    if len(lines) * len(layout.header.cells) > limits.MAX_TABLE_CELLS:
        raise InputError(f"{file.where} has more than {limits.MAX_TABLE_CELLS:,} cells: keep fewer rows or columns")
    try:
        rows = _read_rows(file, lines, layout, progress and file.size > _LONG_TABLE_BYTES)
    except csv.Error as error:
        raise InputError(f"{file.where}, {error}: close the quotation mark, or save the file as CSV") from None
    if not rows:
        raise InputError(f"{file.where} has no rows under its header: add the data")
    _refuse_totals(file, rows)
    return Table(file.where, _columns(file, layout.header, rows), [row.line for row in rows], layout.delimiter)


def _read_lines(file: File) -> list[str]:
    if file.suffix in _WORKBOOKS:
        raise InputError(f"{file.where} is a workbook: save the sheet as CSV in UTF-8")
    with file.open() as stream:
        content = stream.read(limits.MAX_TABLE_BYTES + 1 if file.size <= limits.MAX_TABLE_BYTES else 0)
    if max(file.size, len(content)) > limits.MAX_TABLE_BYTES:
        raise InputError(f"{file.where} is over the {limits.MAX_TABLE_BYTES >> 20} MiB of a table: keep fewer rows")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{file.where} is not UTF-8 text ({error.reason}): save it as CSV in UTF-8") from None
    if "\0" in text:
        raise InputError(f"{file.where} is not UTF-8 text (it has zero bytes): save it as CSV in UTF-8")
    if not text.strip(",; \t\r\n"):
        raise InputError(f"{file.where} is empty: add a header and the data")
    return io.StringIO(unicodedata.normalize("NFC", text), newline=None).readlines()


def _read_rows(file: File, lines: list[str], layout: TableLayout, progress: bool) -> list[Row]:
    header = layout.header.cells
    named = max(index for index, name in enumerate(header) if name) + 1
    found = split_rows(lines, layout.delimiter, layout.header.line - 1)
    next(found)
    rows = []
    with counted_progress("line", len(lines), progress) as show:
        for line, cells in found:
            if cells[:named] == header[:named] and not all(map(is_number, header[:named])):
                continue  # files joined end to end
            if len(cells) < named or any(cells[len(header) :]):
                hint = (
                    "put quotes around cells that hold the separator" if len(cells) > named else "add the empty cells"
                )
                raise InputError(
                    f"{file.where}, line {line}: the header on line {layout.header.line} has {named} columns, but this "
                    f"row has {len(cells)}: {hint}, or delete the row"
                )
            # A table of pixels has millions of cells, but few distinct ones.
            rows.append(Row(line, [*map(sys.intern, cells[: len(header)]), *[""] * (len(header) - len(cells))]))
            show(line, f"reading {file.name}")
    return rows


def _refuse_totals(file: File, rows: list[Row]) -> None:
    """A spreadsheet's last row of sums would pass for an example."""
    column, first = next((index, cell) for index, cell in enumerate(rows[-1].cells) if cell)
    if first.lower().rstrip(":") in _TOTALS and all(row.cells[column] != first for row in rows[:-1]):
        raise InputError(f"{file.where}, line {rows[-1].line}: {first!r} starts a row of totals: delete the row")


def _columns(file: File, header: Row, rows: list[Row]) -> dict[str, Sequence[str]]:
    columns: dict[str, Sequence[str]] = {}
    for index, cells in enumerate(zip(*(row.cells for row in rows), strict=True)):
        name = " ".join(header.cells[index].split())
        if index == 0:
            name = name.removeprefix("# ")  # as numpy.savetxt writes a header
        if not name and (not any(cells) or (not columns and _is_index(cells))):
            continue
        if not name:
            raise InputError(
                f"{file.where}, line {header.line}: column {index + 1} has values but no name: name it, or delete it"
            )
        if name in columns:
            raise InputError(f"{file.where}, line {header.line}: two columns are named {name}: rename or delete one")
        columns[name] = cells
    return columns


def _is_index(cells: Sequence[str]) -> bool:
    """The row numbers or row names that pandas and R write first, under an empty name."""
    return all(cell.isdigit() for cell in cells) or not any(map(is_number, cells))


def write_table(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """The file appears whole or not at all. Pass numbers as numbers. None and NaN become empty cells."""
    text = io.StringIO()
    # Quoted text stays one cell where a spreadsheet splits at semicolons too.
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_written, header))
    writer.writerows(map(_written, row) for row in rows)
    write_atomically(path, text.getvalue().encode(errors="backslashreplace"))


def _written(cell: object) -> object:
    if isinstance(cell, int | float | np.number | np.bool_):
        return cell if cell == cell else ""
    text = "" if cell is None else str(cell)
    # The apostrophe stops a spreadsheet from running the cell as a formula.
    return "'" + text if text.lstrip()[:1] in set("=+-@") and not is_plain(text) else text

"""A table from a CSV file as spreadsheets anywhere save it or people type it, a workbook, Parquet or a DataFrame."""

import io
import os
import sys
import unicodedata
import zipfile
from datetime import date, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ....support.errors import DataWarning, InputError, warn
from ....support.messages import decoding, listing
from ....support.progress import QUIET_SECONDS, counted_progress
from .. import limits
from ..files import File
from .cells import ColumnCells, is_number
from .layout import ONE_COLUMN, TITLE_ROWS, find_layout
from .table import UNNAMED, Table
from .totals import without_totals

if TYPE_CHECKING:
    from pandas import DataFrame

Source: TypeAlias = "str | os.PathLike[str] | DataFrame"

FRAME = "the DataFrame"
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", *_WORKBOOKS)
_QUOTES = "name every column, put quotes around cells that hold the separator"
_Grid = tuple[NDArray[Any], list[int], str]  # the header and the rows under it, their lines, and the delimiter


def read_table(path: Source, *, progress: bool = True) -> Table:
    """From a CSV, Excel or Parquet file, or a DataFrame. A row that may be a total is refused."""
    return without_totals(open_table(path, progress), flags=False)


def is_frame(source: object) -> bool:
    return "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame)


def open_table(source: "Source | File", progress: bool) -> Table:
    """Every row, as it is."""
    if is_frame(source):
        return _table(FRAME, *_from_frame(FRAME, source), progress)
    if not isinstance(source, File):
        if (path := Path(source).expanduser()).is_dir():
            raise InputError(f"{path} is a folder: give a CSV file")
        source = File.at(path)
    with source.open() as stream:
        content = stream.read(limits.MAX_TABLE_BYTES + 1 if source.size <= limits.MAX_TABLE_BYTES else 0)
    if max(source.size, len(content)) > limits.MAX_TABLE_BYTES:
        raise InputError(f"{source.where} is over the {limits.MAX_TABLE_BYTES >> 20} MiB of a table: keep fewer rows")
    if source.suffix not in (".parquet", *_WORKBOOKS):
        with decoding(source.where, "UTF-8 text", "save it as CSV in UTF-8"):
            if "\0" in (text := content.decode("utf-8-sig")):
                raise ValueError("it has zero bytes")
        return _table(source.where, *_from_text(source.where, text), progress)
    with decoding(source.where, source.suffix, 'save it as CSV, or if a package is missing, pip install ".[tables]"'):
        found = _parquet(io.BytesIO(content)) if source.suffix == ".parquet" else _sheet(source, io.BytesIO(content))
    grid = _from_text(source.where, found, "\t") if isinstance(found, str) else _from_frame(source.where, found)
    return _table(source.where, *grid, progress)


def _parquet(stream: io.BytesIO) -> "DataFrame":
    import pandas
    import pyarrow.parquet

    about = pyarrow.parquet.read_metadata(stream)
    _check_cells("it", about.num_rows * about.num_columns)
    return pandas.read_parquet(stream)


def _sheet(file: File, stream: io.BytesIO) -> str:
    """The first one, as text with tabs: it may have a title and empty rows, as a CSV file may."""
    import pandas

    if zipfile.is_zipfile(stream):
        limits.check_bytes(sum(each.file_size for each in zipfile.ZipFile(stream).infolist()), "unpacked, it")
    with pandas.ExcelFile(stream) as book:
        first, *others = book.sheet_names
        if book.engine == "openpyxl":  # one stray cell far out would make millions of empty ones
            _check_cells("it", (book.book[first].max_row or 0) * (book.book[first].max_column or 0))
        sheet = pandas.read_excel(book, first, header=None, dtype=object, na_filter=False)
    if others:
        warn(DataWarning, f"{file.where}: read the sheet {first}, not {listing(others)}: put the one to read first")
    return str(sheet.map(_cell).to_csv(sep="\t", header=False, index=False))


def _from_frame(where: str, frame: Any) -> _Grid:
    """Its lines are those that the rows would have in a CSV file."""
    _check_cells(where, frame.size)
    index = frame.index
    names = [f"level_{level}" if name is None and level else name for level, name in enumerate(index.names)]
    levels = [(name, index.get_level_values(level)) for level, name in enumerate(names) if name not in frame.columns]
    is_default = index.name is None and index.equals(sys.modules["pandas"].RangeIndex(len(frame)))
    columns = []
    for name, values in (*([] if is_default else levels), *frame.items()):
        pairs = zip(values.to_numpy() if values.dtype == np.float32 else values, values.isna(), strict=True)
        columns.append([_cell(name), *("" if is_gap else sys.intern(_cell(value)) for value, is_gap in pairs)])
    return np.array(columns, object).reshape(-1, len(frame) + 1).T, list(range(1, len(frame) + 2)), ","


def _cell(value: Any) -> str:
    """Text that can be read in one way only: the float 1.234 gains a 0, so that its point separates no thousands."""
    value = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(value, float | np.floating):
        digits, e, exponent = ("" if np.isnan(value) else str(value).removesuffix(".0")).partition("e")
        is_doubtful = digits[-4:-3] == "." and 1 <= abs(float(digits)) < 1000
        return f"{digits}{'0' * is_doubtful}{e}{exponent}"
    text = "" if value is None else unicodedata.normalize("NFC", str(value)).strip()
    return text.removesuffix(" 00:00:00") if isinstance(value, date) else text


def _from_text(where: str, text: str, known: str = "") -> _Grid:
    import pandas

    if not text.strip(",; \t\r\n"):
        raise InputError(f"{where} is empty: add a header and the data")
    lines = io.StringIO(unicodedata.normalize("NFC", text), newline=None).readlines()
    if (layout := find_layout(lines, known)) is None:
        raise InputError(
            f"{where} has no header in its first {TITLE_ROWS + 1} rows: put a row above the data with a name for "
            "every column, such as x1,x2,label, and quotes around any number with a comma"
        )
    dialect, start, width, has_row_names = layout
    delimiter = dialect["delimiter"]
    _check_cells(where, len(lines) * width)
    if delimiter == " " and "skipinitialspace" in dialect:  # columns that are lined up
        lines = [" ".join(line.split()) + "\n" for line in lines]
    # Empty lines in the title's place keep the numbers in pandas' messages right.
    rows = io.BytesIO("".join([*"\n" * start, *lines[start:]]).encode())
    as_written = {"dtype": object, "na_filter": False, "skip_blank_lines": False, "low_memory": False}
    with decoding(where, "a table", f"{_QUOTES}, and close every quotation mark"):
        grid = pandas.read_csv(rows, names=range(width), skiprows=start, **as_written, **dialect).to_numpy()
    spans = [1] * len(grid) if start + len(grid) == len(lines) else [1 + "".join(row).count("\n") for row in grid]
    firsts = start + np.cumsum([0, *spans])
    written, grid = grid, np.frompyfunc(str.strip, 1, 1)(grid)
    grid[0] = np.roll(grid[0], has_row_names)
    kept, named = (grid != "").any(axis=1), np.flatnonzero(grid[0] != "")[-1] + 1
    # pandas fills a short row with empty cells, so the delimiters are counted in the rows that may be one.
    is_long = (grid[:, named:] != "").any(axis=1)
    for row in np.flatnonzero(kept & (is_long | (grid[:, named - 1] == ""))):
        line = "".join(lines[firsts[row] : firsts[row + 1]])
        count = line.count(delimiter) - "".join(written[row]).count(delimiter) + 1
        if is_long[row] or count < named:
            cure = _QUOTES if is_long[row] else "add the empty cells"
            problem = f"the header on line {start + 1} has {named} columns, but this row has {count}"
            raise InputError(f"{where}, line {firsts[row] + 1}: {problem}: {cure}, or delete the row")
    if delimiter == ONE_COLUMN:
        kept |= [lines[line].strip() == '""' for line in firsts[:-1]]
    if not all(map(is_number, grid[0, :named])):  # files joined end to end repeat the header
        kept[1:] &= (grid[1:] != grid[0]).any(axis=1)
    return grid[kept], (firsts[:-1][kept] + 1).tolist(), delimiter


def _table(where: str, grid: NDArray[Any], lines: list[int], delimiter: str, progress: bool) -> Table:
    if len(grid) < 2:
        raise InputError(f"{where} has no rows under its header: add the data")
    columns: dict[str, ColumnCells] = {}
    with counted_progress("column", grid.shape[1], progress, delay=QUIET_SECONDS) as show:
        for at, column in enumerate(grid.T):
            name = " ".join(column[0].split()).removeprefix("# " * (at == 0))  # as numpy.savetxt writes a header
            if not name and columns and any(column):
                raise InputError(f"{where}, line {lines[0]}: column {at + 1} has values but no name: name or delete it")
            if name in columns and name != UNNAMED:  # a DataFrame's own index gives way to one that it read from a file
                raise InputError(f"{where}, line {lines[0]}: two columns are named {name}: rename or delete one")
            if any(column):
                columns[name or UNNAMED] = ColumnCells(column[1:])
            show(at + 1, "reading")
    return Table(where, columns, lines[1:], delimiter)


def _check_cells(where: str, count: int) -> None:
    if count > limits.MAX_TABLE_CELLS:
        raise InputError(f"{where} has more than {limits.MAX_TABLE_CELLS:,} cells: keep fewer rows or columns")

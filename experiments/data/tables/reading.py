"""A table from a CSV file as spreadsheets anywhere save it or people type it, a workbook, Parquet or a DataFrame."""

import csv
import io
import os
import sys
import unicodedata
import zipfile
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ....support.errors import DataWarning, InputError, warn
from ....support.messages import decoding, listing
from ....support.progress import counted_progress
from .. import limits
from ..files import File
from .cells import decimal_mark, is_number
from .layout import TITLE_ROWS, Row, TableLayout, find_layout, split_rows
from .table import UNNAMED, Table
from .totals import without_totals

if TYPE_CHECKING:
    from pandas import DataFrame

Source: TypeAlias = "str | os.PathLike[str] | DataFrame"

FRAME = "the DataFrame"
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", *_WORKBOOKS)
_LONG_TABLE_BYTES = 16 * 2**20


def read_table(path: Source, *, progress: bool = True) -> Table:
    """From a CSV, Excel or Parquet file, or a DataFrame. A row that is the sum of the others is left out."""
    return without_totals(open_table(path, progress))


def is_frame(source: object) -> bool:
    return "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame)


def open_table(source: "Source | File", progress: bool) -> Table:
    """Every row, as it is."""
    if is_frame(source):
        return _from_frame(FRAME, source)
    if not isinstance(source, File):
        if (path := Path(source).expanduser()).is_dir():
            raise InputError(f"{path} is a folder: give a CSV file")
        source = File.at(path)
    with source.open() as stream:
        content = stream.read(limits.MAX_TABLE_BYTES + 1 if source.size <= limits.MAX_TABLE_BYTES else 0)
    if max(source.size, len(content)) > limits.MAX_TABLE_BYTES:
        raise InputError(f"{source.where} is over the {limits.MAX_TABLE_BYTES >> 20} MiB of a table: keep fewer rows")
    if source.suffix in (".parquet", *_WORKBOOKS):
        with decoding(
            source.where, source.suffix, 'save it as CSV, or if a package is missing, pip install ".[tables]"'
        ):
            found = _parquet(content) if source.suffix == ".parquet" else _sheet(source.where, content)
        return _from_text(source, found, progress, "\t") if isinstance(found, str) else _from_frame(source.where, found)
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{source.where} is not UTF-8 text ({error.reason}): save it as CSV in UTF-8") from None
    if "\0" in text:
        raise InputError(f"{source.where} is not UTF-8 text (it has zero bytes): save it as CSV in UTF-8")
    return _from_text(source, text, progress)


def _parquet(content: bytes) -> "DataFrame":
    import pandas
    import pyarrow.parquet

    about = pyarrow.parquet.read_metadata(io.BytesIO(content))
    _check_cells("it", about.num_rows * about.num_columns)
    return pandas.read_parquet(io.BytesIO(content))


def _sheet(where: str, content: bytes) -> str:
    """The first one, as text with tabs: it may have a title and empty rows, as a CSV file may."""
    import pandas

    if zipfile.is_zipfile(io.BytesIO(content)):
        limits.check_bytes(
            sum(each.file_size for each in zipfile.ZipFile(io.BytesIO(content)).infolist()), "unpacked, it"
        )
    with pandas.ExcelFile(io.BytesIO(content)) as book:
        first, *others = book.sheet_names
        if book.engine == "openpyxl":  # one stray cell far out would make millions of empty ones
            _check_cells("it", (book.book[first].max_row or 0) * (book.book[first].max_column or 0))
        sheet = pandas.read_excel(book, first, header=None, dtype=object, na_filter=False)
    if others:
        warn(DataWarning, f"{where}: read the sheet {first}, and left out {listing(others)}: put the one to read first")
    csv.writer(text := io.StringIO(), delimiter="\t").writerows(map(_cell, row) for row in sheet.to_numpy())
    return text.getvalue()


def _from_frame(where: str, frame: Any) -> Table:
    """Its lines are those that the rows would have in a CSV file."""
    _check_cells(where, frame.size)
    index = frame.index
    names = [f"level_{level}" if name is None and level else name for level, name in enumerate(index.names)]
    levels = [(name, index.get_level_values(level)) for level, name in enumerate(names) if name not in frame.columns]
    is_default = index.name is None and index.equals(sys.modules["pandas"].RangeIndex(len(frame)))
    header, cells = [], []
    for name, values in (*([] if is_default else levels), *frame.items()):
        header.append(_cell(name))
        pairs = zip(values.to_numpy() if values.dtype == np.float32 else values, values.isna(), strict=True)
        cells.append(["" if is_gap else sys.intern(_cell(value)) for value, is_gap in pairs])
    return _table(where, Row(1, header), cells, list(range(2, len(frame) + 2)), ",")


def _cell(value: Any) -> str:
    """Text that can be read in one way only."""
    value = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(value, float | np.floating):
        text = "" if np.isnan(value) else str(value).removesuffix(".0")
        digits, e, exponent = text.partition("e")
        return f"{digits}0{e}{exponent}" if "." in text and not decimal_mark(text) else text
    if isinstance(value, date):
        return str(
            value.date() if isinstance(value, datetime) and value.time() == time() and not value.tzinfo else value
        )
    return "" if value is None else unicodedata.normalize("NFC", str(value)).strip()


def _from_text(file: File, text: str, progress: bool, delimiter: str = "") -> Table:
    if not text.strip(",; \t\r\n"):
        raise InputError(f"{file.where} is empty: add a header and the data")
    lines = io.StringIO(unicodedata.normalize("NFC", text), newline=None).readlines()
    layout = find_layout(lines, delimiter)
    if layout is None:
        raise InputError(
            f"{file.where} has no header in its first {TITLE_ROWS + 1} rows: put a row above the data with a name for "
            "every column, such as x1,x2,label, and quotes around any number with a comma"
        )
    _check_cells(file.where, len(lines) * len(layout.header.cells))
    try:
        rows = _read_rows(file, lines, layout, progress and file.size > _LONG_TABLE_BYTES)
    except csv.Error as error:
        raise InputError(f"{file.where}, {error}: close the quotation mark, or save the file as CSV") from None
    columns = list(zip(*(row.cells for row in rows), strict=True))
    return _table(file.where, layout.header, columns, [row.line for row in rows], layout.delimiter)


def _read_rows(file: File, lines: list[str], layout: TableLayout, progress: bool) -> list[Row]:
    header = layout.header.cells
    named = max(index for index, name in enumerate(header) if name) + 1
    found = split_rows(lines, layout.delimiter, layout.header.line - 1)
    written = next(found).cells[:named]
    rows = []
    with counted_progress("line", len(lines), progress) as show:
        for line, cells in found:
            if cells[:named] == written and not all(map(is_number, written)):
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


def _table(where: str, header: Row, cells: Sequence[Sequence[str]], lines: list[int], delimiter: str) -> Table:
    if not lines:
        raise InputError(f"{where} has no rows under its header: add the data")
    columns: dict[str, Sequence[str]] = {}
    for index, (written, column) in enumerate(zip(header.cells, cells, strict=True)):
        name = " ".join(written.split()).removeprefix("# " * (index == 0))  # as numpy.savetxt writes a header
        if not name and not any(column):
            continue
        if not name and columns:
            raise InputError(
                f"{where}, line {header.line}: column {index + 1} has values but no name: name it, or delete it"
            )
        if name in columns and name != UNNAMED:  # a DataFrame's own index gives way to one that it read from a file
            raise InputError(f"{where}, line {header.line}: two columns are named {name}: rename or delete one")
        columns[name or UNNAMED] = column
    return Table(where, columns, lines, delimiter)


def _check_cells(where: str, count: int) -> None:
    if count > limits.MAX_TABLE_CELLS:
        raise InputError(f"{where} has more than {limits.MAX_TABLE_CELLS:,} cells: keep fewer rows or columns")

"""CSV files that a spreadsheet opens safely."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ....support.files import write_atomically
from .cells import PLAIN


def write_table(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """The file appears whole or not at all."""
    write_atomically(path, csv_bytes(header, rows))


def csv_bytes(header: Sequence[str], rows: Iterable[Iterable[object]]) -> bytes:
    """Pass numbers as numbers. None and NaN become empty cells."""
    text = io.StringIO()
    # Quoted text stays one cell where a spreadsheet splits at semicolons too.
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_written, header))
    writer.writerows(map(_written, row) for row in rows)
    return text.getvalue().encode(errors="backslashreplace")


def _written(cell: object) -> object:
    if isinstance(cell, int | float | np.number | np.bool_):
        return cell if cell == cell else ""
    text = "" if cell is None else str(cell)
    # The apostrophe stops a spreadsheet from running the cell as a formula.
    return "'" + text if text.lstrip()[:1] in set("=+-@") and not PLAIN.fullmatch(text) else text

"""One run's CSV, as a logger wrote it or as a spreadsheet saved it again."""

import csv
import io
import math
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ....support.errors import InputError

Log = dict[str, NDArray[np.float64]]
_Row = tuple[int, list[str]]  # a line's number and its cells

MAX_BYTES = 16 * 2**20
_MAX_COUNT = 10**15
_TITLE_LINES = 20
_COUNTS = ("episode", "steps")
_GROUPED_DIGITS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+")


def read_log(path: Path, totals: Sequence[str]) -> Log:
    """The columns `episode`, `totals` and, if it is there, `steps`, in the order of the run.

    bsuite's MNIST score takes differences between neighbouring rows, so a file's own order cannot be trusted.
    """
    header, rows = _read_table(path)
    names = ["episode", *(["steps"] if "steps" in header else []), *totals]
    for name in names:
        if header.count(name) != 1:
            raise InputError(f"{path} must have one column named {name}, but has {header.count(name)}")
    if not rows:
        raise InputError(f"{path} has no rows under its header: run it again, or remove the file")

    positions = {name: header.index(name) for name in names}
    decimal_comma = _has_decimal_commas([cell for _, cells in rows for cell in cells])
    numbered = []
    for line, cells in rows:
        try:
            numbered.append(([_number(name, cells[at], decimal_comma) for name, at in positions.items()], line))
        except ValueError as error:
            raise InputError(f"{path}, line {line}, {error}") from None
    numbered.sort()

    for (earlier, earlier_line), (later, line) in pairwise(numbered):
        # bsuite can also log by step. An episode then has several rows, and only its steps tell them apart.
        advances = later[0] > earlier[0] if "steps" not in names else later[1] > earlier[1]
        if not advances and later != earlier:
            raise InputError(
                f"{path}: lines {earlier_line} and {line} cannot be from one run, as their episodes and steps "
                "disagree: keep one run in a file, with no thousands separators"
            )
    return dict(zip(names, np.array([values for values, _ in numbered]).T, strict=True))


def _read_table(path: Path) -> tuple[list[str], list[_Row]]:
    """The header, and the distinct rows under it that hold anything."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the {MAX_BYTES >> 20} MiB that a log may have: keep fewer rows")
    try:
        lines = io.StringIO(path.read_text(encoding="utf-8-sig")).readlines()
        start, delimiter = _find_header(path, lines)
        reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
        header = [_column_name(cell) for cell in next(reader)]
        table = [(start + reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error.reason}): save it as CSV in UTF-8") from None
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {error}") from None

    while not header[-1]:
        header.pop()
    rows: dict[tuple[str, ...], _Row] = {}
    for line, cells in table:
        if not any(cells) or [_column_name(cell) for cell in cells[: len(header)]] == header:
            continue
        if len(cells) < len(header) or any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {line}: the header has {len(header)} columns, but this row has {len(cells)}: "
                "repair or delete the row"
            )
        rows.setdefault(tuple(cells), (line, cells))
    return header, list(rows.values())


def _find_header(path: Path, lines: list[str]) -> tuple[int, str]:
    for index, line in enumerate(lines[: _TITLE_LINES + 1]):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            if len(cells) > 1 and "episode" in map(_column_name, cells):
                return index, delimiter
    if not any(line.strip() for line in lines):
        raise InputError(f"{path} is empty: run it again, or remove the file")
    raise InputError(f"{path} has no header with a column named episode in its first {_TITLE_LINES + 1} lines")


def _column_name(cell: str) -> str:
    return "_".join(cell.lower().replace("-", " ").split())


def _has_decimal_commas(cells: list[str]) -> bool:
    """1,234 alone could be either. It takes a cell such as 0,5 to settle it, and no cell with a point."""
    settled = any("," in cell and not _GROUPED_DIGITS.fullmatch(cell) for cell in cells)
    return settled and not any("." in cell for cell in cells)


def _number(column: str, cell: str, decimal_comma: bool) -> float:
    try:
        value = float(cell.replace(",", ".") if decimal_comma else cell)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        advice = ": write a decimal point and no thousands separators" if "," in cell else ""
        raise InputError(f"column {column}: expected a finite number, not {cell[:40]!r}{advice}")
    if column in _COUNTS and not (value.is_integer() and 0 <= value <= _MAX_COUNT):
        raise InputError(f"column {column}: expected a whole number from 0 to 10^15, not {cell[:40]!r}")
    return value

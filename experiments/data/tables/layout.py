"""Where a CSV file's header is, and what separates its cells."""

import csv
import re
import statistics
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

from .cells import is_missing, is_number, likely_number

TITLE_ROWS = 20
_SAMPLE_ROWS = 60
_DELIMITERS = "\t;|,"  # the comma last, as it also turns up inside numbers and names
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t]*', re.IGNORECASE)
_QUOTED_NAMES = re.compile(r'"[^"]*"( "[^"]*")+\s*')  # as R's write.table starts a file
_DIGITS = re.compile(r"\d[\d.,]*")
_NO_DELIMITER = "\x1f"
_END = "\x1e"


class Row(NamedTuple):
    line: int
    cells: list[str]


class TableLayout(NamedTuple):
    delimiter: str
    header: Row


def split_rows(lines: Sequence[str], delimiter: str, start: int = 0) -> Iterator[Row]:
    """The rows that hold anything, after the first `start` lines. An error's text begins with its line."""
    is_from_r = delimiter == " " and bool(_QUOTED_NAMES.fullmatch(lines[0]))
    dialect: Any = {"escapechar": "\\"} if is_from_r else {"skipinitialspace": True}
    # csv lets an open quotation mark swallow the rest of the file. It then swallows this last line too.
    reader = csv.reader(chain(islice(lines, start, None), [_END]), delimiter=delimiter, **dialect)
    line = start + 1
    try:
        for cells in reader:
            if cells == [_END]:
                return
            if cells and cells[-1].endswith(_END):
                raise csv.Error("a quotation mark is never closed")
            stripped = list(map(str.strip, cells))
            if any(stripped) or (delimiter == _NO_DELIMITER and lines[line - 1].strip() == '""'):  # a lone empty cell
                yield Row(line, stripped)
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {line}: {error}") from None


def find_layout(lines: Sequence[str], known: str = "") -> TableLayout | None:
    """None if no row near the top can be a header. `known` is the delimiter, if there is no doubt of it."""
    declared = None if known else _SEPARATOR_LINE.fullmatch(lines[0].rstrip("\r\n "))
    start, known = (1, declared[1]) if declared else (0, known or " " * bool(_QUOTED_NAMES.fullmatch(lines[0])))
    layout = _delimited(lines, start, known)
    if known or (layout and layout.delimiter != _NO_DELIMITER):
        return layout
    # Spaces also stand inside names and texts, so they separate only where nothing else does.
    rows = _sample(lines, " ", start)
    if not rows or _filled(rows[-1]) < 2 or not any(map(is_number, rows[-1].cells)):
        return layout
    spaced = _delimited(lines, start, " ")
    if spaced and {_filled(row) for row in rows if row.line > spaced.header.line} == {len(spaced.header.cells)}:
        return spaced
    return layout if _words(rows[0]) else None


def _delimited(lines: Sequence[str], start: int, declared: str) -> TableLayout | None:
    candidates = []
    for delimiter in declared or _DELIMITERS:
        rows = _sample(lines, delimiter, start)
        if rows and (declared or statistics.median_high(len(row.cells) for row in rows) > 1):
            candidates.append((delimiter, rows))
    if candidates:
        delimiter, rows = max(candidates, key=lambda candidate: _plausibility(candidate[1]))
        if header := _find_header(rows):
            return TableLayout(delimiter, _with_row_names(header, rows, lines, delimiter))
        if delimiter != "," or len(rows[0].cells) > 1:
            return None
    # One column, in which a comma can only be a decimal comma.
    rows = _sample(lines, _NO_DELIMITER, start)
    if candidates and not all(is_number(row.cells[0]) or is_missing(row.cells[0]) for row in rows[1:]):
        return None
    header = _find_header(rows) if rows else None
    return header and TableLayout(_NO_DELIMITER, header)


def _with_row_names(header: Row, rows: list[Row], lines: Sequence[str], delimiter: str) -> Row:
    """R's `write.table` has no cell in the header for the rows' names, which all differ."""
    below = [row.cells for row in rows if row.line > header.line]
    is_short = {len(cells) for cells in below} == {len(header.cells) + 1} and any(cells[-1] for cells in below)
    names = [cells[0] for cells in below]
    is_counted = names == [str(row + 1) for row in range(len(names))]
    # A decimal comma in every row would also add a cell.
    has_no_such_comma = delimiter != "," or any("." in cell for cells in below for cell in cells)
    are_names = '"' in lines[header.line - 1] or (
        has_no_such_comma and all(name.isdecimal() or not is_number(name) for name in names)
    )
    is_r = is_short and len(set(names)) == len(names) and (is_counted or are_names)
    return Row(header.line, ["", *header.cells]) if is_r else header


def _sample(lines: Sequence[str], delimiter: str, start: int) -> list[Row]:
    rows: list[Row] = []
    # The wrong delimiter can make a wide row one overlong cell. A true fault shows when all rows are read.
    with suppress(csv.Error):
        rows.extend(islice(split_rows(lines, delimiter, start), _SAMPLE_ROWS))
    return rows


def _plausibility(rows: list[Row]) -> tuple[bool, int, int]:
    """The wrong delimiter leaves the header in one piece, and digits stuck to their neighbours.

    Digits are counted rather than numbers, since a split at a decimal comma leaves a number too.
    """
    digits = sum(sum(map(str.isdigit, cell)) for row in rows for cell in row.cells[:50] if is_number(cell))
    header = _find_header(rows)
    words_over_numbers = bool(digits and header and _words(header) == _filled(header))
    return words_over_numbers, digits, sum(len(row.cells) > 1 for row in rows)


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _words(row: Row) -> int:
    return sum(not is_number(cell) and not is_missing(cell) for cell in row.cells)


def _find_header(rows: list[Row]) -> Row | None:
    """Of the rows above the first full row of data, the one with the most words."""
    usual = statistics.median_high(map(_filled, rows[len(rows) // 2 :]))
    # A title is narrower than the table. A header may be too, by the unnamed index column of pandas and R.
    wide = [row for row in rows[: TITLE_ROWS + 1] if 2 * _filled(row) > usual or (usual == 2 and not row.cells[0])]
    above = []
    for row in wide:
        if _filled(row) >= usual and any(map(is_number, row.cells)) and not row.cells[0].startswith("#"):
            break
        above.append(row)
    else:
        above = above[:1]  # a table of text, where little sets a header apart but its place
        if above and 2 * _recurring(above[0], rows) > _filled(above[0]):
            return None
    if not above:
        return wide[0] if wide and _are_names(wide[0], rows) else None

    most = max(map(_words, above))
    header, *rivals = (row for row in above if _words(row) == most)
    previous = header
    for row in rivals:
        # A title is a comment, or has an empty line under it. A row of units follows its header directly.
        if header.cells[0].startswith("#") or row.line > previous.line + 1 or usual == 1:
            header = row
        previous = row
    return header if most else None


def _recurring(first: Row, rows: list[Row]) -> int:
    """How many of the row's words come again below it, but for their digits, as values do and names do not."""
    below = [row.cells for row in rows if row.line > first.line and row.cells != first.cells]
    words = [(place, _DIGITS.sub("0", cell)) for place, cell in enumerate(first.cells) if cell and not is_number(cell)]
    return sum(any(_DIGITS.sub("0", cells[at]) == word for cells in below if at < len(cells)) for at, word in words)


def _are_names(first: Row, rows: list[Row]) -> bool:
    """Names may be numbers: years or wavelengths beside a label, or the 0, 1, 2 that pandas writes."""
    if [cell for cell in first.cells if cell] == [str(index) for index in range(_filled(first))]:
        return _filled(first) > 2
    names, differs = [], []
    for place, cell in enumerate(first.cells):
        below = [likely_number(row.cells[place]) for row in rows if row.line > first.line and place < len(row.cells)]
        values = [value for value in below if value is not None]
        if (name := likely_number(cell)) is not None:
            names.append(name)
            span = max(values, default=0) - min(values, default=0)
            differs.append(not values or not min(values) - span <= name <= max(values) + span)
        elif values and not is_missing(cell):
            return True  # a word above numbers
    steps = {round(later - name, 6) for name, later in pairwise(names)}
    are_an_axis = len(names) > 2 and len(steps) == 1 and steps != {0}
    return bool(_words(first)) and not _recurring(first, rows) and (are_an_axis or 2 * sum(differs) > len(differs))

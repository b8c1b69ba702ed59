"""Where a CSV file's header is, and what separates its cells. pandas must be told both."""

import csv
import re
import statistics
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

from .cells import is_missing, is_number, likely_value

TITLE_ROWS = 20
ONE_COLUMN = "\x1f"
_SAMPLE_ROWS, _SAMPLE_LINES = 60, 500
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
_QUOTED_NAMES = re.compile(r'"[^"]*"( "[^"]*")+\s*')  # as R's write.table starts a file
_DIGITS = re.compile(r"\d[\d.,]*")
_Rows = dict[int, list[str]]  # by their first lines, counted from 0


class Layout(NamedTuple):
    """`start` counts the lines above the header, and `width` the cells of the longest row near the top."""

    dialect: dict[str, Any]
    start: int
    width: int
    has_row_names: bool
    """R's `write.table` has no cell in the header for them."""


def find_layout(lines: Sequence[str], known: str = "") -> Layout | None:
    """None if no row near the top can be a header. `known` is the delimiter, if there is no doubt of it."""
    lines, spacing = lines[:_SAMPLE_LINES], dict[str, Any](skipinitialspace=True)
    if declared := _SEPARATOR_LINE.fullmatch(lines[0]):
        known, lines = known or declared[1], ["", *lines[1:]]
    elif _QUOTED_NAMES.fullmatch(lines[0]):
        known, spacing = " ", {"escapechar": "\\"}
    top = "".join(lines)
    delimiters = known or [*(each for each in "\t;|, " if each in top), ONE_COLUMN]
    samples = {each: _sample(lines, spacing | {"delimiter": each}) for each in delimiters}
    delimiter = known or max(samples, key=lambda each: _plausibility(each, samples[each]))
    if not (rows := samples[delimiter]) or (start := _header(rows)) is None:
        return None
    below = [row for line, row in rows.items() if line > start]
    is_short = {len(row) for row in below} == {len(rows[start]) + 1} and any(row[-1] for row in below)
    # A decimal comma in every row would also add a cell.
    firsts = [row[0] for row in below]
    are_numbered = firsts == [str(n + 1) for n in range(len(below))] or (delimiter != "," and "".join(firsts).isdigit())
    are_names = len(set(firsts)) == len(firsts) and (are_numbered or '"' in lines[start] or all(map(_is_word, firsts)))
    width = max(map(len, [rows[start], *below]))
    return Layout(spacing | {"delimiter": delimiter}, start, width, is_short and are_names)


def _sample(lines: Sequence[str], dialect: dict[str, Any]) -> _Rows:
    reader, rows, line = csv.reader(lines, **dialect), _Rows(), 0
    with suppress(csv.Error):  # the wrong delimiter can make a wide row one overlong cell
        while len(rows) < _SAMPLE_ROWS and (cells := next(reader, None)) is not None:
            if any(row := list(map(str.strip, cells))):
                rows[line] = row
            line = reader.line_num
    return rows


def _plausibility(delimiter: str, rows: _Rows) -> tuple[float, ...]:
    """The wrong delimiter leaves the header in one piece, and digits stuck to their neighbours.

    Digits are counted rather than numbers, since a split at a decimal comma leaves a number too. A tie goes to
    the usual delimiters, then to spaces, then to none.
    """
    if not rows or (delimiter != ONE_COLUMN and statistics.median_high(map(len, rows.values())) < 2):
        return ()
    digits = sum(sum(map(str.isdigit, cell)) for row in rows.values() for cell in row[:50] if is_number(cell))
    start = _header(rows)
    if delimiter == " ":  # spaces also stand inside names and texts, so they separate only numbers, in even rows
        is_even = len({_filled(row) for line, row in rows.items() if line >= (start or 0)}) == 1
        return (False, 0, 1) if digits and is_even else ()
    words_over_numbers = bool(digits) and start is not None and all(map(_is_word, filter(None, rows[start])))
    return words_over_numbers, digits, 0 if delimiter == ONE_COLUMN else 2


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _is_word(cell: str) -> bool:
    return not (is_number(cell) or is_missing(cell))


def _header(rows: _Rows) -> int | None:
    """Of the rows above the first full row with a number, the one with the most words."""
    usual = statistics.median_high(map(_filled, list(rows.values())[len(rows) // 2 :]))
    # A title is narrower than the table. A header may be too, by the unnamed index column of pandas and R.
    wide = [n for n in list(rows)[: TITLE_ROWS + 1] if 2 * _filled(rows[n]) > usual or (usual == 2 and not rows[n][0])]
    data = [n for n in wide if _filled(rows[n]) >= usual and any(map(is_number, rows[n])) and rows[n][0][:1] != "#"]
    words = {n: sum(map(_is_word, rows[n])) for n in wide if data and n < data[0]}
    if most := max(words.values(), default=0):
        *others, last = (n for n in words if words[n] == most)
        # A title is a comment, or has an empty line under it. A row of units follows its header directly.
        return next((n for n in others if n + 1 in rows and rows[n][0][:1] != "#" and usual > 1), last)
    return wide[0] if wide and _are_names(rows[wide[0]], [rows[n] for n in rows if n > wide[0]]) else None


def _are_names(first: list[str], below: list[list[str]]) -> bool:
    """Names may be numbers, such as years beside a label or the 0, 1, 2 of pandas, but are unlike their columns."""
    numbers, unlike = [likely_value(cell) for cell in first if is_number(cell)], []
    steps = {round(later - number, 6) for number, later in pairwise(numbers)}
    is_an_axis = len(numbers) > 2 and len(steps) == 1 and steps != {0}
    for at, cell in enumerate(first):
        column = {row[at] for row in below if at < len(row) and row != first}
        values = [likely_value(each) for each in column if is_number(each)]
        if is_number(cell):
            low, high = min(values, default=0), max(values, default=0)
            unlike.append(is_an_axis or not 2 * low - high <= likely_value(cell) <= 2 * high - low)
        elif _is_word(cell) and values:
            return True
        elif cell:
            unlike.append(_DIGITS.sub("0", cell) not in {_DIGITS.sub("0", each) for each in column})
    has_a_name = any(map(_is_word, first)) or (is_an_axis and numbers == list(range(len(numbers))))
    return has_a_name and 2 * sum(unlike) >= len(unlike) + bool(numbers)

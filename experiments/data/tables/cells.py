"""A column's cells, and the numbers that they could spell."""

import re
from collections.abc import Collection
from math import isnan, nan
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]
Mask = NDArray[np.bool_]

MISSING_WORDS = "na", "n/a", "#n/a", "nan", "null"
BARE, PERCENT = "", "{}%"
"""Units are written with {} for the number, as in `{}kg` and `${}`."""

_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}'’"
# The minus sign of typesetting, and the full-width forms of East Asian keyboards.
_TO_ASCII = {ord("−"): ord("-"), **{code + 0xFEE0: code for code in b"0123456789+-.,%"}}
PLAIN = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,4})?", re.ASCII)
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d?\d?([{gap}{_SPACES}])\d{{3}}(\1\d{{3}})*(?!\d)") for mark, gap in (".,", ",.")
}
_QUANTITY = re.compile(
    r"(?P<sign>[-+−]?)(?P<before>\D*?)\s?(?P<digits>[-+−]?(?:(?<![^\W\d])[.,])?\d(?:[\d.,'’\s]*\d)?(?:[eE]-?\d+)?)"
    r"\s?(?P<after>(?!\W*\d).*)"  # more digits at once would make it a range, a time or a date
)
_LONGEST_QUANTITY = 60


class ColumnCells:
    """Each array but `rows` has an entry for each distinct text, and `rows` has each row's place among those."""

    def __init__(self, column: NDArray[Any]) -> None:
        import pandas

        self.rows, self.texts = pandas.factorize(column)
        readings = np.array(list(map(read_number, self.texts)), object)
        self.point, self.comma = readings[:, :2].T.astype(np.float64)
        self.units = readings[:, 2].copy()
        self.is_number: Mask = ~(np.isnan(self.point) & np.isnan(self.comma))
        self._is_gap = ~self.is_number
        self._is_gap[~self.is_number] = list(map(is_missing, self.texts[~self.is_number]))

    def filled(self, missing: Collection[str]) -> Mask:
        """Neither empty nor one of these marks, in any letter case or as another spelling of the number."""
        if not missing:
            return np.asarray(self.texts != "")
        marks = {"", *(mark.casefold() for mark in missing)}
        values = [likely_value(mark) for mark in missing if is_number(mark)]
        is_marked = np.isin(self.point, values) | np.isin(self.comma, values)
        return np.asarray(~is_marked & [text.casefold() not in marks for text in self.texts])

    def known(self, missing: Collection[str]) -> Mask:
        """No gap among numbers or dates."""
        return np.asarray(self.filled(missing) & ~self._is_gap)

    def values(self, mark: str | None) -> Values:
        """By this decimal mark, where a text leaves the choice."""
        first, second = (self.comma, self.point) if mark == "," else (self.point, self.comma)
        return np.asarray(np.where(np.isnan(first), second, first))

    def marks(self, among: Mask) -> set[str]:
        """The decimal marks that these texts prove: 0,5 and 1,234.5 each prove one, but 1,234 and 12 prove none."""
        pairs = (".", self.comma), (",", self.point)
        return {mark for mark, other in pairs if (among & self.is_number & np.isnan(other)).any()}


def read_number(text: str) -> tuple[float, float, str | None]:
    """Its value with a decimal point, its value with a decimal comma, and its unit. NaN and None for what it lacks."""
    if PLAIN.fullmatch(text) and not _GROUPED[","].match(text):  # most cells, and many times faster
        return float(text), nan if "." in text else float(text), BARE
    spelt = text.translate(_TO_ASCII)
    digits, unit = (spelt[:-1].rstrip(), PERCENT) if spelt.endswith("%") else (spelt, BARE)
    point, comma = (_value(digits, mark, -2 * (unit == PERCENT)) for mark in ".,")
    if isnan(point) and isnan(comma) and len(text) <= _LONGEST_QUANTITY and (match := _QUANTITY.fullmatch(text)):
        point, comma = (_value((match["sign"] + match["digits"]).translate(_TO_ASCII), mark, 0) for mark in ".,")
        # 5KG is 5kg and 2 years are in the unit of 1 year, but M is not m, nor ms m.
        unit = "".join(each if each == "M" else each.lower() for each in f"{match['before']}{{}}{match['after']}")
        unit = unit.removesuffix("s") if len(match["after"]) > 3 else unit
    return point, comma, None if isnan(point) and isnan(comma) else unit


def _value(text: str, mark: str, exponent: int) -> float:
    """pandas would take a thousands separator anywhere, and so read 1,5 as 15."""
    if group := _GROUPED[mark].match(text):
        text = group[0].replace(group[1], "") + text[group.end() :]
    if (mark == "," and "." in text) or not PLAIN.fullmatch(text := text.replace(mark, ".")):
        return nan
    digits, _, own = text.lower().partition("e")
    return float(f"{digits}e{int(own or 0) + exponent}")


def likely_value(text: str) -> float:
    point, comma, _ = read_number(text)
    return comma if isnan(point) else point


def is_number(text: str) -> bool:
    return read_number(text)[2] in (BARE, PERCENT)


def is_missing(text: str) -> bool:
    """Among numbers or dates: only punctuation, or what R, NumPy, databases and spreadsheets write for empty."""
    return text.lower() in MISSING_WORDS or not any(map(str.isalnum, text))

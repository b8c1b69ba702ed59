"""Numbers as they are written in a table's cells."""

import math
import re

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null"}
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}'’"
_PLAIN = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_WRITTEN = {
    mark: re.compile(
        rf"(?P<sign>[-+−]?)(?P<whole>[1-9]\d{{0,2}}(?P<gap>[{other}{_SPACES}])\d{{3}}(?:(?P=gap)\d{{3}})*|\d*)"
        rf"(?:[{mark}](?P<fraction>\d*))?(?:[eE](?P<exponent>[-+−]?\d{{1,4}}))?(?P<percent>\s?%)?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}
_NEARLY_A_NUMBER = re.compile(
    r"[-+−(]?[$€£¥]?\s?-?\d[\d.,\s]*\)?(?:\s?[$€£¥°%]\w?|\s[^\W\d][^\s\d]{0,4})?|[-+]?inf(inity)?", re.I
)


def is_missing(cell: str) -> bool:
    """Empty, or what R, NumPy, databases and spreadsheets write in place of empty."""
    return cell.lower() in _MISSING


def number(cell: str, mark: str) -> float | None:
    """The cell's value if `mark` is the decimal mark, or None if it is no number written that way."""
    if mark == "." and _PLAIN.fullmatch(cell):
        return float(cell)
    match = _WRITTEN[mark].fullmatch(cell)
    if not match or not (match["whole"] or match["fraction"]):
        return None
    whole = match["whole"].replace(match["gap"] or " ", "")
    exponent = int((match["exponent"] or "0").replace("−", "-")) - (2 if match["percent"] else 0)
    value = float(f"{whole}.{match['fraction'] or 0}e{exponent}")
    return math.copysign(value, -1 if match["sign"] in ("-", "−") else 1)


def is_number(cell: str) -> bool:
    return number(cell, ".") is not None or number(cell, ",") is not None


def is_nearly_a_number(cell: str) -> bool:
    """Such as `$5`, `12 kg` or `inf`. A column of these is a column of numbers in need of repair, not of categories."""
    return is_number(cell) or bool(_NEARLY_A_NUMBER.fullmatch(cell))


def decimal_mark(cell: str) -> str | None:
    """The mark that this cell proves: 0,5 and 1,234.5 each prove one, but 1,234 and 12 prove none."""
    if "." not in cell and "," not in cell:
        return None
    marks = [mark for mark in ".," if number(cell, mark) is not None]
    return marks[0] if len(marks) == 1 else None

"""Numbers as they are written in a table's cells."""

import re

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null"}
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}'’"
# The minus sign of typesetting, and the full-width forms of East Asian keyboards.
_TO_ASCII = {ord("−"): ord("-"), **{code + 0xFEE0: code for code in b"0123456789+-.,%"}}
_PLAIN = re.compile(r"[-+]?(?:\d{1,99}(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d\d?)?", re.ASCII)
_WRITTEN = {
    mark: re.compile(
        rf"(?P<sign>[-+]?)(?P<whole>[1-9]\d{{0,2}}(?P<gap>[{other}{_SPACES}])\d{{3}}(?:(?P=gap)\d{{3}})*|\d*)"
        rf"(?:[{mark}](?P<fraction>\d*))?(?:[eE](?P<exponent>[-+]?\d{{1,4}}))?(?P<percent>\s?%)?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}
_NEARLY_A_NUMBER = re.compile(
    r"[-+−(]?[$€£¥]?\s?-?\d[\d.,\s]*\)?(?:\s?[$€£¥°%]\w?|\s[^\W\d][^\s\d]{0,4})?|[-+]?inf(inity)?", re.I
)
_DOTTED_DATE = re.compile(r"\d\d?\.\d\d?\.(?:\d\d){1,2}|\d{4}\.\d\d?\.\d\d?")


def is_missing(cell: str) -> bool:
    """Empty, or what R, NumPy, databases and spreadsheets write in place of empty."""
    return cell.lower() in _MISSING


def is_plain(cell: str) -> bool:
    """A number as programs write it, and short enough to be finite."""
    return _PLAIN.fullmatch(cell) is not None


def number(cell: str, mark: str) -> float | None:
    """The cell's value if `mark` is the decimal mark, or None if it is no number written that way."""
    match = _WRITTEN[mark].fullmatch(cell if cell.isascii() else cell.translate(_TO_ASCII))
    if not match or not (match["whole"] or match["fraction"]):
        return None
    whole = match["whole"].replace(match["gap"] or " ", "")
    exponent = int(match["exponent"] or 0) - (2 if match["percent"] else 0)
    return float(f"{match['sign']}{whole}.{match['fraction'] or 0}e{exponent}")


def is_number(cell: str) -> bool:
    return is_plain(cell) or number(cell, ".") is not None or number(cell, ",") is not None


def is_nearly_a_number(cell: str) -> bool:
    """Such as `$5`, `12 kg` or `inf`. A column of these is a column of numbers in need of repair, not of categories."""
    return is_number(cell) or bool(_NEARLY_A_NUMBER.fullmatch(cell) and not _DOTTED_DATE.fullmatch(cell))


def decimal_mark(cell: str) -> str | None:
    """The mark that this cell proves: 0,5 and 1,234.5 each prove one, but 1,234 and 12 prove none."""
    point, comma = number(cell, ".") is not None, number(cell, ",") is not None
    return None if point == comma else "." if point else ","

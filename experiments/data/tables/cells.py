"""Numbers as they are written in a table's cells."""

import re

MISSING_WORDS = "na", "n/a", "#n/a", "nan", "null"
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
_QUANTITY = re.compile(
    r"(?P<sign>[-+−]?)(?P<before>\D*?)\s?(?P<digits>[-+−]?(?:(?<![^\W\d])[.,])?\d(?:[\d.,'’\s]*\d)?(?:[eE]-?\d+)?)"
    r"\s?(?P<after>(?!\W*\d).*)"  # more digits at once would make it a range, a time or a date
)
_LONGEST_QUANTITY = 60
BARE = ""
"""The unit of a number that has none."""


def is_missing(cell: str) -> bool:
    """Among numbers or dates: only punctuation, or what R, NumPy, databases and spreadsheets write for empty."""
    return cell.lower() in MISSING_WORDS or not any(map(str.isalnum, cell))


def is_word(cell: str) -> bool:
    return not any(map(str.isdigit, cell)) and cell.lower().lstrip("+-−") not in ("inf", "infinity")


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


def likely_number(cell: str) -> float | None:
    """By the mark that the cell proves, or else with a decimal point."""
    return number(cell, decimal_mark(cell) or ".")


def is_number(cell: str) -> bool:
    return is_plain(cell) or number(cell, ".") is not None or number(cell, ",") is not None


def split_unit(cell: str) -> tuple[str, str | None]:
    """The number's text, and its unit, such as `{}kg` or `${}`. The unit is None if the cell holds no number."""
    if is_number(cell):
        return cell, "{}%" if cell.endswith("%") else BARE
    match = _QUANTITY.fullmatch(cell) if len(cell) <= _LONGEST_QUANTITY else None
    if match and is_number(digits := match["sign"] + match["digits"]):
        # 5KG is 5kg and 2 years are in the unit of 1 year, but M is not m, nor ms m.
        unit = "".join(each if each == "M" else each.lower() for each in f"{match['before']}{{}}{match['after']}")
        return digits, unit.removesuffix("s") if len(match["after"]) > 3 else unit
    return cell, None


def decimal_mark(cell: str) -> str | None:
    """The mark that this cell proves: 0,5 and 1,234.5 each prove one, but 1,234 and 12 prove none."""
    if "." not in cell and "," not in cell and cell.isascii():
        return None
    point, comma = number(cell, ".") is not None, number(cell, ",") is not None
    return None if point == comma else "." if point else ","

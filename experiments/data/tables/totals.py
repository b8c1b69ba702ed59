"""A spreadsheet's rows of totals, which would pass for examples."""

from collections.abc import Collection
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ....support.errors import AmbiguityError, DataWarning, warn
from ....support.messages import listing
from .cells import ColumnCells
from .table import Table

_LABELS = {"total", "totals", "grand total", "sum", "average", "mean"}
_FOOTER_ROWS, _LABEL_COLUMNS = 3, 3
_TIMES_THE_REST = 3
_ROUNDING = 0.005  # the cells may have been rounded since they were added up
_SHARE_OF_COLUMNS = 0.25  # the others may hold a year, a number or an average


def without_totals(table: Table, missing: Collection[str] = (), totals: str | None = None, flags: bool = True) -> Table:
    """`totals` is that flag. Without it, a row goes only if its label and its numbers both say that it is one."""
    if totals == "keep":
        return table
    sums, labelled = _sums(table, ()) | (_sums(table, missing) if missing else set()), _labelled(table)
    for row in sorted(sums ^ labelled) if totals is None else ():
        problem = "may be the sum of the other rows" if row in sums else "is labelled as a row of totals"
        cure = "give --totals drop or --totals keep" if flags else "delete the row"
        raise AmbiguityError(f"{table.where}, line {table.lines[row]} {problem}: {cure}", [("totals", "drop")])
    if subtotals := sorted(_subtotals(table, missing) - sums - labelled):
        lines = listing(table.lines[row] for row in subtotals)
        cure = "delete them, or give --totals keep" if flags else "delete them"
        warn(DataWarning, f"{table.where}: the subtotals on line {lines} are read as examples: {cure}")
    if not (rows := sorted(sums | labelled)):
        return table
    warn(DataWarning, f"{table.where}: left out the totals on line {listing(table.lines[row] for row in rows)}")
    columns = {name: ColumnCells(np.delete(cells.texts[cells.rows], rows)) for name, cells in table.columns.items()}
    return Table(table.where, columns, np.delete(table.lines, rows).tolist(), table.delimiter)


def _sums(table: Table, missing: Collection[str]) -> set[int]:
    """A sum towers over the other rows, or else is last and exact in every column."""
    numbers, sums, exact = np.zeros(len(table)), np.zeros(len(table)), []
    for name in table.names if len(table) > _FOOTER_ROWS + 1 else ():
        values = _numbers(table, name, missing)
        numbers += np.isfinite(values)
        sizes = np.abs(values := np.where(np.isfinite(values), values, 0))
        if not sizes[row := int(sizes.argmax())]:
            continue
        values, sizes = values / sizes[row], sizes / sizes[row]
        error = np.abs(2 * values[row] - [values.sum(), values[: row + 1].sum()]).min()  # an average may follow the sum
        sums[row] += error <= _ROUNDING and _TIMES_THE_REST * np.partition(sizes, -2)[-2] <= 1
        exact += [abs(2 * values[-1] - values.sum()) < 1e-9] * bool(sizes[-1])
    found = set(map(int, np.flatnonzero(sums >= np.maximum(1, _SHARE_OF_COLUMNS * numbers))))
    return found | ({len(table) - 1} if len(exact) > 1 and all(exact) else set())


def _subtotals(table: Table, missing: Collection[str]) -> set[int]:
    """Rows such as "Subtotal" or "East Total", which in some column hold the sum of the rows since the last such."""
    is_labelled = np.zeros(len(table), bool)
    for name in table.names[:_LABEL_COLUMNS]:
        cells = table[name]
        is_labelled |= np.array(["total" in text.lower() for text in cells.texts], bool)[cells.rows]
    groups = [(last + 1, row) for last, row in pairwise([-1, *np.flatnonzero(is_labelled).tolist()]) if row - last > 2]
    found: set[int] = set()
    for name in table.names if groups else ():
        values = _numbers(table, name, missing)
        values = np.where(np.isfinite(values), values, 0)
        for first, row in groups:
            parts, total = values[first:row], values[row]
            if np.count_nonzero(parts) > 1 and abs(parts.sum() - total) < _ROUNDING * abs(total):
                found.add(row)
    # Among many rows of a category such as "total knee", a few are sums by chance.
    return found if 2 * len(found) > len(groups) else set()


def _numbers(table: Table, name: str, missing: Collection[str]) -> NDArray[np.float64]:
    cells = table[name]
    return np.asarray(np.where(cells.known(missing), cells.values(table.decimal(name, missing)), np.nan)[cells.rows])


def _labelled(table: Table) -> set[int]:
    """The last rows, if they begin with such a word and no other row has it there."""
    found = set()
    for row in range(len(table))[1:][-_FOOTER_ROWS:]:
        for cells in [cells for cells in table.columns.values() if cells.texts[cells.rows[row]]][:1]:
            if cells.texts[at := cells.rows[row]].lower().rstrip(":") in _LABELS and (cells.rows == at).sum() == 1:
                found.add(row)
    return found

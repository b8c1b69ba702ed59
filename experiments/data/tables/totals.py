"""A spreadsheet's row of sums, which would pass for an example."""

import math
from collections import Counter
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from ....support.errors import DataWarning, InputError, warn
from .cells import BARE, number, split_unit
from .table import Table

# By their values, these could be the middle of a design.
_SUMMARIES = {"total", "totals", "grand total", "sum", "average", "mean"}
_FOOTER_ROWS = 3
_TIMES_THE_REST = 3
_CHANCE, _SELDOM = 1e-3, 0.2
_SHARE_OF_COLUMNS = 0.25  # the others may hold a year, a number or an average


def without_totals(table: Table, missing: Collection[str] = ()) -> Table:
    """The sum may or may not have counted the cells that are `missing`."""
    for marks in dict.fromkeys([(), tuple(missing)]):
        while (row := _row_of_sums(table, marks)) is not None:
            warn(DataWarning, f"{table.where}: left out line {table.lines[row]}, which is the sum of the other rows")
            table = table.without(row)
    *others, first = next((cells for cells in map(table.texts, table.names) if cells[-1]), [""])
    if first.lower().rstrip(":") in _SUMMARIES and first not in others:
        raise InputError(f"{table.where}, line {table.lines[-1]}: {first!r} starts a row of totals: delete the row")
    return table


def _row_of_sums(table: Table, missing: Collection[str]) -> int | None:
    """One whose numbers fit the others' sums too well for chance, whose probability is estimated for each row."""
    filled, sums, chance = np.zeros(len(table)), np.zeros(len(table)), np.full(len(table), float(len(table)))
    for name in table.names if len(table) > _FOOTER_ROWS + 1 else ():
        if (values := _numbers(table, name, missing)) is None:
            continue
        filled += ~np.isnan(values)
        values = np.nan_to_num(values)
        with np.errstate(all="ignore"):
            sizes, step, error = np.abs(values), _step(values), np.abs(2 * values - values.sum())
            if len(table) > 3 * _FOOTER_ROWS:  # an average, say, may follow the sum
                error[-_FOOTER_ROWS:] = np.minimum(error, np.abs(2 * values - values.cumsum()))[-_FOOTER_ROWS:]
            # The cells may have been rounded since they were added up.
            slack = 0.6 * step * np.sqrt(len(table))
            is_sum = (error <= slack) & (sizes > slack)
            is_exact, towers = is_sum & (error < step / 2), sizes >= _TIMES_THE_REST * np.partition(sizes, -2)[-2]
            sums += is_exact | (is_sum & towers)
            # Even in a centred column, 2 · value - total is spread over about five sds.
            chance[is_exact & ~towers] *= min(1, step / (5 * values.std()))
            # Only one row can tower, and even in a heavy tail it is seldom about as large as all the others.
            chance[is_sum & towers] *= (_SELDOM * np.maximum(2 * error, step) / sizes / len(table))[is_sum & towers]
    return next(map(int, np.flatnonzero((chance < _CHANCE) & (sums >= _SHARE_OF_COLUMNS * filled))), None)


def _step(values: NDArray[np.float64]) -> float:
    """The last decimal place that these numbers are written to."""
    size = float(np.abs(values).max()) or 1.0
    finest, first = 1e-12 * size, min(0, math.floor(math.log10(size)))
    steps = (10.0 ** (first - places) for places in range(9))
    return max(finest, next((step for step in steps if np.allclose(values / step, np.rint(values / step), 0, 1e-4)), 0))


def _numbers(table: Table, name: str, missing: Collection[str]) -> NDArray[np.float64] | None:
    """As far as they can be read before the schema is known, since a sum's label may stand among them."""
    if table.plain(name) is not None:
        return table.numbers(name, missing=missing)
    parts = {cell: split_unit(cell) for cell in table.filled(name, missing)}
    for unit, _ in Counter(unit for _, unit in parts.values() if unit is not None).most_common(1):
        mark = table.decimal(name, missing, unit) or "."
        values = {cell: number(text, mark) for cell, (text, own) in parts.items() if own in (BARE, unit)}
        return table.mapped(name, {cell: value for cell, value in values.items() if value is not None})
    return None

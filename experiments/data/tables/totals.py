"""A spreadsheet's row of sums, which would pass for an example."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from ....support.errors import DataWarning, InputError, warn
from .cells import number, split_unit
from .table import Table

# By their values, these could be the middle of a design.
_SUMMARIES = {"total", "totals", "grand total", "sum", "average", "mean"}
_FEWEST_TERMS = 4
_ROUNDING = 2e-3


def without_totals(table: Table) -> Table:
    """A row goes if most of its numbers are the sums of the others, and one of them is too large to be chance."""
    votes, stands_out = np.zeros(len(table)), np.zeros(len(table), bool)
    for name in table.names:
        if (values := _numbers(table, name)) is not None:
            with np.errstate(all="ignore"):
                is_sum = np.abs(2 * values - np.nansum(values)) <= _ROUNDING * np.abs(values)
            votes += np.where(is_sum, 1, -1) * ~np.isnan(values)
            sizes = np.nan_to_num(np.abs(values))
            if np.count_nonzero(sizes) > _FEWEST_TERMS:
                stands_out |= is_sum & (sizes > np.partition(sizes, -2)[-2])
    if rows := np.flatnonzero(stands_out & (votes > 0)).tolist():
        warn(DataWarning, f"{table.where}: left out line {table.lines[rows[0]]}, which is the sum of the other rows")
        table = table.without(rows[:1])
    *others, first = next((cells for cells in map(table.texts, table.names) if cells[-1]), [""])
    if first.lower().rstrip(":") in _SUMMARIES and first not in others:
        raise InputError(f"{table.where}, line {table.lines[-1]}: {first!r} starts a row of totals: delete the row")
    return table


def _numbers(table: Table, name: str) -> NDArray[np.float64] | None:
    """As far as they can be read before the schema is known, since a sum's label may stand among them."""
    if (plain := table.plain(name)) is not None:
        return plain
    parts = {cell: split_unit(cell) for cell in table.filled(name)}
    for unit, _ in Counter(unit for _, unit in parts.values() if unit is not None).most_common(1):
        mark = table.decimal(name, (), unit) or "."
        values = {cell: number(text, mark) for cell, (text, own) in parts.items() if own in ("", unit)}
        return table.mapped(name, {cell: value for cell, value in values.items() if value is not None})
    return None

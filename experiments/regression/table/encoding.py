"""How a table's columns become a network's inputs, on a scale that suits the prior."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ....support.errors import DataWarning, InputError, warn
from ...data import Table
from ...data.limits import MAX_CATEGORIES
from ...data.messages import listing
from ...data.tables.cells import is_missing
from ...data.tables.examples import _text_key, holds_ids
from .dates import days, holds_dates

Values = NDArray[np.float64]
Rows = NDArray[np.int64]

MAX_INPUTS = 300

# In standard deviations. A wild value in a new row then gives a wild interval, and not an overflow.
_FARTHEST = 1e6


@dataclass(frozen=True)
class NumberColumn:
    """Standardised. An empty cell counts as the mean, and if `flags_gaps` it also turns on a second input."""

    name: str
    mean: float
    sd: float
    flags_gaps: bool = False

    @classmethod
    def of(cls, name: str, values: Values) -> Self:
        known = values[~np.isnan(values)]
        size = np.abs(known).max() or 1.0  # so that the squares neither overflow nor vanish
        mean, sd = (float(size * statistic(known / size)) for statistic in (np.mean, np.std))
        return cls(name, mean, sd if known.min() < known.max() else float(size), len(known) < len(values))

    @property
    def width(self) -> int:
        return 1 + self.flags_gaps

    def standardised(self, values: Values) -> Values:
        with np.errstate(over="ignore"):
            return np.clip((values - self.mean) / self.sd, -_FARTHEST, _FARTHEST)

    def restored(self, standardised: Values) -> Values:
        return self.mean + self.sd * standardised

    def values(self, table: Table) -> Values:
        return table.numbers(self.name)

    def inputs(self, table: Table) -> Values:
        values = self.values(table)
        if not self.flags_gaps and (gaps := np.flatnonzero(np.isnan(values))).size:
            warn(
                DataWarning,
                f"{table.place(self.name, gaps[0])} is empty, as no fitted row is, so such cells count as the mean "
                "and their rows' intervals are too narrow",
            )
        return self.inputs_at(values)

    def inputs_at(self, values: Values) -> Values:
        return np.column_stack([np.nan_to_num(self.standardised(values)), np.isnan(values)][: self.width])


@dataclass(frozen=True)
class DateColumn(NumberColumn):
    unit: str = "days since 1970"

    def values(self, table: Table) -> Values:
        return days(table, self.name)


@dataclass(frozen=True)
class CategoryColumn:
    """An input for each category, of which an empty cell is one. A category that the fit never saw turns on none."""

    name: str
    categories: list[str]

    @property
    def width(self) -> int:
        return len(self.categories)

    def inputs(self, table: Table) -> Values:
        keys = _keys(table, self.name)
        if unseen := sorted(set(keys) - set(self.categories)):
            message = f"{table.where}, column {self.name}: no fitted row has {listing(map(repr, unseen), 3)}"
            warn(DataWarning, f"{message}, so those rows' intervals leave out the category's effect")
        return np.array([[key == category for category in self.categories] for key in keys], np.float64)


Feature = NumberColumn | CategoryColumn


def encode(features: Iterable[Feature], table: Table) -> NDArray[np.float32]:
    """`[rows, inputs]`."""
    return np.hstack([feature.inputs(table) for feature in features]).astype(np.float32)


def choose_features(table: Table, names: list[str], fitted: Rows) -> tuple[list[Feature], dict[str, str]]:
    """The usable columns, and why each other one is not. Only the `fitted` rows set the scales and the categories."""
    found = {}
    for name in names:
        try:
            found[name] = _feature_or_objection(table, name, fitted)
        except InputError as error:
            raise InputError(f"{error}; or leave the column out with --ignore") from None
    features = [feature for feature in found.values() if not isinstance(feature, str)]
    left_out = {name: reason for name, reason in found.items() if isinstance(reason, str)}
    if not features:
        reasons = "".join(f"{name} {reason}; " for name, reason in list(left_out.items())[:3])
        raise InputError(f"{table.where} has no features: {reasons}add a column of numbers or categories")
    if (width := sum(feature.width for feature in features)) > MAX_INPUTS:
        raise InputError(
            f"{table.where} gives {width:,} inputs, one for each number and category, and the limit is {MAX_INPUTS}: "
            "leave columns out with --ignore"
        )
    for name, reason in left_out.items():
        warn(DataWarning, f"{table.where}: left out column {name}, which {reason}")
    return features, left_out


def _feature_or_objection(table: Table, name: str, fitted: Rows) -> Feature | str:
    keys = _keys(table, name)
    categories = sorted({keys[row] for row in fitted})
    if categories == [""]:
        return "is empty"
    is_id, is_date = holds_ids(table, name), holds_dates(table, name)
    if is_id and not is_date and len(categories) == len(fitted):
        return "names the rows"
    # An ID that repeats names a group, and its size means nothing.
    if is_date or (not is_id and table.is_numeric(name)):
        kind, values = (DateColumn, days(table, name)) if is_date else (NumberColumn, table.numbers(name))
        return kind.of(name, values[fitted]) if len(np.unique(values[fitted])) > 1 else "is constant"
    if len(categories) == 1:
        return "is constant"
    if len(categories) > min(MAX_CATEGORIES, max(len(fitted) // 2, 5)):
        return f"has too many different texts ({len(categories):,}) to be a category"
    return CategoryColumn(name, categories)


def _keys(table: Table, name: str) -> list[str]:
    texts = table.texts(name)
    keys = {text: "" if is_missing(text) else _text_key(text) for text in set(texts)}
    return [keys[text] for text in texts]

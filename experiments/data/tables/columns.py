"""A schema's columns: how each one's cells are read, and how they become a network's inputs.

A stored run is recognised by its columns' `repr`, so the fields that only say how cells are spelled stay out of it.
"""

import math
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from ....support.errors import DataWarning, InputError, warn
from ....support.messages import listing
from .. import limits
from ..spreads import is_constant
from .cells import MISSING_WORDS, PERCENT, Values
from .dates import read_days
from .table import Table

# In standard deviations. A wild value in a new row then gives a wild interval, and not an overflow.
_FARTHEST = 1e6
_ABSURD = 10


def _spelling(default: Any) -> Any:
    return field(default=default, repr=False, kw_only=True)


@dataclass(frozen=True)
class NumberColumn:
    """A missing cell counts as the mean, and if `flags_gaps` it also turns on a second input."""

    name: str
    mean: float = math.nan
    sd: float = math.nan
    flags_gaps: bool = False
    missing: Sequence[str] = _spelling(())
    decimal: str | None = _spelling(None)
    affix: str = _spelling("")
    """A unit or currency, with {} for the number."""

    def fitted(self, values: Values) -> Self:
        known = values[~np.isnan(values)]
        size = np.abs(known).max() or 1.0  # so that the squares neither overflow nor vanish
        mean, sd = (float(size * statistic(known / size)) for statistic in (np.mean, np.std))
        return replace(
            self, mean=mean, sd=float(size) if is_constant(known) else sd, flags_gaps=len(known) < len(values)
        )

    @property
    def input_names(self) -> list[str]:
        return [self.name, *[f"{self.name} is missing"] * self.flags_gaps]

    def standardised(self, values: Values) -> Values:
        with np.errstate(over="ignore"):
            return np.clip((values - self.mean) / self.sd, -_FARTHEST, _FARTHEST)

    def restored(self, standardised: Values) -> Values:
        return self.mean + self.sd * standardised

    def values(self, table: Table) -> Values:
        """NaN where missing."""
        values, cells = table.numbers(self.name, self.missing, self.affix, self.decimal), table[self.name]
        # A new table may spell its numbers in another way than the fitted one did.
        others = [cells.values(mark)[cells.rows] for mark in ".,"]
        for other in others + [values / 100] * (self.affix == PERCENT and PERCENT not in cells.units):
            is_absurd = np.abs(self.standardised(values)) > _ABSURD
            for row in np.flatnonzero(is_absurd & (np.abs(self.standardised(other)) < _ABSURD / 2)):
                problem = f"could be {values[row]:g} or {other[row]:g}: write it as the fitted table would"
                raise InputError(f"{table.place(self.name, row)} {problem}")
        return values

    def inputs(self, table: Table, scaled: bool) -> Values:
        values = self.values(table)
        if not self.flags_gaps and (gaps := np.flatnonzero(np.isnan(values))).size:
            place = table.place(self.name, gaps[0])
            if math.isnan(self.mean):
                raise InputError(f"{place} has no value: fill it in, or delete the row")
            warn(DataWarning, f"{place} is empty, as no fitted row is: it counts as the mean, with too little doubt")
        return self.inputs_at(values, scaled)

    def inputs_at(self, values: Values, scaled: bool = True) -> Values:
        filled = np.where(gaps := np.isnan(values), self.mean, values)
        return np.column_stack([self.standardised(filled) if scaled else filled, *[gaps] * self.flags_gaps])


@dataclass(frozen=True)
class DateColumn(NumberColumn):
    unit: str = "days since 1970"
    first: str | None = _spelling(None)
    """Which of the day, the month and the year is written first."""
    first_year: int | None = _spelling(None)
    """Years of two digits are the hundred from this one on."""

    def values(self, table: Table) -> Values:
        return read_days(table, self.name, self.missing, self.first, self.first_year)[0]


@dataclass(frozen=True)
class CategoryColumn:
    """An input for each category. Missing cells are the category "", and one that was never fitted turns on none."""

    name: str
    categories: list[str]
    missing: Sequence[str] = _spelling(())
    refuses_new: bool = _spelling(False)

    @property
    def input_names(self) -> list[str]:
        return [f"{self.name}={category}" for category in self.categories]

    def keys(self, table: Table) -> list[str]:
        """Categories are stored by their `text_key`, unless letter case was to tell them apart."""
        cells, is_exact = (
            table[self.name],
            any(each not in (text_key(each), each.casefold()) for each in self.categories),
        )
        keys = np.array(cells.texts if is_exact else list(map(text_key, cells.texts)), object)
        return list(np.where(cells.filled(self.missing), keys, "")[cells.rows])

    def inputs(self, table: Table, scaled: bool) -> Values:
        keys, places = self.keys(table), {category: place for place, category in enumerate(self.categories)}
        keys = [key if key in places else _as_number(key, places) for key in keys]
        if unseen := [key for key in dict.fromkeys(keys) if key not in places]:
            if self.refuses_new:
                at = table[self.name].rows[keys.index(unseen[0])]
                raise table.fault(self.name, at, f"is new: use one of {listing(places)}")
            message = f"{table.where}, column {self.name}: no fitted row has {listing(map(repr, unseen), 3)}"
            warn(DataWarning, f"{message}, so those rows' predictions leave out the category's effect")
        return np.eye(len(places) + 1, len(places))[[places.get(key, -1) for key in keys]]


Column = NumberColumn | CategoryColumn

# It stored no spellings: NA was always missing, and 68 was 2068.
_OF_FORMAT_1: dict[type, dict[str, Any]] = {
    CategoryColumn: {"missing": MISSING_WORDS},
    DateColumn: {"first_year": 1969},
}


def _as_number(key: str, known: Collection[str]) -> str:
    """pandas writes 1 as 1.0 in a column that has a gap."""
    return next((each for each in (key.removesuffix(".0"), f"{key}.0") if each in known), key)


def text_key(text: str) -> str:
    """The same for "Clay" and "clay.", but not for short codes: a and A, or the genotypes Aa and AA, are two things."""
    loose = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")
    return loose if len(loose) > 2 or loose == "no" else text


def encode(columns: Sequence[Column], table: Table, *, scaled: bool) -> Values:
    """`[rows, inputs]`. If `scaled`, numbers are standardised."""
    limits.check_bytes(8 * len(table) * len(input_names(columns)), f"the features of {table.where}")
    numbers = [each for each in columns if isinstance(each, NumberColumn) and each.decimal]
    # A file that proves another decimal mark comes from another country, so its own cells must settle any doubt.
    if any(table.decimal(each.name, each.missing, each.decimal) != each.decimal for each in numbers):
        columns = [replace(each, decimal=None) if isinstance(each, NumberColumn) else each for each in columns]
    return np.hstack([column.inputs(table, scaled) for column in columns])


def input_names(columns: Sequence[Column]) -> list[str]:
    return [name for column in columns for name in column.input_names]


def stored_column(stored: dict[str, Any]) -> Column:
    """From `asdict`."""
    kind: Any = CategoryColumn if "categories" in stored else DateColumn if "unit" in stored else NumberColumn
    column: Column = kind(**_OF_FORMAT_1.get(kind, {}) | stored)
    return column


def columns_named(features: Sequence[str], table: Table) -> list[Column]:
    """For a model that stored only its inputs' names, such as `size` and `colour=red`."""
    columns: dict[str, Column] = {}
    for feature in features:
        splits = [(feature[:at], feature[at + 1 :]) for at, character in enumerate(feature) if character == "="]
        if feature in table or not splits:
            columns[feature] = NumberColumn(feature)
        else:
            name, value = next((split for split in splits if split[0] in table), splits[0])
            known = getattr(columns.get(name), "categories", [])
            columns[name] = CategoryColumn(name, [*known, text_key(value)], refuses_new=True)
    return list(columns.values())

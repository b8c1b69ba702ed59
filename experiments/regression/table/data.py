"""A user's table, checked, split and encoded."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ....support.errors import DataWarning, InputError, warn
from ....support.messages import listing
from ...data import Table
from ...data.spreads import is_constant
from ...data.tables.cells import Values
from ...data.tables.columns import Column, NumberColumn, encode, input_names
from ...data.tables.reading import open_table
from ...data.tables.schema import Schema
from ...data.tables.table import column_flag
from ...data.tables.totals import without_totals
from ..settings import MCLMC, TableSettings

Rows = NDArray[np.int64]

MAX_ROWS, MAX_ROWS_WITHOUT_MINIBATCHES, MIN_FITTED_ROWS, MAX_INPUTS = 500_000, 20_000, 4, 300

# Sums and differences of such targets, and the intervals about them, stay finite.
_LARGEST_TARGET = 1e150
_LEAST_TIED_ROWS, _LEAST_TIED_SHARE = 20, 0.75


@dataclass(frozen=True)
class TableData:
    """`targets` are in the user's units. A row whose target is NaN is in neither `train` nor `test`."""

    table: Table
    target: NumberColumn
    features: list[Column]
    schema: Schema
    inputs: NDArray[np.float32]
    targets: Values
    train: Rows
    test: Rows

    @classmethod
    def read(cls, path: Path, settings: TableSettings) -> Self:
        table = without_totals(open_table(path, progress=True), settings.missing, settings.totals)
        size, (method,) = f"{table.where} has {len(table):,} rows", settings.methods
        if len(table) > MAX_ROWS:
            raise InputError(f"{size}, and the limit is {MAX_ROWS:,}: keep a random sample of them")
        if len(table) > MAX_ROWS_WITHOUT_MINIBATCHES and method != MCLMC:
            raise InputError(
                f"{size}, and {method}'s limit is {MAX_ROWS_WITHOUT_MINIBATCHES:,}, since every step reads them all: "
                f"give --methods {MCLMC}, which takes minibatches"
            )
        if settings.target is None:
            raise InputError(f"say which column to predict: give --target one of {listing(table.names, 30)}")
        name = table.find(settings.target)
        ignored = [f"{each}=ignore" for each in settings.ignore]
        schema = Schema(table, [*settings.column, *ignored], settings.missing)
        target = schema.column(name)
        if type(target) is not NumberColumn:
            raise InputError(
                f"{table.where}: {name} holds text or dates: give --target a column of numbers, or "
                f"{column_flag(name, 'number')}, or use `ensembayes classify`"
            )
        targets = schema.note(target, " (target)")
        for row in np.flatnonzero(np.abs(targets) > _LARGEST_TARGET):
            raise InputError(f"{table.place(name, row)} is beyond {_LARGEST_TARGET:g}: give --missing, or larger units")
        train, test = _split(table, np.flatnonzero(~np.isnan(targets)), name, settings)
        if is_constant(targets[train]):
            raise InputError(
                f"{table.where}: {name} is {targets[train[0]]:g} in every fitted row: give another --target"
            )
        features = schema.features(name, train)
        if (width := len(input_names(features))) > MAX_INPUTS:
            raise InputError(
                f"{table.where} gives {width:,} inputs, one for each number and category, and the limit is "
                f"{MAX_INPUTS}: leave columns out with --ignore"
            )
        inputs = encode(features, table, scaled=True).astype(np.float32)
        return cls(table, target.fitted(targets[train]), features, schema, inputs, targets, train, test)

    def warn_of_ties(self) -> None:
        """A network can meet a few repeated values exactly, and then learns next to no noise."""
        tied = int(np.sort(np.unique(self.targets[self.train], return_counts=True)[1])[-2:].sum())
        if tied >= max(_LEAST_TIED_ROWS, _LEAST_TIED_SHARE * len(self.train)):
            warn(
                DataWarning,
                f"{self.target.name} has one of two values in {tied / len(self.train):.0%} of the fitted rows, which "
                "Gaussian noise does not describe, so the noise sd and NLL mean little: for classes, use "
                "`ensembayes classify`",
            )

    @property
    def fingerprint(self) -> str:
        """Of all that the results depend on, so that a file may move but not change."""
        digest = hashlib.sha256(repr((self.target.name, self.features)).encode())
        digest.update(self.inputs.tobytes() + self.targets.tobytes())
        return digest.hexdigest()[:16]


def _split(table: Table, known: Rows, name: str, settings: TableSettings) -> tuple[Rows, Rows]:
    held_out = max(1, round(settings.test_fraction * len(known))) if settings.test_fraction else 0
    if len(known) - held_out < MIN_FITTED_ROWS:
        raise InputError(
            f"{table.where} has {len(known)} rows with a value of {name}, and the fit needs {MIN_FITTED_ROWS} beside "
            "those held out: add rows, or lower --test-fraction"
        )
    order = np.random.default_rng(settings.first_seed).permutation(known)
    return np.sort(order[held_out:]), np.sort(order[:held_out])

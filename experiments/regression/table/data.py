"""A user's table, checked, split and encoded."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ....support.errors import InputError
from ...data import Table, read_table
from ...data.messages import listing
from ..settings import TableSettings
from .encoding import Feature, NumberColumn, Rows, Values, choose_features, encode

MAX_ROWS, MIN_FITTED_ROWS = 20_000, 4

# Sums and differences of such targets, and the intervals about them, stay finite.
_LARGEST_TARGET = 1e150


@dataclass(frozen=True)
class TableData:
    """`targets` are in the user's units. A row whose target is NaN is in neither `train` nor `test`."""

    table: Table
    target: NumberColumn
    features: list[Feature]
    left_out: dict[str, str]
    inputs: NDArray[np.float32]
    targets: Values
    train: Rows
    test: Rows

    @classmethod
    def read(cls, path: Path, settings: TableSettings) -> Self:
        table = read_table(path)
        if len(table) > MAX_ROWS:
            raise InputError(
                f"{table.where} has {len(table):,} rows, and the limit is {MAX_ROWS:,}, since every step reads them "
                "all: keep a random sample of them"
            )
        if settings.target is None:
            raise InputError(f"say which column to predict: give --target one of {listing(table.names, 30)}")
        name = table.find(settings.target)
        targets = _targets(table, name)
        train, test = _split(table, np.flatnonzero(~np.isnan(targets)), name, settings)
        if np.ptp(targets[train]) == 0:
            raise InputError(
                f"{table.where}: {name} is {targets[train[0]]:g} in every fitted row: give another --target"
            )
        unwanted = {name, *map(table.find, settings.ignore)}
        features, left_out = choose_features(table, [each for each in table.names if each not in unwanted], train)
        target = NumberColumn.of(name, targets[train])
        return cls(table, target, features, left_out, encode(features, table), targets, train, test)

    @property
    def fingerprint(self) -> str:
        """Of all that the results depend on, so that a file may move but not change."""
        digest = hashlib.sha256(repr((self.target.name, self.features)).encode())
        digest.update(self.inputs.tobytes() + self.targets.tobytes())
        return digest.hexdigest()[:16]


def _targets(table: Table, name: str) -> Values:
    if not table.is_numeric(name):
        raise InputError(
            f"{table.where}: {name} holds text: give --target a column of numbers, or use `ensembayes classify`"
        )
    targets = table.numbers(name)
    if (huge := np.flatnonzero(np.abs(targets) > _LARGEST_TARGET)).size:
        raise InputError(f"{table.place(name, huge[0])} is beyond {_LARGEST_TARGET:g}: correct it, or use larger units")
    return targets


def _split(table: Table, known: Rows, name: str, settings: TableSettings) -> tuple[Rows, Rows]:
    held_out = max(1, round(settings.test_fraction * len(known))) if settings.test_fraction else 0
    if len(known) - held_out < MIN_FITTED_ROWS:
        raise InputError(
            f"{table.where} has {len(known)} rows with a value of {name}, and the fit needs {MIN_FITTED_ROWS} beside "
            "those held out: add rows, or lower --test-fraction"
        )
    order = np.random.default_rng(settings.first_seed).permutation(known)
    return np.sort(order[held_out:]), np.sort(order[:held_out])

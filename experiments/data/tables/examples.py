"""A table's rows as examples: a column of labels, and features from the rest."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import PurePath

import numpy as np

from ....support.errors import DataWarning, InputError, warn
from ....support.messages import listing
from ..dataset import Found, Part
from ..files import natural_order
from .cells import Values, is_number
from .columns import CategoryColumn, Column, encode, input_names
from .schema import Schema
from .table import Table, column_flag, column_key

FittedColumns = Callable[[Table], Sequence[Column]]
"""The columns by which a trained model reads a new table."""

_LABEL_COLUMNS = ("label", "labels", "class", "target", "species", "category", "y")
_CODE = re.compile(r"0\d+|\d{16,}")  # as numbers, some of these would be one


def table_examples(
    tables: dict[str, Table],
    label: str | None,
    types: Sequence[str],
    missing: Sequence[str],
    fitted: FittedColumns | None,
) -> Found:
    train = tables["train"]
    label = _label_column(train) if label is None else train.find(str(label))
    for part, table in list(tables.items()):
        if part != "train" and (label not in table or not table.filled(label, missing)):
            warn(DataWarning, f"left out {table.where}, which has no labels in a column {label}")
            del tables[part]
    others = [table for part, table in tables.items() if part != "train"]
    # New data may lack a column that training was told to ignore.
    schema = Schema(train, [each for each in types if not fitted or each.rpartition("=")[0] in train], missing)
    labels = _labels(label, tables, schema)
    schema.note(CategoryColumn(label, sorted(set(labels["train"]), key=natural_order)), " (label)")
    if fitted:
        columns = list(fitted(train))
    else:
        found = schema.features(label, np.arange(len(train)), others=others, keep_constants=True)
        columns = [
            replace(each, categories=sorted(each.categories, key=natural_order))
            if isinstance(each, CategoryColumn)
            else each
            for each in found
        ]
    parts = {}
    for part, table in tables.items():
        texts, labels_from = np.array(labels[part], np.dtypes.StringDType()), f"column {label} of {table.where}"
        parts[part] = Part(feature_rows(table, columns), texts, table.where, labels_from, row_names(table))
    return Found(parts, feature_names=input_names(columns), columns=columns, schema=str(schema))


def feature_rows(table: Table, columns: Sequence[Column]) -> Values:
    rows = encode(columns, table, scaled=False)
    for row, place in np.argwhere(np.abs(rows) > np.finfo(np.float32).max)[:1]:
        name = input_names(columns)[place]
        raise InputError(f"{table.place(name, row)} is too large for float32: correct it, or give --missing with it")
    return rows


def row_names(table: Table) -> list[str]:
    """Such as `flowers.csv:12`, which leads back to the row after a split or a sort."""
    name = PurePath(table.where).name
    return [f"{name}:{line}" for line in table.lines]


def _label_column(table: Table) -> str:
    usual = [name for name in table.names if column_key(name) in _LABEL_COLUMNS]
    if len(usual) > 1:  # beside "label", a column y is a coordinate
        usual = [name for name in usual if column_key(name) != "y"]
    if len(usual) != 1:
        raise InputError(
            f"it is not plain which column of {table.where} holds the labels: give --label one of "
            f"{listing(usual or table.names, 30)}"
        )
    return usual[0]


def _labels(name: str, tables: dict[str, Table], schema: Schema) -> dict[str, list[str]]:
    """If all are numbers, 1 and 1.0 are one class. Codes keep their zeros, and classes may be both, as 9 and A are."""
    train, *others = tables.values()
    known = train[name].texts[train[name].known(schema.missing)]
    are_numbers = len(known) > 1 and all(map(is_number, known)) and schema.asked(name) != "category"
    usual = {} if are_numbers else schema.spellings(name, others)
    labels = {}
    for part, table in tables.items():
        texts = table.texts(name)
        if are_numbers:
            usual = _whole_numbers(table, name, table.numbers(name, schema.missing))
        for row in (row for row, text in enumerate(texts) if text not in usual):
            raise InputError(f"{table.place(name, row)} has no value: fill it in, or delete the row")
        labels[part] = [usual[text] for text in texts]
    return labels


def _whole_numbers(table: Table, name: str, values: Values) -> dict[str, str]:
    for row in np.flatnonzero(values % 1 > 0):
        raise InputError(
            f"{table.place(name, row)}: {values[row]:g} is not a class: give --label a column of whole numbers or "
            f"text, or {column_flag(name, 'category')}, or fit this one with `ensembayes regress`"
        )
    pairs = zip(table.texts(name), values, strict=True)
    return {text: text if _CODE.fullmatch(text) else str(int(value)) for text, value in pairs if not np.isnan(value)}

"""A table's rows as examples: a column of labels, and features from the rest."""

import re
import unicodedata
from collections import Counter
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....support.errors import DataWarning, InputError, warn
from ....support.progress import counted_progress
from .. import limits
from ..dataset import Found, Part
from ..files import File, natural_order
from ..messages import listing
from .cells import is_missing, is_number
from .table import Table, column_key, parse_table

_LABEL_COLUMNS = ("label", "labels", "class", "target", "species", "category", "y")
_ID_COLUMNS = ("id", "index", "unnamed: 0")
# As in PatientId and orderID, but not LIPID.
_ID_SUFFIX = re.compile(r"(Id|[^A-Z]ID)$")
_LONG_TABLE_CELLS = 5_000_000


def read_tables(files: dict[str, File], label: str | None, progress: bool) -> Found:
    tables = {part: parse_table(file, progress) for part, file in files.items()}
    train = tables["train"]
    label = _label_column(train) if label is None else train.find(label)
    for part, table in list(tables.items()):
        if label not in table or (part != "train" and not any(table.texts(label))):
            warn(DataWarning, f"left out {table.where}, which has no labels in a column {label}")
            del tables[part]

    features = [feature for name in train.names if name != label for feature in _features_of(name, tables)]
    if not features:
        raise InputError(f"{train.where} has no features beside {label}: add columns of numbers or categories")
    parts, labels = {}, _labels(label, tables)
    for part, table in tables.items():
        labels_from = f"column {label} of {table.where}"
        parts[part] = Part(
            feature_rows(table, features, progress), labels[part], table.where, labels_from, row_names(table)
        )
    return Found(parts, feature_names=features)


def feature_rows(table: Table, features: list[str], progress: bool) -> NDArray[np.float32]:
    """`[N, D]`. A feature such as `colour=red` is 1 where that column holds that text, however it is typed."""
    limits.check_bytes(4 * len(table) * len(features), f"the features of {table.where}")
    columns = np.empty((len(features), len(table)), np.float32)
    categories: dict[str, dict[str, int]] = {}
    with counted_progress("column", len(features), progress and columns.size > _LONG_TABLE_CELLS) as show:
        for index, feature in enumerate(features):
            name, value = _column_and_category(table, feature)
            if value is None:
                columns[index] = _finite_numbers(table, name)
            else:
                categories.setdefault(name, {})[_text_key(value)] = index
            show(index + 1, "converting")
    for name, indices in categories.items():
        columns[list(indices.values())] = 0
        texts = _filled_texts(table, name)
        for row, key in enumerate(map(_text_key, texts)):
            if key not in indices:
                raise InputError(f"{table.place(name, row)}: {texts[row][:40]!r} is new: use one of {listing(indices)}")
            columns[indices[key], row] = 1
    return columns.T


def row_names(table: Table) -> list[str]:
    """Such as `flowers.csv:12`, which leads back to the row after a split or a sort."""
    name = PurePath(table.where).name
    return [f"{name}:{line}" for line in table.lines]


def is_identifier(name: str) -> bool:
    return column_key(name) in _ID_COLUMNS


def holds_ids(table: Table, name: str) -> bool:
    """By its name, unless it has fractions, as a price index does."""
    if not (is_identifier(name) or column_key(name).endswith(" id") or _ID_SUFFIX.search(name)):
        return False
    if all(is_number(text) or is_missing(text) for text in table.texts(name)):
        return not (table.numbers(name) % 1 > 0).any()
    return True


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


def _features_of(name: str, tables: dict[str, Table]) -> list[str]:
    train = tables["train"]
    texts = train.texts(name)
    if is_identifier(name) or (holds_ids(train, name) and len(set(texts)) == len(texts)):
        reason = "numbers the rows"  # and gives the class away, in a table that is sorted by class
    elif not any(texts):
        reason = "is empty"
    elif train.is_numeric(name):
        return [name]
    else:
        keys = {_text_key(text) for table in tables.values() for text in set(table.texts(name))} - {""}
        if len(keys) == 1 and all(texts):
            reason = "has one text throughout"
        elif len(keys) > limits.MAX_CATEGORIES or 2 * len(set(map(_text_key, texts))) > max(len(texts), 10):
            reason = f"has too many different texts ({len(keys):,}) to be a category"
        else:
            _usual_spellings(name, tables)
            return [f"{name}={key}" for key in sorted(keys, key=natural_order)]
    warn(DataWarning, f"{train.where}: left out column {name}, which {reason}")
    return []


def _text_key(text: str) -> str:
    """The same for "Clay" and "clay.", but not for short codes: a and A, or the genotypes Aa and AA, are two things."""
    loose = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")
    return loose if len(loose) > 2 or loose == "no" else text


def _usual_spellings(name: str, tables: dict[str, Table]) -> dict[str, str]:
    """For each text in a column, its commonest spelling. It warns of the others, in case they were meant to differ."""
    counts = Counter(text for table in tables.values() for text in table.texts(name))
    commonest: dict[str, str] = {}
    usual = {text: commonest.setdefault(_text_key(text), text) for text, _ in counts.most_common()}
    if respelt := [f"{text!r} as {spelling!r}" for text, spelling in usual.items() if text != spelling]:
        warn(DataWarning, f"{tables['train'].where}, column {name}: read {listing(respelt, most=3)}")
    return usual


def _column_and_category(table: Table, feature: str) -> tuple[str, str | None]:
    if feature in table:
        return table.find(feature), None
    splits = [(feature[:at], feature[at + 1 :]) for at, character in enumerate(feature) if character == "="]
    name, value = next((split for split in splits if split[0] in table), splits[0] if splits else (feature, None))
    return table.find(name), value


def _finite_numbers(table: Table, name: str) -> NDArray[np.float64]:
    values = table.numbers(name)
    if (bad := np.flatnonzero(~(np.abs(values) <= np.finfo(np.float32).max))).size:
        problem = "has no value" if np.isnan(values[bad[0]]) else "is too large for float32"
        raise InputError(f"{table.place(name, bad[0])} {problem}: correct it, or delete the row or the column")
    return values


def _filled_texts(table: Table, name: str) -> list[str]:
    texts = table.texts(name)
    if "" in texts:
        raise InputError(f"{table.place(name, texts.index(''))} has no value: fill it in, or delete the row")
    return texts


def _labels(name: str, tables: dict[str, Table]) -> dict[str, NDArray[Any]]:
    """Numbers if all are numbers, so that 1 and 1.0 are one class. Classes may be both, as 0 to 9 and A to F are."""
    texts = {part: _filled_texts(table, name) for part, table in tables.items()}
    if all(is_number(text) or is_missing(text) for text in set(texts["train"])):
        return {part: _whole_numbers(table, name) for part, table in tables.items()}
    usual = _usual_spellings(name, tables)
    return {part: np.array([usual[text] for text in column], np.dtypes.StringDType()) for part, column in texts.items()}


def _whole_numbers(table: Table, name: str) -> NDArray[np.float64]:
    values = _finite_numbers(table, name)
    if (bad := np.flatnonzero(values != np.rint(values))).size:
        raise InputError(
            f"{table.place(name, bad[0])}: {values[bad[0]]:g} is not a class: give --label a column of whole numbers "
            "or text, or fit this one with `ensembayes regress`"
        )
    return values

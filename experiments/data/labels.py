"""Labels as people store them, turned into class indices."""

import re
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...support.errors import DataWarning, InputError, warn
from ...support.messages import dimensions, listing
from . import limits
from .files import natural_order

_INTEGER = re.compile(r"-?[0-9]{1,18}")


def as_labels(array: NDArray[Any], examples: int, where: str) -> list[str]:
    """One text for each example, from a vector, a row, a column or a one-hot matrix."""
    if array.ndim == 2 and array.dtype.kind in "biuf" and array.shape[1] > 1 and (len(array) > 1 or examples == 1):
        array = _from_one_hot(array.T if len(array) != examples == array.shape[1] else array, where)
    if array.size != max(array.shape, default=1) and array.size:
        raise InputError(f"{where} has shape {dimensions(array.shape)}: save one label for each example")
    array = array.ravel()
    if array.dtype.kind in "STU":
        texts = as_texts(array)
        if "" in texts:
            raise InputError(f"{where} has no label at index {texts.index('')}: fill it in, or remove that example")
        return texts
    if array.dtype.kind not in "biuf":
        raise InputError(f"{where} holds {array.dtype.name} values: save the labels as whole numbers or text")
    if array.dtype.kind == "f" and (bad := np.flatnonzero(~np.isfinite(array) | (array != np.rint(array)))).size:
        raise InputError(
            f"{where} has the label {array[bad[0]]} at index {bad[0]}: labels must be whole numbers or text"
        )
    return [str(int(value)) for value in array.tolist()]


def as_texts(array: NDArray[Any]) -> list[str]:
    values = array.ravel().tolist()
    return [
        (each.decode(errors="backslashreplace") if isinstance(each, bytes) else str(each)).strip() for each in values
    ]


def _from_one_hot(matrix: NDArray[Any], where: str) -> NDArray[Any]:
    hot = matrix == 1
    # Older MATLAB code marks the other classes with -1.
    proper = (hot.sum(axis=1) == 1) & (hot | (matrix == 0) | (matrix == -1)).all(axis=1)
    if not proper.all():
        raise InputError(
            f"{where} has shape {dimensions(matrix.shape)}, but row {proper.argmin()} is not one-hot: "
            "give each example exactly one class"
        )
    indices: NDArray[Any] = hot.argmax(axis=1)
    return indices


def find_classes(labels: list[str], where: str) -> list[str]:
    """The distinct training labels, in order."""
    distinct = set(labels)
    if len(distinct) == 1:
        raise InputError(f"{where} has only the class {listing(distinct)}: give examples of two classes or more")
    if len(distinct) > limits.MAX_CLASSES:
        raise InputError(
            f"{where} has {len(distinct):,} classes, and the limit is {limits.MAX_CLASSES:,}: give other labels"
        )
    return sorted(distinct, key=int) if _all_integers(distinct) else sorted(distinct, key=natural_order)


def class_indices(labels: list[str], classes: list[str], where: str) -> NDArray[np.int64]:
    indices = {name: index for index, name in enumerate(classes)}
    if unknown := sorted(set(labels) - set(indices), key=natural_order):
        raise InputError(
            f"{where} has classes with no training example ({listing(unknown)}): remove them, or label them as the "
            f"training data do ({listing(classes)})"
        )
    return np.array([indices[label] for label in labels], np.int64)


def name_classes(classes: list[str], names: list[str], where: str) -> list[str]:
    """The names that came with numbered classes, if it is plain which belongs to which."""
    if not names or not _all_integers(set(classes)):
        return classes
    numbers = [int(label) for label in classes]
    if len(names) == len(numbers):
        chosen = names
    elif numbers[0] == 0 and numbers[-1] < len(names):
        chosen = [names[number] for number in numbers]
    elif numbers[0] >= 1 and numbers[-1] == len(names):
        chosen = [names[number - 1] for number in numbers]
    else:
        warn(
            DataWarning,
            f"{where} has {len(numbers)} classes from {numbers[0]} to {numbers[-1]}, which the {len(names)} class "
            "names do not fit, so the classes keep their numbers",
        )
        return classes
    uses = Counter(chosen)
    return [name if uses[name] == 1 else f"{name} ({label})" for name, label in zip(chosen, classes, strict=True)]


def _all_integers(labels: set[str]) -> bool:
    """Each as Python would write it, so that no two stand for one number."""
    return all(_INTEGER.fullmatch(label) and str(int(label)) == label for label in labels)

"""Examples and labels among a file's arrays, told apart by their names."""

import re
from dataclasses import replace

import numpy as np

from ....support.errors import DataWarning, InputError, warn
from ....support.messages import listing
from ..dataset import Found, Part
from ..files import File
from ..labels import as_texts
from ..part_names import PART_WORDS
from .array_files import Arrays, PickledArrayError, list_arrays

INPUT_WORDS = "x|xs|data|images?|imgs?|features?|feats?|fea|inputs?|voxels?|samples|arr0"
_LABEL_WORDS = "y|ys|labels?|targets?|class|gnd|arr1"
_CLASS_NAMES = ("classnames", "labelnames", "targetnames", "classes", "categories")
_PART = "|".join(PART_WORDS)


def keys_by_part(arrays: Arrays, words: str, where: str) -> dict[str, str]:
    """The keys such as `x_train`, `testImages` or `X`. One that names no part is for training."""
    keys: dict[str, str] = {}
    for key in arrays:
        if match := re.fullmatch(rf"(?:({_PART})(?:set)?)?(?:{words})({_PART})?", _plain(key)):
            part = PART_WORDS[match[1] or match[2] or "train"]
            if keys.setdefault(part, key) != key:
                raise InputError(f"{where} has both {keys[part]} and {key}, and either could be meant: keep one")
    return keys


def read_named_arrays(file: File, label: str | None) -> Found:
    if file.suffix == ".npy":
        raise InputError(f"{file.where} holds one array: give an npz file with x and y in it")
    arrays = list_arrays(file)
    inputs = keys_by_part(arrays, INPUT_WORDS, file.where)
    labels = keys_by_part(arrays, _LABEL_WORDS if label is None else _plain(label), file.where)
    if len(inputs) == 1 and inputs.keys() == labels.keys():
        inputs, labels = {"train": inputs.popitem()[1]}, {"train": labels.popitem()[1]}
    if "train" not in inputs or "train" not in labels or labels.keys() - inputs.keys():
        missing = "labels" if "train" in inputs and "train" not in labels else "examples"
        raise InputError(
            f"{file.where} lacks an array of {missing}{f' called {label}' if label and missing == 'labels' else ''} "
            f"(it has {listing(arrays) or 'no arrays'}): name them x and y, or x_train, y_train, x_test and y_test"
        )
    if unlabelled := [key for part, key in inputs.items() if part not in labels]:
        warn(DataWarning, f"{file.where}: left out {listing(unlabelled)}, for want of labels")

    parts = {
        part: Part(arrays[inputs[part]](), arrays[key](), f"{inputs[part]} in {file.where}", f"{key} in {file.where}")
        for part, key in labels.items()
    }
    # MATLAB code often has an example in each column, or images as H×W×C×N.
    if file.suffix == ".mat" and not _count_fits(parts, axis=0) and _count_fits(parts, axis=-1):
        parts = {key: replace(part, inputs=np.moveaxis(part.inputs, -1, 0)) for key, part in parts.items()}
    return Found(parts, _class_names(arrays))


def _plain(key: str) -> str:
    return re.sub(r"[\W_]", "", key.lower())


def _count_fits(parts: dict[str, Part], axis: int) -> bool:
    """Whether every part has as many examples along this axis as it has labels."""
    return all(part.inputs.shape[axis] == max(part.labels.shape) for part in parts.values())


def _class_names(arrays: Arrays) -> list[str]:
    for key, read in arrays.items():
        if _plain(key) in _CLASS_NAMES:
            try:
                return as_texts(read())
            except PickledArrayError as error:
                warn(DataWarning, f"the classes keep their numbers, as {error}")
    return []

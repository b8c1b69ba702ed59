"""A data set for classification, put together from what a reader found."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...support.errors import DataWarning, InputError, warn
from ...support.messages import dimensions, listing
from .examples import as_examples, compact, resized
from .formats.images import ImageReading
from .labels import as_labels, class_indices, find_classes, name_classes
from .tables.columns import Column


@dataclass(frozen=True)
class Split:
    """`inputs` are unscaled: `[N, D]`, `[N, C, H, W]` or `[N, 1, D, H, W]`. `labels` count from 0.

    They are uint8 or float32, or float64 for rows that float32 would blur.
    """

    inputs: NDArray[Any]
    labels: NDArray[np.int64]
    names: list[str] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def select(self, rows: NDArray[np.intp]) -> "Split":
        """Examples with no names are named by their old places, so that they can still be found in the file."""
        names = [self.names[row] if self.names else f"example {row}" for row in rows]
        return Split(self.inputs[rows], self.labels[rows], names)


@dataclass(frozen=True)
class Dataset:
    train: Split
    test: Split
    validation: Split | None
    class_names: list[str]
    feature_names: list[str] | None = None
    test_is_held_out: bool = False
    columns: Sequence[Column] = ()
    """A table's, by which new files are read. `schema` describes them."""
    schema: str = ""
    image_reading: ImageReading = field(default_factory=ImageReading)
    image_size: int | None = None
    """What gives these image files their size again, with no `useful_side`."""

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the examples and their classes, in order. Names and the file format play no part."""
        digest = hashlib.sha256()
        for split in filter(None, (self.train, self.test, self.validation)):
            for array in split.inputs, split.labels:
                digest.update(f"{array.dtype} {array.shape}".encode())
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]


@dataclass(frozen=True)
class Part:
    """Training, test or validation data as a file has them, and where each half came from, for messages."""

    inputs: NDArray[Any]
    labels: NDArray[Any]
    inputs_from: str
    labels_from: str
    names: list[str] | None = None


@dataclass(frozen=True)
class Found:
    """What a reader returns. The keys of `parts` are "train" and, if the data have them, "test" and "validation"."""

    parts: dict[str, Part]
    class_names: list[str] = field(default_factory=list)
    feature_names: list[str] | None = None
    columns: Sequence[Column] = ()
    schema: str = ""
    image_reading: ImageReading = field(default_factory=ImageReading)
    image_size: int | None = None


def assemble(found: Found, image_size: int | None, test_fraction: float, doubles: bool | None) -> Dataset:
    train = found.parts["train"]
    inputs = {"train": _examples(train, image_size, doubles)}
    is_double = inputs["train"].dtype == np.float64
    inputs |= {key: _examples(part, image_size, is_double) for key, part in found.parts.items() if key != "train"}
    labels = {key: as_labels(part.labels, len(inputs[key]), part.labels_from) for key, part in found.parts.items()}
    for key, part in found.parts.items():
        if len(labels[key]) != len(inputs[key]):
            raise InputError(
                f"{part.inputs_from} has {len(inputs[key]):,} examples, but {part.labels_from} has "
                f"{len(labels[key]):,} labels: give one label for each example, with the examples along the first axis"
            )
        if inputs[key].shape[1:] != inputs["train"].shape[1:]:
            raise InputError(
                f"the examples in {part.inputs_from} have shape {dimensions(inputs[key].shape[1:])}, but those in "
                f"{train.inputs_from} have {dimensions(inputs['train'].shape[1:])}: save all parts in one shape"
            )

    classes = find_classes(labels["train"], train.labels_from)
    dtype = np.result_type(*inputs.values())
    splits = {
        key: Split(
            inputs[key].astype(dtype, copy=False), class_indices(labels[key], classes, part.labels_from), part.names
        )
        for key, part in found.parts.items()
    }
    if "test" not in splits:
        _check_class_sizes(splits["train"], classes, train.labels_from)
        splits["train"], splits["test"] = _hold_out(splits["train"], test_fraction)
    class_names = name_classes(classes, found.class_names, train.labels_from)
    parts = splits["train"], splits["test"], splits.get("validation")
    held_out = "test" not in found.parts
    data = Dataset(*parts, class_names, found.feature_names, held_out, found.columns, found.schema, found.image_reading)
    return replace(data, image_size=found.image_size)


def _examples(part: Part, image_size: int | None, doubles: bool | None) -> NDArray[Any]:
    examples = compact(as_examples(part.inputs, part.inputs_from), part.inputs_from, doubles)
    if image_size is None:
        return examples
    if examples.ndim != 4:
        raise InputError(
            f"{part.inputs_from} holds examples of shape {dimensions(examples.shape[1:])}, which are not images: "
            "leave out --image-size"
        )
    return resized(examples, (image_size, image_size), part.inputs_from)


def _check_class_sizes(split: Split, classes: list[str], where: str) -> None:
    lone = [classes[label] for label in np.flatnonzero(np.bincount(split.labels) == 1)]
    if len(lone) == len(classes):
        raise InputError(f"{where} has one example of each class, so none to test on: give more, or other labels")
    if lone:  # often a misspelt label
        warn(DataWarning, f"{where} has classes with one example, which go untested: {listing(lone)}")


def _hold_out(split: Split, fraction: float) -> tuple[Split, Split]:
    """The same share of each class. A class keeps an example for training, and gives one if it has two."""
    # NumPy promises that a bit generator's stream never changes, and promises nothing of `permutation`.
    order = np.argsort(np.random.PCG64(0).random_raw(len(split)), kind="stable")
    shuffled = split.labels[order]
    held = np.zeros(len(split), bool)
    for label, count in enumerate(np.bincount(shuffled)):
        held[order[shuffled == label][: min(max(round(fraction * count), 1), count - 1)]] = True
    return split.select(np.flatnonzero(~held)), split.select(np.flatnonzero(held))

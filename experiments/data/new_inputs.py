"""Unlabelled examples to predict on, brought to the shape of those that a model was trained on."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...support.errors import DataWarning, InputError, warn
from ...support.messages import dimensions, listing
from . import limits
from .examples import as_examples, compact, resized, with_channels
from .files import File, list_archive, list_folder
from .formats.array_files import ARRAY_SUFFIXES, list_arrays
from .formats.cifar import is_cifar_batch, read_records
from .formats.class_folders import IMAGE_CURE, unread_among
from .formats.idx_files import idx_role, read_idx_array
from .formats.images import KNOWN_FORMATS, ImageReading, is_image, read_images
from .formats.named_arrays import INPUT_WORDS, keys_by_part
from .formats.pages import each_page, page_name
from .tables.columns import Column, NumberColumn, input_names
from .tables.examples import FittedColumns, feature_rows, row_names
from .tables.kinds import is_id
from .tables.reading import TABLE_SUFFIXES, Source, is_frame, open_table
from .tables.table import Table

_FORMS = f"images in {KNOWN_FORMATS}, or npz, npy, MATLAB, IDX, CIFAR, CSV, Excel or Parquet files"
_Named = tuple[NDArray[Any], list[str]]


def load_inputs(
    paths: Sequence[Source],
    *,
    shape: tuple[int, ...],
    image_reading: ImageReading | None = None,
    fitted: FittedColumns | None = None,
    doubles: bool = False,
    progress: bool = True,
) -> _Named:
    """The examples in these files, folders and archives as `[N, *shape]`, unscaled, and a name for each.

    A table or DataFrame is read by the `fitted` columns, or else as numbers in their order. `doubles` keeps float64.
    """
    if not paths:
        raise InputError(f"there is nothing to predict on: give {_FORMS}")
    shape = tuple(shape)
    files = [
        each
        for path in paths
        for each in ([path] if is_frame(path) else _files_at(Path(path).expanduser(), shape, progress))
    ]
    reader = _Reader(shape, fitted or _numbers_in_order, image_reading or ImageReading(), doubles, progress)
    pieces, names = [], []
    for examples, their_names in reader.read(files):
        pieces.append(examples)
        names += their_names
        size = len(names) * math.prod(shape) * max(examples.itemsize, pieces[0].itemsize)
        limits.check_bytes(size, f"the examples up to {names[-1]}", "predict on fewer at a time")
    return np.concatenate(pieces), names


def _files_at(path: Path, shape: tuple[int, ...], progress: bool) -> list[File]:
    file = File.at(path)
    if not path.is_dir() and not file.is_archive:
        return [file]
    files = list_folder(path) if path.is_dir() else list_archive(file, progress)
    # A table beside images describes them, and an image beside tables is a plot.
    images, others = list(filter(is_image, files)), list(filter(_holds_examples, files))
    chosen = (images or others) if len(shape) == 3 else (others or images)
    unread, cure = unread_among(files, chosen), IMAGE_CURE if len(shape) == 3 else "move away what is no example"
    if not chosen:
        raise InputError(f"{path} holds nothing to predict on{unread and f', only {unread}'}: give {_FORMS}")
    if unread:
        warn(DataWarning, f"{path}: left out {unread}: {cure}; tables and arrays are read if given by their own paths")
    return chosen


def _holds_examples(file: File) -> bool:
    return file.suffix in (*ARRAY_SUFFIXES, *TABLE_SUFFIXES) or idx_role(file) == "image" or is_cifar_batch(file)


def _numbers_in_order(table: Table) -> list[Column]:
    return [NumberColumn(name) for name in table.names if not is_id(name)]


@dataclass(frozen=True)
class _Reader:
    shape: tuple[int, ...]
    fitted: FittedColumns
    image_reading: ImageReading
    doubles: bool
    progress: bool

    def read(self, files: list[Any]) -> Iterator[_Named]:
        for are_images, group in groupby(files, lambda file: not is_frame(file) and is_image(file)):
            if are_images:
                yield self._from_images(each_page(group, "examples"))
                continue
            for file in group:
                if is_frame(file) or file.suffix in (*TABLE_SUFFIXES, ".txt"):
                    yield self._from_table(open_table(file, self.progress))
                else:
                    array, where = _read_array(file)
                    examples = _fit(array, self.shape, where, file.suffix == ".mat", self.doubles)
                    yield examples, [f"{file.where}[{index}]" for index in range(len(examples))]

    def _from_images(self, files: list[File]) -> _Named:
        shape = self.shape
        if len(shape) != 3 or shape[0] not in (1, 3):
            raise InputError(
                f"{files[0].where} is an image, but the model takes examples of shape {dimensions(shape)}: "
                "give data in the form that it was trained on"
            )
        images = with_channels(read_images(files, (shape[1], shape[2]), self.image_reading, self.progress)[0], shape[0])
        return compact(images, files[0].where), [page_name(file, file.where) for file in files]

    def _from_table(self, table: Table) -> _Named:
        columns = self.fitted(table)
        if (width := len(input_names(columns))) != math.prod(self.shape):
            raise InputError(
                f"{table.where} has {width:,} columns, but the model takes {math.prod(self.shape):,} values: "
                "keep just the features, in their order in training"
            )
        rows = compact(feature_rows(table, columns), table.where, self.doubles)
        return rows.reshape(-1, *self.shape), row_names(table)


def _read_array(file: File) -> tuple[NDArray[Any], str]:
    if is_cifar_batch(file):
        return read_records(file)[0], file.where
    if idx_role(file) == "image" or "idx" in file.suffix:
        return read_idx_array(file), file.where
    if file.suffix not in ARRAY_SUFFIXES:
        raise InputError(f"{file.where} is not a kind of file to predict on: give {_FORMS}")
    arrays = list_arrays(file)
    keys = keys_by_part(arrays, INPUT_WORDS, file.where)
    candidates = [keys["test"]] if "test" in keys else list(keys.values() or arrays)
    if len(candidates) != 1:
        raise InputError(
            f"it is not plain which array of {file.where} holds the examples (it has {listing(arrays) or 'none'}): "
            "name it x or x_test"
        )
    return arrays[candidates[0]](), file.where if file.suffix == ".npy" else f"{candidates[0]} in {file.where}"


def _fit(array: NDArray[Any], shape: tuple[int, ...], where: str, matlab: bool, doubles: bool) -> NDArray[Any]:
    """The array may be a stack of examples, a single one or, from MATLAB, a stack along the last axis."""
    readings = [array]
    if array.ndim != 2 or len(shape) > 1:  # 2 rows of 2 features are not one row of 4
        readings.append(array[None])
    if matlab:
        readings.append(np.moveaxis(array, -1, 0))
    candidates = [as_examples(reading, where) for reading in readings if _is_stack(reading)]
    for examples in candidates:
        found = examples.shape[1:]
        flat = len(found) == 1 or (len(shape) == 1 and found[0] == 1)
        if found == shape or (flat and math.prod(found) == math.prod(shape)):
            return compact(examples, where, doubles).reshape(-1, *shape)
    # A matrix is not stretched: it is more likely rows of the wrong length than one image.
    images = [each for each in candidates if array.ndim > 2 and each.ndim == 4 and _same_kind(each.shape[1], shape)]
    if images:
        # 40×50×3 is one image sooner than 40 images of 50×3, and from MATLAB 32×32×9 is nine images.
        squarest = min(images, key=lambda each: max(each.shape[2:]) / min(each.shape[2:]))
        return with_channels(resized(compact(squarest, where), (shape[1], shape[2]), where), shape[0])
    raise InputError(
        f"{where} has shape {dimensions(array.shape)}, but the model takes examples of shape {dimensions(shape)}: "
        "give data in the form that it was trained on"
    )


def _is_stack(array: NDArray[Any]) -> bool:
    return array.ndim < 5 or (array.ndim == 5 and 1 in (array.shape[1], array.shape[-1]))


def _same_kind(channels: int, shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and (channels == shape[0] or {channels, shape[0]} == {1, 3})

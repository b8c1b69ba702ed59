"""The binary batches of CIFAR-10 and CIFAR-100: records of one or two label bytes and a 3×32×32 image."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....support.errors import InputError
from ....support.messages import decoding, listing
from .. import limits
from ..dataset import Found, Part
from ..files import File

_SHAPE, _PIXELS = (3, 32, 32), 3072
_CIFAR_10 = re.compile(r"(data_batch_\d+|test_batch)\.bin")
_CIFAR_100 = ("train.bin", "test.bin")
# For each kind of label: its byte in a record, the number of classes, and the file of their names.
_LABELS = {
    None: (0, 10, "batches.meta.txt"),
    "coarse": (0, 20, "coarse_label_names.txt"),
    "fine": (1, 100, "fine_label_names.txt"),
}


def is_cifar_batch(file: File) -> bool:
    return bool(_CIFAR_10.fullmatch(file.name)) or file.name in _CIFAR_100


def refuse_pickled_cifar(files: list[File], where: str) -> None:
    names = {file.name for file in files}
    if names & {"data_batch_1", "test_batch"} or names >= {"train", "test", "meta"}:
        raise InputError(
            f"{where} is the Python version of CIFAR, whose pickles could run any code: "
            "use the binary version, such as cifar-10-binary.tar.gz"
        )


def read_records(file: File) -> tuple[NDArray[Any], NDArray[Any]]:
    """A batch's images, and its label bytes with a column for each kind."""
    label_bytes = 2 if file.name in _CIFAR_100 else 1
    record = label_bytes + _PIXELS
    if file.size == 0 or file.size % record:
        raise InputError(
            f"{file.where} is cut short or is not a CIFAR batch ({file.size:,} bytes, in records of {record:,}): "
            "replace it with a whole copy"
        )
    limits.check_bytes(file.size, file.where)
    records = np.frombuffer(file.read(), np.uint8).reshape(-1, record)
    return records[:, label_bytes:].reshape(-1, *_SHAPE), records[:, :label_bytes]


def read_cifar(files: list[File], where: str, label: str | None) -> Found:
    batches = list(filter(is_cifar_batch, files))
    if len({(file.parts[:-1], file.name in _CIFAR_100) for file in batches}) > 1:
        raise InputError(f"{where} holds more than one CIFAR set: give a folder that holds just one")
    limits.check_bytes(sum(file.size for file in batches), where)
    column, classes, names_file = _LABELS[_label_kind(label, batches[0].name in _CIFAR_100, where)]

    tests = [file for file in batches if file.name.startswith("test")]
    training = [file for file in batches if file not in tests]
    groups = {"train": training, "test": tests} if training and tests else {"train": batches}
    parts = {}
    for key, group in groups.items():
        images, labels = zip(*map(read_records, group), strict=True)
        for file, values in zip(group, labels, strict=True):
            if (highest := values[:, column].max()) >= classes:
                raise InputError(
                    f"{file.where} has the label {highest}, but only {classes} classes: replace it with a whole copy"
                )
        origin = f"{where} ({listing(file.name for file in group)})"
        parts[key] = Part(np.concatenate(images), np.concatenate(labels)[:, column], origin, origin)

    class_names = []
    for file in files:
        if file.parts == (*batches[0].parts[:-1], names_file):
            with decoding(file.where, "UTF-8 text"):
                class_names = [line.strip() for line in file.read().decode("utf-8-sig").splitlines() if line.strip()]
    return Found(parts, class_names)


def _label_kind(label: str | None, hundred: bool, where: str) -> str | None:
    kind = (label or "fine").lower() if hundred else label
    if kind not in (("fine", "coarse") if hundred else (None,)):
        cure = "give --label fine or --label coarse" if hundred else "leave out --label"
        raise InputError(f"{where} has no labels called {label}: {cure}")
    return kind

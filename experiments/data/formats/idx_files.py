"""A set of IDX files, as MNIST and its relatives come."""

import re
from typing import Any

from numpy.typing import NDArray

from ....support.errors import InputError, MissingFileError
from ....support.idx import parse_idx
from ....support.messages import listing
from ..dataset import Found, Part
from ..files import File
from ..part_names import PART_WORDS

_NAME = re.compile(
    rf"(?P<set>.*?)(?:(?P<part>{'|'.join(PART_WORDS)})[-_.])?(?P<role>image|label)s?"
    r"(?:[-_.]idx\d?(?:[-_.]ubyte)?|[-_.]ubyte|(?=\.gz))(?:\.gz)?",
    re.IGNORECASE,
)


def idx_role(file: File) -> str | None:
    """By its name, "image", "label" or None."""
    return match["role"].lower() if (match := _NAME.fullmatch(file.name)) else None


def idx_set(file: File) -> str | None:
    """What the names of one set begin with, such as "emnist-letters-"."""
    return match["set"].lower() if (match := _NAME.fullmatch(file.name)) else None


def read_idx_array(file: File) -> NDArray[Any]:
    with file.open() as stream:
        return parse_idx(stream, file.where)


def read_idx_files(files: list[File], where: str) -> Found:
    pairs: dict[str, dict[str, File]] = {}
    seen: dict[tuple[str, str], File] = {}
    for file in files:
        if match := _NAME.fullmatch(file.name):
            part, role = PART_WORDS[(match["part"] or "train").lower()], match["role"].lower()
            # A file often lies beside its gzipped self, or in a folder of its own name.
            first = seen.setdefault((part, role), file)
            if (idx_set(first), _folder(first)) != (idx_set(file), _folder(file)):
                raise InputError(
                    f"{where} holds several IDX sets ({listing('/'.join(each.parts) for each in (first, file))}): "
                    "give the path of the training images that you want"
                )
            pairs.setdefault(part, {})[role] = first
    if len(pairs) == 1:
        pairs = {"train": pairs.popitem()[1]}
    if "train" not in pairs:
        raise InputError(f"{where} has no IDX files for training: add train-images-idx3-ubyte and its labels")

    parts = {}
    for part, pair in pairs.items():
        if len(pair) == 1:
            ((role, file),) = pair.items()
            missing = "labels" if role == "image" else "images"
            raise MissingFileError(
                f"{file.where} has no file of {missing} beside it: add that file, or remove this one"
            )
        images, labels = read_idx_array(pair["image"]), read_idx_array(pair["label"])
        if images.ndim == 1:
            raise InputError(f"{pair['image'].where} holds labels, not images: replace it with the right file")
        parts[part] = Part(images, labels, pair["image"].where, pair["label"].where)
    return Found(parts)


def _folder(file: File) -> tuple[str, ...]:
    return tuple(name for name in file.parts[:-1] if not _NAME.fullmatch(name))

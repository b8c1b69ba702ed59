"""MNIST's training set: from the user's folder, from a copy at hand, or downloaded once."""

import os
import zlib
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...support.downloads import default_cache, download
from ...support.errors import InputError, MissingFileError
from ...support.idx import read_idx

NUM_CLASSES = 10
MIRROR = "https://storage.googleapis.com/cvdf-datasets/mnist/"
BSUITE_FOLDER = Path("/tmp/mnist")
IMAGES, LABELS = "train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"
SHA256 = {
    IMAGES: "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    LABELS: "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
}
_SUBFOLDERS = ("", "mnist", "MNIST", "raw", "mnist/raw", "MNIST/raw")


class Digits(NamedTuple):
    images: NDArray[np.uint8]
    labels: NDArray[np.uint8]
    checksum: str


def load_mnist(data_dir: str | os.PathLike[str] | None = None) -> Digits:
    """The training set, read once in a process. A `data_dir` is only read, and rules out a download."""
    files = _find_or_download() if data_dir is None else _find_in_data_dir(Path(data_dir).expanduser())
    versions = tuple((status.st_mtime_ns, status.st_size) for status in map(os.stat, files))
    return _read(*(file.absolute() for file in files), versions)


def _find_in_data_dir(folder: Path) -> tuple[Path, Path]:
    if files := _find(folder):
        return files
    problem = "does not hold both of MNIST's training files" if folder.is_dir() else "is not a folder"
    raise MissingFileError(
        f"{folder} {problem}: give --data-dir a folder with {IMAGES} and {LABELS}, gzipped or not, from {MIRROR}"
    )


def _find_or_download() -> tuple[Path, Path]:
    cache = default_cache() / "mnist"
    if files := _find(cache):
        return files
    cure = f"put {IMAGES} and {LABELS} from {MIRROR} in {cache}, or in a folder that you give as --data-dir"
    images, labels = (
        download(MIRROR + file, SHA256[file], cache / file, name="MNIST", cure=cure, copy=BSUITE_FOLDER / file)
        for file in (IMAGES, LABELS)
    )
    return images, labels


def _find(folder: Path) -> tuple[Path, Path] | None:
    for subfolder in _SUBFOLDERS:
        images, labels = (_find_file(folder / subfolder, name) for name in (IMAGES, LABELS))
        if images and labels:
            return images, labels
    return None


def _find_file(folder: Path, name: str) -> Path | None:
    # Unpacking on Windows restores the name inside the archive, which has a dot before "idx".
    spellings = name, name.replace("-idx", ".idx")
    candidates = (folder / (spelling.removesuffix(".gz") + suffix) for suffix in ("", ".gz") for spelling in spellings)
    return next(filter(os.path.isfile, candidates), None)


@lru_cache(maxsize=1)
def _read(images_file: Path, labels_file: Path, versions: object) -> Digits:
    """`versions` is only part of the cache's key, so that a replaced file is read again."""
    images, labels = read_idx(images_file, axes=3), read_idx(labels_file, axes=1)
    if images.size == 0:
        raise InputError(f"{images_file} holds no images: replace it with MNIST's")
    if len(images) != len(labels):
        raise InputError(
            f"{images_file} has {len(images):,} images, but {labels_file} has {len(labels):,} labels: "
            "use the two files of one set"
        )
    if labels.max() >= NUM_CLASSES:
        raise InputError(f"{labels_file} has the label {labels.max()}, but digits go up to 9: replace it with MNIST's")
    return Digits(images, labels, f"{zlib.crc32(labels.data, zlib.crc32(images.data)):08x}")

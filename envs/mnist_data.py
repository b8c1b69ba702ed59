"""MNIST's training set: from the user's folder, from a copy at hand, or downloaded once."""

import hashlib
import os
import tempfile
import zlib
from collections.abc import Callable
from functools import lru_cache
from http.client import HTTPException, IncompleteRead
from pathlib import Path
from typing import NamedTuple
from urllib.request import urlopen

import numpy as np
from numpy.typing import NDArray

from .idx import read_idx

NUM_CLASSES = 10
MIRROR = "https://storage.googleapis.com/cvdf-datasets/mnist/"
BSUITE_FOLDER = Path("/tmp/mnist")
IMAGES, LABELS = "train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"
SHA256 = {
    IMAGES: "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    LABELS: "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
}
TIMEOUT_SECONDS = 5.0
MAX_DOWNLOAD_BYTES = 2**28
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
    raise FileNotFoundError(
        f"{folder} {problem}: give --data-dir a folder with {IMAGES} and {LABELS}, gzipped or not, from {MIRROR}"
    )


def _find_or_download() -> tuple[Path, Path]:
    cache = default_cache() / "mnist"
    if files := _find(cache) or _find(BSUITE_FOLDER):
        return files
    try:
        images, labels = (download(MIRROR + name, SHA256[name], cache / name) for name in (IMAGES, LABELS))
    except (OSError, HTTPException) as error:
        raise ConnectionError(
            f"could not download MNIST ({getattr(error, 'reason', error)}): put {IMAGES} and {LABELS} from {MIRROR} "
            f"in {cache}, or in a folder that you give as --data-dir"
        ) from error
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


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ensembayes"


def download(url: str, sha256: str, file: Path, report: Callable[[int], None] = lambda received: None) -> Path:
    """Fetch `file` unless it is there. It appears only if it arrives whole, with this checksum."""
    if file.is_file():
        return file
    content = bytearray()
    with urlopen(url, timeout=TIMEOUT_SECONDS) as response:
        while chunk := response.read(2**18):
            content += chunk
            report(len(content))
            if len(content) > MAX_DOWNLOAD_BYTES:
                raise ConnectionError(f"{file.name} is larger than the {MAX_DOWNLOAD_BYTES:,} bytes of any known file")
        if response.length:
            raise IncompleteRead(bytes(content), response.length)
    if hashlib.sha256(content).hexdigest() != sha256:
        raise ConnectionError(f"{file.name} arrived with the wrong checksum")
    file.parent.mkdir(parents=True, exist_ok=True)
    # Several workers may download at once, and none may see another's half-written file.
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".") as scratch:
        written = Path(scratch, file.name)
        written.write_bytes(content)
        return written.replace(file)


@lru_cache(maxsize=1)
def _read(images_file: Path, labels_file: Path, versions: object) -> Digits:
    """`versions` is only part of the cache's key, so that a replaced file is read again."""
    images, labels = read_idx(images_file, axes=3), read_idx(labels_file, axes=1)
    if images.size == 0:
        raise ValueError(f"{images_file} holds no images: replace it with MNIST's")
    if len(images) != len(labels):
        raise ValueError(
            f"{images_file} has {len(images):,} images, but {labels_file} has {len(labels):,} labels: "
            "use the two files of one set"
        )
    if labels.max() >= NUM_CLASSES:
        raise ValueError(f"{labels_file} has the label {labels.max()}, but digits go up to 9: replace it with MNIST's")
    return Digits(images, labels, f"{zlib.crc32(labels.data, zlib.crc32(images.data)):08x}")

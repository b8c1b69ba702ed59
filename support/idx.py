"""The IDX format, in which MNIST comes."""

import gzip
import math
import zlib
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from .errors import InputError

MAX_VALUES = 4 * 2**30
_GZIP_MAGIC = b"\x1f\x8b"
_UNSIGNED_BYTES = b"\0\0\x08"


def read_idx(file: Path, axes: int) -> NDArray[np.uint8]:
    """A read-only array of unsigned bytes with this many axes, from a plain or gzipped file."""
    with file.open("rb") as stream:
        return parse_idx(stream, str(file), axes)


def parse_idx(stream: IO[bytes], name: str, axes: int | None = None) -> NDArray[np.uint8]:
    """As `read_idx`, for an open file. With no `axes`, the header decides."""
    # Not by the suffix: some browsers unpack a download and keep its name.
    gzipped = stream.read(2) == _GZIP_MAGIC
    stream.seek(0)
    try:
        return _parse(gzip.GzipFile(fileobj=stream, mode="rb") if gzipped else stream, name, axes)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{name} is cut short or damaged ({error}): replace it with a whole copy") from None


def _parse(stream: IO[bytes] | gzip.GzipFile, name: str, axes: int | None) -> NDArray[np.uint8]:
    magic = stream.read(4)
    found = magic[3] if magic[:-1] == _UNSIGNED_BYTES else 0
    sizes = stream.read(4 * found)
    if not found or len(sizes) < 4 * found or axes not in (None, found):
        kind = f"{axes}-dimensional byte array" if axes else "byte array"
        raise InputError(f"{name} is not an IDX file of a {kind}: replace it with the right one")
    shape = np.frombuffer(sizes, ">u4").tolist()
    count = math.prod(shape)
    if count > MAX_VALUES:
        raise InputError(
            f"{name} is cut short or damaged, or too large (its header gives {count:,} values, and the limit is "
            f"{MAX_VALUES:,}): replace it with a whole or smaller copy"
        )
    values = np.frombuffer(stream.read(count), np.uint8)
    if values.size < count or stream.read(1):
        amount = f"{values.size:,}" if values.size < count else "more"
        raise InputError(
            f"{name} is cut short or damaged ({amount} values, where its header gives {count:,}): "
            "replace it with a whole copy"
        )
    return values.reshape(shape)

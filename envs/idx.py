"""The IDX format, in which MNIST comes."""

import gzip
import math
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

_GZIP_MAGIC = b"\x1f\x8b"
_UNSIGNED_BYTES = 0x08


def read_idx(file: Path, axes: int) -> NDArray[np.uint8]:
    """A read-only array of unsigned bytes with this many axes, from a plain or gzipped file."""
    content = file.read_bytes()
    # Not by the suffix: some browsers unpack a download and keep its name.
    if content.startswith(_GZIP_MAGIC):
        try:
            content = gzip.decompress(content)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{file} is cut short or damaged ({error}): replace it with a whole copy") from None

    header_size = 4 + 4 * axes
    if len(content) < header_size or not content.startswith(bytes([0, 0, _UNSIGNED_BYTES, axes])):
        raise ValueError(f"{file} is not an IDX file of a {axes}-dimensional byte array: replace it with the right one")
    shape = np.frombuffer(content, ">u4", count=axes, offset=4).tolist()
    values = np.frombuffer(content, np.uint8, offset=header_size)
    if values.size != math.prod(shape):
        raise ValueError(
            f"{file} is cut short or damaged ({values.size:,} values, where its header gives {math.prod(shape):,}): "
            "replace it with a whole copy"
        )
    return values.reshape(shape)

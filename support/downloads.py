"""Files that are fetched once, and kept in the user's cache."""

import hashlib
import os
from contextlib import suppress
from http.client import HTTPException, IncompleteRead
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

from .errors import UnreachableError
from .files import write_atomically
from .progress import counted_progress

TIMEOUT_SECONDS = 5.0
MAX_DOWNLOAD_BYTES = 2**28


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ensembayes"


def download(
    url: str, sha256: str, file: Path, *, name: str, cure: str, progress: bool = False, copy: Path | None = None
) -> Path:
    """Fetch `file` unless it is there. It appears only if it arrives whole, with this checksum.

    A `copy` with the checksum spares the download.
    """
    if not file.is_file():
        try:
            content = (copy and _genuine(copy, sha256)) or _fetch(url, file.name, progress)
            if hashlib.sha256(content).hexdigest() != sha256:
                raise ConnectionError(f"{file.name} arrived with the wrong checksum")
            file.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(file, content)
        except (OSError, HTTPException) as error:
            if isinstance(error, HTTPError):
                error.close()  # it holds the response's socket
            raise UnreachableError(f"could not download {name} ({getattr(error, 'reason', error)}): {cure}") from error
    return file


def _genuine(copy: Path, sha256: str) -> bytes | None:
    """The very bytes that were checked, since others may write to its folder."""
    with suppress(OSError):
        if copy.is_file() and copy.stat().st_size <= MAX_DOWNLOAD_BYTES:
            content = copy.read_bytes()
            return content if hashlib.sha256(content).hexdigest() == sha256 else None
    return None


def _fetch(url: str, name: str, progress: bool) -> bytes:
    content = bytearray()
    with urlopen(url, timeout=TIMEOUT_SECONDS) as response:
        size = response.length and response.length >> 10
        with counted_progress("KiB", size, progress) as show:
            while chunk := response.read(2**18):
                content += chunk
                show(len(content) >> 10, f"downloading {name}")
                if len(content) > MAX_DOWNLOAD_BYTES:
                    raise ConnectionError(f"{name} is larger than the {MAX_DOWNLOAD_BYTES:,} bytes of any known file")
        if response.length:
            raise IncompleteRead(bytes(content), response.length)
    return bytes(content)

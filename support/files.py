"""Files that are either whole or absent."""

import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import FolderError

CHECKPOINT_NAME = "checkpoint.safetensors"


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """A full disk's error comes without a file name, so this gives it one."""
    try:
        yield
    except OSError as error:
        if not error.errno:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error


def write_atomically(path: Path, content: str | bytes | Iterable[bytes | memoryview]) -> None:
    """Content that comes in pieces is never held whole."""
    content = content.encode() if isinstance(content, str) else content
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    with naming(path):
        try:
            with partial.open("wb") as file:
                file.writelines([content] if isinstance(content, bytes) else content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def is_writing(pid: int | None, folder: Path) -> bool:
    """Whether that process is in the middle of writing a file in the folder."""
    return any(folder.glob(f".*.{pid}.partial"))


def remove_partials(path: Path) -> None:
    """Delete what killed writers of this file left. The caller must be its only writer."""
    for partial in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        partial.unlink()


def remove_all_partials(folder: Path) -> None:
    """The same for every file in a folder."""
    for partial in folder.glob(".*.partial"):
        partial.unlink()


def unused_path(path: str | os.PathLike[str], overwrite: bool) -> Path:
    """Where a `save` method may write. Its folder is created."""
    file = Path(path).expanduser()
    if file.exists() and not overwrite:
        raise FolderError(f"{file} exists: choose another name, or pass overwrite=True")
    file.parent.mkdir(parents=True, exist_ok=True)
    return file

"""The files in a folder, a tar or a zip, all seen in one way. Nothing is unpacked to disk."""

import io
import os
import re
import tarfile
import unicodedata
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import IO

from ...support.errors import InputError, MissingFileError
from ...support.messages import decoding
from ...support.progress import counted_progress
from . import limits

_TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_STRAY_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "icon\r"}
_LONG_ARCHIVE_BYTES = 8 * 2**20


@dataclass(frozen=True)
class File:
    where: str  # for messages
    parts: tuple[str, ...]  # its path below the folder or archive that was listed. An empty folder is a file named "".
    size: int
    content: bytes | None = field(default=None, repr=False)  # None: it is on disk, at `where`
    page: int = 0  # of an image file

    @classmethod
    def at(cls, path: Path) -> "File":
        if not path.exists():
            raise MissingFileError(f"{path} does not exist: check the path")
        return cls(str(path), (path.name,), path.stat().st_size)

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def suffix(self) -> str:
        return os.path.splitext(self.name)[1].lower()

    @property
    def is_archive(self) -> bool:
        """Archives inside archives do not count, as they could nest without end."""
        return self.content is None and self.name.lower().endswith((*_TAR_SUFFIXES, ".zip"))

    def open(self) -> IO[bytes]:
        return Path(self.where).open("rb") if self.content is None else io.BytesIO(self.content)

    def read(self) -> bytes:
        with self.open() as stream:
            return stream.read()


def list_folder(folder: Path) -> list[File]:
    return _in_order(_walk(folder, (), frozenset()), str(folder))


def list_archive(archive: File, progress: bool) -> list[File]:
    with archive.open() as stream:
        members = _zip_members(archive, stream) if archive.suffix == ".zip" else _tar_members(archive, stream, progress)
        return _in_order(members, archive.where)


def natural_order(text: str) -> tuple[list[str | int], str]:
    """A sort key that puts 2 before 10."""
    pieces = re.split(r"([0-9]{1,18})", text.casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], text


def _in_order(files: Iterable[File], where: str) -> list[File]:
    # By path, because a tar that was appended to holds a file's old and new versions.
    found = {}
    for count, file in enumerate(files, 1):
        if count > limits.MAX_FILES:
            raise InputError(f"{where} holds more than {limits.MAX_FILES:,} files: give a smaller folder or archive")
        found[file.parts] = file
    holding = {parts[:depth] for parts in found for depth in range(len(parts) - (not parts[-1]))} | {()}
    kept = (file for file in found.values() if file.name or file.parts[:-1] not in holding)
    return sorted(kept, key=lambda file: natural_order("/".join(file.parts)))


def _is_stray(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _STRAY_NAMES


def _composed(name: str) -> str:
    """macOS stores é as two characters, which would make one class two."""
    return unicodedata.normalize("NFC", name)


def _walk(folder: Path, parts: tuple[str, ...], ancestors: frozenset[Path]) -> Iterator[File]:
    if (real := folder.resolve()) in ancestors:  # a link back up the tree
        return
    yield File(str(folder), (*parts, ""), 0, b"")
    for entry in list(os.scandir(folder)):
        if _is_stray(entry.name):
            continue
        below = (*parts, _composed(entry.name))
        if entry.is_dir():
            yield from _walk(Path(entry), below, ancestors | {real})
        elif entry.is_file():
            yield File(entry.path, below, entry.stat().st_size)
        elif entry.is_symlink() and not os.path.exists(entry):
            raise MissingFileError(f"{entry.path} is a link to nothing: repair or remove it")


def _member_parts(name: str) -> tuple[str, ...]:
    """A folder ends in "", and a stray file stands for its folder. Some Windows tools write backslashes."""
    parts = tuple(part for part in re.split(r"[/\\]", _composed(name)) if part not in ("", ".", ".."))
    kept = tuple(takewhile(lambda part: not _is_stray(part), parts))
    return parts if parts and kept == parts and not name.endswith(("/", "\\")) else (*kept, "")


def _zip_members(archive: File, stream: IO[bytes]) -> Iterator[File]:
    with decoding(archive.where, "a zip archive"):
        opened = zipfile.ZipFile(stream)
    limits.check_bytes(sum(member.file_size for member in opened.infolist()), f"{archive.where}, unpacked,")
    for member in opened.infolist():
        parts, content = _member_parts(member.filename), b""
        if parts[-1]:
            with decoding(archive.where, "a zip archive"), opened.open(member) as packed:
                content = packed.read(member.file_size)
        yield File("/".join((archive.where, *parts)), parts, len(content), content)


def _tar_members(archive: File, stream: IO[bytes], progress: bool) -> Iterator[File]:
    """One pass, keeping the bytes: a compressed tar cannot be read out of order."""
    contents: dict[str, bytes] = {}
    unpacked = 0
    shown = progress and archive.size > _LONG_ARCHIVE_BYTES
    with counted_progress("MiB", archive.size >> 20, shown) as show:
        with decoding(archive.where, "a tar archive"):
            opened = tarfile.open(fileobj=stream)  # noqa: SIM115 (the caller closes the stream)
        while True:
            with decoding(archive.where, "a tar archive"):
                if (member := opened.next()) is None:
                    _check_end_of_tar(opened)
                    return
            unpacked += member.size + tarfile.BLOCKSIZE
            limits.check_bytes(unpacked, f"{archive.where}, unpacked,")
            if member.isdev():
                continue
            parts = _member_parts(member.name + "/" * member.isdir())
            with decoding(archive.where, "a tar archive", "replace it with a whole copy that has no links out of it"):
                if not parts[-1]:
                    content = b""
                elif member.islnk() and member.linkname in contents:
                    content = contents[member.linkname]
                elif member.issym():
                    raise InputError(f"{member.name} is a symbolic link")
                else:
                    content = contents[member.name] = (opened.extractfile(member) or io.BytesIO()).read()
            show(stream.tell() >> 20, f"reading {archive.name}")
            yield File("/".join((archive.where, *parts)), parts, len(content), content)


def _check_end_of_tar(opened: tarfile.TarFile) -> None:
    """tarfile takes a cut or damaged header for the end. A true end is zeros, and reading it checks gzip's checksum."""
    assert opened.fileobj is not None
    padding = opened.fileobj.read(2**24)
    if not padding or any(padding):
        raise EOFError("it breaks off early")

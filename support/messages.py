"""Pieces of what the commands print."""

from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager

from .errors import InputError


def listing(names: Iterable[object], most: int = 12) -> str:
    texts = [" ".join(str(name).split())[:60] for name in names]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def printable(text: str) -> str:
    """A name may hold control characters, or bytes that are not text, which must not reach a terminal or a page."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def dimensions(shape: Iterable[int]) -> str:
    return "×".join(map(str, shape)) or "1"


def aligned(rows: Sequence[Sequence[str]], right: Container[int]) -> list[str]:
    """A table's lines. The columns at the places `right` are flush right."""
    formats = [f"{'<>'[place in right]}{max(map(len, cells))}" for place, cells in enumerate(zip(*rows, strict=True))]
    return ["  ".join(map(format, row, formats)).rstrip() for row in rows]


@contextmanager
def decoding(where: str, kind: str, cure: str = "replace it with a whole copy") -> Iterator[None]:
    """Names the file when a library fails on it. Given damaged bytes, decoders raise nearly every type of error."""
    try:
        yield
    except Exception as error:
        cause = " ".join(str(error).split())[:120] or type(error).__name__
        raise InputError(f"{where} cannot be read as {kind} ({cause}): {cure}") from error

"""Image files that hold several images: a TIFF's pages, or an animation's frames."""

from collections.abc import Iterable
from dataclasses import replace

from PIL import Image

from ....support.errors import AmbiguityError
from ..files import File

_SUFFIXES = {".tif", ".tiff", ".gif", ".png", ".webp"}


def each_page(files: Iterable[File], pages: str | None) -> list[File]:
    """`pages` is that flag. Without it, a stack could be many examples, one volume, or one example's channels."""
    found = []
    for file in files:
        numbers = _pages(file) if file.suffix in _SUFFIXES and pages != "first" else [0]
        if len(numbers) > 1 and pages is None:
            raise AmbiguityError(
                f"{file.where} has {len(numbers):,} pages: give --pages examples if each is an example, or --pages "
                "first to read no others, or save volumes and channels in an npz file",
                [("pages", "first")],
            )
        found += [replace(file, page=number) for number in numbers]
    return found


def page_name(file: File, name: str) -> str:
    return f"page {file.page + 1} of {name}" if file.page else name


def _pages(file: File) -> list[int]:
    """A thumbnail, a pyramid's coarser levels and a mask are no further images."""
    from tifffile import TiffFile

    with file.open() as stream:
        try:
            if stream.read(2) not in (b"II", b"MM"):
                return list(range(getattr(Image.open(stream, formats=["GIF", "PNG", "WEBP"]), "n_frames", 1)))
            pages = (page.aspage() for page in TiffFile(stream, offset=0).pages)
            return [number for number, page in enumerate(pages) if not (page.is_reduced or page.is_mask)] or [0]
        except Exception:  # decoding it names the fault
            return [0]

"""Image files of any size and mode, decoded into one array."""

import statistics
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ....support.errors import InputError
from ....support.progress import counted_progress
from .. import limits
from ..examples import stretch
from ..files import File
from ..messages import decoding

MAX_DEFAULT_SIDE = 64
# Not all that Pillow knows: it would run Ghostscript on a PostScript file, whatever its name.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".pbm"}
_SIZE_SAMPLE = 200
_LONG_READ_FILES, _LONG_READ_BYTES = 5000, 32 * 2**20
_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations that swap height and width


def is_image(file: File) -> bool:
    return file.suffix in _SUFFIXES


def usual_size(files: Sequence[File]) -> tuple[int, int]:
    """The median height and width, shrunk in proportion until neither is over `MAX_DEFAULT_SIDE`."""
    sizes = []
    for file in files[:: -(-len(files) // _SIZE_SAMPLE)]:
        with _opened(file) as image:
            turned = image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
            sizes.append(image.size if turned else image.size[::-1])
    height, width = map(statistics.median_low, zip(*sizes, strict=True))
    scale = min(MAX_DEFAULT_SIDE / max(height, width), 1)
    return max(round(height * scale), 1), max(round(width * scale), 1)


def read_images(files: Sequence[File], size: tuple[int, int], progress: bool) -> NDArray[Any]:
    """`[N, 3, H, W]` from 0 to 255: uint8, or float32 if an image has more than eight bits."""
    what, cure = f"{len(files):,} images of {size[0]}×{size[1]} such as {files[0].where}", "lower --image-size"
    limits.check_bytes(len(files) * 3 * size[0] * size[1], what, cure)
    images: NDArray[Any] = np.empty((len(files), 3, *size), np.uint8)
    long = len(files) > _LONG_READ_FILES or sum(file.size for file in files) > _LONG_READ_BYTES
    with counted_progress("image", len(files), progress and long) as show:
        for index, file in enumerate(files):
            with _opened(file) as image:
                image.draft(None, (4 * max(size),) * 2)  # a large JPEG decodes much faster at a fraction of its size
                ImageOps.exif_transpose(image, in_place=True)
                pixels = np.asarray(stretch(_flattened(image), size))
            if pixels.dtype != np.uint8:
                if not np.isfinite(pixels).all():
                    raise InputError(f"{file.where} has pixels that are not finite: repair or remove it")
                limits.check_bytes(4 * images.size, what, cure)
                images = images.astype(np.float32, copy=False)
            images[index] = pixels if pixels.ndim == 2 else pixels.transpose(2, 0, 1)
            show(index + 1, "decoding")
    return images


@contextmanager
def _opened(file: File) -> Iterator[Image.Image]:
    with file.open() as stream, decoding(file.where, "an image", "replace or remove it"), warnings.catch_warnings():
        # Pillow warns of odd metadata, which does not touch the pixels, and of sizes that are refused below.
        warnings.simplefilter("ignore")
        try:
            image = Image.open(stream, formats=_FORMATS)
        except UnidentifiedImageError:
            raise InputError(f"it is not {', '.join(_FORMATS[:-1])} or {_FORMATS[-1]}") from None
        if image.width * image.height > limits.MAX_IMAGE_PIXELS:
            raise InputError(f"{image.width}×{image.height} is over the limit of {limits.MAX_IMAGE_PIXELS:,} pixels")
        yield image


def _flattened(image: Image.Image) -> Image.Image:
    """In mode L, RGB or F, as a viewer shows it on a white page."""
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16 bits at 255
        return Image.fromarray(np.asarray(image, np.float32) / 257)
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("L", "RGB", "F") else image.convert("RGB")

"""Image files of any size and mode, decoded into one array."""

import statistics
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ....support.errors import DataWarning, InputError, warn
from ....support.messages import decoding, listing
from ....support.progress import counted_progress
from .. import limits
from ..examples import stretch
from ..files import File
from .deep_pixels import check_size, deep_pixels

MAX_DEFAULT_SIDE = 64
KNOWN_FORMATS = "JPEG, PNG, BMP, GIF, TIFF, WebP or PPM"
# Not all that Pillow knows: it would run Ghostscript on a PostScript file, whatever its name.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".pbm"}
_SIZE_SAMPLE = 200
_LONG_READ_FILES, _LONG_READ_BYTES = 5000, 32 * 2**20
_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations that swap height and width


@dataclass(frozen=True)
class ImageReading:
    """What a file leaves open. A model keeps the reading of its training files, and reads new files by it."""

    float_whites: tuple[float, ...] = (1, 255, 65535)  # what white may be in a file of floats
    deep_colour: bool = True  # False for older models, which were trained on the top eight bits


def is_image(file: File) -> bool:
    return file.suffix in _SUFFIXES


def usual_size(files: Sequence[File], useful_side: int = 0) -> tuple[int, int]:
    """The median height and width, shrunk in proportion until neither is over `MAX_DEFAULT_SIDE`.

    For a model that takes a larger `useful_side`, such images become squares of up to that side instead.
    """
    sizes = []
    for file in files[:: -(-len(files) // _SIZE_SAMPLE)]:
        with _opened(file, deep_colour=True) as ([image, *_], _):
            if image.format == "TIFF":  # Pillow turns a TIFF itself, and drops the tag, as it loads it
                image.load()
            turned = image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
            sizes.append(image.size if turned else image.size[::-1])
    height, width = map(statistics.median_low, zip(*sizes, strict=True))
    if (side := min(max(height, width), useful_side)) > MAX_DEFAULT_SIDE:
        return side, side
    scale = min(MAX_DEFAULT_SIDE / max(height, width), 1)
    return max(round(height * scale), 1), max(round(width * scale), 1)


def read_images(
    files: Sequence[File], size: tuple[int, int], reading: ImageReading, progress: bool
) -> tuple[NDArray[Any], ImageReading]:
    """`[N, 3, H, W]` from 0 to 255, in float32 if an image has more than eight bits, and the reading as now settled."""
    what, cure = f"{len(files):,} images of {size[0]}×{size[1]} such as {files[0].where}", "lower --image-size"
    limits.check_bytes(len(files) * 3 * size[0] * size[1], what, cure)
    images: NDArray[Any] = np.empty((len(files), 3, *size), np.uint8)
    peaks: dict[int, float] = {}  # of the files of floats
    long = len(files) > _LONG_READ_FILES or sum(file.size for file in files) > _LONG_READ_BYTES
    with counted_progress("image", len(files), progress and long) as show:
        for index, file in enumerate(files):
            with _opened(file, reading.deep_colour) as (layers, floats):
                pixels = np.dstack([_as_shown(layer, size) for layer in layers])
            if pixels.dtype != np.uint8:
                if not np.isfinite(pixels).all():
                    raise InputError(f"{file.where} has pixels that are not finite: repair or remove it")
                limits.check_bytes(4 * images.size, what, cure)
                images = images.astype(np.float32, copy=False)
            images[index] = pixels.transpose(2, 0, 1)
            if floats and pixels.any():
                peaks[index] = float(np.abs(pixels).max())
            show(index + 1, "decoding")
    if peaks:
        white = _float_white({files[index].where: peak for index, peak in peaks.items()}, reading)
        for index in peaks:
            images[index] *= 255 / white
        reading = replace(reading, float_whites=(white,))
    return images, reading


def _float_white(peaks: dict[str, float], reading: ImageReading) -> float:
    """One for all the files, so that a dim image stays dimmer than a bright one. Floats often overshoot their white."""
    usual, whites = statistics.median_low(peaks.values()), reading.float_whites
    white = next((white for white in whites if usual <= 2 * white), whites[-1])
    darkest = white / (16 if usual < white / 16 else 255)  # one image may well be dim, but not most
    odd = [name[-60:] for name, peak in peaks.items() if not darkest < peak < 16 * white]
    if odd and reading.deep_colour:  # an older model's scale is not known
        warn(
            DataWarning,
            f"in files of floats white is taken to be {white:g}, which leaves {listing(odd, most=3)} nearly black or "
            f"far too bright: save every image of floats on the scale from 0 to {white:g}",
        )
    return white


@contextmanager
def _opened(file: File, deep_colour: bool) -> Iterator[tuple[list[Image.Image], bool]]:
    """The image, or one for each colour where Pillow has no mode for the whole, and whether the file held floats."""
    with file.open() as stream, decoding(file.where, "an image", "replace or remove it"), warnings.catch_warnings():
        # Pillow warns of odd metadata, which does not touch the pixels, and of sizes that are refused below.
        warnings.simplefilter("ignore")
        if deep := deep_pixels(stream, deep_colour, file.page):
            pixels, floats, orientation = deep
            layers = [Image.fromarray(layer) for layer in pixels]
            for layer in layers:
                layer.getexif()[ExifTags.Base.Orientation] = orientation
            yield layers, floats
            return
        try:
            image = Image.open(stream, formats=_FORMATS)
        except UnidentifiedImageError:
            raise InputError(f"it is not {KNOWN_FORMATS}") from None
        check_size(*image.size)
        if file.page:
            image.seek(file.page)
            check_size(*image.size)
        yield [image], image.mode == "F"


def _as_shown(image: Image.Image, size: tuple[int, int]) -> NDArray[Any]:
    image.draft(None, (4 * max(size),) * 2)  # a large JPEG decodes much faster at a fraction of its size
    ImageOps.exif_transpose(image, in_place=True)
    return np.asarray(stretch(_flattened(image), size))


def _flattened(image: Image.Image) -> Image.Image:
    """In mode L, RGB or F, as a viewer shows it on a white page."""
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16 bits at 255
        return Image.fromarray(np.asarray(image, np.float32) / 257)
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("L", "RGB", "F") else image.convert("RGB")

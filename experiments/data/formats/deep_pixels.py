"""The pixels that Pillow cuts to eight bits or cannot read: 16-bit colour, and floats."""

from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from ....support.errors import InputError
from .. import limits

_PNG_DEEP_COLOUR = (b"\x10\x02", b"\x10\x04", b"\x10\x06")  # the header's bit depth and colour type
_GREY, _RGB, _CMYK = (0, 1), 2, 5  # TIFF's photometric interpretations
_PREMULTIPLIED, _STRAIGHT = 1, 2  # and its kinds of alpha
_Deep = tuple[NDArray[np.float32], bool, int]


def deep_pixels(stream: IO[bytes], deep_colour: bool, number: int) -> _Deep | None:
    """`[1 or 3, H, W]` on a white page, whether the file held floats, and its orientation. None if Pillow will do.

    `number` is a TIFF's page. Up to 16 bits are brought to the scale from 0 to 255. Floats keep their own,
    and wider integers count as floats.
    """
    header = stream.read(26)
    stream.seek(0)
    if header.startswith((b"II", b"MM")):
        return _tiff(stream, deep_colour, number)
    is_png = header.startswith(b"\x89PNG") and header[24:] in _PNG_DEEP_COLOUR
    if not deep_colour or not (is_png or header.startswith(b"P6")):
        return None
    image = Image.open(stream, formats=["PNG", "PPM"])
    check_size(*image.size)
    if is_png:
        from imagecodecs import png_decode

        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        stream.seek(0)
        bands = np.moveaxis(png_decode(stream.read()), -1, 0) / np.float32(257)
        return bands if len(bands) == 3 else _on_white(bands[:-1], bands[-1] / 255, 255), False, orientation
    _, _, start, arguments = image.tile[0]
    if not isinstance(arguments, tuple) or (white := arguments[-1]) <= 255:
        return None
    stream.seek(start)
    values = np.frombuffer(stream.read(), ">u2", 3 * image.width * image.height).reshape(image.height, -1, 3)
    return np.moveaxis(values, -1, 0) / np.float32(white / 255), False, 1


def check_size(width: int, height: int) -> None:
    if width * height > limits.MAX_IMAGE_PIXELS:
        raise InputError(f"{width}×{height} is over the limit of {limits.MAX_IMAGE_PIXELS:,} pixels")


def _tiff(stream: IO[bytes], deep_colour: bool, number: int) -> _Deep | None:
    from tifffile import TiffFile

    try:
        page = TiffFile(stream, offset=0).pages[number].aspage()
        floats = page.sampleformat == 3 or (deep_colour and page.bitspersample > 16)
        deep = floats or (deep_colour and page.samplesperpixel > 1 and page.bitspersample > 8)
    except Exception:  # Pillow may forgive the fault, and otherwise names it
        return None
    if page.imagedepth > 1:
        raise InputError(f"it is a volume of {page.imagedepth} slices, which only an npz file may be")
    if not deep or page.photometric not in (*_GREY, _RGB, _CMYK):
        return None
    check_size(page.imagewidth, page.imagelength)
    limits.check_bytes(4 * page.size, "its pixels")
    values = page.asarray(squeeze=False)[:, 0]  # the bands lie along the first axis or the last
    bands: NDArray[Any] = np.moveaxis(values, -1, 0).reshape(-1, *values.shape[1:3]).astype(np.float32)
    if not floats:
        bands /= (2**page.bitspersample - 1) / 255
    colours = {_RGB: 3, _CMYK: 4}.get(page.photometric, len(bands) - sum(map(bool, page.extrasamples)))
    if colours not in (1, 3) and page.photometric != _CMYK:
        raise InputError(f"it has {colours} bands, and an image has 1 or 3; an npz file may have more")
    kind = (*page.extrasamples, _STRAIGHT)[0] if len(bands) > colours else None
    # A float file does not say what white is, but its opaque pixels do.
    white = 255.0 if not floats else max(1.0, float(bands[colours].max())) if kind else 1.0
    pixels = bands[:colours]
    if page.photometric == _CMYK:
        pixels = (white - pixels[:3]) * (1 - pixels[3] / white)
    if kind:
        pixels = _on_white(pixels, bands[colours] / white, white, kind == _PREMULTIPLIED)
    return pixels, floats, int(page.tags.valueof(ExifTags.Base.Orientation, 1))


def _on_white(pixels: NDArray[Any], alpha: NDArray[Any], white: float, premultiplied: bool = False) -> NDArray[Any]:
    return np.asarray((pixels if premultiplied else pixels * alpha) + white * (1 - alpha), np.float32)

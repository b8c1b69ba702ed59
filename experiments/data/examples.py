"""Arrays of examples: their axes, their type and their size."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ...support.errors import InputError
from ...support.messages import dimensions
from . import limits
from .spreads import needs_doubles

_MAX_CHANNELS = 4
_CHUNK_VALUES = 2**22


def as_examples(array: NDArray[Any], where: str) -> NDArray[Any]:
    """A view as `[N, D]`, `[N, C, H, W]` or `[N, 1, D, H, W]`. An axis of more than four is space, not channels."""
    if array.dtype.kind not in "biuf":
        raise InputError(f"{where} holds {array.dtype.name} values: save the examples as an array of real numbers")
    if array.size == 0 or array.ndim == 0:
        raise InputError(f"{where} holds no examples: give data that have some")
    match array.shape[1:]:
        case (_,) | (1, _, _, _):
            return array
        case (first, _, _) if first <= _MAX_CHANNELS:
            return array
        case (_, _, last) if last <= _MAX_CHANNELS:
            return np.moveaxis(array, -1, 1)
        case (_, _, _, 1):
            return np.moveaxis(array, -1, 1)
        case () | (_, _) | (_, _, _):
            return array[:, None]
    raise InputError(
        f"{where} has shape {dimensions(array.shape)}: save rows of features, images, or voxels with one channel"
    )


def compact(examples: NDArray[Any], where: str, doubles: bool | None = False) -> NDArray[Any]:
    """Contiguous and writable, as torch wants it: uint8 if that loses nothing, or else float32.

    With `doubles` it is float64 instead, and with None it is where float32 would blur a column of rows.
    """
    step = max(_CHUNK_VALUES // examples[0].size, 1)
    starts = range(0, len(examples), step)  # in chunks, so that the checks need little memory
    if examples.dtype == np.uint8 or all(_fits_bytes(examples[start : start + step]) for start in starts):
        return np.require(examples, np.uint8, ["C", "W"])
    limits.check_bytes(4 * examples.size, f"{where}, as float32,")
    with np.errstate(over="ignore"):
        floats = np.require(examples, np.float32, ["C", "W"])
    for start in starts:
        if not (finite := np.isfinite(floats[start : start + step])).all():
            first = np.argwhere(~finite)[0]
            first[0] += start
            raise InputError(
                f"{where} has the value {examples[tuple(first)]} at {first.tolist()}, which is not a finite float32: "
                "fill it in, or remove that example"
            )
    if doubles or (doubles is None and examples.ndim == 2 and examples.dtype != np.float32 and needs_doubles(examples)):
        return np.require(examples, np.float64, ["C", "W"])
    return floats


def _fits_bytes(values: NDArray[Any]) -> bool:
    in_range = values.min() >= 0 and values.max() <= 255
    return bool(in_range and (values.dtype.kind != "f" or (values == np.rint(values)).all()))


def resized(images: NDArray[Any], size: tuple[int, int], where: str) -> NDArray[Any]:
    """`[N, C, H, W]`, stretched to `size` as image files are."""
    if images.shape[2:] == size:
        return images
    limits.check_bytes(images[:, :, 0, 0].nbytes * size[0] * size[1], f"{where}, resized,", "lower --image-size")
    result = np.empty((*images.shape[:2], *size), images.dtype)
    for index in np.ndindex(images.shape[:2]):
        result[index] = np.asarray(stretch(Image.fromarray(images[index]), size))
    return result


def stretch(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    """To (height, width). Nothing is cropped, since what tells the class may lie at the edge."""
    return image if image.size == size[::-1] else image.resize(size[::-1], Image.Resampling.BILINEAR)


def with_channels(images: NDArray[Any], channels: int) -> NDArray[Any]:
    """`[N, C, H, W]` turned from grey to colour or back. Other numbers of channels stay as they are."""
    if (images.shape[1], channels) == (1, 3):
        return images.repeat(3, axis=1)
    if (images.shape[1], channels) == (3, 1):
        luma: NDArray[Any] = np.einsum("nchw,c->nhw", images, [0.299, 0.587, 0.114])[:, None]
        return (luma.round() if images.dtype == np.uint8 else luma).astype(images.dtype)
    return images

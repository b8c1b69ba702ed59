"""Image files run from 0 to 255, and the arrays that a model was trained on may not."""

from typing import Any

import numpy as np

from ....support.errors import InputError
from ...data import Split
from ...data.files import File
from ...data.formats.images import is_image
from .preparation import Array

WHITE_OF_A_FILE = 255.0
# Pixels that vary by this much were not floats from 0 to 1.
_SPREAD_OF_BYTES = 4


def white_of(train: Split) -> float | None:
    """The value of a white pixel. None if the values are on some other scale, as standardised ones are."""
    if train.names and _is_image_file(train.names[0]):
        return WHITE_OF_A_FILE
    low, high = float(train.inputs.min()), float(train.inputs.max())
    if low >= 0 and high <= 1:
        return 1.0
    return WHITE_OF_A_FILE if low >= 0 and WHITE_OF_A_FILE / 2 < high <= WHITE_OF_A_FILE else None


def on_training_scale(examples: Array, names: list[str], white: float | None) -> Array:
    """Rescale the examples that came from image files. Arrays are taken to be on the training set's scale."""
    rows = [] if white == WHITE_OF_A_FILE else [row for row, name in enumerate(names) if _is_image_file(name)]
    if not rows:
        return examples
    if white is None:
        raise InputError(
            f"{names[rows[0]]} is an image file, and the model was trained on arrays that run neither from 0 to 255 "
            "nor from 0 to 1: give it as an array on their scale"
        )
    scaled = examples.astype(np.float32)
    scaled[rows] *= white / WHITE_OF_A_FILE
    return scaled


def add_image_reading(posterior: dict[str, Any]) -> None:
    """Format 1 took floats as they were, and cut 16-bit colour. That stays wherever the model may have learnt on it."""
    spread_out = not posterior.get("backbone") and 0 < posterior["preparation"]["factor"].max() < 1 / _SPREAD_OF_BYTES
    whites = (1, 255) if spread_out or posterior.get("white") == 1 else (255,)
    posterior["image_reading"] = {"float_whites": whites, "deep_colour": False}


def _is_image_file(name: str) -> bool:
    """Other examples' names end in their place in their file, as `new.npz[3]` does."""
    return is_image(File(name, (name,), 0))

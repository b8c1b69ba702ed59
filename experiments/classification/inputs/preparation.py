"""From examples as they were read to a network's inputs: their shape, views and scale."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ....models.classifiers.architectures import ARCHITECTURES
from ....models.classifiers.views import VIEW_SIZE, VIEWS, render_views
from ....support.errors import InputError
from ...data.spreads import robust_moments

Array = NDArray[Any]

# Shorter rows that happen to be square, such as 4 or 36 values, are a table's.
_SMALLEST_FLAT_SIDE = 8
_VALUES_AT_ONCE = 2**22
# Features are linear to about this many standard deviations, and logarithmic beyond.
_KNEE = 2.0


def unflattened(shape: tuple[int, ...], axes: int) -> tuple[int, ...] | None:
    """The shape as an image (2 axes) or a grid of voxels (3), if it is one or is a flat row of one."""
    if len(shape) == axes + 1:
        return shape
    side = round(shape[0] ** (1 / axes))
    return (1, *[side] * axes) if shape == (side**axes,) and side >= _SMALLEST_FLAT_SIDE else None


def network_shape(model: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape in which the model takes examples of this shape."""
    takes = ARCHITECTURES[model].takes
    if takes == "features":
        return shape
    fitted = unflattened(shape, 2 if takes == "image" else 3)
    if fitted is None:
        found, models = {1: ("rows", "fnn"), 3: ("images", "lenet"), 4: ("voxels", "vol-cnn")}[len(shape)]
        raise InputError(
            f"{model} takes {'images' if takes == 'image' else 'voxels'}, and these examples are {found} of "
            f"{' x '.join(map(str, shape))} values: use --model {models}"
        )
    return (VIEWS, VIEW_SIZE, VIEW_SIZE) if takes == "views" else fitted


def pictures(examples: Array) -> Array | None:
    """Images, or one view of voxels, as `[N, H, W, 3]` from 0 to 1. None for rows that are neither."""
    if image := unflattened(examples.shape[1:], 2):
        images = examples.reshape(-1, *image)
    elif grid := unflattened(examples.shape[1:], 3):
        images = _views(examples, grid, _midpoint(examples))[:, :1]
    else:
        return None
    values = (images if images.shape[1] == 3 else images[:, [0, 0, 0]]).transpose(0, 2, 3, 1).astype(np.float64)
    return np.asarray((values - values.min()) / (np.ptp(values) or 1))


@dataclass(frozen=True)
class PreparedExamples:
    """Examples kept in their compact type, and scaled a batch at a time."""

    values: Tensor
    centre: Tensor
    factor: Tensor

    def __len__(self) -> int:
        return len(self.values)

    def select(self, rows: Array | Tensor) -> "PreparedExamples":
        return replace(self, values=self.values[rows])

    def batch(self, rows: Tensor | slice) -> Tensor:
        return (self.values[rows].to(self.centre.device) - self.centre).mul_(self.factor)


@dataclass(frozen=True)
class Preparation:
    """What the training set fixes. `centre` and `factor` are each feature's or channel's.

    For views, `centre` is the value above which a voxel is solid.
    """

    model: str
    shape: tuple[int, ...]
    centre: Array
    factor: Array

    @classmethod
    def fit(cls, model: str, examples: Array) -> "Preparation":
        shape = network_shape(model, examples.shape[1:])
        if ARCHITECTURES[model].takes == "views":
            centre, spread = np.array([_midpoint(examples)]), np.ones(1)
        elif len(shape) == 1:
            centre, spread = robust_moments(examples)
        else:
            centre, spread = _channel_moments(examples.reshape(len(examples), shape[0], -1))
        # The network learns nothing about an input that never varied, so new values of it are ignored.
        factor = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
        return cls(model, examples.shape[1:], centre, factor)

    def apply(self, examples: Array, device: torch.device) -> PreparedExamples:
        shape = network_shape(self.model, self.shape)
        centre, factor = self.centre, self.factor
        if ARCHITECTURES[self.model].takes == "views":
            grid = unflattened(self.shape, 3)
            assert grid is not None
            examples = _views(examples, grid, centre[0])
            centre, factor = np.zeros(1), np.full(1, 1 / 64)
        elif len(shape) == 1:
            examples, centre, factor = self._scaled_features(examples), np.zeros(1), np.ones(1)
        values = torch.from_numpy(np.require(examples.reshape(-1, *shape), requirements=["C", "W"]))
        each_channel = (-1, *[1] * (len(shape) - 1))
        centres, factors = (
            torch.tensor(x, dtype=torch.float32).view(each_channel).to(device) for x in (centre, factor)
        )
        return PreparedExamples(values, centres, factors)

    def _scaled_features(self, rows: Array) -> Array:
        scaled = np.empty(rows.shape, np.float32)
        count = max(1, _VALUES_AT_ONCE // rows.shape[1])
        for start in range(0, len(rows), count):
            standard = (rows[start : start + count] - self.centre) * self.factor
            scaled[start : start + count] = _KNEE * np.arcsinh(standard / _KNEE)
        return scaled


def _views(voxels: Array, grid: tuple[int, ...], threshold: float) -> Array:
    return render_views(np.asarray((voxels.reshape(-1, *grid) > threshold).any(axis=1)))


def _midpoint(voxels: Array) -> float:
    """Voxels above it are solid, whether they hold 0 and 1, 0 and 255 or densities."""
    return (float(voxels.min()) + float(voxels.max())) / 2


def _channel_moments(values: Array) -> tuple[Array, Array]:
    mean = values.mean(axis=(0, 2), dtype=np.float64)
    parts = np.array_split(values, math.ceil(values.size / _VALUES_AT_ONCE))
    squares = sum(np.square(part - mean[:, None]).sum(axis=(0, 2)) for part in parts)
    return mean, np.sqrt(squares / (values.size / len(mean)))

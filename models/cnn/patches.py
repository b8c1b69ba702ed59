"""The patches of an image that a convolution reads."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from ...samplers.backend import Floats, Integers
from ...samplers.networks.inputs import Inputs
from ...support.errors import InputError
from ...support.state import Keys, State, Stateful

MAX_PATCH_ENTRIES = 2**20
"""Over all positions of one image."""

_MOST_POSITIONS_A_SIDE, _LEAST_KERNEL = 10, 3
# The bias is added at every position, where a large one would drown a sparse image.
BIAS_INPUT = 0.1
_LEAST_RANGE = 1e-30


class Patches(Stateful):
    """`places` `[F, L]` holds, for each of L positions, the F inputs that the filters weigh there.

    Inputs outside the image, which begins at `start`, are in every patch, each as a channel of its own. A filter sees
    (input - centre) · factor, which brings each channel's range so far within ±1, whatever its units. The inputs may
    be several `frames` of one layout, whose images then count as further channels.
    """

    _saved: ClassVar[Keys] = {"ranges": "_ranges"}

    def __init__(self, size: int, start: int, shape: tuple[int, ...], frames: int = 1) -> None:
        self.size, first = size, _row_axis(shape)
        image = np.arange(start, start + math.prod(shape)).reshape(shape)
        image = np.moveaxis(image, (first, first + 1), (0, 1)).reshape(*shape[first : first + 2], -1)
        image = np.concatenate([image + frame * size // frames for frame in range(frames)], -1)
        others = np.setdiff1d(np.arange(size), image)
        rows, columns = map(_windows, image.shape[:2])
        positions, width = len(rows) * len(columns), rows.shape[1] * columns.shape[1] * image.shape[2] + len(others)
        if positions * width > MAX_PATCH_ENTRIES:
            raise InputError(
                f"the cnn would read {positions * width:,} numbers of each observation, past the limit of "
                f"{MAX_PATCH_ENTRIES:,}: shrink it with a wrapper, such as gymnasium.wrappers:ResizeObservation"
            )
        windows = image[rows[:, None, :, None], columns[None, :, None, :]].reshape(positions, -1)
        self.places: Integers = np.concatenate([windows.T, others[:, None].repeat(positions, 1)])

        self._by_channel, self._others = image.reshape(-1, image.shape[2]).T.copy(), others
        channels = np.arange(image.shape[2] + len(others))
        self._channels = np.r_[np.arange(windows.shape[1]) % image.shape[2], channels[image.shape[2] :]]
        self._ranges = np.array([[np.inf], [-np.inf]], np.float32).repeat(len(channels), 1)
        self.centres, self.factors = np.zeros(width, np.float32), np.ones(width, np.float32)
        self._placed: dict[torch.device, list[Tensor]] = {}

    def __call__(self, inputs: Inputs, device: torch.device) -> Tensor:
        """`[F + 1, L, B]`. The last row is the bias's input."""
        if device not in self._placed:
            arrays = self.places, self.centres[:, None, None], self.factors[:, None, None]
            self._placed[device] = [torch.as_tensor(array, device=device) for array in arrays]
        places, centres, factors = self._placed[device]
        patches = inputs.dense(self.size, device).T.contiguous()[places].sub_(centres).mul_(factors)
        return torch.nn.functional.pad(patches, (0, 0, 0, 0, 0, 1), value=BIAS_INPUT)

    def fan_ins(self, widths: Sequence[int]) -> tuple[int, ...]:
        """Of a network with `widths[0]` filters, followed by dense layers of the other widths."""
        patch_width, positions = self.places.shape
        return patch_width, positions * widths[0], *widths[1:-1]

    def record(self, observation: Floats) -> bool:
        """Returns whether a range has grown."""
        pixels, others = observation[self._by_channel], observation[self._others]
        low, high = np.concatenate([pixels.min(1), others]), np.concatenate([pixels.max(1), others])
        if has_grown := bool((low < self._ranges[0]).any() or (high > self._ranges[1]).any()):
            self._ranges = np.stack([np.minimum(low, self._ranges[0]), np.maximum(high, self._ranges[1])])
            self._follow_ranges()
        return has_grown

    def restore_state(self, state: State) -> None:
        super().restore_state(state)
        self._follow_ranges()

    def _follow_ranges(self) -> None:
        low, high = np.nan_to_num(self._ranges[:, self._channels].astype(float), posinf=0, neginf=0)
        centres = np.clip(0, low, high)
        extents = np.maximum(high - centres, centres - low)
        self.centres[:], self.factors[:] = centres, 1 / np.where(extents > _LEAST_RANGE, extents, 1)
        self._placed.clear()


def _row_axis(shape: tuple[int, ...]) -> int:
    """Rows and columns are the adjacent axes with the longest shorter side, then the squarest, then the first."""
    sides = [sorted(shape[axis : axis + 2]) for axis in range(len(shape) - 1)]
    return min(range(len(sides)), key=lambda axis: (-sides[axis][0], sides[axis][1]))


def _windows(side: int) -> Integers:
    """`[positions, kernel]` along one axis. The last is moved back to end at the edge, so no pixel is left out."""
    stride = math.ceil(side / _MOST_POSITIONS_A_SIDE)
    kernel = min(max(_LEAST_KERNEL, 2 * stride), side)
    starts = np.arange(0, side - kernel + stride, stride).clip(max=side - kernel)
    return np.asarray(starts[:, None] + np.arange(kernel))

"""Depth images of a voxel grid, for View-CNN."""

import math

import numpy as np
from numpy.typing import NDArray

VIEWS, VIEW_SIZE = 12, 64

_GOLDEN = (1 + math.sqrt(5)) / 2
# An icosahedron's corners are spread evenly, so nobody has to say which of the grid's axes points up.
CAMERAS = np.array(
    [np.roll([0, one, golden], shift) for shift in range(3) for one in (1, -1) for golden in (_GOLDEN, -_GOLDEN)]
) / math.hypot(1, _GOLDEN)

_SHAPES_AT_ONCE = 128


def render_views(occupied: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """From `[N, D, H, W]` to orthographic views `[N, 12, 64, 64]`: 0 where a ray meets nothing, more where nearer."""
    count, *sides = occupied.shape
    rays = _voxels_on_rays(sides)
    brightness = np.linspace(255, 32, len(rays)).astype(np.uint8)
    views = np.empty((count, rays.shape[1]), np.uint8)
    for start in range(0, count, _SHAPES_AT_ONCE):
        shapes = occupied[start : start + _SHAPES_AT_ONCE].reshape(-1, math.prod(sides))
        # With the shapes last, one look-up fetches a voxel of them all.
        voxels = np.ascontiguousarray(shapes.T, np.uint8)
        nearest = np.zeros((rays.shape[1], len(shapes)), np.uint8)
        for met, value in zip(rays, brightness, strict=True):
            inside = np.flatnonzero(met >= 0)
            nearest[inside] = np.maximum(nearest[inside], voxels[met[inside]] * value)
        views[start : start + _SHAPES_AT_ONCE] = nearest.T
    return views.reshape(count, VIEWS, VIEW_SIZE, VIEW_SIZE)


def _voxels_on_rays(sides: list[int]) -> NDArray[np.int32]:
    """`[steps, rays]`: the flat index of the voxel that each ray has reached, or -1 outside the grid."""
    # The views span the sphere around the grid, so none cuts off a corner.
    radius = math.hypot(*sides) / 2
    pixels = (np.arange(VIEW_SIZE) + 0.5) / VIEW_SIZE * 2 * radius - radius
    right = np.cross([0, 0, 1], CAMERAS)
    right /= np.linalg.norm(right, axis=1, keepdims=True)
    down = np.cross(right, CAMERAS)
    planes = pixels[:, None, None] * down[:, None, None] + pixels[:, None] * right[:, None, None] + np.divide(sides, 2)
    steps = []
    for distance in np.linspace(radius, -radius, math.ceil(3 * radius)):  # under a voxel apart, to meet thin walls
        cells = np.floor(planes + distance * CAMERAS[:, None, None]).astype(np.int32).reshape(-1, 3)
        inside = ((cells >= 0) & (cells < sides)).all(axis=1)
        steps.append(np.where(inside, cells @ [sides[1] * sides[2], sides[2], 1], -1).astype(np.int32))
    return np.stack(steps)

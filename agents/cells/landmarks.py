"""Observations that stand for all those near them."""

from typing import NamedTuple

import numpy as np

from ...samplers.backend import Floats, Integers, compiled_without_memory
from ..replay.scaling import Doubles


class Landmarks(NamedTuple):
    """Room for M of them. Only the first `count`, which the functions here are given, are in use."""

    points: Floats
    """`[D, M]`, so that a sparse observation reads few rows."""
    weights: Doubles
    """`[D]`, of the squared distance."""
    origin: Doubles
    """`[D]`: for each input, the value in its range that is nearest to 0. Distances from it keep their precision."""
    from_origin: Doubles
    """`[M]`: each landmark's squared distance from the origin."""

    @classmethod
    def with_room(cls, size: int, capacity: int) -> "Landmarks":
        return cls(np.zeros((size, 1), np.float32), np.zeros(size), np.zeros(size), np.zeros(capacity))

    def holding(self, count: int) -> "Landmarks":
        """`points` grows as it is needed, since room for thousands of images is large."""
        if (room := self.points.shape[1]) >= min(count, most := len(self.from_origin)):
            return self
        return self._replace(
            points=np.pad(self.points, ((0, 0), (0, min(max(count, 16 + room * 5 // 4), most) - room)))
        )


@compiled_without_memory
def follow_metric(landmarks: Landmarks, count: int, weights: Doubles, low: Doubles, high: Doubles) -> None:
    """Take over each weight that has moved by more than a factor of 2."""
    points, in_use, origin, from_origin = landmarks
    for i in range(weights.size):
        if not in_use[i] / 2 <= weights[i] <= 2 * in_use[i]:
            centre = min(max(0.0, low[i]), high[i])
            for j in range(count):
                from_origin[j] += (
                    weights[i] * (points[i, j] - centre) ** 2 - in_use[i] * (points[i, j] - origin[i]) ** 2
                )
            in_use[i], origin[i] = weights[i], centre


@compiled_without_memory
def measure(landmarks: Landmarks, count: int, observation: Floats, distances: Doubles) -> float:
    """Write the squared distances to the landmarks, and return that to the origin."""
    points, weights, origin, from_origin = landmarks
    for j in range(count):
        distances[j] = from_origin[j]
    own = 0.0
    for i in range(observation.size):
        offset = observation[i] - origin[i]
        pull = weights[i] * offset
        if pull != 0:
            own += pull * offset
            row, centre = points[i], origin[i]
            for j in range(count):
                distances[j] -= 2 * pull * (row[j] - centre)
    for j in range(count):
        distances[j] += own
    return own


@compiled_without_memory
def least(values: Doubles, count: int) -> int:
    """`values[:count].argmin()`, which is slow to compile. It is 0 if there are none."""
    best, lowest = 0, np.inf
    for i in range(count):
        if values[i] < lowest:
            best, lowest = i, values[i]
    return best


@compiled_without_memory
def settle(landmarks: Landmarks, count: int, observation: Floats, reach: float, distances: Doubles) -> int:
    """The nearest landmark. If none is within the squared distance `reach`, the observation becomes number `count`."""
    own = measure(landmarks, count, observation, distances)
    if count:
        nearest = least(distances, count)
        if distances[nearest] <= reach or count == distances.size:
            return nearest
    for i in range(observation.size):
        landmarks.points[i, count] = observation[i]
    landmarks.from_origin[count], distances[count] = own, 0.0
    return count


@compiled_without_memory
def find_nearest(landmarks: Landmarks, count: int, observations: Floats, distances: Doubles, found: Integers) -> None:
    for row in range(len(observations)):
        measure(landmarks, count, observations[row], distances)
        found[row] = least(distances, count)

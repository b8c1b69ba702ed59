"""Schedules: functions from the number of steps taken to a factor on the step size. `LambdaLR` takes them too."""

import math
from collections.abc import Callable

from ..support.errors import InputError

Schedule = Callable[[int], float]


def constant(step: int) -> float:
    return 1.0


def block_decay(every: int, factor: float = 0.5) -> Schedule:
    """A schedule for a kernel or `LambdaLR`: it multiplies the step size by `factor` after each `every` steps."""
    if not (every >= 1 and 0 < factor <= 1):
        raise InputError(f"block_decay needs every >= 1 and 0 < factor <= 1, not {every} and {factor}")
    return lambda step: factor ** (step // every)


def cosine_cycles(length: int, floor: float = 1e-3) -> Schedule:
    """A schedule that scales the step size from 1 to `floor` along half a cosine of `length` steps, over and over."""
    if not (length >= 1 and 0 <= floor <= 1):
        raise InputError(f"cosine_cycles needs length >= 1 and 0 <= floor <= 1, not {length} and {floor}")
    if length == 1:
        return constant
    return lambda step: floor + (1 - floor) * (1 + math.cos(math.pi * (step % length / (length - 1)))) / 2

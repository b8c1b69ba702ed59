"""`AdamRule` and `LangevinRule` in Triton, for a tile of one particle. A step turns a gradient into a change.

`place` is the run, the member, the step, then K, S and P. The tile lies `at` places from `start`, some `real`.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from .adam import AdamRule
from .sghmc import LangevinRule


class Arguments(NamedTuple):
    """A rule's name in `STEPS`, the tensors that it changes and those that it reads, and its numbers."""

    name: str
    changed: list[Tensor]
    read: list[Tensor]
    numbers: list[float]


def arguments_of(rule: AdamRule | LangevinRule) -> Arguments:
    if isinstance(rule, AdamRule):
        changed, read, numbers = [rule.mean, rule.square], [rule.rates, rule.epsilons], [1 - b for b in rule.betas]
        if rule.copies is not None and rule.renews is not None:
            changed, read = [*changed, rule.copies], [*read, rule.renews]
        return Arguments("adam", changed, read, numbers)
    read = [rule.inverse_root_mass, rule.support, rule.keys, rule.counters, rule.cycle_factors]
    numbers = [rule.friction, min(rule.max_drift, 3e38)]
    return Arguments("langevin", [rule.momentum], [*read, rule.step_size, rule.temperature], numbers)


@triton.jit
def add(changed, read, numbers, place, start, at, real, theta, gradient):
    return gradient


@triton.jit
def adam(changed, read, numbers, place, start, at, real, theta, gradient):
    run, k, step, members, steps, size = place
    first, now = (run * members + k) * size + start, run * steps + step
    mean, square = tl.load(changed[0] + first + at, real, 0.0), tl.load(changed[1] + first + at, real, 0.0)
    mean += numbers[0] * (gradient - mean)
    square += numbers[1] * (gradient * gradient - square)
    tl.store(changed[0] + first + at, mean, real)
    tl.store(changed[1] + first + at, square, real)
    change = tl.load(read[0] + now) * mean / (tl.sqrt(square) + tl.load(read[1] + now))
    if len(changed) > 2 and tl.load(read[2] + run):
        tl.store(changed[2] + first + at, theta + change, real)
    return change


@triton.jit
def langevin(changed, read, numbers, place, start, at, real, theta, gradient):
    run, k, step, members, steps, size = place
    inverse_root_mass, support, keys, counters, cycle_factors, step_size, temperature = read
    first, cycle = (run * members + k) * size + start, tl.load(cycle_factors + run * steps + step)
    friction, moving = cycle * numbers[0], tl.load(support + run * size + start + at, real, False)
    scaled_step = cycle * tl.load(step_size + k) * tl.load(inverse_root_mass + first + at, real, 0.0)
    velocity = scaled_step * gradient
    velocity /= tl.maximum(tl.abs(scaled_step * velocity) / numbers[1], 1.0)
    velocity += (1 - friction) * tl.load(changed[0] + first + at, real, 0.0)
    noise = _normals(tl.load(keys + run), tl.load(counters + run) + step, k * size + start, at)
    velocity += tl.sqrt(2 * friction * tl.load(temperature + k)) * noise
    tl.store(changed[0] + first + at, velocity, moving)
    return tl.where(moving, scaled_step * velocity, 0.0)


@triton.jit
def _normals(key, counter, start, at):
    """`counter.normals`, at these places from `start`."""
    position = ((counter << 32) + 1 + start).to(tl.uint64, bitcast=True) + at.to(tl.uint64)
    bits = key.to(tl.uint64, bitcast=True) + position * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    bits ^= bits >> 31
    return tl.sqrt(-2 * tl.log(_uniform(bits))) * tl.cos(6.283185307179586 * _uniform(bits >> 32))


@triton.jit
def _uniform(bits):
    return ((bits.to(tl.uint32).to(tl.int32, bitcast=True) >> 9).to(tl.float32) + 4194304.5) * (1 / 8388608)


STEPS = {"add": add, "adam": adam, "langevin": langevin}

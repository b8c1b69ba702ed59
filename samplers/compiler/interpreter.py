"""One Numba kernel that runs any traced function, so that a new model has no compiler to wait for.

An instruction is a row of integers: its `Op`, four loop lengths, and for its result and three operands
an offset into the memory and four strides. Truth values are the floats 0 and 1.
"""

import math
from enum import IntEnum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..backend import Integers, compiled_without_memory

Memory = NDArray[Any]

LOOPS = 4
OPERANDS = 4
_BLOCK: Any = np.int64(1024)  # Numba would compile a callee again for each plain constant
SCRATCH_BYTES = 8 * OPERANDS * int(_BLOCK)
"""At the start of the memory, for blocks of operands that are not contiguous."""


class Op(IntEnum):
    COPY = auto()
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    MAXIMUM = auto()
    MINIMUM = auto()
    LESS = auto()
    AT_MOST = auto()
    EQUAL = auto()
    UNEQUAL = auto()
    WHERE = auto()
    GATE = auto()
    """The second operand, times the third where the first is at most 0: a leaky ReLU, or its gradient."""
    ABS = auto()
    SQRT = auto()
    # These have no SIMD form here.
    EXP = auto()
    EXPM1 = auto()
    LOG = auto()
    LOG1P = auto()
    TANH = auto()
    LGAMMA = auto()
    POWER = auto()
    # These fold their operand into the result, whose strides are 0 along the reduced axes.
    SUM = auto()
    HIGHEST = auto()
    # These work on whole buffers, with the last loop's length.
    CAST = auto()
    SCATTER = auto()
    """Adds the operand to the result, at the pairs of places that the second operand's offset points to."""
    EXPECT = auto()
    """Stops the run unless the two operands' first numbers are equal."""


@compiled_without_memory
def interpret(code: Integers, memory: Memory, other: Memory, places: NDArray[np.uint32]) -> bool:
    """The arrays view one memory: as the code's floats, as the other kind, and as indices. False if it had to stop."""
    for line in range(len(code)):
        row = code[line]
        op, length = row[0], row[4]
        if op < Op.CAST:
            for i in range(row[1]):
                for j in range(row[2]):
                    for k in range(row[3]):
                        for start in range(0, length, _BLOCK):
                            at, count = (i, j, k, start), min(_BLOCK, length - start)
                            first, stride = _offset(row[5:], at), row[9]
                            a = _block(row[10:], at, count, memory, _BLOCK)
                            if op >= Op.SUM:
                                _fold(op, memory[first:], stride, memory[a : a + count])
                                continue
                            b = _block(row[15:], at, count, memory, 2 * _BLOCK)
                            c = _block(row[20:], at, count, memory, 3 * _BLOCK)
                            out = memory[first : first + count] if stride == 1 else memory[:count]
                            _map(op, out, memory[a:], memory[b:], memory[c:])
                            for n in range(0 if stride == 1 else count):
                                memory[np.uint64(first + n * stride)] = out[n]
        elif op == Op.CAST:
            out, source = memory[row[5] :], other[row[10] :]
            for i in range(length):
                out[i] = source[i]
        elif op == Op.SCATTER:
            out, values, pairs = memory[row[5] :], memory[row[10] :], places[row[15] :]
            for i in range(length):
                out[pairs[2 * i]] += values[pairs[2 * i + 1]]
        elif memory[row[10]] != memory[row[15]]:
            return False
    return True


@compiled_without_memory
def _offset(view: Integers, at: tuple[int, int, int, int]) -> int:
    return int(view[0] + at[0] * view[1] + at[1] * view[2] + at[2] * view[3] + at[3] * view[4])


@compiled_without_memory
def _block(view: Integers, at: tuple[int, int, int, int], count: int, memory: Memory, spare: int) -> int:
    """Where an operand's next numbers lie side by side: at `spare`, if they had to be copied."""
    first, stride = _offset(view, at), view[4]
    if stride == 1:
        return first
    scratch = memory[spare:]
    if stride:
        for i in range(count):
            scratch[i] = memory[np.uint64(first + i * stride)]
    elif at[3] == 0:  # later blocks of the row find it there
        value = memory[first]
        for i in range(count):
            scratch[i] = value
    return spare


@compiled_without_memory
def _map(op: int, out: Memory, a: Memory, b: Memory, c: Memory) -> None:
    count = out.size
    if op == Op.COPY:
        for i in range(count):
            out[i] = a[i]
    elif op == Op.ADD:
        for i in range(count):
            out[i] = a[i] + b[i]
    elif op == Op.SUBTRACT:
        for i in range(count):
            out[i] = a[i] - b[i]
    elif op == Op.MULTIPLY:
        for i in range(count):
            out[i] = a[i] * b[i]
    elif op == Op.DIVIDE:
        for i in range(count):
            out[i] = a[i] / b[i]
    elif op == Op.MAXIMUM:
        for i in range(count):
            out[i] = _higher(a[i], b[i])
    elif op == Op.MINIMUM:
        for i in range(count):
            out[i] = -_higher(-a[i], -b[i])
    elif op == Op.LESS:
        for i in range(count):
            out[i] = a[i] < b[i]
    elif op == Op.AT_MOST:
        for i in range(count):
            out[i] = a[i] <= b[i]
    elif op == Op.EQUAL or op == Op.UNEQUAL:
        for i in range(count):
            out[i] = (a[i] == b[i]) == (op == Op.EQUAL)
    elif op == Op.WHERE:
        for i in range(count):
            one, other = b[i], c[i]
            out[i] = one if a[i] else other
    elif op == Op.GATE:
        for i in range(count):
            value, slope = b[i], c[i]
            out[i] = (value * slope if slope else slope) if a[i] <= 0 else value
    elif op == Op.ABS:
        for i in range(count):
            out[i] = abs(a[i])
    elif op == Op.SQRT:
        for i in range(count):
            out[i] = np.sqrt(a[i])
    else:
        i = 0
        while i < count:
            out[i] = _special(op, np.float64(a[i]), np.float64(b[i]))
            i += 1


@compiled_without_memory
def _special(op: int, a: float, b: float) -> float:
    if op == Op.EXP:
        return math.exp(a)
    if op == Op.EXPM1:
        return math.expm1(a)
    if op == Op.LOG:
        return math.log(a)
    if op == Op.LOG1P:
        return math.log1p(a)
    if op == Op.TANH:
        return math.tanh(a)
    return math.lgamma(a) if op == Op.LGAMMA else math.pow(a, b)


@compiled_without_memory
def _higher(a: float, b: float) -> float:
    """NaN wins, as in torch."""
    return a if (a > b) | (a != a) else b


@compiled_without_memory
def _fold(op: int, out: Memory, stride: int, values: Memory) -> None:
    if op == Op.SUM and stride == 0:
        total = np.float64(0)
        for i in range(values.size):
            total += values[i]
        out[0] += total
    elif op == Op.SUM:
        for i in range(values.size):
            out[np.uint64(i * stride)] += values[i]
    else:
        for i in range(values.size):
            out[np.uint64(i * stride)] = _higher(out[np.uint64(i * stride)], values[i])

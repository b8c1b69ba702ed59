"""A traced function: steps on buffers in one block of memory, for the interpreter or else for torch."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..networks.data.tape import mapped, tensors_in
from .interpreter import LOOPS, OPERANDS, SCRATCH_BYTES, Op, interpret

_ALIGNMENT = 64
# A contiguous axis of this length is a better inner loop than a longer one with gaps.
_SHORT_LOOP = 16
# On narrow matrices NumPy's BLAS is up to ten times as fast as torch's.
_PRODUCTS = torch.ops.aten.mm.out, torch.ops.aten.bmm.out
_matmul = np.errstate(all="ignore")(np.matmul)


@dataclass(eq=False)
class Buffer:
    """Stands for a tensor's storage. `offset` counts numbers of its `dtype`."""

    size: int
    dtype: torch.dtype
    constant: Tensor | None = None
    offset: int = 0

    @property
    def bytes(self) -> int:
        return -(-self.size * self.dtype.itemsize // _ALIGNMENT) * _ALIGNMENT


@dataclass(frozen=True)
class View:
    """Stands for a tensor. Truth values lie in a buffer of floats."""

    buffer: Buffer
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_bool: bool = False


class Instruction(NamedTuple):
    op: Op
    loops: list[tuple[int, ...]]
    """For each loop from the outermost, its length and the views' strides."""
    writes: list[View]
    reads: list[View]


class Call(NamedTuple):
    """An operation that is left to torch. With `in_place`, the `arguments` include where it writes."""

    function: Any
    arguments: tuple[Sequence[Any], dict[str, Any]]
    writes: list[View]
    reads: list[View]
    in_place: bool
    answer: object
    """What it gave, if that was no tensor. The trace holds only as long as it gives that."""


Step = Instruction | Call


def loops_over(shape: Sequence[int], views: Sequence[View]) -> list[tuple[int, ...]] | None:
    """The fewest loops that cover views which broadcast to `shape`, or None if the interpreter has too few."""
    axes = []
    for axis in range(-len(shape), 0):
        strides = [view.strides[axis] if -axis <= len(view.shape) and view.shape[axis] > 1 else 0 for view in views]
        if shape[axis] > 1:
            axes.append((shape[axis], *strides))
    loops: list[tuple[int, ...]] = []
    for length, *strides in sorted(axes, key=lambda axis: -sum(axis[1:])):
        if loops and list(loops[-1][1:]) == [length * stride for stride in strides]:
            length *= loops.pop()[0]
        loops.append((length, *strides))
    if loops and loops[-1][0] < _SHORT_LOOP:
        loops.sort(key=lambda loop: loop[0])
    return loops if len(loops) <= LOOPS else None


class Trace:
    """Steps that lead to nothing are dropped, and a buffer's memory is used again once it has been read."""

    @torch.inference_mode(False)  # or its memory could not be written to outside that mode
    def __init__(self, steps: Sequence[Step], inputs: Sequence[View], outputs: Sequence[View]) -> None:
        steps = _needed(steps, outputs)
        buffers = dict.fromkeys(view.buffer for step in steps for view in (*step.writes, *step.reads))
        buffers |= dict.fromkeys(view.buffer for view in (*inputs, *outputs))
        kept = [each for each in buffers if each.constant is not None] + [view.buffer for view in (*inputs, *outputs)]
        self._memory = torch.zeros(_lay_out(steps, kept), dtype=torch.uint8)
        for buffer in buffers:
            if buffer.constant is not None:
                self._tensor(View(buffer, 0, (buffer.size,), (1,))).copy_(buffer.constant)
        self._inputs, self._outputs = ([self._tensor(view) for view in views] for views in (inputs, outputs))
        memory = self._memory.numpy()
        single, double, places = memory.view(np.float32), memory.view(np.float64), memory.view(np.uint32)
        self._parts: list[Callable[[], bool]] = []
        self.digest = zlib.crc32(places.data)
        """Equal for traces that do the same with the same constants."""
        for dtype, group in groupby(steps, lambda step: isinstance(step, Instruction) and step.writes[0].buffer.dtype):
            run: list[Any] = list(group)
            if dtype:
                code = np.array([_encoded(instruction) for instruction in run])
                own, other = (double, single) if dtype == torch.float64 else (single, double)
                self._parts.append(partial(interpret, code, own, other, places))
                self.digest = zlib.crc32(code.data, self.digest)
            else:
                self._parts += map(self._bound, run)
                self.digest = zlib.crc32(repr([_described(call) for call in run]).encode(), self.digest)

    def __call__(self, inputs: Sequence[Tensor]) -> Sequence[Tensor] | None:
        """The outputs, until the next call. None if the function would take another course, or raise."""
        for place, values in zip(self._inputs, inputs, strict=True):
            place.copy_(values)
        try:
            for part in self._parts:
                if not part():
                    return None
        except (RuntimeError, IndexError, ValueError):
            return None
        return self._outputs

    def _tensor(self, view: View) -> Tensor:
        whole = self._memory.view(view.buffer.dtype)
        return whole.as_strided(view.shape, view.strides, view.buffer.offset + view.offset)

    def _bound(self, call: Call) -> Callable[[], bool]:
        masks: list[tuple[Tensor, Tensor]] = []

        def argument(view: View) -> Tensor:
            values = self._tensor(view)
            if view.is_bool:
                masks.append((values.bool(), values))
            return masks[-1][0] if view.is_bool else values

        args, kwargs = mapped(call.arguments, View, argument)
        function, places = partial(call.function.op, *args, **kwargs), [self._tensor(view) for view in call.writes]
        if (
            call.function in _PRODUCTS
            and all(1 in each.stride()[-2:] and 0 not in each.stride()[-2:] for each in args)
            and args[0].shape[-1] > 1
        ):
            function = partial(_matmul, *(each.numpy() for each in (*args, kwargs["out"])))

        def run() -> bool:
            for mask, values in masks:
                mask.copy_(values)
            result = function()
            if call.in_place:
                return True
            for place, values in zip(places, tensors_in(result), strict=True):
                if place.shape != values.shape:  # it depends on values, as a mask's selection does
                    return False
                place.copy_(values)
            return bool(places) or result == call.answer

        return run


def _needed(steps: Sequence[Step], outputs: Sequence[View]) -> list[Step]:
    wanted, kept = {view.buffer for view in outputs}, []
    for step in reversed(steps):
        # Of the calls, only reductions are known not to raise on any values.
        may_stop = torch.Tag.reduction not in step.function.tags if isinstance(step, Call) else step.op == Op.EXPECT
        if may_stop or any(view.buffer in wanted for view in step.writes):
            wanted.update(view.buffer for view in step.reads)
            kept.append(step)
    return kept[::-1]


def _lay_out(steps: Sequence[Step], kept: Sequence[Buffer]) -> int:
    """Sets the buffers' offsets, and returns the memory's bytes."""
    used = [list(dict.fromkeys(view.buffer for view in (*step.writes, *step.reads))) for step in steps]
    last = {buffer: index for index, buffers in enumerate(used) for buffer in buffers} | dict.fromkeys(kept, -1)
    free: dict[int, list[int]] = defaultdict(list)
    placed, end = set(), SCRATCH_BYTES
    for index, buffers in enumerate([kept, *used], -1):
        for buffer in buffers:
            if buffer not in placed:
                placed.add(buffer)
                if not free[buffer.bytes]:
                    free[buffer.bytes].append(end)
                    end += buffer.bytes
                buffer.offset = free[buffer.bytes].pop() // buffer.dtype.itemsize
        for buffer in buffers:
            if last[buffer] == index >= 0:
                free[buffer.bytes].append(buffer.offset * buffer.dtype.itemsize)
    return end


def _encoded(instruction: Instruction) -> list[int]:
    views = instruction.writes + instruction.reads
    lengths, *strides = zip(
        *[(1,) * (1 + len(views))] * (LOOPS - len(instruction.loops)), *instruction.loops, strict=True
    )
    row = [instruction.op, *lengths]
    for view, each in zip(views, strides, strict=True):
        row += view.buffer.offset + view.offset, *each
    return row + [0, 0, 0, 0, 1] * (OPERANDS - len(views))


def _described(call: Call) -> object:
    arguments = mapped(call.arguments, View, lambda view: (view.buffer.offset + view.offset, view.shape, view.strides))
    return str(call.function), arguments, call.answer

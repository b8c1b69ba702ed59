"""A function that is replaced by its trace, wherever and as long as the trace is right."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .program import Trace
from .tracer import trace

# Minibatches padded to their own lengths might otherwise each be traced.
_MOST_PROGRAMS = 20
_CHECK_SPACING = 64


@dataclass
class _Entry:
    """What is known for inputs of some shapes. It is traced when `wait` has run down."""

    wait: float
    spacing: int = 1
    program: Trace | None = None
    traced_at: Sequence[Tensor] = ()
    gave: Sequence[Tensor] = ()
    """The outputs there, once the trace is trusted between checks."""


class Compiled:
    """Inputs of each shape run through the function itself for `after` calls, and then through its trace.

    A call goes back to the function if it would take another branch than the trace did, or raise. The trace is taken
    again at the next point, and then ever more rarely. If it ever differs from the one before, or its outputs from the
    function's, the function runs itself from then on.

    The outputs are valid until the next call.
    """

    def __init__(self, function: Callable[..., Sequence[Tensor]], after: int) -> None:
        self._function, self._after = function, after
        self._entries: dict[tuple[tuple[torch.Size, torch.dtype], ...], _Entry] = {}

    def __getstate__(self) -> dict[str, object]:
        """A copy traces anew, since a copied program's views would no longer share their memory."""
        return vars(self) | {"_entries": {}}

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        if torch.is_grad_enabled() and any(each.requires_grad for each in inputs):  # a replay leaves no graph
            return self._function(*inputs)
        kinds = tuple([(each.shape, each.dtype) for each in inputs])
        entry = self._entries.get(kinds) or self._entries.setdefault(kinds, _Entry(self._after))
        outputs = entry.program and entry.program(inputs)
        entry.wait -= 1
        if entry.wait < 0 and (outputs or not entry.program) and not _same(inputs, entry.traced_at):
            return self._traced(entry, inputs)
        return outputs or self._function(*inputs)

    def is_stale(self) -> bool:
        """Whether the function now differs from a trace that has stood in for it."""
        trusted = [each for each in self._entries.values() if each.gave]
        return not all(_close(each.gave, self._function(*each.traced_at)) for each in trusted)

    def _traced(self, entry: _Entry, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        earlier, running = entry.program, sum(each.program is not None for each in self._entries.values())
        if not all(each.is_cpu for each in inputs) or (not earlier and running >= _MOST_PROGRAMS):
            entry.wait = torch.inf
            return self._function(*inputs)
        try:
            expected, program = trace(self._function, inputs)
            found = program and program(inputs)
        except Exception:  # the fault is the tracer's, unless the function now raises too
            expected, program, found = self._function(*inputs), None, None
        if program and found and _close(found, expected) and program.digest == (earlier or program).digest:
            entry.program, entry.traced_at = program, [each.clone() for each in inputs]
            entry.gave = [each.detach().clone() for each in expected] if earlier else ()
            entry.wait, entry.spacing = entry.spacing - 1, entry.spacing * _CHECK_SPACING
            return found
        entry.program, entry.wait = None, torch.inf
        return expected


def _same(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    return bool(second) and all(map(torch.equal, first, second))


def _close(found: Sequence[Tensor], expected: Sequence[Tensor]) -> bool:
    return all(
        one.allclose(other, 1e-3, 1e-3 * (1 + float(other.nan_to_num(0, 0, 0).abs().max())), equal_nan=True)
        for one, other in zip(found, expected, strict=True)
    )

"""Many small GPU operations launched as one."""

import gc
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import torch

_STREAMS_IN_THE_POOL = 32
# Dropping a graph frees its stream's cuBLAS workspace, so no two live graphs may have the same stream.
_OWNERS: "WeakValueDictionary[Any, Captured]" = WeakValueDictionary()


class Captured:
    """Calls `work`, which on a CUDA device becomes a graph. On any other, or with no stream free, it is a plain call.

    `work` may only change tensors in place, and must do the same operations on the same tensors every time.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._graph: torch.cuda.CUDAGraph | None = None
        tries = range(_STREAMS_IN_THE_POOL if device.type == "cuda" else 0)
        streams = (torch.cuda.Stream(device) for _ in tries)  # type: ignore[no-untyped-call]
        self._stream = next((stream for stream in streams if _OWNERS.setdefault(stream, self) is self), None)

    def __call__(self, work: Callable[[], None]) -> None:
        if self._stream is None:
            work()
            return
        with torch.cuda.device(self._device):
            if self._graph is None:
                self._graph = _run_and_capture(work, self._stream)
            else:
                self._graph.replay()


def _run_and_capture(work: Callable[[], None], stream: torch.cuda.Stream) -> torch.cuda.CUDAGraph:
    """Capturing runs nothing. The call before it does this turn's work, and lets cuBLAS set itself up."""
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    torch.cuda.current_stream().wait_stream(stream)
    graph, was_collecting = torch.cuda.CUDAGraph(), gc.isenabled()
    gc.disable()  # destroying a dead agent's graph would spoil the capture
    try:
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            work()
    finally:
        if was_collecting:
            gc.enable()
    return graph

"""Many small GPU operations launched as one."""

import gc
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import torch

_STREAMS_IN_THE_POOL = 32
# A stream has one cuBLAS workspace, which dropping a graph frees, so no two owners may have the same stream.
_OWNERS: "WeakValueDictionary[Any, Captured]" = WeakValueDictionary()
# Each shape of environment and agent is a variant of one function, of which torch.compile would keep only eight.
_COMPILING = {"recompile_limit": 256, "accumulated_recompile_limit": 4096, "suppress_errors": True}
OPTIONS: dict[str, Any] = {"force_pointwise_cat": True}  # or each part of a concatenation may be a kernel


class Captured:
    """Calls work, which on a CUDA device becomes a graph, kept by its name. Elsewhere, or with no stream free, it is
    a plain call. Work may only change tensors in place, and must do the same operations on the same ones every time.
    """

    def __init__(self, device: torch.device) -> None:
        self.graphs: dict[str, torch.cuda.CUDAGraph] = {}
        tries = range(_STREAMS_IN_THE_POOL if device.type == "cuda" else 0)
        streams = (torch.cuda.Stream(device) for _ in tries)  # type: ignore[no-untyped-call]
        self.stream = next((stream for stream in streams if _OWNERS.setdefault(stream, self) is self), None)

    def __call__(self, work: Callable[[], None]) -> None:
        if self.stream is None:
            work()
            return
        with torch.cuda.device(self.stream.device):
            if graph := self.graphs.get(work.__name__):
                graph.replay()
            else:
                self.graphs[work.__name__] = _run_and_capture(work, self.stream)


def fused(work: Callable[[], None]) -> None:
    """Do the work in as few kernels as `torch.compile` can make of it. If that fails, it is done as it is."""
    with torch._dynamo.config.patch(_COMPILING):  # noqa: SLF001 (torch.compiler.config lacks some of them)
        torch.compile(work, dynamic=False, options=OPTIONS)()


def _run_and_capture(work: Callable[[], None], stream: torch.cuda.Stream) -> torch.cuda.CUDAGraph:
    """Capturing runs nothing. The call before it does this turn's work, and lets kernels compile and set up."""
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

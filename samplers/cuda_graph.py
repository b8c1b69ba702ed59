"""Many small GPU operations launched as one."""

from collections.abc import Callable
from typing import Any

import torch


class Captured:
    """Calls `work`, which on a CUDA device becomes a graph. On any other device it is a plain call.

    `work` may only change tensors in place, and must do the same operations on the same tensors every time.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._graph: torch.cuda.CUDAGraph | None = None
        # Dropping a graph frees its stream's cuBLAS workspace, so no two live graphs may have the same stream.
        self._stream: Any = torch.cuda.Stream(device) if device.type == "cuda" else None  # type: ignore[no-untyped-call]

    def __call__(self, work: Callable[[], None]) -> None:
        if self._device.type != "cuda":
            work()
            return
        with torch.cuda.device(self._device):
            if self._graph is None:
                self._graph = _run_and_capture(work, self._stream)
            else:
                self._graph.replay()

    def forget(self) -> None:
        """Needed whenever one of the tensors has been replaced."""
        self._graph = None


def _run_and_capture(work: Callable[[], None], stream: torch.cuda.Stream) -> torch.cuda.CUDAGraph:
    """Capturing runs nothing. The call before it does this turn's work, and lets cuBLAS set itself up."""
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        work()
    return graph

"""The choice between the torch and Numba back ends, and how Numba kernels are compiled."""

from collections.abc import Callable
from typing import Literal, TypeVar, cast

import numba
import numpy as np
import torch
from numpy.typing import NDArray

Backend = Literal["torch", "numba"]
Floats = NDArray[np.float32]
Integers = NDArray[np.int64]

Function = TypeVar("Function", bound=Callable[..., object])


def choose_backend(backend: str, device: torch.device, dtype: torch.dtype = torch.float32) -> Backend:
    """Resolve "auto" to Numba for float32 on a CPU, and to torch otherwise."""
    numba_fits = device.type == "cpu" and dtype == torch.float32
    if backend not in ("auto", "torch", "numba"):
        raise ValueError(f"backend must be auto, torch or numba, not {backend!r}")
    if backend == "numba" and not numba_fits:
        raise ValueError(f"the numba backend needs float32 on the CPU, not {dtype} on {device}: use the torch backend")
    return "numba" if backend != "torch" and numba_fits else "torch"


def compiled(function: Function) -> Function:
    """Compile with the fast-math flags that allow SIMD but keep NaN and infinity, which signal divergence."""
    flags = {"contract", "reassoc", "nsz", "arcp"}
    return cast(Function, numba.njit(cache=True, fastmath=flags, error_model="numpy")(function))

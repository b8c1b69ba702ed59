"""The choice between the torch and Numba back ends, and how Numba kernels are compiled."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar, cast

import numba
import numpy as np
import torch
from numba.core.registry import cpu_target
from numba.extending import intrinsic
from numpy.typing import NDArray

from ..support.errors import InputError
from .numba_cache import cache_for

Backend = Literal["torch", "numba"]
Floats = NDArray[np.float32]
Integers = NDArray[np.int64]

NEGLIGIBLE = np.float32(1e-30)
"""Running moments below this become 0: they decay towards subnormal floats, on which a CPU is many times slower."""

Function = TypeVar("Function", bound=Callable[..., object])


def choose_backend(backend: str, device: torch.device, dtype: torch.dtype = torch.float32) -> Backend:
    """Resolve "auto" to Numba for float32 on a CPU, and to torch otherwise."""
    numba_fits = device.type == "cpu" and dtype == torch.float32
    if backend not in ("auto", "torch", "numba"):
        raise InputError(f"backend must be auto, torch or numba, not {backend!r}")
    if backend == "numba" and not numba_fits:
        raise InputError(f"the numba backend needs float32 on the CPU, not {dtype} on {device}: use the torch backend")
    return "numba" if backend != "torch" and numba_fits else "torch"


def target_has(feature: str) -> bool:
    """Of the processor that Numba compiles for and keys its cache by, which `NUMBA_CPU_NAME` may make another."""
    _triple, _name, features = cpu_target.target_context.codegen().magic_tuple()
    return f"+{feature}" in features.split(",")


def compiled(function: Function, memory: bool = True) -> Function:
    """Compile with the fast-math flags that allow SIMD but keep NaN and infinity, which signal divergence.

    Callees are inlined. Otherwise a fresh kernel and a cached one would call differently optimised copies of them,
    and a seeded run would depend on the state of the cache.
    """
    options = {"fastmath": {"contract", "reassoc", "nsz", "arcp"}, "error_model": "numpy", "_nrt": memory}
    kernel = numba.njit(function, forceinline=True, no_cfunc_wrapper=True, **options)
    kernel._cache = cache_for(function)  # noqa: SLF001 (Numba has no public way to choose a kernel's cache)
    return cast(Function, kernel)


def _prefer_wide_vectors(_: Any) -> Any:
    def write(context: Any, builder: Any, *_: Any) -> Any:
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')  # llvmlite's own `add` takes no values
        return context.get_dummy_value()

    return numba.types.void(), write


prefer_wide_vectors: Callable[[], None] = intrinsic(_prefer_wide_vectors)
"""Called in a kernel, it lets LLVM use all of AVX-512's lanes there. On Intel's processors it would use half."""


def compiled_without_memory(function: Function) -> Function:
    """For a kernel that neither allocates nor returns an array. Counting references to its views would slow it."""
    return compiled(function, memory=False)


def inlined(function: Function) -> Function:
    """For a part of a kernel that LLVM should optimise only once, in its caller, and not also on its own."""
    return cast(Function, numba.njit(function, inline="always"))

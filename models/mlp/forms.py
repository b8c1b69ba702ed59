"""The choice between the MLP's torch form and its Triton form."""

from collections.abc import Sequence
from functools import cache

import torch

from ...support.errors import PerformanceWarning, warn
from .network import MLP


def mlp_on(
    device: torch.device, sizes: Sequence[int], gains: Sequence[float], negative_slope: float, tf32: bool = False
) -> MLP:
    """The fastest form that works on tensors. With `tf32`, it may round the factors of a product to ten bits."""
    if _has_triton(device):
        from .triton_network import TritonMLP

        return TritonMLP(sizes, gains, negative_slope, tf32)
    return MLP(sizes, gains, negative_slope)


@cache
def _has_triton(device: torch.device) -> bool:
    """It comes with torch's CUDA builds for Linux. Its tf32 needs an Ampere GPU or a later one."""
    if device.type != "cuda" or torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        return False
    try:
        import triton

        triton.runtime.driver.active.get_current_target()  # it builds its driver, with Python's headers
    except Exception as error:
        warn(PerformanceWarning, f"networks run on torch's slower kernels, since Triton cannot start: {error!r}")
        return False
    return True

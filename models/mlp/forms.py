"""The choice between the MLP's torch form and its Triton form."""

import shutil
from collections.abc import Sequence
from importlib.util import find_spec

import torch

from .network import MLP


def mlp_on(
    device: torch.device, sizes: Sequence[int], gains: Sequence[float], negative_slope: float, tf32: bool = False
) -> MLP:
    """The fastest form that works on tensors. With `tf32`, it may round the factors of a product to ten bits."""
    if _has_triton(device):
        from .triton_network import TritonMLP

        return TritonMLP(sizes, gains, negative_slope, tf32)
    return MLP(sizes, gains, negative_slope)


def _has_triton(device: torch.device) -> bool:
    """It comes with torch's CUDA builds for Linux. It needs a C compiler, and tf32 an Ampere GPU or a later one."""
    is_installed = device.type == "cuda" and find_spec("triton") and (shutil.which("gcc") or shutil.which("clang"))
    return bool(is_installed) and torch.cuda.get_device_capability(device) >= (8, 0)

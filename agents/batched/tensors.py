"""Tensors `[R, ...]`, with a row for each run."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor


def stacked(rows: Iterable[ArrayLike], device: torch.device) -> Tensor:
    return torch.as_tensor(np.stack(list(rows)), device=device)


def host_copy(tensor: Tensor) -> NDArray[Any]:
    return tensor.to("cpu", copy=True, memory_format=torch.contiguous_format).numpy()


def assign(target: Tensor, chosen: Tensor, values: Tensor) -> None:
    """Only the `chosen` runs take the values."""
    torch.where(chosen.view(-1, *[1] * (target.ndim - 1)), values.to(target.dtype), target, out=target)

"""A batch of network inputs, dense or sparse, on the host or on a device."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Array = Tensor | NDArray[Any]
"""Each back end takes both kinds and converts only what it must: a conversion costs as much as a small kernel."""

# A move's TD targets cover thousands of observations, whose activations need not all be held at once.
_ROWS_AT_ONCE = 256


class Inputs(NamedTuple):
    """Dense: `values` is `[B, D]`. Sparse: `values` `[B, W]` lie at the int32 `columns` `[B, W]`, padded with zeros."""

    values: Array
    columns: Array | None = None

    def take(self, rows: Any) -> "Inputs":
        return Inputs(self.values[rows], None if self.columns is None else self.columns[rows])

    def chunks(self) -> Iterator["Inputs"]:
        return (self.take(slice(row, row + _ROWS_AT_ONCE)) for row in range(0, len(self.values), _ROWS_AT_ONCE))

    def tensors(self, device: torch.device) -> tuple[Tensor, Tensor | None]:
        values = torch.as_tensor(self.values, device=device)
        return values, None if self.columns is None else torch.as_tensor(self.columns, device=device)

    def dense(self, size: int, device: torch.device) -> Tensor:
        """`[..., size]`. It may share memory with dense `values`."""
        values, columns = self.tensors(device)
        if columns is None:
            return values
        return values.new_zeros(*values.shape[:-1], size).scatter_add_(-1, columns.long(), values)


def on_host(array: Array) -> NDArray[Any]:
    return array if isinstance(array, np.ndarray) else array.numpy(force=True)

"""A user's numbers as float64 tensors of our own, however they are held."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...support.errors import InputError


def as_float64(name: str, values: Any) -> Tensor:
    """Always a copy, since its owner may write to the original again. Masked or missing values become NaN."""
    if isinstance(values, Tensor) and not values.is_complex():
        dense = values if values.layout == torch.strided else values.to_dense()  # under vmap, that is a slow loop
        return dense.to(torch.float64, memory_format=torch.contiguous_format, copy=True)
    if hasattr(values, "iloc") and values.ndim == 2 and values.shape[1]:  # each column has a type of its own
        return torch.stack([as_float64(f"{name}'s column {label!r}", column) for label, column in values.items()], 1)
    try:
        if hasattr(values, "iloc") and values.dtype.kind in "biuf":
            values = values.to_numpy(np.float64, na_value=np.nan)
        array = np.ma.asarray(values)
        if array.dtype.kind in "cmM":  # a time's number would depend on the resolution that it is held in
            raise TypeError(f"it holds {array.dtype}")
        return torch.from_numpy(np.ma.filled(array.astype(np.float64), np.nan).copy("C"))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be real numbers: {error}") from None


def as_matrix(name: str, values: Any, missing: bool = False) -> Tensor:
    matrix = as_float64(name, values).detach()
    if matrix.ndim not in (1, 2) or not matrix.numel():
        raise InputError(f"{name} must have shape [N] or [N, columns] and not be empty, not {list(matrix.shape)}")
    bad = matrix.isinf() if missing else ~matrix.isfinite()
    if bad.any():
        raise InputError(f"{name} is not finite in row {int(bad.nonzero()[0, 0])}")
    return matrix.reshape(len(matrix), -1)


def column_names(values: Any) -> list[str] | None:
    """A DataFrame's."""
    if not hasattr(values, "iloc") or values.ndim != 2:
        return None
    names = [str(label) for label in values.columns]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"two columns are named {repeated[0]!r}: rename one")
    return names


def by_name(name: str, values: Any, wanted: list[str] | None) -> Any:
    """The `wanted` columns in their order, if both sides have names."""
    if wanted is None or (names := column_names(values)) is None:
        return values
    if absent := [each for each in wanted if each not in names]:
        raise InputError(f"{name} has no column {absent[0]!r}, which the fit had: its columns are {', '.join(names)}")
    return values.iloc[:, [names.index(each) for each in wanted]]

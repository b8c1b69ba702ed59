"""Data as batches of tensors, from tensors or a `DataLoader`. The last tensor of a batch is the targets."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, WeightedRandomSampler

from ...support.errors import InputError
from ..seeding import borrowed_global_generator, seeded_generator

Batch = tuple[Tensor, ...]
Data = Sequence[Any] | DataLoader[Any] | Dataset[Any]

_READING_BATCH = 1024


def as_batch(parts: Sequence[Any], like: Tensor) -> Batch:
    """Tensors on the device of `like`, with floats in its dtype, checked for length and finiteness."""
    batch = _placed(parts, like)
    lengths = [len(part) if part.ndim else None for part in batch]
    if not batch or 0 in lengths:
        raise InputError("the data set is empty")
    if None in lengths or len(set(lengths)) > 1:
        shapes = " and ".join(str(list(part.shape)) for part in batch)
        raise InputError(f"the data's tensors need one row for each example, but have shapes {shapes}")
    for index, part in enumerate(batch):
        if not part.isfinite().all():
            row = int((~part.isfinite()).nonzero()[0, 0])
            raise InputError(f"tensor {index} of the data holds NaN or infinity, first in row {row}: drop or fill it")
    return batch


def _placed(parts: Sequence[Any], like: Tensor) -> Batch:
    tensors = (part.detach() if isinstance(part, Tensor) else torch.from_numpy(np.array(part)) for part in parts)
    return tuple(part.to(like.device, like.dtype if part.is_floating_point() else None) for part in tensors)


def _pair(parts: Any) -> Sequence[Any]:
    if not isinstance(parts, tuple | list) or len(parts) == 1:
        raise InputError(f"the data and their batches must be (inputs, targets), not one {type(parts).__name__}")
    return parts


class Examples(ABC):
    exact: bool
    """Whether a minibatch is all of the data."""

    @abstractmethod
    def everything(self) -> Iterator[tuple[float, Batch]]:
        """One pass, the same each time. Each batch comes with the factor on its log likelihood."""

    @abstractmethod
    def minibatches(self, seed: int) -> Iterator[tuple[float, Batch]]:
        """Endless batches, whose factors make each an unbiased estimate of the whole."""


class TensorExamples(Examples):
    def __init__(self, tensors: Batch, batch_size: int | None = None) -> None:
        self._tensors, self._size = tensors, len(tensors[0])
        self._batch_size = min(batch_size or self._size, self._size)
        self.exact = self._batch_size == self._size

    def everything(self) -> Iterator[tuple[float, Batch]]:
        yield 1.0, self._tensors

    def minibatches(self, seed: int) -> Iterator[tuple[float, Batch]]:
        device = self._tensors[0].device
        generator, size = seeded_generator(seed, "minibatches", device), self._batch_size
        while self.exact:
            yield 1.0, self._tensors
        while True:
            order = torch.randperm(self._size, generator=generator, device=device)
            # A short last batch would be a much noisier estimate, so each epoch leaves out a random remainder.
            for rows in order[: self._size // size * size].view(-1, size):
                yield self._size / size, tuple(part.index_select(0, rows) for part in self._tensors)


class LoaderExamples(Examples):
    exact = False

    def __init__(self, loader: DataLoader[Any], like: Tensor) -> None:
        self._loader, self._like = loader, like
        lengths = [len(as_batch(_pair(parts), like)[0]) for parts in _epoch(loader, seeded_generator(0, "loader"))]
        if not lengths:
            raise InputError("the data set is empty: the DataLoader gives no batch")
        if next(_epoch(loader, seeded_generator(0, "loader")), None) is None:
            raise InputError("the DataLoader can be read only once: pass full_batch=True, or restart it in __iter__")
        drops_some = loader.drop_last and not isinstance(loader.dataset, IterableDataset)
        self._pass_factor = len(loader.sampler) / sum(lengths) if drops_some else 1.0  # type: ignore[arg-type]
        self._batches_in_a_pass = len(lengths)

    def everything(self) -> Iterator[tuple[float, Batch]]:
        for parts in _epoch(self._loader, seeded_generator(0, "loader")):
            yield self._pass_factor, _placed(parts, self._like)

    def minibatches(self, seed: int) -> Iterator[tuple[float, Batch]]:
        generator = seeded_generator(seed, "minibatches")
        while True:
            for parts in _epoch(self._loader, generator):
                # Not N / len(batch), which would blow up a short last batch.
                yield self._pass_factor * self._batches_in_a_pass, _placed(parts, self._like)


def _epoch(loader: DataLoader[Any], generator: torch.Generator) -> Iterator[Any]:
    """A loader shuffles and augments with the global generator, which here follows ours."""
    with borrowed_global_generator(generator):
        batches = iter(loader)
    while True:
        with borrowed_global_generator(generator):
            parts = next(batches, None)
        if parts is None:
            return
        yield parts


def read_examples(data: Data, like: Tensor, batch_size: int | None, full_batch: bool) -> Examples:
    if batch_size is not None and (batch_size < 1 or full_batch or isinstance(data, DataLoader)):
        raise InputError("batch_size must be at least 1, and goes with neither a DataLoader nor full_batch")
    if isinstance(data, Dataset):
        data = DataLoader(data, _READING_BATCH)
    elif not isinstance(data, DataLoader):
        return TensorExamples(as_batch(_pair(data), like), batch_size)
    elif not full_batch:
        return LoaderExamples(data, like)
    elif isinstance(data.sampler, WeightedRandomSampler) or getattr(data.sampler, "replacement", False):
        raise InputError("full_batch needs each example once, but the sampler draws at random: pass loader.dataset")
    elif data.drop_last:
        sampler = None if isinstance(data.dataset, IterableDataset) else data.sampler
        data = DataLoader(data.dataset, data.batch_size, sampler=sampler, collate_fn=data.collate_fn)
    batches = [_placed(_pair(parts), like) for parts in _epoch(data, seeded_generator(0, "loader"))]
    return TensorExamples(as_batch([torch.cat(column) for column in zip(*batches, strict=True)], like), batch_size)

"""Short marks that tell values apart, whatever holds them."""

import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch

from .fingerprint import checksum

# Past these, evenly spaced samples stand for an array or a container, and further objects are not looked at.
_MOST_NUMBERS, _MOST_ITEMS, _MOST_OBJECTS, _MOST_LEVELS = 2**24, 2**18, 50_000, 30
_LONGEST_SHOWN = 40
_UNSEEN = "..."


class ValueMarks:
    """`state` gives what defines any object but a number, text, array or container. The `others` are left out."""

    def __init__(self, state: Callable[[Any], Any], others: Iterable[object]) -> None:
        self._state = state
        # Each object is visited once, since a graph has very many paths. It is kept, so that its id stays its own.
        self._seen = {id(each): (each, _UNSEEN) for each in others}

    def mark(self, value: Any, level: int = 0) -> str:
        """The value if that is short, and else a checksum. The same in every process."""
        if value is None or isinstance(value, int | float | str | bytes | np.generic):
            text = repr(value.item() if isinstance(value, np.generic) else value)
            return text if len(text) <= _LONGEST_SHOWN else checksum([text])
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        if level > _MOST_LEVELS or len(self._seen) > _MOST_OBJECTS:
            return _UNSEEN
        self._seen[id(value)] = value, _UNSEEN
        try:
            mark = checksum(self._parts(value, lambda part: self.mark(part, level + 1)))
        except Exception:  # other people's objects may raise anything, and are then known by their class
            mark = checksum([type(value).__qualname__])
        self._seen[id(value)] = value, mark
        return mark

    def _parts(self, value: Any, mark: Callable[[Any], str]) -> list[str]:
        if isinstance(value, torch.Tensor | np.ndarray):
            flat = value.reshape(-1)
            flat = flat[:: len(flat) // _MOST_NUMBERS + 1]
            if isinstance(flat, torch.Tensor):
                flat = (flat.float() if flat.dtype == torch.bfloat16 else flat).numpy(force=True)
            content = mark(flat.tolist()) if flat.dtype.hasobject else str(zlib.crc32(flat.tobytes()))
            return [str(tuple(value.shape)), content]
        if isinstance(value, dict):
            return [str(len(value)), *sorted(f"{mark(key)}:{mark(item)}" for key, item in _some(value.items()))]
        if isinstance(value, list | tuple | deque):
            return [str(len(value)), *map(mark, _some(value))]
        if isinstance(value, set | frozenset):
            return sorted(map(mark, value))
        return [mark(self._state(value))]


def _some(items: Any) -> Iterator[Any]:
    return islice(items, 0, None, len(items) // _MOST_ITEMS + 1)

"""What can be seen of a user's agent from outside, to tell whether two are the same. Nothing is rebuilt from it."""

import random
import sys
import zlib
from argparse import Namespace
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import is_dataclass
from enum import Enum
from itertools import islice
from types import SimpleNamespace
from typing import Any

import dm_env
import numpy as np
import torch

# Of a replay, evenly spaced samples are enough.
_MOST_NUMBERS, _MOST_ITEMS, _MOST_LEVELS = 100_000, 200, 30
_OURS = __name__.partition(".")[0]


def fingerprint(agent: object) -> dict[str, str]:
    """For each attribute, its value if that is a number, and else a checksum. The same in every process."""
    home, inside = type(agent).__module__.partition(".")[0], [id(agent)]

    def mark(value: Any) -> str:
        if value is None or isinstance(value, int | float | str | bytes | np.generic | Enum):
            text = repr(value.item() if isinstance(value, np.generic) else value)
            return text if len(text) <= 40 else checksum([text])
        if id(value) in inside or len(inside) > _MOST_LEVELS:
            return "..."
        inside.append(id(value))
        try:
            return checksum(parts(value))
        except Exception:  # other people's objects may raise anything, and are then known by their class
            return type(value).__qualname__
        finally:
            inside.pop()

    def parts(value: Any) -> Iterable[str]:
        if isinstance(value, torch.Tensor | np.ndarray):
            flat = value.reshape(-1)
            numbers = flat[:: len(flat) // _MOST_NUMBERS + 1].tolist()
            return [str(tuple(value.shape)), mark(numbers if value.dtype == object else np.array(numbers).tobytes())]
        if isinstance(value, Mapping):
            return [str(len(value)), *sorted(mark(key) + mark(item) for key, item in _some(value.items()))]
        if isinstance(value, list | tuple | deque):
            return [str(len(value)), *map(mark, _some(value))]
        if isinstance(value, set | frozenset):
            return sorted(map(mark, value))
        return [getattr(value, "__qualname__", type(value).__qualname__), mark(_content(value, home))]

    return without_text({name: mark(value) for name, value in attributes_of(agent).items()})


def without_text(marks: dict[str, str]) -> dict[str, str]:
    """Text may be a secret. Earlier releases stored short texts, so stored marks go through this too."""
    return {name: checksum([mark]) if str(mark).endswith(("'", '"')) else mark for name, mark in marks.items()}


def _content(value: Any, home: str) -> Any:
    """None for a library's other objects, such as a logger or a file, which differ from one process to the next."""
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, np.random.RandomState | torch.Generator):
        return value.get_state()
    if isinstance(value, random.Random):
        return value.getstate()
    package = type(value).__module__.partition(".")[0]
    is_users = (package == home or not is_a_librarys(type(value))) and not isinstance(value, dm_env.Environment)
    if is_users or is_dataclass(value) or isinstance(value, torch.nn.Module | Namespace | SimpleNamespace):
        return attributes_of(value)
    return value.state_dict() if hasattr(value, "state_dict") else None


def is_a_librarys(defined: Any) -> bool:
    """Whether a class or a function is of Python, of this package or of an installed one."""
    package = str(defined.__module__).partition(".")[0]
    file = str(getattr(sys.modules.get(package), "__file__", None))
    return package == _OURS or package in sys.stdlib_module_names or "-packages" in file


def attributes_of(value: Any) -> dict[str, Any]:
    slots = {name: getattr(value, name, None) for name in getattr(value, "__slots__", ())}
    attributes: dict[str, Any] = slots | dict(getattr(value, "__dict__", {}))
    if isinstance(value, torch.nn.Module):  # its parts by their own names, without torch's bookkeeping
        own = {name: attributes[name] for name in sorted(attributes.keys() - vars(torch.nn.Module()).keys())}
        attributes = {**own, **attributes["_modules"], **attributes["_parameters"], **attributes["_buffers"]}
    return attributes


def _some(items: Any) -> Iterable[Any]:
    return islice(items, 0, None, len(items) // _MOST_ITEMS + 1)


def checksum(parts: Iterable[str]) -> str:
    return f"#{zlib.crc32(' '.join(parts).encode()):08x}"

"""The `state_dict` of a user's agent as two arrays of bytes. Reading them builds plain data, and runs no code.

One array is JSON, in which every container and array is `[kind, ...]`. The other holds all the arrays' numbers, since a
replay may have more small arrays than a safetensors header can list.
"""

import json
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ....support.errors import InputError
from ....support.state import State
from .fingerprint import fingerprint

KIND = "state_dict"
"""The `config_class` of such a state."""

_COLLECTIONS: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}


def has_state(agent: object) -> bool:
    return all(callable(getattr(agent, name, None)) for name in ("state_dict", "load_state_dict"))


def packed(agent: Any) -> State:
    """Raises `InputError` if there is no state, or one that would not come back as it was."""
    try:
        arrays = packed_data(agent.state_dict(), "state_dict()")
    except InputError:
        raise
    except Exception as error:  # the method may have been written for another purpose, or not at all
        raise InputError(f"its state_dict() cannot be taken ({error!r}): make it return plain data") from error
    return {"made_with": own_made_with(agent), "fingerprint": fingerprint(agent), **arrays}


def packed_data(data: Any, name: str) -> State:
    numbers = bytearray()

    def span(content: bytes) -> list[int]:
        numbers.extend(content)
        return [len(numbers) - len(content), len(numbers)]

    def pack(value: Any, place: str) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if isinstance(value, Mapping):
            return ["dict", *([pack(key, place), pack(item, f"{place}[{key!r}]")] for key, item in value.items())]
        if kind in _COLLECTIONS.values():
            return [kind.__name__, *(pack(item, place) for item in value)]
        if kind is deque:
            return ["deque", value.maxlen, *(pack(item, place) for item in value)]
        if kind is bytes:
            return ["bytes", span(value)]
        if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufcSU":
            return ["array" if kind is np.ndarray else "scalar", span(value.tobytes()), value.dtype.str, value.shape]
        if isinstance(value, torch.Tensor) and value.layout is torch.strided and not value.is_quantized:
            flat = torch.empty(value.numel(), dtype=value.dtype).copy_(value.detach().reshape(-1))
            dtype = str(value.dtype).removeprefix("torch.")
            return ["tensor", span(flat.view(torch.uint8).numpy().tobytes()), dtype, list(value.shape)]
        raise InputError(
            f"{place} holds a value of type {kind.__name__}, which only a pickle could store: give numbers, text, "
            "arrays and tensors, in dicts, lists and tuples"
        )

    structure = json.dumps(pack(data, name), separators=(",", ":")).encode()
    return {"structure": np.frombuffer(structure, np.uint8), "numbers": np.frombuffer(numbers, np.uint8)}


def own_made_with(agent: object) -> dict[str, str]:
    return {"agent": type(agent).__qualname__, "config_class": KIND}


def unpacked(state: State) -> Any:
    """Every mapping comes back as a dict, and every tensor on the CPU."""

    def unpack(value: Any) -> Any:
        match value:
            case ["dict", *items]:
                return {unpack(key): unpack(item) for key, item in items}
            case ["deque", longest, *items]:
                return deque(map(unpack, items), longest)
            case ["bytes", [start, stop]]:
                return state["numbers"][start:stop].tobytes()
            case [("array" | "scalar") as kind, [start, stop], dtype, shape]:
                array = np.ndarray(shape, _plain_dtype(dtype), state["numbers"][start:stop].copy())
                return array if kind == "array" else array[()]
            case ["tensor", [start, stop], dtype, shape]:
                tensor = torch.empty(shape, dtype=vars(torch)[dtype])
                tensor.view(-1).view(torch.uint8).copy_(torch.from_numpy(state["numbers"][start:stop]))
                return tensor
            case [kind, *items]:
                return _COLLECTIONS[kind](map(unpack, items))
        return value

    try:
        return unpack(json.loads(state["structure"].tobytes()))
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"the saved state is damaged ({error!r}): put back a good copy") from None


def _plain_dtype(name: str) -> np.dtype[Any]:
    """An array of objects would take the file's bytes for addresses."""
    if (dtype := np.dtype(name)).hasobject:
        raise TypeError(name)
    return dtype

"""Nested state in one safetensors file: its arrays as tensors, and the rest as JSON in the header."""

import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from .errors import InputError
from .files import naming, write_atomically


@dataclass(frozen=True)
class FileFormat:
    """One kind of file. `noun` names it in messages, and the header holds `version` under `version_key`.

    `migrations` turn the state of each earlier version into that of the next, from version 1 on.
    """

    noun: str
    version_key: str
    version: int
    migrations: tuple[Callable[[dict[str, Any]], None], ...] = ()

    def write(self, path: Path, state: dict[str, Any]) -> None:
        arrays: dict[str, NDArray[Any]] = {}
        text = json.dumps({key: _without_arrays(value, key, arrays) for key, value in state.items()})
        metadata = {self.version_key: str(self.version), "state": text, "crc32": _checksum(text, arrays)}
        write_atomically(path, safetensors.numpy.save(arrays, metadata))

    def read(self, path: Path) -> dict[str, Any]:
        def damaged(cause: object) -> InputError:
            return InputError(
                f"{path} is cut or corrupt ({cause}): put back a good copy, or start again in another folder"
            )

        with naming(path):
            path.open("rb").close()  # safetensors' own errors for a missing or unreadable file carry no errno
        try:
            with safe_open(path, "numpy") as file:
                metadata, names = file.metadata() or {}, file.keys()
                version = metadata.get(self.version_key)
                if version is None:
                    raise InputError(f"{path} is not a {self.noun} that ensembayes wrote")
                if version not in map(str, range(1, self.version + 1)):
                    raise InputError(f"{path} has format version {version!r}: upgrade ensembayes to read it")
                arrays = {name: np.array(file.get_tensor(name)) for name in names}
        except SafetensorError as error:
            raise damaged(error) from None
        text = metadata.get("state", "")
        if metadata.get("crc32") != _checksum(text, arrays):
            raise damaged("its checksum does not match")

        def with_arrays(item: dict[str, Any]) -> Any:
            return arrays[item["tensor"]] if item.keys() == {"tensor"} and isinstance(item["tensor"], str) else item

        state: dict[str, Any] = json.loads(text, object_hook=with_arrays)
        for migrate in self.migrations[int(version) - 1 :]:
            migrate(state)
        return state


def _checksum(text: str, arrays: dict[str, NDArray[Any]]) -> str:
    """safetensors notices a cut file, but not a changed byte."""
    checksum = zlib.crc32(text.encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(array.data, zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), checksum))
    return str(checksum)


def _without_arrays(value: Any, name: str, arrays: dict[str, NDArray[Any]]) -> Any:
    """Moves the arrays into `arrays`, and leaves their names."""
    if isinstance(value, np.ndarray):
        arrays[name] = np.asarray(value, order="C")
        return {"tensor": name}
    if isinstance(value, dict):
        return {key: _without_arrays(item, f"{name}/{key}", arrays) for key, item in value.items()}
    return value

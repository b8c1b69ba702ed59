"""Nested state in one safetensors file: its arrays as tensors, and the rest as JSON in the header."""

import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from .errors import InputError
from .files import naming, write_atomically

_CODES = ("BOOL", "U8", "I8", "U16", "I16", "U32", "I32", "U64", "I64", "F16", "F32", "F64", "C64")
_DTYPES = {code: np.dtype("?" if code == "BOOL" else f"<{code[0].lower()}{int(code[1:]) // 8}") for code in _CODES}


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
        checksum = zlib.crc32(text.encode())
        for name in sorted(arrays):
            checksum = _checksum(name, arrays[name], checksum)
        metadata = {self.version_key: str(self.version), "state": text, "crc32": str(checksum)}
        write_atomically(path, _pieces(arrays, metadata))

    def read(self, path: Path, keep: Callable[[str, NDArray[Any]], Any] | None = None) -> dict[str, Any]:
        """`keep(name, array)` gives what to hold in each array's place, as it is read, unless the file must migrate."""

        def damaged(cause: object) -> InputError:
            return InputError(
                f"{path} is cut or corrupt ({cause}): put back a good copy, or start again in another folder"
            )

        with naming(path), path.open("rb") as file:
            try:
                with safe_open(path, "numpy"):  # it checks that the header describes the file
                    header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            except SafetensorError as error:
                raise damaged(error) from None
            metadata, start = header.pop("__metadata__", None) or {}, file.tell()
            version, text = metadata.get(self.version_key), metadata.get("state", "")
            if version is None:
                raise InputError(f"{path} is not a {self.noun} that ensembayes wrote")
            if version not in map(str, range(1, self.version + 1)):
                raise InputError(f"{path} has format version {version!r}: upgrade ensembayes to read it")
            arrays, checksum = {}, zlib.crc32(text.encode())
            for name, entry in sorted(header.items()):
                if entry["dtype"] not in _DTYPES:
                    raise damaged(f"{name} has the dtype {entry['dtype']}")
                array = np.empty(entry["shape"], _DTYPES[entry["dtype"]])
                file.seek(start + entry["data_offsets"][0])
                file.readinto(_bytes_of(array))
                checksum = _checksum(name, array, checksum)
                arrays[name] = keep(name, array) if keep and int(version) == self.version else array
        if metadata.get("crc32") != str(checksum):
            raise damaged("its checksum does not match")

        def with_arrays(item: dict[str, Any]) -> Any:
            return arrays[item["tensor"]] if item.keys() == {"tensor"} and isinstance(item["tensor"], str) else item

        state: dict[str, Any] = json.loads(text, object_hook=with_arrays)
        for migrate in self.migrations[int(version) - 1 :]:
            migrate(state)
        return state


def arrays_of(state: dict[str, Any]) -> dict[str, NDArray[Any]]:
    """By their names in a file."""
    arrays: dict[str, NDArray[Any]] = {}
    for key, value in state.items():
        _without_arrays(value, key, arrays)
    return arrays


def _pieces(arrays: dict[str, NDArray[Any]], metadata: dict[str, str]) -> list[bytes | memoryview]:
    """The file, as views of the arrays. The library would copy them, and its errors do not tell a full disk."""
    names, codes = sorted(arrays, key=lambda name: -arrays[name].itemsize), {v: k for k, v in _DTYPES.items()}
    header: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name in names:  # the widest first, so that all are aligned
        array, start, end = arrays[name], end, end + arrays[name].nbytes
        header[name] = {"dtype": codes[array.dtype], "shape": array.shape, "data_offsets": (start, end)}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return [len(text).to_bytes(8, "little"), text, *(_bytes_of(arrays[name]) for name in names)]


def _bytes_of(array: NDArray[Any]) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _checksum(name: str, array: NDArray[Any], so_far: int) -> int:
    """safetensors notices a cut file, but not a changed byte."""
    return zlib.crc32(array.data, zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), so_far))


def _without_arrays(value: Any, name: str, arrays: dict[str, NDArray[Any]]) -> Any:
    """Moves the arrays into `arrays`, and leaves their names."""
    if isinstance(value, np.ndarray):
        arrays[name] = np.asarray(value, order="C")
        return {"tensor": name}
    if isinstance(value, dict):
        return {key: _without_arrays(item, f"{name}/{key}", arrays) for key, item in value.items()}
    return value

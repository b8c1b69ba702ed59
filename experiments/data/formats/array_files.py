"""The arrays in a NumPy or MATLAB file. Sizes are read before values, and pickles never."""

import math
import zipfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import IO, Any

import numpy as np
import scipy  # type: ignore[import-untyped, unused-ignore]
from numpy.typing import NDArray

from ....support.errors import InputError
from ....support.messages import decoding
from .. import limits
from ..files import File

ARRAY_SUFFIXES = (".npz", ".npy", ".mat")
Arrays = dict[str, Callable[[], NDArray[Any]]]

_MATLAB_BYTES = {"int8": 1, "uint8": 1, "logical": 1, "int16": 2, "uint16": 2, "int32": 4, "uint32": 4, "single": 4}


class PickledArrayError(InputError):
    pass


def list_arrays(file: File) -> Arrays:
    """For each array's name, a function that reads it."""
    if file.suffix == ".npy":
        return {"x": partial(_read_npy_file, file)}
    if file.suffix == ".mat":
        return _list_matlab(file)
    with file.open() as stream, decoding(file.where, "an npz file"), zipfile.ZipFile(stream) as archive:
        members = [name for name in archive.namelist() if name.endswith(".npy")]
    return {name.removesuffix(".npy"): partial(_read_npz_member, file, name) for name in members}


def _read_npy_file(file: File) -> NDArray[Any]:
    with file.open() as stream:
        return _read_npy(stream, file.where)


def _read_npz_member(file: File, member: str) -> NDArray[Any]:
    with file.open() as stream, zipfile.ZipFile(stream) as archive, ExitStack() as stack:
        with decoding(file.where, "an npz file"):
            packed = stack.enter_context(archive.open(member))
        return _read_npy(packed, f"{member.removesuffix('.npy')} in {file.where}")


def _read_npy(stream: IO[bytes], where: str) -> NDArray[Any]:
    npy = np.lib.format
    with decoding(where, "a NumPy array"):
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise PickledArrayError(
            f"{where} holds pickled Python objects, which could run any code: save it again after "
            ".astype(str) or .astype(float)"
        )
    limits.check_bytes(math.prod(shape) * max(dtype.itemsize, 1), where)
    with decoding(where, "a NumPy array"):
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)


def _list_matlab(file: File) -> Arrays:
    with file.open() as stream:
        if stream.read(10) == b"MATLAB 7.3":
            raise InputError(f"{file.where} is a MATLAB v7.3 (HDF5) file: save it again with save(..., '-v7')")
        with decoding(file.where, "a MATLAB file", "save plain arrays again with save(..., '-v7')"):
            stream.seek(0)
            variables = scipy.io.whosmat(stream)
    return {
        name: partial(_read_matlab, file, name, shape, kind)
        for name, shape, kind in variables
        if not name.startswith("__")
    }


def _read_matlab(file: File, name: str, shape: tuple[int, ...], kind: str) -> NDArray[Any]:
    where = f"{name} in {file.where}"
    if kind in ("struct", "object", "opaque", "function"):
        raise InputError(f"{where} is a MATLAB {kind}: save plain arrays, and text with cellstr")
    limits.check_bytes(math.prod(shape) * _MATLAB_BYTES.get(kind, 8), where)
    with file.open() as stream, decoding(where, "a MATLAB array"):
        value = scipy.io.loadmat(stream, variable_names=[name])[name]
        array: NDArray[Any] = value.toarray() if scipy.sparse.issparse(value) else value
    if array.dtype != object:
        return array
    if any(np.size(cell) > 1 for cell in array.flat):
        raise InputError(f"{where} is a cell array of arrays: join them into one with cat, and save that")
    return np.array([cell.item() if cell.size else "" for cell in array.flat]).reshape(array.shape)

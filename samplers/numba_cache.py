"""Where compiled kernels are kept between runs.

Numba's own cache refuses to import a kernel for which it finds no writable folder. It watches only the kernel's own
file, although callees and constants from other files are compiled in. And processes that save two signatures of a
kernel at once may file one's code under the other's name.
"""

import hashlib
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache

from ..support.errors import PerformanceWarning, warn

_RELATIVE_IMPORT = re.compile(rb"^ *from (\.+)([\w.]*) import (\([^)]*|.*)", re.MULTILINE)


def cache_for(function: Callable[..., object]) -> Any:
    with suppress(RuntimeError):  # Numba has tried NUMBA_CACHE_DIR, `__pycache__` and the home folder
        if Path(function.__code__.co_filename).is_file():
            return _Cache(function)
    return _NoCache()


class _Cache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        self._cache_file = _Files(Path(self.cache_path), Path(function.__code__.co_filename), function.__qualname__)

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except OSError:  # a full disk, say
            _warn_of_no_cache()


class _NoCache(NullCache):  # type: ignore[misc]
    def save_overload(self, sig: Any, data: Any) -> None:
        _warn_of_no_cache()


@cache
def _warn_of_no_cache() -> None:
    message = "compiled kernels cannot be stored, so every start is slow: set NUMBA_CACHE_DIR to a writable folder"
    warn(PerformanceWarning, message)


class _Files:
    """A file's name says what it was compiled from and for, so processes that share the folder share no index."""

    def __init__(self, folder: Path, source: Path, kernel: str) -> None:
        self._folder, self._module, self._kernel = folder, source.stem, kernel
        self._prefix = f"{source.stem}.{_digest(sorted(_sources(source)))}."

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # a damaged file is compiled again
            return IndexDataCacheFile(self._folder, self._name(key), None).load(key)

    def save(self, key: Any, data: Any) -> None:
        for file in self._folder.glob(f"{self._module}.*.nb[ci]"):
            if not file.name.startswith(self._prefix) or file.name == f"{self._name(key)}.nbi":
                with suppress(OSError):
                    file.unlink()
        IndexDataCacheFile(self._folder, self._name(key), None).save(key, data)

    def _name(self, key: Any) -> str:
        """Numba's key holds the argument types and the target processor."""
        described = repr((self._kernel, key, numba.__version__, sys.implementation.cache_tag))
        return self._prefix + _digest([described.encode()])


def _sources(module: Path) -> list[bytes]:
    """The text of a module and of all that it imports from our source, which is all that its kernels can reach."""
    texts, waiting = {Path(__file__): b""}, [module]  # this file has no part in any kernel
    while waiting:
        if (file := waiting.pop()) not in texts and file.is_file():
            texts[file] = file.read_bytes()
            for dots, path, names in _RELATIVE_IMPORT.findall(texts[file]):
                base = file.parents[len(dots) - 1].joinpath(*path.decode().split("."))
                modules = [base / f"{name}.py" for name in ["__init__", *re.findall(r"\w+", names.decode())]]
                waiting += modules if base.is_dir() else [base.with_suffix(".py")]
    return list(texts.values())


def _digest(parts: list[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]

"""What the problems of `invert` share."""

import json
import time
import warnings
import zlib
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..runner.folder import Summary
from ..runner.study import Study

PUBLISHED: dict[str, Any] = {"covariance": "factorised", "prior_mean": 0, "prior_variance": 1}


@contextmanager
def ignoring_narrow_bands() -> Iterator[None]:
    """For fits whose bands are scored against a truth or a sampler, or are not used."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the 95% bands")
        yield


class Inversion(Study):
    def default_folder(self) -> Path:
        digest = zlib.crc32(json.dumps(self.identity, sort_keys=True).encode())
        return Path("runs", f"{self.command.replace(' ', '_')}_{digest:08x}")

    def run(self, folder: Path) -> Summary:
        started = time.process_time()
        return self._invert(folder) | {"cpu_seconds": time.process_time() - started}

    @abstractmethod
    def _invert(self, folder: Path) -> Summary: ...

"""A frozen backbone's features, kept on disk so that every head after the first trains at once."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ....models.classifiers.backbone import Backbone
from ....support.downloads import default_cache
from ....support.errors import InputError, PerformanceWarning, warn
from ....support.messages import dimensions
from ....support.progress import QUIET_SECONDS, counted_progress
from ....support.tensor_file import FileFormat
from ...data import Split
from .brightness import white_of
from .preparation import unflattened

_FEATURES = FileFormat("file of cached features", "ensembayes_features", 1)
# An interrupted extraction loses at most one file's work.
_IMAGES_PER_FILE = 250
# Batches of this many pixels stay in a CPU's cache.
_PIXELS_AT_ONCE = {"cpu": 2**18, "other": 2**22}


@dataclass(frozen=True)
class Extractor:
    """A backbone, with what the training set fixes: the examples' shape, and the value of a white pixel."""

    backbone: Backbone
    shape: tuple[int, ...]
    white: float

    @classmethod
    def fit(cls, backbone: Backbone, train: Split) -> "Extractor":
        examples, white = train.inputs, white_of(train)
        image = unflattened(examples.shape[1:], 2)
        if image is None or image[0] not in (1, 3):
            raise InputError(
                f"--backbone takes grey or colour images, not examples of {dimensions(examples.shape[1:])} values: "
                "leave it out"
            )
        if white is None:
            raise InputError(
                f"--backbone takes pixels from 0 to 255, or to 1, not from {examples.min():g} to {examples.max():g}: "
                "bring them to one of those scales"
            )
        return cls(backbone, examples.shape[1:], white)

    @classmethod
    def described(cls, saved: dict[str, Any], device: torch.device) -> "Extractor":
        backbone = Backbone(saved["name"], saved["side"], saved["precision"], device, saved.get("own_pooling", False))
        if backbone.fingerprint != saved["fingerprint"]:
            raise InputError(
                f"the backbone {backbone.name} has changed since the head was trained: put the old one back"
            )
        return cls(backbone, tuple(saved["shape"]), saved["white"])

    def description(self) -> dict[str, Any]:
        of_backbone = {
            key: getattr(self.backbone, key) for key in ("name", "side", "precision", "fingerprint", "own_pooling")
        }
        return of_backbone | {"shape": self.shape, "white": self.white}

    def features(self, examples: NDArray[Any], *, cached: bool, progress: bool) -> NDArray[np.float32]:
        """`[N, F, 1]`: each feature is a channel, so that it is standardised as an image's channels are."""
        cache = default_cache() / "features" if cached else None
        return _features_of(self.backbone, self._images(examples), self.white, cache, progress)[..., None]

    def traced(self, examples: NDArray[Any]) -> tuple[Tensor, Tensor]:
        features, layer = self.backbone.traced(_unit_images(self._images(examples), self.white))
        return features[..., None], layer

    def _images(self, examples: NDArray[Any]) -> NDArray[Any]:
        return examples.reshape(-1, *unflattened(self.shape, 2) or ())


def _unit_images(images: NDArray[Any], white: float) -> Tensor:
    return torch.tensor(images, dtype=torch.float32) / white


def _features_of(
    backbone: Backbone, images: NDArray[Any], white: float, cache: Path | None, progress: bool
) -> NDArray[np.float32]:
    """`[N, F]` for images `[N, C, H, W]` whose values run from 0 to `white`."""
    features = np.empty((len(images), backbone.num_features), np.float32)
    with counted_progress("image", len(images), progress, delay=QUIET_SECONDS) as show:
        for start in range(0, len(images), _IMAGES_PER_FILE):
            part = images[start : start + _IMAGES_PER_FILE]
            path = cache and cache / _file_name(backbone, part, white)
            found = _read(path) if path else None
            if found is None:
                found = _extract(backbone, part, white)
                if path and not _write(path, found):
                    cache = None
            features[start : start + len(part)] = found
            show(start + len(part), "the backbone's features")
    return features


def _extract(backbone: Backbone, images: NDArray[Any], white: float) -> NDArray[np.float32]:
    size = max(1, _PIXELS_AT_ONCE["cpu" if backbone.device.type == "cpu" else "other"] // backbone.side**2)
    starts = range(0, len(images), size)
    features = torch.cat([backbone.features(_unit_images(images[start : start + size], white)) for start in starts])
    if features.shape[1] != backbone.num_features or not features.isfinite().all():
        raise InputError(f"{backbone.name} did not give {backbone.num_features} finite features: choose another")
    return features.cpu().numpy()


def _file_name(backbone: Backbone, images: NDArray[Any], white: float) -> str:
    """Made of all that decides the features, so that a file is never stale."""
    recipe = f"{backbone.recipe}-{backbone.side}-{backbone.precision}-{backbone.device.type}"
    digest = hashlib.sha256(f"{_FEATURES.version} {images.dtype} {images.shape} {white:g}".encode())
    digest.update(np.ascontiguousarray(images).data)
    return f"{recipe}/{digest.hexdigest()[:32]}.safetensors"


def _read(path: Path) -> NDArray[np.float32] | None:
    with suppress(OSError, ValueError):  # a missing or damaged file is made again
        return np.asarray(_FEATURES.read(path)["features"])
    return None


def _write(path: Path, features: NDArray[np.float32]) -> bool:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _FEATURES.write(path, {"features": features})
    except OSError as error:
        warn(PerformanceWarning, f"the features are not cached ({error}): set XDG_CACHE_HOME to a better folder")
        return False
    return True

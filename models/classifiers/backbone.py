"""A frozen image model of Hugging Face's `transformers`, which turns images into features."""

import hashlib
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ...support.errors import InputError

_DESCRIPTIONS = ("config.json", "preprocessor_config.json")
_WEIGHTS = ("model.safetensors", "model-*-of-*.safetensors", "model.safetensors.index.json")
_USUAL_SIDE = 224


class Backbone:
    """`name` is a local folder or a model on the Hub. Only safetensors are read, and none of the model's own code runs.

    The weights load on first use, which features that are already cached never come to. Without `own_pooling` a class
    token is taken whatever the config says, as it was for older heads.
    """

    def __init__(
        self, name: str, side: int | None, precision: str, device: torch.device, own_pooling: bool = True
    ) -> None:
        if find_spec("transformers") is None:
            raise InputError("--backbone needs the transformers package: pip install 'ensembayes[backbones]'")
        local = Path(name).expanduser().absolute()
        self.name, self._folder = (str(local), local) if local.is_dir() else (name, _downloaded(name))
        self.precision, self.device, self.own_pooling = precision, device, own_pooling
        if not _is_whole(self._folder):
            raise InputError(
                f"the backbone {name} must have {', '.join(_DESCRIPTIONS)} and {_WEIGHTS[0]}: "
                "choose an image model that has them, such as microsoft/resnet-50"
            )
        weights = sorted(path for pattern in _WEIGHTS for path in self._folder.glob(pattern))
        self.fingerprint = _fingerprint([*(self._folder / each for each in _DESCRIPTIONS), *weights])
        try:
            config, scaling = (json.loads((self._folder / each).read_bytes()) for each in _DESCRIPTIONS)
            self.num_features = int((config.get("hidden_sizes") or [config.get("hidden_size")])[-1])
            self.side = side or _own_side(scaling)
            normalises = scaling.get("do_normalize", True)
            moments = (scaling["image_mean"], scaling["image_std"]) if normalises else (0.0, 1.0)
            self._mean, self._sd = (torch.tensor(each, device=device).view(-1, 1, 1) for each in moments)
            self._patch = int(config.get("patch_size") or 1)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise InputError(f"{name} is not described as an image model ({error!r}): choose another") from None
        if self.side < self._patch:
            raise InputError(f"{name} cuts images into patches of {self._patch}: raise --backbone-size")

    @property
    def recipe(self) -> str:
        """The fingerprint, and whatever else decides the features of given pixels."""
        return self.fingerprint + "-unmasked" * self._masks + "-mean" * self._pools_patches

    def features(self, images: Tensor) -> Tensor:
        """From `[N, 1 or 3, H, W]` between 0 and 1 to `[N, F]`: a class token, or else an average over places."""
        if not self._repeats:
            raise InputError(
                f"the backbone {self.name} gives an image other features in another call or batch: choose another"
            )
        with torch.no_grad():
            return self._pooled(self._outputs(self._pixels(images)))

    def traced(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The features, and in their autograd graph the last layer that has places: `[N, C, h, w]` or `[N, T, C]`."""
        outputs = self._outputs(self._pixels(images).requires_grad_(), output_hidden_states=True)
        last = outputs.last_hidden_state
        # A class token does not depend on the other tokens of its own layer.
        return self._pooled(outputs), outputs.hidden_states[-2] if self._takes_class_token else last

    def as_maps(self, layer: Tensor) -> Tensor:
        """A layer from `traced`, as `[N, C, h, w]`. The tokens before the square of patches have no place."""
        if layer.ndim == 4:
            return layer
        side = math.isqrt(layer.shape[1])
        return torch.unflatten(layer[:, -(side**2) :].mT, 2, (side, side))

    @cached_property
    def _config(self) -> Any:
        """With the defaults that config.json may leave out, and with no masking, which some models do even in eval."""
        config = self._loaded("AutoConfig")
        if hasattr(config, "mask_ratio"):
            config.mask_ratio = 0.0
        return config

    def _loaded(self, kind: str, **options: Any) -> Any:
        import transformers

        try:
            with _quiet(transformers.logging):
                return getattr(transformers, kind).from_pretrained(self._folder, trust_remote_code=False, **options)
        except Exception as error:  # it raises whatever a file's reader or a model's constructor does
            raise InputError(f"the backbone {self.name} does not load ({_first_line(error)}): choose another") from None

    @cached_property
    def _model(self) -> Any:
        options = {"config": self._config} | ({"add_pooling_layer": True} if self._pools_patches else {})
        model, report = self._loaded("AutoModel", use_safetensors=True, output_loading_info=True, **options)
        # Missing weights would be drawn at random. Checkpoints may lack a dense pooler, which goes unused.
        if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
            raise InputError(f"the backbone {self.name} lacks weights, such as {missing[0]}: choose another")
        model = model.to(self.device, getattr(torch, self.precision), memory_format=torch.channels_last)
        return model.eval().requires_grad_(False)

    @cached_property
    def _repeats(self) -> bool:
        """Whether an image keeps its features beside another. Batches of one shape are rounded alike."""
        images = torch.rand(3, 3, 8, 8, generator=torch.Generator().manual_seed(0))
        images[0] = 0
        with torch.no_grad():
            first, second = (self._pooled(self._outputs(self._pixels(images[[other, 2]])))[1] for other in (0, 1))
        return not (first - second).norm() > 1e-5 * first.norm()

    @property
    def _masks(self) -> bool:
        return hasattr(self._config, "mask_ratio")

    @property
    def _pools_patches(self) -> bool:
        """Such a model's class token is neither trained to classify nor normalised."""
        return self.own_pooling and bool(getattr(self._config, "use_mean_pooling", False))

    @property
    def _takes_class_token(self) -> bool:
        return self._has_class_token and not self._pools_patches

    @property
    def _has_class_token(self) -> bool:
        return hasattr(getattr(self._model, "embeddings", None), "cls_token")

    def _pixels(self, images: Tensor) -> Tensor:
        pixels = interpolate(images.to(self.device), (self.side, self.side), mode="bicubic", antialias=True)
        scaled = (pixels.clamp_(0, 1).expand(-1, 3, -1, -1) - self._mean) / self._sd
        return scaled.to(getattr(torch, self.precision), memory_format=torch.channels_last)

    def _outputs(self, pixels: Tensor, **options: Any) -> Any:
        model = self._model
        if self._has_class_token and self.side != getattr(model.config, "image_size", self.side):
            options["interpolate_pos_encoding"] = True
        if self._masks:  # the patches are sorted by this noise, even if none is masked
            places = torch.arange((self.side // self._patch) ** 2, dtype=torch.float32, device=self.device)
            options["noise"] = places.expand(len(pixels), -1)
        try:
            return model(pixel_values=pixels, **options)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(
                f"the backbone {self.name} fails on images of side {self.side} ({_first_line(error)}): "
                "choose another, or another --backbone-size"
            ) from None

    def _pooled(self, outputs: Any) -> Tensor:
        if self._pools_patches:
            return torch.as_tensor(outputs.pooler_output).float()
        last: Tensor = outputs.last_hidden_state
        return last[:, 0].float() if self._has_class_token else self.as_maps(last).float().mean((2, 3))


def _downloaded(name: str) -> Path:
    """A copy that is already in the Hub's cache is kept, so that a later upload cannot change a run."""
    from huggingface_hub import snapshot_download

    files = [*_DESCRIPTIONS, *_WEIGHTS]
    with suppress(OSError, ValueError):
        if _is_whole(folder := Path(snapshot_download(name, allow_patterns=files, local_files_only=True))):
            return folder
    try:
        return Path(snapshot_download(name, allow_patterns=files))
    except Exception as error:  # the Hub's client has errors of many families
        raise InputError(
            f"the backbone {name} is no folder, and could not be had from Hugging Face ({_first_line(error)}): "
            "check its name and the network"
        ) from None


def _is_whole(folder: Path) -> bool:
    shards = list(folder.glob(_WEIGHTS[1]))
    has_weights = (folder / _WEIGHTS[0]).is_file() or any(path.stem.endswith(f"-{len(shards):05}") for path in shards)
    return has_weights and all((folder / name).is_file() for name in _DESCRIPTIONS)


def _own_side(scaling: dict[str, Any]) -> int:
    size = scaling.get("crop_size") or scaling.get("size") or _USUAL_SIDE
    return int(size.get("height") or size["shortest_edge"] if isinstance(size, dict) else size)


def _fingerprint(paths: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


@contextmanager
def _quiet(logging: Any) -> Iterator[None]:
    """Loading would report the class layer that is left behind, as if that were a fault."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()

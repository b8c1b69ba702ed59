"""Draws that stay on disk. Each file holds the module's `state_dict` at one draw."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ...support.errors import InputError
from ...support.tensor_file import FileFormat
from ..networks.model import Model
from .posterior_file import as_arrays, as_tensors
from .start_checks import check_size

_FORMAT = FileFormat("module's draw", "ensembayes_sample", 1)


def draw_paths(folder: Path, count: int) -> list[Path]:
    return [draw_path(folder, index) for index in range(count)]


def draw_path(folder: Path, index: int) -> Path:
    return folder / f"{index:06}.safetensors"


def write_draw(path: Path, module: nn.Module) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    _FORMAT.write(path, {"weights": as_arrays(module.state_dict())})


def read_draw(path: Path) -> dict[str, Tensor]:
    weights: dict[str, Tensor] = as_tensors(_FORMAT.read(path)["weights"])
    return weights


def load_weights(module: nn.Module, weights: dict[str, Any], source: Path) -> None:
    try:
        module.load_state_dict(weights)
    except RuntimeError:
        raise InputError(f"{source} holds the weights of another network: put back this run's own file") from None


@dataclass(frozen=True)
class DrawFiles:
    """A slice of it is those rows of the particles `[S, P]`. It loads each file into `module`, which it must own."""

    paths: Sequence[Path]
    module: nn.Module
    model: Model

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.paths), self.model.size

    def __getitem__(self, rows: slice) -> Tensor:
        count, names = len(self.paths[rows]), self.model.network.shapes
        check_size("the draws", count * self.model.size, "use predict or modules, which read one at a time")
        particles = self.model.network.weights.new_empty(count, self.model.size)
        for particle, module in zip(particles, self.modules(rows), strict=True):
            state = module.state_dict()
            particle.copy_(torch.cat([state[name].flatten() for name in names]))
        return particles

    def modules(self, rows: slice = slice(None)) -> Iterator[nn.Module]:
        for path in self.paths[rows]:
            load_weights(self.module, read_draw(path), path)
            yield self.module

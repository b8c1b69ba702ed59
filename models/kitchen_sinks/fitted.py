"""What a fit leaves behind, and the file that holds it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from ...samplers.posteriors.posterior_file import as_arrays, as_tensors
from ...support.progress import QUIET_SECONDS, counted_progress
from ...support.tensor_file import FileFormat
from .component import Component
from .features import Fourier, Nystrom
from .fitting import Hyperparameters
from .linear_gaussian import LinearGaussian


def _as_one_component(state: dict[str, Any]) -> None:
    """Version 1 held one Gaussian, over the weights of random features."""
    values = state["hyperparameters"]
    component = {
        "basis": {"frequencies": state.pop("frequencies"), "length_scale": values["length_scale"]},
        "prior_mean": state.pop("prior_mean"),
        "prior_sd": values["prior_variance"] ** 0.5,
        "noise_sd": values["noise_sd"],
        "weights": state.pop("weights")[None],
    }
    state["components"] = {"0": component | {name: state.pop(name) for name in ("features", "blocks")}}
    state["columns"], state["settings"]["correct"] = None, False


_FORMAT = FileFormat("kitchen sinks fit", "ensembayes_kitchen_sinks_version", 2, (_as_one_component,))


@dataclass(frozen=True)
class Fitted:
    """The posterior is an equal mixture of the `components`. `columns` are the inputs' names, if they had any."""

    components: list[Component]
    hyperparameters: Hyperparameters
    columns: list[str] | None
    log_evidence: float
    converged: bool

    @property
    def noise_variance(self) -> Tensor:
        return torch.stack([part.noise_sd for part in self.components]).square().mean(0)

    @property
    def _latents(self) -> int:
        return len(self.components[0].prior_mean)

    def moments(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        means, variances = map(torch.stack, zip(*(part.moments(inputs) for part in self.components), strict=True))
        return means.mean(0), variances.mean(0) + means.var(0, correction=0)

    def marginal_draws(self, inputs: Tensor, pairs: int, generator: torch.Generator) -> Iterator[Tensor]:
        normals = torch.randn(pairs, self._latents, dtype=torch.float64, generator=generator).to(inputs)
        for index, part in enumerate(self.components[:pairs]):
            yield from part.marginal_draws(inputs, normals[index :: len(self.components)])

    def draws(self, inputs: Tensor, count: int, generator: torch.Generator, progress: bool) -> Tensor:
        """`[count, N, Q]`. The components take turns, from a random one on."""
        draws, done, total = inputs.new_empty(count, len(inputs), self._latents), 0, len(self.components)
        with counted_progress("draw", count, progress, delay=QUIET_SECONDS) as show:
            for turn, index in enumerate(torch.randperm(total, generator=generator)[:count].tolist()):
                for size in self.components[index].draw_into(draws[turn::total], inputs, generator):
                    show(done := done + size, "drawing")
        return draws

    def write(self, path: Path, settings: dict[str, Any]) -> None:
        components = {str(index): _as_tree(part) for index, part in enumerate(self.components)}
        _FORMAT.write(path, as_arrays(vars(self) | {"components": components}) | {"settings": settings})

    @classmethod
    def read(cls, path: Path) -> tuple[Self, dict[str, Any]]:
        state = as_tensors(_FORMAT.read(path))
        settings, components = state.pop("settings"), [_from_tree(**part) for part in state.pop("components").values()]
        return cls(components, **state), settings


def _as_tree(component: Component) -> dict[str, Any]:
    """Blocks in the dual form share their features, which are stored once."""
    blocks = component.blocks
    return vars(component) | {
        "basis": {name: value for name, value in vars(component.basis).items() if not name.startswith("_")},
        "features": blocks[0].features if blocks else None,
        "blocks": {str(index): {"root": part.root, "slopes": part.slopes} for index, part in enumerate(blocks)},
    }


def _from_tree(basis: dict[str, Tensor], features: Tensor | None, blocks: dict[str, Any], **rest: Tensor) -> Component:
    gaussians = [LinearGaussian(part["root"], features, part["slopes"]) for part in blocks.values()]
    return Component(Nystrom(**basis) if "centres" in basis else Fourier(**basis), blocks=gaussians, **rest)

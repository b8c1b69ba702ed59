"""The file that holds a posterior."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ...support.errors import InputError
from ...support.tensor_file import FileFormat
from ..networks.likelihoods import ExampleFunction, Likelihood, describe_likelihood, stored_likelihood
from ..networks.model import Model, particle_shapes
from ..networks.network import HasNetwork, Shapes, as_network

_FORMAT = FileFormat("posterior", "ensembayes_posterior_version", 1)


@dataclass(frozen=True)
class StoredModel:
    """What a file keeps of a model: all but its code."""

    sampled: Shapes
    fixed: dict[str, Tensor]
    description: dict[str, Any]

    @classmethod
    def of(cls, model: Model) -> "StoredModel":
        return cls(model.network.shapes, model.network.fixed, describe_likelihood(model.likelihood))

    @property
    def likelihood(self) -> Likelihood:
        return stored_likelihood(self.description, None)

    @property
    def shapes(self) -> Shapes:
        return particle_shapes(self.sampled, self.likelihood)

    def joined_with(self, module: nn.Module | HasNetwork, function: ExampleFunction | None) -> Model:
        network = as_network(copy.deepcopy(module).eval() if isinstance(module, nn.Module) else module, self.sampled)
        here, there = network.shapes | _shapes_of(network.fixed), self.sampled | _shapes_of(self.fixed)
        for name in here | there:
            if here.get(name) != there.get(name):
                raise InputError(
                    f"the module is not the one that was sampled: {name} has shape {here.get(name)} in it, "
                    f"and {there.get(name)} in the file"
                )
        if list(network.shapes) != list(self.sampled):
            raise InputError(f"the module must declare its parameters in the sampled order: {', '.join(self.sampled)}")
        network.restore(self.fixed)
        return Model(network, stored_likelihood(self.description, function))


def write_posterior(
    path: Path,
    particles: Tensor,
    weights: Tensor,
    chains: int | None,
    log_evidence: float | None,
    statistics: dict[str, Tensor],
    model: Model | StoredModel | None,
) -> None:
    state = {"particles": _array(particles), "weights": _array(weights), "chains": chains, "log_evidence": log_evidence}
    stored = StoredModel.of(model) if isinstance(model, Model) else model
    described = stored and {
        "sampled": stored.sampled,
        "fixed": {name: _array(value) for name, value in stored.fixed.items()},
        "likelihood": stored.description,
    }
    arrays = {name: _array(values) for name, values in statistics.items()}
    _FORMAT.write(path, state | {"statistics": arrays, "model": described})


def read_posterior(
    path: Path,
) -> tuple[Tensor, Tensor, int | None, float | None, dict[str, Tensor], StoredModel | None]:
    state, stored = _FORMAT.read(path), None
    if model := state["model"]:
        sampled = {name: tuple(shape) for name, shape in model["sampled"].items()}
        stored = StoredModel(sampled, _tensors(model["fixed"]), model["likelihood"])
    particles, weights = torch.from_numpy(state["particles"]), torch.from_numpy(state["weights"])
    return particles, weights, state["chains"], state["log_evidence"], _tensors(state["statistics"]), stored


def _array(tensor: Tensor) -> NDArray[Any]:
    """NumPy has no bfloat16."""
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def _tensors(arrays: dict[str, NDArray[Any]]) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def _shapes_of(tensors: dict[str, Tensor]) -> Shapes:
    return {name: tuple(value.shape) for name, value in tensors.items()}

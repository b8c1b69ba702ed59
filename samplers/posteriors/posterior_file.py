"""The file that holds a posterior."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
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


def write_posterior(path: Path, fields: dict[str, Any], model: Model | StoredModel | None) -> None:
    """`fields` are the other arguments of `Posterior`."""
    stored = StoredModel.of(model) if isinstance(model, Model) else model
    described = stored and {"sampled": stored.sampled, "fixed": stored.fixed, "likelihood": stored.description}
    _FORMAT.write(path, as_arrays(fields | {"model": described}))


def read_posterior(path: Path) -> tuple[dict[str, Any], StoredModel | None]:
    fields = as_tensors(_FORMAT.read(path))
    if not (model := fields.pop("model")):
        return fields, None
    sampled = {name: tuple(shape) for name, shape in model["sampled"].items()}
    return fields, StoredModel(sampled, model["fixed"], model["likelihood"])


def as_arrays(tree: Any) -> Any:
    """Nested dicts, with their tensors in NumPy, which has no bfloat16."""
    if isinstance(tree, Tensor):
        return (tree.float() if tree.dtype == torch.bfloat16 else tree).numpy(force=True)
    return {key: as_arrays(value) for key, value in tree.items()} if isinstance(tree, dict) else tree


def as_tensors(tree: Any) -> Any:
    if isinstance(tree, np.ndarray):
        return torch.from_numpy(tree)
    return {key: as_tensors(value) for key, value in tree.items()} if isinstance(tree, dict) else tree


def _shapes_of(tensors: dict[str, Tensor]) -> Shapes:
    return {name: tuple(value.shape) for name, value in tensors.items()}

"""What a file keeps of a model."""

import copy
import hashlib
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from ...support.errors import DataWarning, InputError, warn
from .likelihood_forms import LikelihoodFunction, describe_likelihood, stored_likelihood
from .likelihoods import Likelihood
from .model import Model, named_draws, particle_shapes
from .module import HasNetwork, as_network
from .network import Shapes
from .particle_prior import LearnedScales

_MOST_FIXED_BYTES = 2**24


@dataclass(frozen=True)
class StoredModel:
    """What a file keeps of a model: all but its code, and a large frozen part."""

    sampled: Shapes
    fixed: dict[str, Tensor]
    description: dict[str, Any]
    left_out: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The "shape" and "digest" of each fixed tensor that the module must bring."""
    scales: LearnedScales | None = None
    positional_inputs: int | None = None

    @classmethod
    def of(cls, model: Model, *, keep_frozen: bool | None = None) -> "StoredModel":
        kept = everything = model.network.fixed
        if not (_bytes(kept) <= _MOST_FIXED_BYTES if keep_frozen is None else keep_frozen):
            kept = _hardest_to_rebuild(everything)
        if keep_frozen is None and len(kept) < len(everything):
            warn(
                DataWarning,
                f"the file leaves out {(_bytes(everything) - _bytes(kept)) / 1e6:.0f} MB of frozen weights, and opens "
                "only with a module that has them: pass keep_frozen=True to keep them, or False to agree",
            )
        left_out = {
            name: {"shape": list(value.shape), "digest": _digest(value)}
            for name, value in everything.items()
            if name not in kept
        }
        description = describe_likelihood(model.likelihood)
        return cls(model.network.shapes, kept, description, left_out, model.scales, model.positional_inputs)

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> "StoredModel":
        """Format 1 has only the first three keys."""
        return cls(
            {name: tuple(shape) for name, shape in tree["sampled"].items()},
            tree["fixed"],
            tree["likelihood"],
            tree.get("left_out", {}),
            LearnedScales(**tree["scales"]) if tree.get("scales") else None,
            tree.get("positional_inputs"),
        )

    def as_tree(self) -> dict[str, Any]:
        return {
            "sampled": self.sampled,
            "fixed": self.fixed,
            "likelihood": self.description,
            "left_out": self.left_out,
            "scales": self.scales and vars(self.scales),
            "positional_inputs": self.positional_inputs,
        }

    @property
    def likelihood(self) -> Likelihood:
        return stored_likelihood(self.description, None)

    @property
    def shapes(self) -> Shapes:
        return particle_shapes(self.sampled, self.likelihood, self.scales)

    def named(self, draws: Tensor) -> dict[str, Tensor]:
        return named_draws(draws, self.sampled, self.likelihood, self.scales)

    def joined_with(self, module: nn.Module | HasNetwork, function: LikelihoodFunction | None) -> Model:
        if isinstance(module, nn.Module):
            network = as_network(copy.deepcopy(module).eval(), self.sampled, buffers=True)
        else:
            network = as_network(module, self.sampled)
        here, there = network.shapes | _shapes_of(network.fixed), self.sampled | _shapes_of(self.fixed)
        there |= {name: tuple(entry["shape"]) for name, entry in self.left_out.items()}
        for name in here | there:
            if here.get(name) != there.get(name):
                raise InputError(
                    f"the module is not the one that was sampled: {name} has shape {here.get(name)} in it, "
                    f"and {there.get(name)} in the file"
                )
        if list(network.shapes) != list(self.sampled):
            raise InputError(f"the module must declare its parameters in the sampled order: {', '.join(self.sampled)}")
        if other := [name for name, entry in self.left_out.items() if _digest(network.fixed[name]) != entry["digest"]]:
            raise InputError(
                f"{len(other)} of the module's {len(self.left_out)} frozen tensors, such as {other[0]}, differ from "
                "those that were sampled with, which the file does not hold: load the same weights into the module"
            )
        network.restore(self.fixed)
        return Model(network, stored_likelihood(self.description, function), self.scales, self.positional_inputs)


def _hardest_to_rebuild(fixed: dict[str, Tensor]) -> dict[str, Tensor]:
    """As much as is cheap to keep of the buffers and the last layers.

    Buffers are often computed, which another machine rounds differently. Layers that were added to a pretrained model
    come last, and start from new random weights each time.
    """
    kept, room = {}, _MOST_FIXED_BYTES // 4
    for name, value in sorted(fixed.items(), key=lambda item: not isinstance(item[1], nn.Parameter))[::-1]:
        room -= value.numel() * value.element_size()
        if room >= 0:
            kept[name] = value
    return kept


def _shapes_of(tensors: dict[str, Tensor]) -> Shapes:
    return {name: tuple(value.shape) for name, value in tensors.items()}


def _bytes(tensors: dict[str, Tensor]) -> int:
    return sum(value.numel() * value.element_size() for value in tensors.values())


def _digest(value: Tensor) -> str:
    """The same on every device, and in float32 and float64."""
    value = value.float() if value.is_floating_point() else value
    return hashlib.sha256(value.contiguous().numpy(force=True).data).hexdigest()[:32]

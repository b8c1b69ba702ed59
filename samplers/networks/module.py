"""A user's `nn.Module` as a `Network`."""

import copy
import inspect
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol, Self, runtime_checkable

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd
from torch.nn.modules.instancenorm import _InstanceNorm

from ...support.errors import InputError
from ..posteriors.start_checks import check_precision, check_rows_apart, copies_of_last_row
from ..seeding import borrowed_global_generator, seeded_generator
from .data.examples import Names
from .fan_in import measured_fan_ins, stated_fan_in
from .network import Network, split_by_name

TRIAL_ERRORS = RuntimeError, IndexError, TypeError, ValueError
"""What a sound module may raise on weights or rows that were made up to try it out."""


@runtime_checkable
class HasNetwork(Protocol):
    def as_network(self) -> Network: ...


def as_network(
    module: nn.Module | HasNetwork, parameters: Iterable[str] | None = None, buffers: bool = False
) -> Network:
    if isinstance(module, nn.Module):
        return ModuleNetwork(module, parameters, buffers)
    if not isinstance(module, HasNetwork):
        raise InputError(f"the model must be an nn.Module or an EnsembleMLP, not a {type(module).__name__}")
    network = module.as_network()
    if parameters is not None and list(parameters) != list(network.shapes):
        raise InputError("an EnsembleMLP is sampled whole: use an nn.Module to choose among its parameters")
    return network


def doubled(inputs: Sequence[Tensor]) -> list[Tensor]:
    """For a batch of one example, on which a module that ends in .squeeze() would lose the batch's axis."""
    return [torch.cat([part, part]) for part in inputs]


def nudged(weights: Tensor, count: int, size: float = 0.1) -> Tensor:
    """`[count, P]` around `weights` `[1, P]`, for trials that the module's own, perhaps zeros, might pass by luck."""
    noise = torch.randn(count, weights.shape[1], generator=seeded_generator(0, f"nudge {size}"))
    return weights + size * noise.to(weights)


class ModuleNetwork(Network):
    """A private copy of an `nn.Module`, called through `torch.func` with each particle's values.

    `parameters` names the parameters or submodules to sample; by default, all parameters that require a gradient.
    With `buffers` it may also give the full names of floating buffers, which come last and have no gradient.
    """

    def __init__(self, module: nn.Module, parameters: Iterable[str] | None = None, buffers: bool = False) -> None:
        _refuse_training_layers(module)
        sampled = _chosen(module, parameters, buffers)
        if any(nn.parameter.is_lazy(value) for value in module.parameters()):
            raise InputError("the module has lazy parameters: call it once on a batch first")
        if len({(value.dtype, value.device) for value in sampled.values()}) > 1:
            raise InputError("the sampled parameters must share one dtype and one device")
        self.shapes = {name: tuple(value.shape) for name, value in sampled.items()}
        self.weights = torch.cat([value.detach().flatten() for value in sampled.values()])[None]
        check_precision(self.weights)
        self._module = _private_copy(module)
        everything = dict(self._module.named_parameters()) | dict(self._module.named_buffers())
        self.fixed = {name: value for name, value in everything.items() if name not in sampled}
        self._buffers = [name for name, value in sampled.items() if not isinstance(value, nn.Parameter)]
        self._names: Names = ()
        self.verdicts: dict[str, bool] = {}
        """What trials of the module have shown, shared with the copies of `called_with`."""

    def called_with(self, names: Names) -> Self:
        if names == self._names:
            return self
        network: Self = copy.copy(self)
        network._names = names
        return network

    def fan_ins(self, inputs: Sequence[Tensor]) -> Tensor:
        layers = (self._module.get_submodule(name.rpartition(".")[0]) for name in self.shapes)
        counts = list(map(stated_fan_in, layers, self.shapes.values()))
        if None in counts:
            with torch.inference_mode(False), torch.enable_grad():
                inputs = doubled([part[:1] for part in inputs])
                parts = [part.clone() for part in split_by_name(nudged(self.weights, 1)[0], self.shapes).values()]
                leaves = [part.requires_grad_() for part, count in zip(parts, counts, strict=True) if count is None]
                measured = iter(measured_fan_ins(partial(self.call, inputs, parts), inputs, leaves))
            counts = [next(measured) if count is None else count for count in counts]
        sizes = torch.tensor([math.prod(shape) for shape in self.shapes.values()])
        return torch.tensor(counts, dtype=self.weights.dtype).repeat_interleave(sizes).to(self.weights.device)

    def outputs(self, particles: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        if len(inputs[0]) == 1:
            return self._all_members(particles, doubled(inputs))[:, :1]
        return self._all_members(particles, inputs)

    def _all_members(self, particles: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        if "vmap" not in self.verdicts:
            self.verdicts["vmap"] = self._try_out(inputs)
        if self.verdicts["vmap"] and len(particles) > 1:
            outputs: Tensor = torch.vmap(partial(self._member, inputs))(particles)
            return outputs
        return torch.stack([self._member(inputs, particle) for particle in particles])

    def _member(self, inputs: Sequence[Tensor], particle: Tensor) -> Tensor:
        return self.call(inputs, list(split_by_name(particle, self.shapes).values()))

    def call(self, inputs: Sequence[Tensor], parts: Sequence[Tensor]) -> Tensor:
        """`[B, ...]`: the outputs of one network, from a tensor for each of `shapes`."""
        values, count = dict(zip(self.shapes, parts, strict=True)), len(inputs) - len(self._names)
        values |= {name: values[name].detach() for name in self._buffers}
        args: tuple[Any, ...] = tuple(inputs[:count])
        named = dict(zip(self._names, inputs[count:], strict=True))
        if named and _takes_dict(self._module, count, self._names):
            args, named = (*args, named), {}
        return _one_tensor(torch.func.functional_call(self._module, values, args, named))

    def _try_out(self, inputs: Sequence[Tensor]) -> bool:
        """Refuse a module that is not a differentiable function of its weights, and say whether `vmap` can run it."""
        with torch.inference_mode(False), torch.enable_grad(), borrowed_global_generator(seeded_generator(0, "trial")):
            inputs, leaves = [part[:16].clone() for part in inputs], self.weights.repeat(2, 1).requires_grad_()
            before, buffers = torch.get_rng_state(), {name: b.clone() for name, b in self._module.named_buffers()}
            try:
                first, second = (self._member(inputs, particle) for particle in leaves)
            except (RuntimeError, IndexError, TypeError, KeyError) as error:
                given = ", ".join(f"{part.dtype} {list(part.shape[1:])}" for part in inputs)
                given += f", named {', '.join(self._names)}" if self._names else ""
                raise InputError(f"the module fails on examples of {given}: {error}") from error
            for name, buffer in self._module.named_buffers():
                if not buffer.allclose(buffers.get(name, buffer), 0, 0, equal_nan=True):
                    raise InputError(f"calling the module changes its buffer {name!r}: call .eval() on it")
            if not (torch.equal(before, torch.get_rng_state()) and first.allclose(second, 1e-3, 1e-5, equal_nan=True)):
                raise InputError("the module's output is random, as with dropout in training mode: call .eval() on it")
            if not first.requires_grad:
                raise InputError("the module's output has no gradient by the sampled parameters")
            if first.shape[:1] == inputs[0].shape[:1]:
                alone = self._member([copies_of_last_row(part) for part in inputs], leaves[0])
                check_rows_apart("the module", first[-1], alone[-1], "recurrent layers and attention need batch_first")
            try:
                torch.autograd.grad(torch.vmap(partial(self._member, inputs))(leaves).sum(), leaves)
            except RuntimeError:  # recurrent layers, and control flow that depends on values
                return False
        return True


def _takes_dict(module: nn.Module, positional: int, names: Names) -> bool:
    """Whether `forward` wants the dict itself: it names no key, and needs a further argument or takes no keywords."""
    arguments = inspect.signature(module.forward).parameters
    places = [a for a in arguments.values() if a.kind in (a.POSITIONAL_ONLY, a.POSITIONAL_OR_KEYWORD)][positional:]
    if not places or any(name in arguments for name in names):
        return False
    return places[0].default is places[0].empty or all(a.kind is not a.VAR_KEYWORD for a in arguments.values())


def _one_tensor(output: Any) -> Tensor:
    given = type(output).__name__
    if isinstance(output, Mapping):
        tensors = {key: value for key, value in output.items() if isinstance(value, Tensor)}
        given = f"dict of {', '.join(tensors)}"
        output = next(iter(tensors.values())) if len(tensors) == 1 else tensors.get("logits")
    if not isinstance(output, Tensor):
        raise InputError(
            f"the module must return one tensor, or a dict with 'logits', not a {given}: "
            "wrap it in a module whose forward returns what the likelihood needs, such as a head's output"
        )
    return output


def _private_copy(module: nn.Module) -> nn.Module:
    if any(isinstance(layer, torch.jit.ScriptModule) for layer in module.modules()):
        raise InputError("torch.func cannot call TorchScript: pass the module as it was before scripting")
    try:
        private = copy.deepcopy(module).requires_grad_(False)
    except (RuntimeError, TypeError) as error:
        raise InputError(
            f"the module must allow copy.deepcopy, which nn.utils.weight_norm does not: {error}"
        ) from error
    for layer in private.modules():
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
            layer.sparse = False  # a particle's gradient is dense
    return private


def _refuse_training_layers(module: nn.Module) -> None:
    for name, layer in module.named_modules():
        described = f"layer {name!r} ({type(layer).__name__})"
        if isinstance(layer, _BatchNorm) and layer.running_mean is None:
            raise InputError(f"{described} always mixes the examples of a batch: use LayerNorm or GroupNorm")
        if layer.training and isinstance(layer, _BatchNorm | _InstanceNorm) and layer.running_mean is not None:
            raise InputError(f"{described} is in training mode: call .eval() to sample with its statistics frozen")
        if layer.training and isinstance(layer, _DropoutNd) and layer.p:
            raise InputError(f"{described} is in training mode: call .eval() to sample without dropout")


def _chosen(module: nn.Module, names: Iterable[str] | None, buffers: bool) -> dict[str, Tensor]:
    available: dict[str, Tensor] = dict(module.named_parameters())
    floating = {name: value for name, value in module.named_buffers() if buffers and value.is_floating_point()}
    if names is None:
        chosen = {name: value for name, value in available.items() if value.requires_grad}
    else:
        chosen = {}
        for wanted in [names] if isinstance(names, str) else names:
            found = {name: value for name, value in available.items() if f"{name}.".startswith(f"{wanted}.")}
            if wanted in floating:
                found = {wanted: floating[wanted]}
            if not found:
                raise InputError(
                    f"the module has no parameter or submodule {wanted!r} with weights of its own (tied ones go by "
                    f"their first name): it has {', '.join(available)}"
                )
            chosen |= found
    if not chosen:
        raise InputError("the module has no parameters to sample: name some, or let them require a gradient")
    return {name: value for name, value in (available | floating).items() if name in chosen}

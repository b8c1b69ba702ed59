"""The one builder, which turns an architecture into a network."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from ...samplers.seeding import seeded_generator
from ...support.errors import InputError
from ..bndl import BNDL
from .architectures import ARCHITECTURES, Blueprint, Conv, Dense
from .layers import EachView, Gain, L1Linear, ResidualBlock, SeededDropout

# The paper drops 0.2 near the input where it drops 0.5 further from it.
_DROPOUT_NEAR_THE_INPUT = 0.2 / 0.5
# Fewer cannot stand in for each other under dropout, as pixels and words do. They also need biases from the start,
# since in few dimensions the units that bend at the origin are nearly alike.
_MANY_FEATURES = 64

_WEIGHTED = (nn.Linear, nn.Conv2d, nn.Conv3d)
_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


class Classifier(nn.Module):
    """`body` turns a batch into features `[N, F]`, and `head` turns those into logits.

    It is built without storage, so that its size can be checked first. `allocate` makes it usable. `gains` puts
    a `Gain` at each end of the body, for a prior that learns its scales.
    """

    def __init__(
        self,
        name: str,
        shape: Sequence[int],
        num_classes: int,
        *,
        width: float = 1.0,
        hidden: Sequence[int] | None = None,
        dropout: float = 0.0,
        head: Callable[[int, int], nn.Linear | BNDL] = nn.Linear,
        gains: bool = False,
    ) -> None:
        super().__init__()
        architecture = _resized(ARCHITECTURES[name], width, hidden)
        self.activations = math.prod(shape)  # values that one example gives rise to, by which batches are sized
        with torch.device("meta"):
            layers, features = self._convolutions(name, architecture, shape, dropout * _DROPOUT_NEAR_THE_INPUT)
            for dense in architecture.dense:
                layers += [nn.Linear(features, dense.units), *[nn.BatchNorm1d(dense.units)] * dense.norm]
                layers += [nn.ReLU(inplace=True), _dropout(dropout)]
                features = dense.units
                self.activations += features
            self.body = nn.Sequential(*([Gain(shape[0]), *layers, Gain()] if gains else layers))
            self.head = head(features, num_classes)
        self.norms = [module for module in self.modules() if isinstance(module, _NORMS)]

    def forward(self, inputs: Tensor) -> Tensor:
        logits: Tensor = self.head(self.body(inputs))
        return logits

    def under_dropout(self, inputs: Tensor, draws: int) -> Tensor:
        """Logits `[draws, N, C]` with dropout on and BatchNorm as it is. The layers before any dropout run once."""
        first = next(index for index, layer in enumerate(self.body) if _dropouts(layer))
        shared, rest = self.body[:first](inputs), self.body[first:]
        for layer in _dropouts(rest):
            layer.train()
        logits = torch.stack([self.head(rest(shared)) for _ in range(draws)])
        self.train(self.training)
        return logits

    @property
    def has_dropout(self) -> bool:
        return bool(_dropouts(self))

    def traced(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The features, and in their autograd graph the last layer that has places, which may be the input."""
        last = next(i for i, layer in enumerate(self.body) if isinstance(layer, nn.Flatten | nn.AdaptiveAvgPool2d))
        maps = self.body[:last](images).detach().requires_grad_()
        return self.body[last:](maps), maps

    def layer_features(self, inputs: Tensor) -> list[Tensor]:
        """Each hidden layer's activations `[N, F]`, with maps averaged over their places. Without any, the inputs."""
        found = []
        for layer in self.body:
            inputs = layer(inputs)
            if isinstance(layer, nn.ReLU | ResidualBlock | EachView):
                found.append(inputs.flatten(2).mean(2) if inputs.ndim > 2 else inputs)
        return found or [inputs]

    def allocate(self, device: torch.device | str, seed: int = 0) -> "Classifier":
        """Draw He's initial weights, which are the same on every device."""
        self.to_empty(device="cpu")
        generator = seeded_generator(seed, "classifier weights")
        self.dropout_generator = seeded_generator(seed, "dropout", device)
        for module in self.modules():
            if isinstance(module, _WEIGHTED):
                # A small class layer starts the predictions near uniform.
                bound = math.sqrt((1 if module is self.head else 6) / module.weight[0].numel())
                nn.init.uniform_(module.weight, -bound, bound, generator)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)
                if isinstance(module, nn.Linear) and module is not self.head and module.in_features < _MANY_FEATURES:
                    nn.init.uniform_(module.bias, -bound, bound, generator)
            if isinstance(module, nn.Conv2d | nn.Conv3d):
                layout = torch.channels_last if isinstance(module, nn.Conv2d) else torch.channels_last_3d
                module.weight.data = module.weight.data.to(memory_format=layout)
            elif isinstance(module, _NORMS):
                module.reset_parameters()
            elif isinstance(module, SeededDropout):
                module.generator = self.dropout_generator
            elif isinstance(module, BNDL):
                module.reset_parameters(seed)
            elif isinstance(module, L1Linear):
                module.penalty.zero_()
            elif isinstance(module, Gain):
                for logs in module.parameters():
                    nn.init.zeros_(logs)
        return self.to(device)

    @torch.no_grad()
    def measure_norms(self, batches: Iterable[Tensor]) -> None:
        """Give BatchNorm the statistics of the present weights, without dropout, and leave the network in eval mode.

        Running statistics would be those of the last few steps' weights, from which a sampler has moved on.
        """
        self.eval()
        if not self.norms:
            return
        for norm in self.norms:
            norm.reset_running_stats()
            norm.momentum = None
            norm.train()
        for batch in batches:
            self.body(batch)
        self.eval()

    def _convolutions(
        self, name: str, architecture: Blueprint, shape: Sequence[int], dropout: float
    ) -> tuple[list[nn.Module], int]:
        """The layers up to the first dense one, and the number of features that they give it."""
        if not architecture.convolutions:
            features = math.prod(shape)
            return [nn.Flatten(), _dropout(dropout if features >= _MANY_FEATURES else 0)], features
        channels, *sides = shape
        views, channels = (channels, 1) if architecture.takes == "views" else (1, channels)
        convolve, norm, pool = (
            (nn.Conv2d, nn.BatchNorm2d, nn.MaxPool2d) if len(sides) == 2 else (nn.Conv3d, nn.BatchNorm3d, nn.MaxPool3d)
        )
        if min(sides) < (smallest := _smallest_side(architecture.convolutions)):
            cure = f"resize them with --image-size {smallest}, or choose" if len(sides) == 2 else "choose"
            raise InputError(
                f"{name} needs sides of at least {smallest}, and the examples are {' x '.join(map(str, sides))}: "
                f"{cure} a shallower --model"
            )
        layers: list[nn.Module] = []
        for conv in architecture.convolutions:
            if conv.residual:
                layers.append(ResidualBlock(channels, conv.filters, conv.stride))
            else:
                layers.append(convolve(channels, conv.filters, conv.size, conv.stride, conv.padding))
            channels, sides = conv.filters, [(side + 2 * conv.padding - conv.size) // conv.stride + 1 for side in sides]
            self.activations += (1 + conv.residual) * views * channels * math.prod(sides)
            if conv.norm:
                layers.append(norm(channels))
            if conv.pool:  # before the ReLU, with which it commutes, to leave that a quarter of the work
                layers += [pool(2), nn.ReLU(), _dropout(dropout)]
                sides = [side // 2 for side in sides]
            elif not conv.residual:
                layers.append(nn.ReLU(inplace=True))
        if architecture.averaged:
            return [*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), _dropout(dropout)], channels
        if architecture.takes == "views":
            layers = [EachView(nn.Sequential(*layers))]
        return [*layers, nn.Flatten()], channels * math.prod(sides)


def _resized(architecture: Blueprint, width: float, hidden: Sequence[int] | None) -> Blueprint:
    def scaled(count: int) -> int:
        return max(1, round(count * width))

    dense = architecture.dense
    if hidden is not None:
        dense = tuple(Dense(units, any(layer.norm for layer in dense)) for units in hidden)
    return replace(
        architecture,
        convolutions=tuple(replace(conv, filters=scaled(conv.filters)) for conv in architecture.convolutions),
        dense=tuple(replace(layer, units=scaled(layer.units)) for layer in dense),
    )


def _smallest_side(convolutions: Sequence[Conv]) -> int:
    side = 1
    for conv in reversed(convolutions):
        side = max(1, (side * (2 if conv.pool else 1) - 1) * conv.stride + conv.size - 2 * conv.padding)
    return side


def _dropouts(module: nn.Module) -> list[SeededDropout]:
    return [layer for layer in module.modules() if isinstance(layer, SeededDropout)]


def _dropout(rate: float) -> nn.Module:
    """A layer either way, so that the weights have the same names with and without dropout."""
    return SeededDropout(rate) if rate else nn.Identity()

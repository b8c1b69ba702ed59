"""The layers that torch lacks."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from ..bndl import threshold_for


class SeededDropout(nn.Module):
    """Dropout that draws from the generator it is given, where `nn.Dropout` draws from the global one."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self.generator: torch.Generator | None = None

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.training:
            return inputs
        mask = torch.empty_like(inputs).uniform_(generator=self.generator).ge_(self.rate)
        return inputs * mask.div_(1 - self.rate)


class Gain(nn.Module):
    """Scales `[N, channels, ...]` by a shared factor, and by one for each channel if `channels` are given.

    The parameters are their logarithms. Those of the channels are Neal's automatic relevance determination.
    """

    PRIOR_SDS: ClassVar[dict[str, float]] = {"shared": 1.5, "each": 1.0}

    def __init__(self, channels: int = 0) -> None:
        super().__init__()
        self.shared = nn.Parameter(torch.zeros(1))
        self.each = nn.Parameter(torch.zeros(channels)) if channels else None

    def forward(self, inputs: Tensor) -> Tensor:
        logs = self.shared if self.each is None else self.shared + self.each
        return inputs * logs.exp().view(-1, *[1] * (inputs.ndim - 2))


class EachView(nn.Module):
    """Runs layers on each view of `[N, views, H, W]`, and keeps each feature's maximum over the views."""

    def __init__(self, layers: nn.Module) -> None:
        super().__init__()
        self.layers = layers

    def forward(self, views: Tensor) -> Tensor:
        features: Tensor = self.layers(views.flatten(0, 1).unsqueeze(1))
        return torch.unflatten(features, 0, views.shape[:2]).amax(1)


class Projection(nn.Conv2d):
    """A strided 1 by 1 convolution, which subsamples first and then convolves with a stride of 1.

    On AVX2 processors torch 2.13.0 corrupts the heap in the backward pass of the strided one, if it is channels-last
    and has few input channels.
    """

    def __init__(self, channels: int, filters: int, step: int) -> None:
        super().__init__(channels, filters, 1, bias=False)
        self.step = step

    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(maps[..., :: self.step, :: self.step])


class ResidualBlock(nn.Module):
    """The basic block of He et al. (2016), with a projection on the shortcut where the shape changes."""

    def __init__(self, channels: int, filters: int, stride: int) -> None:
        super().__init__()

        def normalised(inputs: int, step: int) -> list[nn.Module]:
            return [nn.Conv2d(inputs, filters, 3, step, 1, bias=False), nn.BatchNorm2d(filters)]

        self.branch = nn.Sequential(*normalised(channels, stride), nn.ReLU(inplace=True), *normalised(filters, 1))
        self.shortcut = nn.Sequential()
        if (channels, stride) != (filters, 1):
            self.shortcut.extend([Projection(channels, filters, stride), nn.BatchNorm2d(filters)])

    def forward(self, maps: Tensor) -> Tensor:
        return torch.relu_(self.branch(maps) + self.shortcut(maps))


class L1Linear(nn.Linear):
    """A linear layer under an L1 penalty, by dual averaging (Xiao, 2010), which gives exact zeros from minibatches.

    `weight` sums the steps on the unpenalised loss, and `penalty` those of the penalty, by which it is shrunk.
    """

    penalty: Tensor

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__(in_features, out_features)
        self.register_buffer("penalty", torch.zeros(()))

    def forward(self, features: Tensor) -> Tensor:
        return linear(features, self.shrunk_weight(), self.bias)

    def shrunk_weight(self) -> Tensor:
        """The gradient passes to `weight` unchanged, so a zero comes back if the loss pulls harder than the penalty."""
        return self.weight - self.weight.detach().clamp(-self.penalty, self.penalty)

    def density(self) -> float:
        return int(self.shrunk_weight().count_nonzero()) / self.weight.numel()

    @torch.no_grad()
    def prune(self, density: float) -> None:
        """Make the penalty just strong enough to leave this fraction of the weights."""
        self.penalty.copy_(threshold_for(self.weight.abs(), density))

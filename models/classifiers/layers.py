"""The layers that torch lacks."""

import torch
from torch import Tensor, nn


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


class EachView(nn.Module):
    """Runs layers on each view of `[N, views, H, W]`, and keeps each feature's maximum over the views."""

    def __init__(self, layers: nn.Module) -> None:
        super().__init__()
        self.layers = layers

    def forward(self, views: Tensor) -> Tensor:
        features: Tensor = self.layers(views.flatten(0, 1).unsqueeze(1))
        return torch.unflatten(features, 0, views.shape[:2]).amax(1)

"""Between the agents' states and tensors `[R, ...]`."""

from collections.abc import Sequence
from functools import reduce
from operator import getitem

import torch
from torch import Tensor

from ....support.state import State
from ..tensors import host_copy, stacked


class States:
    """The runs' states, read by paths such as "model/errors/count"."""

    def __init__(self, states: Sequence[State], device: torch.device) -> None:
        self.each, self.device = states, device

    def __truediv__(self, path: str) -> "States":
        return States([reduce(getitem, path.split("/"), state) for state in self.each], self.device)

    def tensors(self, *keys: str) -> list[Tensor]:
        return [stacked((state[key] for state in self.each), self.device) for key in keys]

    def doubles(self, *keys: str) -> list[Tensor]:
        return [each.double() for each in self.tensors(*keys)]


def state_of(run: int, **tensors: Tensor) -> State:
    return {key: each[run].item() if each.ndim == 1 else host_copy(each[run]) for key, each in tensors.items()}

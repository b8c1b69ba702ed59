"""A few of the inputs that a module trains on, by which its draws' predictions are compared."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from ...support.errors import InputError
from ..networks.data.examples import Names, taken_apart

_ROWS = 64


class SeenInputs:
    """A hook that keeps the first rows of the module's next batch, and then takes itself off."""

    def __init__(self, module: nn.Module) -> None:
        self.inputs: list[Tensor] = []
        self.names: Names = ()
        self._handle = module.register_forward_pre_hook(self, with_kwargs=True)

    def __call__(self, module: nn.Module, inputs: tuple[Any, ...], named: dict[str, Any]) -> None:
        if torch.compiler.is_compiling():
            return
        self.close()
        with suppress(InputError):
            parts, self.names, _ = taken_apart([*inputs, named])
            if all(isinstance(part, Tensor) and part.ndim and part.layout == torch.strided for part in parts):
                self.inputs = [part[:_ROWS].detach().clone() for part in parts]

    def close(self) -> None:
        self._handle.remove()

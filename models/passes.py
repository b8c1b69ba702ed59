"""What a back end computes for any stack of MLP parameters `[K, P]`."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from numpy.typing import NDArray
from torch import Tensor

from ..samplers.backend import Backend
from .inputs import Array, Inputs
from .layout import Layout


class Passes(ABC):
    """Internal, and unchecked for speed: arrays must be contiguous, floats must be float32, and indices in range."""

    backend: ClassVar[Backend]

    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    @abstractmethod
    def place(self, array: NDArray[Any], parameters: Tensor) -> Array:
        """The array as this back end reads it without converting, beside these parameters."""

    @abstractmethod
    def forward(self, parameters: Tensor, inputs: Inputs) -> Array:
        """`[K, B, outputs]`."""

    @abstractmethod
    def highest_output(self, parameters: Tensor, inputs: Inputs, shifts: Array | None = None) -> Array:
        """`[K, B]`: the maximum of output + shift, for `shifts` `[B, K, outputs]`. NaN counts as the highest."""

    @abstractmethod
    def add_fit_gradient(
        self, parameters: Tensor, inputs: Inputs, heads: Array, targets: Array, weights: Array, out: Tensor
    ) -> Array:
        """Add to `out` the gradient of -½ Σ weight · (target - output[head])², and return the residuals `[K, B]`.

        `heads` is `[B]`, `targets` `[K, B]`, and `weights` `[K, B]` or `[1, B]`.
        """

"""The networks of Li et al., "Learning Weight Uncertainty with Stochastic Gradient MCMC for Shape Classification",
and the ResNet-18 that is usual for CIFAR.
"""

from dataclasses import dataclass, replace
from typing import Literal

Input = Literal["features", "image", "voxels", "views"]


@dataclass(frozen=True)
class Conv:
    """A convolution, an optional BatchNorm, a ReLU and an optional max-pool of 2. Or a residual block of two."""

    filters: int
    size: int
    stride: int
    padding: int
    norm: bool = False
    pool: bool = False
    residual: bool = False


@dataclass(frozen=True)
class Dense:
    """A hidden layer, an optional BatchNorm and a ReLU."""

    units: int
    norm: bool = False


@dataclass(frozen=True)
class Blueprint:
    """Everything before the class layer. With `views`, each goes through the convolutions and their maximum goes on."""

    takes: Input
    convolutions: tuple[Conv, ...]
    dense: tuple[Dense, ...]
    averaged: bool = False  # the last maps are averaged over their places, not flattened

    def with_norm(self) -> "Blueprint":
        convolutions = tuple(replace(layer, norm=True) for layer in self.convolutions)
        return Blueprint(self.takes, convolutions, tuple(replace(layer, norm=True) for layer in self.dense))


def _block(*filters: int, padding: int = 1) -> tuple[Conv, ...]:
    """3 by 3 convolutions, and a pool after the last."""
    return tuple(Conv(count, 3, 1, padding, pool=index == len(filters)) for index, count in enumerate(filters, 1))


_LENET = Conv(32, 5, 1, 4, pool=True), Conv(64, 5, 1, 4, pool=True)
_FIVE_CNN = Blueprint("image", _block(64, 64, 64, padding=2) + _block(128, 128, padding=2), (Dense(512),) * 2)
_VGG_B = Blueprint(
    "image",
    _block(64, 64) + _block(128, 128) + _block(256, 256, 256, 512) + _block(512, 512) + _block(512, 512, 512),
    (Dense(512),),
)
_RESNET_18 = (
    Conv(64, 3, 1, 1, norm=True),
    *(
        Conv(filters, 3, stride, 1, residual=True)
        for filters, first_stride in ((64, 1), (128, 2), (256, 2), (512, 2))
        for stride in (first_stride, 1)
    ),
)

ARCHITECTURES = {
    "fnn": Blueprint("features", (), (Dense(400),) * 2),
    "lenet": Blueprint("image", _LENET, (Dense(200),) * 2),
    "4-cnn": Blueprint("image", _LENET + _block(64, 64), (Dense(200),) * 2),
    "5-cnn": _FIVE_CNN,
    "5-cnn-bn": _FIVE_CNN.with_norm(),
    "vol-cnn": Blueprint(
        "voxels",
        (Conv(48, 6, 2, 2), Conv(160, 5, 2, 2), Conv(512, 4, 1, 1)),
        (Dense(1200, norm=True), Dense(4000, norm=True)),
    ),
    "view-cnn": Blueprint(
        "views",
        (
            Conv(96, 7, 2, 2, norm=True, pool=True),
            Conv(256, 5, 2, 1, norm=True, pool=True),
            Conv(512, 3, 1, 1),
            Conv(512, 3, 1, 1),
            Conv(512, 3, 1, 1, norm=True, pool=True),
        ),
        (Dense(4096, norm=True), Dense(1000, norm=True)),
    ),
    "vgg-b": _VGG_B,
    "vgg-b-bn": _VGG_B.with_norm(),
    "resnet-18": Blueprint("image", _RESNET_18, (), averaged=True),
}

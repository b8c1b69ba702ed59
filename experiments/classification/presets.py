"""The 14 columns of settings in the supplement to Li et al. (CVPR 2016). Durations are in epochs."""

from typing import NamedTuple


class Preset(NamedTuple):
    model: str
    batch_size: int
    step_size: float
    epochs: int
    burn_in: float
    thinning: float
    halve_every: float
    prior_variance: float


# The steps of fnn-mnist, lenet, 4-cnn and vol-cnn are best readings of an illegible table.
PRESETS = {
    "fnn-mnist": Preset("fnn", 100, 1e-3, 100, 1, 1 / 6, 20, 1),
    "fnn-animal": Preset("fnn", 200, 5e-4, 300, 10, 2, 300, 10),
    "fnn-body": Preset("fnn", 60, 1e-3, 1000, 1, 5, 1000, 1),
    "fnn-geometry": Preset("fnn", 96, 1e-3, 500, 1, 5, 100, 1),
    "fnn-textured": Preset("fnn", 96, 1e-3, 100, 1, 5, 20, 10),
    "fnn-20newsgroups": Preset("fnn", 100, 1e-4, 100, 50, 1 / 10, 100, 10),
    "lenet": Preset("lenet", 100, 1e-3, 100, 1, 1 / 6, 20, 1),
    "4-cnn": Preset("4-cnn", 100, 1e-3, 100, 10, 1 / 6, 20, 1),
    "5-cnn": Preset("5-cnn", 128, 5e-4, 50, 10, 1, 20, 100),
    "5-cnn-bn": Preset("5-cnn-bn", 128, 5e-4, 50, 10, 1, 20, 100),
    "vol-cnn": Preset("vol-cnn", 128, 1e-5, 60, 20, 1, 25, 1),
    "view-cnn": Preset("view-cnn", 60, 1e-4, 30, 10, 1, 10, 1),
    "vgg-b": Preset("vgg-b", 128, 1e-3, 300, 20, 1, 25, 1),
    "vgg-b-bn": Preset("vgg-b-bn", 128, 1e-3, 300, 20, 1, 25, 1),
}

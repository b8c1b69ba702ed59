"""How far an example's features lie from those of the training examples.

A ReLU network is often confident far from its data, and the samples of one cold chain agree there, so neither entropy
nor mutual information can be relied on to notice such an example. This follows the nearest neighbours of Sun et al.
(2022), but in every layer, since the last has dropped whatever does not tell the classes apart.

A network's first layer can be inverted, so an example's own features would give it away. Only means of groups are kept.
"""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...models.classifiers.network import Classifier
from ...samplers.seeding import seeded_generator
from ...support.tensor_file import FileFormat
from .inputs.preparation import Array, PreparedExamples
from .machine import in_batches
from .metrics import Floats, Integers

LANDMARKS_NAME = "landmarks.safetensors"

_FORMAT = FileFormat("classifier's landmarks", "ensembayes_landmarks", 2, (lambda old: old.update(neighbour=3),))
_EXAMPLES, _HELD_OUT, _FEATURES = 3000, 1000, 2048
_GROUP = 10
_FAMILIAR_SHARE = 0.95
# Where held-out examples repeat training ones, their distance is zero. This share of the features' size stands in.
_SMALLEST_UNIT = 1e-2
_EXAMPLES_AT_ONCE = 2048


@dataclass(frozen=True)
class FeatureLandmarks:
    """The mean features `[M, F]` of groups of training examples, with the first `widths` of each layer side by side.

    Each layer gives two distances to the nearest landmark: between the features, and between their directions.
    The unfamiliarity is the root mean square of them all, each in its own of the `units`, over the `threshold`.
    """

    features: Array
    widths: list[int]
    units: Array
    threshold: float
    neighbour: int = 1
    """Format 1 holds single examples, and measures to the third nearest."""

    @classmethod
    def fit(cls, network: Classifier, train: PreparedExamples, labels: Integers, held_out: PreparedExamples) -> Self:
        """Held-out examples set the scale, since a network draws the ones that it has learnt closer together."""
        with torch.no_grad():
            layers = network.eval().layer_features(train.batch(slice(1)))
        widths = [min(layer.shape[1], _FEATURES // len(layers)) for layer in layers]
        chosen = train.select(_of_every_class(labels))
        others = held_out.select(_some(len(held_out), _HELD_OUT))
        found = cls(_group_means(_features(network, chosen, widths)), widths, np.ones(2 * len(widths)), 1.0)
        distances = found._distances(network, others)
        sizes = np.array([float(part.norm(dim=1).mean()) or 1 for part in _parts(found.features, widths)])
        units = np.maximum(distances.mean(axis=0), _SMALLEST_UNIT * sizes)
        threshold = float(np.quantile(_root_mean_square(distances / units), _FAMILIAR_SHARE))
        return replace(found, units=units, threshold=max(threshold, 1.0))

    def unfamiliarity(self, network: Classifier, inputs: PreparedExamples) -> Floats:
        """`[N]`: at most 1 for at least 95% of the held-out examples."""
        return _root_mean_square(self._distances(network, inputs) / self.units) / self.threshold

    def save(self, folder: Path) -> None:
        _FORMAT.write(folder / LANDMARKS_NAME, vars(self))

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        """None for a run of an earlier version."""
        return cls(**_FORMAT.read(path)) if (path := folder / LANDMARKS_NAME).exists() else None

    def _distances(self, network: Classifier, inputs: PreparedExamples) -> Floats:
        """`[N, 2 · layers]`."""
        known, rank = _parts(self.features, self.widths), min(self.neighbour, len(self.features))
        rows = []
        for values in torch.split(inputs.values, _EXAMPLES_AT_ONCE):
            new = _parts(_features(network, replace(inputs, values=values), self.widths), self.widths)
            nearest = [torch.cdist(*pair).topk(rank, largest=False).values for pair in zip(new, known, strict=True)]
            rows.append(torch.stack(nearest, 1)[..., -1])
        return torch.cat(rows).numpy()


def _features(network: Classifier, inputs: PreparedExamples, widths: list[int]) -> Array:
    def joined(batch: Tensor) -> Tensor:
        layers = zip(network.layer_features(batch), widths, strict=True)
        return torch.cat([layer[:, :width] for layer, width in layers], 1)

    return in_batches(network, inputs, joined)


def _group_means(features: Array) -> Array:
    """Microaggregation: the most outlying example left forms a group with its nearest, until the rest make one."""
    points = torch.from_numpy(features - features.mean(axis=0))
    squares, left, groups = points.square().sum(1), torch.ones(len(points), dtype=torch.bool), []
    for row in squares.argsort(descending=True, stable=True):
        if left[row] and left.sum() >= 2 * _GROUP:
            distances = (squares - 2 * (points @ points[row])).where(left, math.inf)
            groups.append(distances.topk(_GROUP, largest=False).indices)
            left[groups[-1]] = False
    return np.stack([features[rows.numpy()].mean(axis=0) for rows in (*groups, left)])


def _parts(features: Array, widths: list[int]) -> list[Tensor]:
    """Each layer's features, and then each one's directions. In float64, since `cdist` subtracts squares."""
    layers = torch.split(torch.from_numpy(features).double(), widths, 1)
    return [*layers, *map(normalize, layers)]


def _root_mean_square(values: Floats) -> Floats:
    return np.asarray(np.sqrt(np.square(values).mean(axis=1)))


def _some(count: int, most: int) -> Tensor:
    return torch.randperm(count, generator=seeded_generator(0, "landmarks"))[:most]


def _of_every_class(labels: Integers) -> Tensor:
    """Equally many rows of each class, as far as it has them, so that a rare class is not taken for unfamiliar."""
    classes = np.unique(labels)
    most = max(_GROUP, math.ceil(_EXAMPLES / len(classes)))
    members = (torch.from_numpy(np.flatnonzero(labels == each)) for each in classes)
    return torch.cat([rows[_some(len(rows), most)] for rows in members])

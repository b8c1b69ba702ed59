"""What a trained BNDL has learned: each class's factors, what excites them, and how far they can be pruned."""

import copy
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ....models.bndl import BNDL
from ....models.classifiers.network import Classifier
from ....support.progress import QUIET_SECONDS, counted_progress
from ...data import Dataset, write_table
from ..calibration import Calibration
from ..heads import factor_names
from ..inputs.features import Extractor
from ..inputs.preparation import Array, PreparedExamples, pictures, unflattened
from ..machine import in_batches
from ..metrics import Floats, Integers
from .predictions import has_pictures, names_in_test_set

_CLASSES_SHOWN, _FEATURES_SHOWN, _EXAMPLES_SHOWN = 12, 3, 3
_POINTS_OF_THE_CURVE = 25


def factor_outputs(data: Dataset) -> list[str]:
    return ["features.csv", "sparsity.csv", "sparsity.png", *["features.png"] * has_pictures(data)]


def explain(
    folder: Path,
    data: Dataset,
    network: Classifier,
    inputs: PreparedExamples,
    extractor: Extractor | None,
    calibration: Calibration,
    progress: bool,
) -> dict[str, float]:
    """Write the tables and pictures, which are of the test set, and return the summary's entries."""
    from ...runner.plots import save_pictures
    from . import plots

    assert isinstance(network.head, BNDL)
    head = copy.deepcopy(network.head).cpu().requires_grad_(False).eval()
    features, labels = torch.from_numpy(in_batches(network, inputs, network.body)), data.test.labels
    theta, phi = head.mean_features(features).numpy(), head.mean_weight().numpy()
    strongest = torch.from_numpy(theta).topk(min(_EXAMPLES_SHOWN, len(theta)), dim=0).indices.T.numpy()
    shares = _shares(theta, phi, labels)
    ranked = [np.lexsort((-row, -share))[: np.count_nonzero(row)] for row, share in zip(phi, shares, strict=True)]
    _write_features(folder, data, network, phi, shares, ranked, strongest)
    curve = pruning_curve(head, features, labels, calibration)
    write_table(folder / "sparsity.csv", ["weight_threshold", "density", "accuracy"], curve.tolist())

    def excitation(label: int, factor: int) -> plots.Excitation:
        rows, examples = strongest[factor], data.test.inputs[strongest[factor]]
        images = pictures(examples)
        assert images is not None
        is_image = unflattened(examples.shape[1:], 2) is not None
        heat = _heat(network, inputs, extractor, rows, examples, factor) if is_image else None
        return plots.Excitation(f"feature {factor}: {shares[label, factor]:.0%} of the evidence", images, heat)

    drawings = {
        "sparsity.png": lambda: plots.accuracy_against_density({"raising α after training": tuple(curve.T[1:])})
    }
    if has_pictures(data):
        classes, shown = data.class_names[:_CLASSES_SHOWN], []
        with counted_progress("class", len(classes), progress, delay=QUIET_SECONDS) as show:
            for label in range(len(classes)):
                shown.append([excitation(label, factor) for factor in ranked[label][:_FEATURES_SHOWN]])
                show(len(shown), "locating its features")
        drawings["features.png"] = lambda: plots.feature_gallery(classes, shown)
    save_pictures(folder, drawings)
    return {"weight_threshold": head.weight_threshold.item()} | identifiability(theta, phi)


def identifiability(theta: Array, phi: Array) -> dict[str, int]:
    """Count the factors of θ `[N, K]` and Φ `[C, K]` that meet Gillis and Rajkó's condition, as Hu et al. use it.

    Some class must use the factor alone, and the factor must have r - 1 zeros, where r is the rank of the product.
    Hu et al. count the zeros in its weights. They are also counted in its values over the examples.
    """
    used = phi > 0
    alone = used[used.sum(axis=1) == 1].any(axis=0)
    rank = np.linalg.matrix_rank(theta.astype(np.float64) @ phi.T)
    return {
        "factors_used": int(used.any(axis=0).sum()),
        "factors_used_alone": int(alone.sum()),
        "factors_identifiable_by_weights": int((alone & ((~used).sum(axis=0) >= rank - 1)).sum()),
        "factors_identifiable_by_features": int((alone & ((theta == 0).sum(axis=0) >= rank - 1)).sum()),
    }


def pruning_curve(head: BNDL, features: Tensor, labels: Integers, calibration: Calibration) -> Floats:
    """Rows of threshold, density and accuracy, as the threshold rises until about one weight a class is left."""
    head, points = copy.deepcopy(head), {}
    for density in np.geomspace(head.density(), min(head.density(), 1 / head.in_features), _POINTS_OF_THE_CURVE):
        head.prune(density)
        right = calibration(head(features).numpy()).argmax(1) == labels
        points[head.weight_threshold.item()] = head.density(), right.mean()
    return np.array([(threshold, *point) for threshold, point in points.items()])


def _shares(theta: Array, phi: Array, labels: Integers) -> Floats:
    """`[C, K]`: how much of a class's logit, without the bias, each factor gives on that class's own examples."""
    evidence = phi * np.array([theta[labels == label].sum(axis=0, dtype=np.float64) for label in range(len(phi))])
    totals = evidence.sum(axis=1, keepdims=True)
    return np.asarray(evidence / np.where(totals > 0, totals, 1))


def _write_features(
    folder: Path, data: Dataset, network: Classifier, phi: Array, shares: Floats, ranked: list[Array], strongest: Array
) -> None:
    factors, names = factor_names(network, data.feature_names), names_in_test_set(data)
    header = ["class", "feature", "weight", "share", *(f"example_{n + 1}" for n in range(strongest.shape[1]))]
    rows = (
        [name, factors[k], phi[label, k], shares[label, k], *(names[row] for row in strongest[k])]
        for label, name in enumerate(data.class_names)
        for k in ranked[label].tolist()
    )
    write_table(folder / "features.csv", header, rows)


def _heat(
    network: Classifier,
    inputs: PreparedExamples,
    extractor: Extractor | None,
    rows: Array,
    examples: Array,
    factor: int,
) -> Floats:
    """Where images excite a factor: activation times gradient, summed over the last layer that has places."""
    image = unflattened(examples.shape[1:], 2)
    assert image is not None
    if extractor:
        raw, layer = extractor.traced(examples)
        features = network.body((raw - inputs.centre) * inputs.factor)
    else:
        features, layer = network.traced(inputs.batch(torch.from_numpy(rows)))
    (gradient,) = torch.autograd.grad(features[:, factor].sum(), layer)
    parts = gradient.float() * layer.detach()
    if extractor:
        parts = extractor.backbone.as_maps(parts)
    elif parts.ndim == 2:  # a dense network on flat rows
        parts = parts.view(-1, *image)
    heat = interpolate(parts.sum(1, keepdim=True).relu(), image[1:], mode="bilinear")[:, 0]
    return np.asarray((heat / heat.amax((1, 2), keepdim=True).clamp(min=1e-30)).cpu().numpy(), np.float64)

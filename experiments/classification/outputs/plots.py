"""A classifier's plots. They are drawn inside `save_pictures`, where a class's name is plain text."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, PercentFormatter

from ...runner.plots import COLOURS
from ..metrics import CALIBRATION_BINS, Floats, Integers, Reliability

_MOST_CLASSES_WITH_COUNTS = 20
_MOST_CLASSES_WITH_NAMES = 110
_LONGEST_NAME = 24
_GALLERY_COLUMNS = 6


def reliability_diagram(bins: Reliability) -> Figure:
    figure = Figure((4.6, 5.4), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    top.plot([0, 1], [0, 1], "--", color="grey", linewidth=1, label="perfect calibration")
    # Wilson's interval, since the plain one has no width for a bin that is all right or all wrong.
    shrink = 1.96**2 / bins.counts
    middle = (bins.accuracy + shrink / 2) / (1 + shrink)
    half = np.sqrt(shrink * bins.accuracy * (1 - bins.accuracy) + shrink**2 / 4) / (1 + shrink)
    top.vlines(bins.confidence, middle - half, middle + half, color=COLOURS[0], alpha=0.4, label="95% interval")
    top.plot(bins.confidence, bins.accuracy, "o", color=COLOURS[0], markersize=4, label="a bin of examples")
    top.set(title="Reliability", ylabel="Accuracy", xlim=(0, 1.02), ylim=(-0.02, 1.02))
    figure.legend(loc="outside lower center", ncols=3, columnspacing=1, handlelength=1.5)
    bottom.bar((bins.bins + 0.5) / CALIBRATION_BINS, bins.counts, 0.9 / CALIBRATION_BINS, color=COLOURS[0], log=True)
    bottom.set(xlabel="Confidence", ylabel="Examples", ylim=(0.5, max(10, 2 * bins.counts.max())))
    bottom.yaxis.set_major_formatter("{x:,.0f}")  # the default labels of a log axis are mathtext
    bottom.minorticks_off()
    return figure


def accuracy_against_uncertainty(accuracies: Mapping[str, Floats]) -> Figure:
    """A line for each way of ranking the examples, through its groups of equal size."""
    figure = Figure((5.2, 3.6), layout="constrained")
    axes = figure.add_subplot()
    for (name, groups), colour in zip(accuracies.items(), COLOURS, strict=False):
        axes.plot((np.arange(len(groups)) + 0.5) / len(groups), groups, "o-", markersize=3, color=colour, label=name)
    axes.set(title="Accuracy against uncertainty", xlabel="Percentile of uncertainty", ylabel="Accuracy", xlim=(0, 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1, symbol=""))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower left")
    return figure


def accuracy_against_density(curves: Mapping[str, tuple[Floats, Floats]]) -> Figure:
    """Each curve is its densities and its accuracies."""
    figure = Figure((5.2, 3.6), layout="constrained")
    axes = figure.add_subplot(xscale="log")
    for (name, points), colour in zip(curves.items(), COLOURS, strict=False):
        axes.plot(*points, "o-", markersize=3, color=colour, label=name)
    axes.set(title="Accuracy against density", xlabel="Non-zero weights", ylabel="Accuracy")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    axes.minorticks_off()
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower right")
    return figure


class Excitation(NamedTuple):
    """A feature of a class, the images `[n, H, W, 3]` that excite it most, and where they do: `[n, H, W]`, 0 to 1."""

    title: str
    images: Floats
    heat: Floats | None


def feature_gallery(classes: Sequence[str], features: Sequence[Sequence[Excitation]]) -> Figure:
    """A row for each class, and a panel for each of its features."""
    columns = max(1, *map(len, features))
    figure = Figure((2.2 * columns + 0.5, 1.65 * len(classes) + 0.5), layout="constrained")
    figure.suptitle("What excites each class's features", fontweight="bold")
    for name, row, panels in zip(classes, features, figure.subplots(len(classes), columns, squeeze=False), strict=True):
        for axes in panels:
            axes.set(xticks=[], yticks=[], frame_on=False)
        panels[0].set_ylabel(_short(name, 18), fontweight="bold")
        for axes, (title, images, heat) in zip(panels, row, strict=False):
            strip = np.hstack(list(images))
            if heat is not None:
                glow = colormaps["inferno"](np.hstack(list(heat)))[..., :3]
                strip = np.vstack([strip, 0.4 * strip.mean(axis=2, keepdims=True) + 0.6 * glow])
            axes.imshow(strip, interpolation="nearest")
            axes.set_title(title, fontsize=8, fontweight="normal")
    return figure


def confusion_matrix(counts: Integers, classes: Sequence[str]) -> Figure:
    side = min(12, 4 + 0.2 * len(classes))
    figure = Figure((side + 1, side), layout="constrained")
    axes = figure.add_subplot()
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    # On a linear scale a good classifier's few mistakes would not show.
    image = axes.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 1))
    figure.colorbar(image, shrink=0.6, format=PercentFormatter(1), label="Share of the true class")
    axes.set(title="Confusion matrix", xlabel="Predicted class", ylabel="True class")
    axes.grid(False)
    if len(classes) <= _MOST_CLASSES_WITH_NAMES:
        names, size = [_short(name) for name in classes], 8 if len(classes) <= 50 else 6
        axes.set_xticks(range(len(names)), names, fontsize=size, rotation=90 * (max(map(len, names)) > 2))
        axes.set_yticks(range(len(names)), names, fontsize=size)
    if len(classes) <= _MOST_CLASSES_WITH_COUNTS:
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.35 else "black"
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", fontsize=7, color=colour)
    return figure


def gallery(images: Floats, probabilities: Floats, labels: Integers, classes: Sequence[str]) -> Figure:
    """Each image `[H, W, 3]` with its true class and its two most probable ones."""
    rows = math.ceil(len(images) / _GALLERY_COLUMNS)
    figure = Figure((1.6 * _GALLERY_COLUMNS, 1.9 * rows + 0.4), layout="constrained")
    figure.suptitle("The most uncertain test examples (orange where the prediction is wrong)", fontweight="bold")
    for index, (image, chances, label) in enumerate(zip(images, probabilities, labels, strict=True)):
        axes = figure.add_subplot(rows, _GALLERY_COLUMNS, index + 1)
        axes.imshow(image, interpolation="nearest")
        axes.set_axis_off()
        best = np.argsort(-chances, kind="stable")[:2]
        lines = [f"true: {_short(classes[label], 18)}", *(f"{_short(classes[k], 18)}: {chances[k]:.0%}" for k in best)]
        colour = "black" if best[0] == label else COLOURS[1]
        axes.set_title("\n".join(lines), fontsize=8, fontweight="normal", color=colour)
    return figure


def _short(name: str, longest: int = _LONGEST_NAME) -> str:
    """On one line, and cut in the middle, since long names tend to differ at either end."""
    text = "".join(character if character.isprintable() else " " for character in name)
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"

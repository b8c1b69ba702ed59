"""The tables and pictures of a finished run."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...data import Dataset, write_table
from .. import metrics
from ..inputs.preparation import Array, pictures
from ..metrics import ClassForecast, Integers

_MOST_UNCERTAIN = 24


def output_names(data: Dataset) -> list[str]:
    tables = "curves.csv", "predictions.csv", "most_uncertain.csv", "confusion.csv"
    return [
        *tables,
        "confusion.png",
        "reliability.png",
        "uncertainty.png",
        *["most_uncertain.png"] * has_pictures(data),
    ]


def has_pictures(data: Dataset) -> bool:
    """Named columns are a table's, even where their number is square."""
    return data.feature_names is None and pictures(data.test.inputs[:1]) is not None


def prediction_table(
    names: Sequence[str], prediction: ClassForecast, classes: Sequence[str], labels: Integers | None = None
) -> tuple[list[str], list[list[object]]]:
    """A header, and a row for each example. The examples have a `label` column only if their classes are known."""
    probabilities = prediction.probabilities
    texts = {"example": names} | ({} if labels is None else {"label": [classes[label] for label in labels]})
    texts["prediction"] = [classes[label] for label in prediction.labels]
    doubts = metrics.measures(prediction)
    numbers = np.column_stack([probabilities.max(axis=1), *doubts.values(), probabilities])
    header = [*texts, "confidence", *doubts, *(f"p({name})" for name in classes)]
    rows = [[*text, *row] for *text, row in zip(*texts.values(), numbers.round(8).tolist(), strict=True)]
    if prediction.reasons is None:
        return header, rows
    return [*header, "reasons"], [[*row, in_words(each)] for row, each in zip(rows, prediction.reasons, strict=True)]


def in_words(reasons: dict[str, float]) -> str:
    return ", ".join(f"{name} (+{evidence:.2f})" for name, evidence in reasons.items()) or "the bias alone"


def names_in_test_set(data: Dataset) -> list[str]:
    return data.test.names or [f"test[{index}]" for index in range(len(data.test))]


def write_outputs(
    folder: Path, data: Dataset, prediction: ClassForecast, draws: Sequence[Array], curves: list[dict[str, float]]
) -> None:
    # Predicting from a script needs the tables, and should not wait for matplotlib.
    from ...runner.plots import save_pictures
    from . import plots

    classes, labels = data.class_names, data.test.labels
    header, rows = prediction_table(names_in_test_set(data), prediction, classes, labels)
    uncertain = np.argsort(-prediction.entropy, kind="stable")[:_MOST_UNCERTAIN]
    counts = metrics.confusion(prediction, labels)
    by_epoch = ([epoch, *row.values()] for epoch, row in enumerate(curves, 1))
    write_table(folder / "curves.csv", ["epoch", *curves[0]], by_epoch)
    write_table(folder / "predictions.csv", header, rows)
    write_table(folder / "most_uncertain.csv", header, (rows[index] for index in uncertain))
    by_class = ([name, *row.tolist()] for name, row in zip(classes, counts, strict=True))
    write_table(folder / "confusion.csv", ["true class", *classes], by_class)

    measures = {"entropy": prediction.entropy}
    if len(draws) > 1:
        measures[f"the t-test's p-value, over {len(draws)} draws"] = metrics.p_values(draws)
    right = prediction.labels == labels
    accuracies = {name: metrics.accuracy_by_uncertainty(values, right) for name, values in measures.items()}

    drawings = {
        "confusion.png": lambda: plots.confusion_matrix(counts, classes),
        "reliability.png": lambda: plots.reliability_diagram(metrics.reliability(prediction, labels)),
        "uncertainty.png": lambda: plots.accuracy_against_uncertainty(accuracies),
    }
    if has_pictures(data) and (images := pictures(data.test.inputs[uncertain])) is not None:
        probabilities = prediction.probabilities[uncertain]
        drawings["most_uncertain.png"] = lambda: plots.gallery(images, probabilities, labels[uncertain], classes)
    save_pictures(folder, drawings)

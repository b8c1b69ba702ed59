"""What `ensembayes predict` gives for a classifier."""

import argparse
from typing import Any

from ...support.errors import InputError
from ...support.messages import printable
from .command import saved_settings
from .metrics import ClassForecast, combine, measures, scores
from .model import load_posterior
from .outputs.predictions import in_words, prediction_table
from .scoring import examples_to_score
from .settings import settings_from
from .study import read_data


def predict_classes(options: argparse.Namespace) -> tuple[list[str], list[list[Any]], list[str], dict[str, Any]]:
    """The CSV's header and rows, the lines to print, and any scores."""
    posteriors = [
        load_posterior(folder, device=options.device or "cpu") for folder in (options.folder, *options.combine)
    ]
    first, classes = posteriors[0], posteriors[0].class_names
    for other in posteriors:
        if other.class_names != classes:
            raise InputError(f"{other.folder} and {first.folder} have different classes: combine runs on the same data")

    predictions, labels = [], None
    for posterior in posteriors:
        if options.score:
            given = {name: value for name in ("totals", "pages") if (value := getattr(options, name))}
            settings = settings_from(saved_settings(posterior.folder / "config.json") | given)
            data = read_data(options.files[0], settings, True, posterior)
            test = examples_to_score(data, posterior, options.files[0])
            if labels is not None and labels.tolist() != test.labels.tolist():
                raise InputError("the runs held out different test sets: combine runs with the same --test-fraction")
            names, labels, prediction = test.names or [], test.labels, posterior.predict(test.inputs, progress=True)
        else:
            names, prediction = posterior.predict_files(*options.files, progress=True)
        predictions.append(prediction)
    prediction = combine(predictions)

    found = {} if labels is None else scores(prediction, labels) | {"examples": len(labels)}
    if labels is not None and first.calibration:
        found |= first.calibration.base_scores(labels)
    return *prediction_table(names, prediction, classes, labels), _lines(names, prediction, classes), found


def _lines(names: list[str], prediction: ClassForecast, classes: list[str]) -> list[str]:
    labels = [printable(name) for name in classes]
    width = max(map(len, ["prediction", *labels]))
    columns = [
        [f"{text:{width}}" for text in ("prediction", *(labels[label] for label in prediction.labels))],
        ["confidence", *(f"{chance:10.1%}" for chance in prediction.probabilities.max(axis=1))],
        *(
            [title.replace("_", " "), *(f"{value:{len(title)}.3f}" for value in values)]
            for title, values in measures(prediction).items()
        ),
        ["example", *map(printable, names)],
    ]
    if prediction.reasons is not None:
        longest = max(map(len, columns[-1]))
        columns[-1] = [name.ljust(longest) for name in columns[-1]]
        columns.append(["reasons", *(printable(in_words(each)) for each in prediction.reasons)])
    return ["  ".join(cells) for cells in zip(*columns, strict=True)]

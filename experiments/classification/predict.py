"""`ensembayes predict`."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...support.errors import FolderError, InputError
from ..runner.flags import add_command, add_machine_flags
from .command import add_threads_flag, saved_settings, use_threads
from .settings import settings_from

if TYPE_CHECKING:
    from .metrics import ClassPrediction

_MOST_ROWS_SHOWN = 50


def add_to(commands: Any) -> None:
    about = "Predict the classes of new examples, with their uncertainty, from a finished classify run."
    parser = add_command(commands, "predict RUN_DIR FILE ...", run, "classify new files with a saved posterior", about)
    add = parser.add_argument
    add("folder", type=Path, metavar="RUN_DIR", help="the folder of a classify run")
    add(
        "files", nargs="+", metavar="FILE", help="images, folders of them, or npz, npy, MATLAB, IDX, CIFAR or CSV files"
    )
    add("--combine", type=Path, nargs="+", default=[], metavar="RUN_DIR", help="average with these runs' predictions")
    add("--score", action="store_true", help="FILE is labelled data, as for classify: print its scores as JSON")
    add("--out", type=Path, metavar="CSV", help="a new file for every example's probabilities and uncertainty")
    add_threads_flag(add_machine_flags(parser))


def run(options: argparse.Namespace) -> None:
    out = options.out and options.out.expanduser()
    if out and out.exists():
        raise FolderError(f"{out} exists: delete it, or choose another --out")
    if options.score and len(options.files) > 1:
        raise InputError(f"--score takes one data set, not {len(options.files)} paths: give their folder")
    use_threads(options.threads)

    from ..data import write_table
    from .metrics import combine, scores
    from .outputs.predictions import prediction_table
    from .posterior import load_posterior
    from .scoring import examples_to_score
    from .study import read_data

    posteriors = [
        load_posterior(folder, device=options.device or "cpu") for folder in (options.folder, *options.combine)
    ]
    first, classes = posteriors[0], posteriors[0].class_names
    for other in posteriors:
        if other.class_names != classes:
            raise InputError(f"{other.folder} and {first.folder} have different classes: combine runs on the same data")
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)

    predictions, labels = [], None
    for posterior in posteriors:
        if options.score:
            data = read_data(options.files[0], settings_from(saved_settings(posterior.folder / "config.json")), True)
            test = examples_to_score(data, posterior, options.files[0])
            if labels is not None and labels.tolist() != test.labels.tolist():
                raise InputError("the runs held out different test sets: combine runs with the same --test-fraction")
            names, labels, prediction = test.names or [], test.labels, posterior.predict(test.inputs, progress=True)
        else:
            names, prediction = posterior.predict_files(*options.files, progress=True)
        predictions.append(prediction)
    prediction = combine(predictions)

    if out:
        write_table(out, *prediction_table(names, prediction, classes, labels))
    if labels is not None:
        print(json.dumps(scores(prediction, labels) | {"examples": len(labels)}))
        return
    shown = _MOST_ROWS_SHOWN if out else len(names)
    _print_predictions(names[:shown], prediction, classes)
    if out:
        print(f"All {len(names):,} predictions are in {out}")


def _print_predictions(names: list[str], prediction: "ClassPrediction", classes: list[str]) -> None:
    from ..data.messages import printable

    uncertainties = prediction.probabilities.max(axis=1), prediction.entropy, prediction.mutual_information
    labels = [printable(name) for name in classes]
    width = max(map(len, ["prediction", *labels]))
    print(f"{'prediction':{width}}  confidence  entropy  mutual information  example")
    for name, label, confidence, entropy, information in zip(names, prediction.labels, *uncertainties, strict=False):
        print(f"{labels[label]:{width}}  {confidence:10.1%}  {entropy:7.3f}  {information:18.3f}  {printable(name)}")

"""`ensembayes predict`, for the runs of `classify` and of `regress --data`."""

import argparse
import json
from pathlib import Path
from typing import Any

from ..support.errors import FolderError, InputError
from .classification.command import add_threads_flag, use_threads
from .runner.flags import add_command, add_machine_flags
from .runner.settings import PAGES, TOTALS

_MOST_ROWS_SHOWN = 50


def add_to(commands: Any) -> None:
    about = "Predict for new examples, with their uncertainty, from a finished run of classify or regress --data."
    parser = add_command(
        commands, "predict RUN_DIR FILE ...", run, "predict for new files with a saved posterior", about
    )
    add = parser.add_argument
    add("folder", type=Path, metavar="RUN_DIR", help="the folder of a run")
    add("files", nargs="+", metavar="FILE", help="tables, images, folders of them, or npz, npy, MATLAB, IDX or CIFAR")
    add("--combine", type=Path, nargs="+", default=[], metavar="RUN_DIR", help="average with these classifiers")
    add("--score", action="store_true", help="FILE is labelled data, as for training: print its scores as JSON")
    add("--totals", choices=TOTALS, help="with --score, what to do with a row that may be a table's totals")
    add("--pages", choices=PAGES, help="with --score, what to do with a TIFF file of several pages")
    add("--out", type=Path, metavar="CSV", help="a new file for every example's prediction and uncertainty")
    add_threads_flag(add_machine_flags(parser))


def run(options: argparse.Namespace) -> None:
    out = options.out and options.out.expanduser()
    if out and out.exists():
        raise FolderError(f"{out} exists: delete it, or choose another --out")
    if options.score and len(options.files) > 1:
        raise InputError(f"--score takes one data set, not {len(options.files)} paths: give their folder")
    use_threads(options.threads)

    from .classification.predict import predict_classes
    from .data import write_table
    from .regression.table.model import MODEL_FILE
    from .regression.table.predict import predict_numbers

    is_regression = (options.folder.expanduser() / MODEL_FILE).exists()
    header, rows, lines, scores = (predict_numbers if is_regression else predict_classes)(options)
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_table(out, header, rows)
    if options.score:
        print(json.dumps(scores))
    elif out:
        print(*lines[: _MOST_ROWS_SHOWN + 1], f"All {len(rows):,} predictions are in {out}", sep="\n")
    else:
        print(*lines, sep="\n")

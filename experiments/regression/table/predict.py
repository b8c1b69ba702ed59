"""What `ensembayes predict` gives for a fit to a table."""

import argparse
from typing import Any

import numpy as np

from ....support.errors import InputError
from ....support.messages import printable
from ...data.tables.examples import row_names
from ...data.tables.reading import open_table
from ...data.tables.totals import without_totals
from ...runner.study import settings_in
from ..settings import COMMAND, TableSettings
from .model import Forecast, TableModel


def predict_numbers(options: argparse.Namespace) -> tuple[list[str], list[list[Any]], list[str], dict[str, Any]]:
    """The CSV's header and rows, the lines to print, and any scores. The intervals have the run's own level."""
    if options.combine:
        raise InputError(f"--combine is for classifiers, and {options.folder} comes from regress: leave it out")
    model = TableModel.load(options.folder, device=options.device or "cpu")
    config = options.folder.expanduser() / "config.json"
    settings = (config.exists() and settings_in(config, COMMAND)) or {}
    level, tables = settings.get("level") or TableSettings.level, [open_table(path, True) for path in options.files]
    if options.score:
        tables = [without_totals(tables[0], settings.get("missing", ()), options.totals or settings.get("totals"))]
    inputs = np.concatenate([model.inputs(table) for table in tables])
    names, forecast = [name for table in tables for name in row_names(table)], model.forecast(inputs, level, True)
    if options.out:  # only the file has that band
        model.check_function_band(inputs)
    rows = [list(row) for row in zip(names, *model.rounded(forecast), strict=True)]
    lines = [f"{'mean':>14}  {f'{100 * level:g}% from':>14}  {'to':>14}  example"]
    lines += [f"{mean:14}  {lower:14}  {upper:14}  {printable(name)}" for name, mean, lower, upper, *_ in rows]
    scores: dict[str, Any] = {}
    if options.score:
        targets = model.target.values(tables[0])
        if not len(known := np.flatnonzero(~np.isnan(targets))):
            raise InputError(f"{tables[0].where} has no value of {model.target.name}: leave out --score")
        scores = model.scores(inputs, targets, forecast, known) | {"level": level, "examples": len(known)}
    return ["example", *Forecast._fields], rows, lines, scores

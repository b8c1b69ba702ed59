"""Fit a user's table, score the fit on held-out rows, and write the predictions."""

import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ....samplers import GaussianLikelihood
from ...data import write_table
from ...runner.folder import RunFolder, Summary, another_run
from ...runner.plots import save_pictures
from ..architecture import Architecture
from ..pictures import fit_picture
from ..sampling import check_feasible, posterior_target, run_hmc, run_smc
from ..settings import MicrocanonicalSettings, TableSettings
from ..study import Regression
from .convergence import diagnosed, verdict
from .data import TableData
from .duration import warn_if_long
from .microcanonical import microcanonical_target, run_microcanonical
from .model import MODEL_FILE, POSTERIOR_FILE, Forecast, TableModel

_PREDICTIONS, _PICTURE = "predictions.csv", "fit.png"
_IN_THE_TARGETS_UNITS = "noise_sd", "test_rmse", "baseline_rmse", "interval_width"


class TableFit(Regression):
    """A posterior that the folder already holds is not sampled again."""

    kind, state = "table", (MODEL_FILE, POSTERIOR_FILE)
    outputs = _PREDICTIONS, _PICTURE

    def __init__(self, path: Path, settings: TableSettings) -> None:
        data = TableData.read(path, settings)
        self._data, self._settings = data, settings
        self._architecture = Architecture.of(settings, data.inputs.shape[1], len(data.features))
        spelt = replace(settings, target=data.target.name, ignore=tuple(sorted(map(data.table.find, settings.ignore))))
        self.identity = spelt.stored() | {"data_fingerprint": data.fingerprint}

    def check(self, folder: Path) -> None:
        check_feasible(self._architecture, self._settings, self._settings.methods)

    def _conflict_with(self, stored: dict[str, Any], folder: RunFolder) -> str | None:
        if "seeds" in stored:
            return "the study"
        if not folder.results(self):
            return None  # a fit that failed or was stopped left nothing to lose, and its cure is other settings
        if other := another_run(stored, {"methods": self._settings.methods}):
            return other  # before the defaults, which differ only because the method does
        if other := super()._conflict_with(stored | {"data_fingerprint": self._data.fingerprint}, folder):
            return other
        return super()._conflict_with(stored, folder) and "a fit to other data"

    def run(self, folder: Path) -> Summary:
        data, settings, started = self._data, self._settings, time.process_time()
        print(data.schema, file=sys.stderr)
        data.warn_of_ties()
        if all((folder / name).exists() for name in self.state):
            model, seconds = TableModel.load(folder, device=settings.device), None
        else:
            model, seconds = _sampled(data, self._architecture, settings), time.process_time() - started
            model.save(folder)
        forecast = model.forecast(data.inputs, settings.level, progress=True)
        _write_predictions(folder / _PREDICTIONS, data, model, forecast)
        save_pictures(folder, {_PICTURE: lambda: fit_picture(data, model, forecast, settings.level)})
        return _summary(data, model, forecast, settings) | {"cpu_seconds": seconds}

    def describe(self, summary: Summary) -> str:
        lines = ["{target} by {method}: features {count}, fitted rows {train_rows}, noise sd {noise_sd}"]
        if summary["test_rows"]:
            lines += [
                "Held-out rows {test_rows}: RMSE {test_rmse}, NLL {test_nll:.3f}",
                "Predicting the mean gives RMSE {baseline_rmse}, NLL {baseline_nll:.3f}",
                "The {percent:g}% intervals hold {coverage:.1%} of them, and their mean width is {interval_width}",
            ]
        if summary["rows_without_target"]:
            lines.append("Rows with no {target}, predicted but not fitted: {rows_without_target}")
        extras: dict[str, Any] = {"count": len(summary["features"]), "percent": 100 * summary["level"]}
        extras |= {name: _four_digits(summary[name]) for name in _IN_THE_TARGETS_UNITS if summary[name] is not None}
        return "\n".join([*(line.format_map(summary | extras) for line in lines), *verdict(summary, self._settings)])


def _four_digits(value: float) -> str:
    """16,070 rather than 1.607e+04."""
    return f"{float(f'{value:.4g}'):,.12g}"


def _sampled(data: TableData, architecture: Architecture, settings: TableSettings) -> TableModel:
    examples = torch.tensor(data.inputs[data.train]), torch.tensor(data.target.standardised(data.targets[data.train]))
    likelihood = GaussianLikelihood(settings.noise_guess, learn=True)
    if isinstance(settings, MicrocanonicalSettings):
        target = microcanonical_target(architecture, examples, likelihood, settings)
        warn_if_long(target, len(data.train), settings)
        posterior = run_microcanonical(target, settings)
    else:
        target = posterior_target(architecture, examples, likelihood, settings)
        warn_if_long(target, len(data.train), settings)
        run = run_smc if settings.methods == ("smc",) else run_hmc
        posterior = run(target, settings, settings.first_seed, progress=True)
    return TableModel(data.target, data.features, architecture, posterior)


def _summary(data: TableData, model: TableModel, forecast: Forecast, settings: TableSettings) -> dict[str, Any]:
    return {
        "data": data.table.where,
        "target": data.target.name,
        "features": [feature.name for feature in data.features],
        "left_out": {
            name: why
            for name, why in data.schema.left_out.items()
            if name in data.table.names and not data.schema.asked(name)
        },
        "train_rows": len(data.train),
        "test_rows": len(data.test),
        "rows_without_target": int(np.isnan(data.targets).sum()),
        "method": settings.methods[0],
        "level": settings.level,
        "noise_sd": model.noise_sd,
        **model.scores(data.inputs, data.targets, forecast, data.test),
        "diagnostics": diagnosed(model.posterior, data),
    }


def _write_predictions(path: Path, data: TableData, model: TableModel, forecast: Forecast) -> None:
    parts = np.full(len(data.targets), "new", object)
    parts[data.train], parts[data.test] = "train", "test"
    rows = zip(data.table.lines, parts, data.targets.tolist(), *model.rounded(forecast), strict=True)
    write_table(path, ["line", "part", "observed", *Forecast._fields], rows)

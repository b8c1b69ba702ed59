"""Fit a user's table, score the fit on held-out rows, and write the predictions."""

import math
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ....samplers import GaussianLikelihood
from ....support.files import write_atomically
from ...data import write_table
from ..architecture import Architecture
from ..folder import RegressFolder
from ..pictures import fit_picture
from ..sampling import check_feasible, diagnostics, posterior_target, run_hmc, run_smc
from ..settings import TableSettings
from .data import TableData
from .duration import warn_if_long
from .model import MODEL_FILE, POSTERIOR_FILE, Forecast, TableModel

_PREDICTIONS, _PICTURE = "predictions.csv", "fit.png"
_DIAGNOSED_ROWS = 200
_DIGITS = 6


def fit_table(
    path: Path, settings: TableSettings, out: Path | None = None, progress: bool = True
) -> tuple[dict[str, Any], Path]:
    """The summary and its folder. A posterior that the folder already holds is not sampled again."""
    data = TableData.read(path, settings)
    architecture = Architecture.of(settings, data.inputs.shape[1], len(data.features))
    check_feasible(architecture, settings, settings.methods)
    spelt = replace(settings, target=data.target.name, ignore=tuple(sorted(map(data.table.find, settings.ignore))))
    stored = spelt.stored() | {"data_fingerprint": data.fingerprint}
    folder = RegressFolder(out, "table", stored, [MODEL_FILE, POSTERIOR_FILE, _PREDICTIONS, _PICTURE])
    earlier = folder.finished_summary(stored) or {}
    with folder.running(stored):
        started = time.process_time()
        if (folder.path / MODEL_FILE).exists():
            model, seconds = TableModel.load(folder.path, device=settings.device), earlier.get("cpu_seconds")
        else:
            model = _sampled(data, architecture, settings, progress)
            seconds = time.process_time() - started
            model.save(folder.path)
        forecast = model.forecast(data.inputs, settings.level, progress)
        _write_predictions(folder.path / _PREDICTIONS, data, forecast)
        write_atomically(folder.path / _PICTURE, fit_picture(data, model, forecast, settings.level))
        summary = _summary(data, model, forecast, settings) | {"cpu_seconds": seconds}
        folder.finish(summary)
    return summary, folder.path


def _sampled(data: TableData, architecture: Architecture, settings: TableSettings, progress: bool) -> TableModel:
    examples = torch.tensor(data.inputs[data.train]), torch.tensor(data.target.standardised(data.targets[data.train]))
    target = posterior_target(architecture, examples, GaussianLikelihood(settings.noise_guess, learn=True), settings)
    warn_if_long(target, len(data.train), settings)
    run = run_smc if settings.methods == ("smc",) else run_hmc
    return TableModel(data.target, data.features, architecture, run(target, settings, settings.first_seed, progress))


def _summary(data: TableData, model: TableModel, forecast: Forecast, settings: TableSettings) -> dict[str, Any]:
    spread_out = data.inputs[:: math.ceil(len(data.inputs) / _DIAGNOSED_ROWS)]
    return {
        "data": data.table.where,
        "target": data.target.name,
        "features": [feature.name for feature in data.features],
        "left_out": data.left_out,
        "train_rows": len(data.train),
        "test_rows": len(data.test),
        "rows_without_target": int(np.isnan(data.targets).sum()),
        "method": settings.methods[0],
        "level": settings.level,
        "noise_sd": model.noise_sd,
        **_held_out_scores(data, model, forecast),
        "diagnostics": diagnostics(model.posterior, torch.tensor(spread_out)),
    }


def _held_out_scores(data: TableData, model: TableModel, forecast: Forecast) -> dict[str, float | None]:
    """The baseline ignores the features: it is a normal with the fitted targets' mean and sd."""
    rows, target = data.test, data.target
    if not len(rows):
        return dict.fromkeys(["test_rmse", "baseline_rmse", "test_nll", "baseline_nll", "coverage", "interval_width"])
    observed, lower, upper = data.targets[rows], forecast.lower[rows], forecast.upper[rows]
    baseline_squares = float(np.mean(target.standardised(observed) ** 2))
    return {
        "test_rmse": math.hypot(*(observed - forecast.mean[rows])) / math.sqrt(len(rows)),
        "baseline_rmse": math.hypot(*(observed - target.mean)) / math.sqrt(len(rows)),
        "test_nll": -float(model.log_density(data.inputs[rows], observed).mean()),
        "baseline_nll": baseline_squares / 2 + math.log(target.sd * math.sqrt(2 * math.pi)),
        "coverage": float(np.mean((lower <= observed) & (observed <= upper))),
        "interval_width": float(np.mean(upper - lower)),
    }


def _write_predictions(path: Path, data: TableData, forecast: Forecast) -> None:
    parts = np.full(len(data.targets), "new", object)
    parts[data.train], parts[data.test] = "train", "test"
    # Digits count from the target's spread, which may be tiny beside its size.
    decimals = _DIGITS - math.ceil(math.log10(data.target.sd))
    rounded = [[round(value, decimals) for value in column.tolist()] for column in forecast]
    rows = zip(data.table.lines, parts, data.targets.tolist(), *rounded, strict=True)
    write_table(path, ["line", "part", "observed", *Forecast._fields], rows)

"""A posterior together with its table's scaling, so that it predicts in the user's own units."""

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray

from ....samplers import Posterior
from ....samplers.networks.prediction import Prediction
from ....support.errors import ConvergenceWarning, InputError, MissingFileError, warn
from ....support.json_file import read_json, write_json
from ....support.progress import QUIET_SECONDS, counted_progress
from ...data import Table
from ...data.tables.cells import Values
from ...data.tables.columns import Column, NumberColumn, encode, stored_column
from ...data.tables.reading import Source, open_table
from ..architecture import Architecture
from ..sampling import ROWS_AT_ONCE, diagnostics

MODEL_FILE, POSTERIOR_FILE = "model.json", "posterior.safetensors"
_FORMAT_VERSION = 2
_DIGITS = 6
_ROWS_CHECKED = 200


class Forecast(NamedTuple):
    """Each `[rows]`. `lower` and `upper` bound a new observation, and the last two the function without its noise."""

    mean: Values
    lower: Values
    upper: Values
    function_lower: Values
    function_upper: Values


@dataclass(frozen=True)
class TableModel:
    """What `ensembayes regress --data` fits: `TableModel.load(folder).predict("new.csv")`."""

    target: NumberColumn
    features: list[Column]
    architecture: Architecture
    posterior: Posterior

    @classmethod
    def load(cls, folder: str | os.PathLike[str], *, device: torch.device | str = "cpu") -> Self:
        """The model that `regress --data` saved in a folder."""
        path = Path(folder).expanduser() / MODEL_FILE
        if not path.exists():
            raise MissingFileError(f"{path} does not exist: give the --out folder of `ensembayes regress --data`")
        stored = read_json(path, _FORMAT_VERSION)
        try:
            target, architecture = NumberColumn(**stored["target"]), Architecture(**stored["architecture"])
            features = list(map(stored_column, stored["features"]))
            network = architecture.network(device)
        except (KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged ({error!r}): put back a good copy, or fit the table again") from None
        return cls(target, features, architecture, Posterior.load(path.with_name(POSTERIOR_FILE), network))

    def save(self, folder: Path) -> None:
        """The description comes last, so it marks a whole model."""
        self.posterior.save(folder / POSTERIOR_FILE, overwrite=True)
        description = {
            "target": asdict(self.target),
            "features": list(map(asdict, self.features)),
            "architecture": asdict(self.architecture),
        }
        write_json(folder / MODEL_FILE, description, _FORMAT_VERSION)

    def predict(self, path: Source, level: float = 0.95, *, progress: bool = True) -> Forecast:
        """For each row of a table or DataFrame that has the features' columns, in any order and among any others."""
        self.check_function_band(inputs := self.inputs(open_table(path, progress)))
        return self.forecast(inputs, level, progress)

    def check_function_band(self, inputs: NDArray[np.float32]) -> None:
        """Warns unless the chains have converged at these rows. Held-out scores test only the band with the noise."""
        found = diagnostics(self.posterior, torch.tensor(inputs[:: 1 + len(inputs) // _ROWS_CHECKED]))
        if not found.get("converged", True):
            message = "the chains have not converged at these rows, so nothing vouches for function_lower and"
            warn(ConvergenceWarning, f"{message} function_upper: use lower and upper, which held-out rows can test")

    def inputs(self, table: Table) -> NDArray[np.float32]:
        """The rows, read by the fitted table's schema, and encoded."""
        return encode(self.features, table, scaled=True).astype(np.float32)

    def forecast(self, inputs: NDArray[np.float32], level: float, progress: bool = False) -> Forecast:
        """For inputs that are already encoded."""
        pieces = []
        with counted_progress("row", len(inputs), progress, delay=QUIET_SECONDS) as show:
            for rows, each in self._predictions(inputs):
                show(rows.start, "predicting")
                intervals = *each.interval(level, noise=True), *each.interval(level, noise=False)
                pieces.append(torch.stack([each.mean, *intervals]))
        return Forecast(*self.target.restored(torch.cat(pieces, 1)[..., 0].cpu().double().numpy()))

    def log_density(self, inputs: NDArray[np.float32], targets: Values) -> Values:
        """The log predictive density of each target, per unit of the user's."""
        standardised = self.target.standardised(targets)
        by_mclmc = self.posterior.chains and self.posterior.acceptance is None
        density = _smoothed(self.posterior) if by_mclmc else Prediction.log_density
        pieces = [density(prediction, standardised[rows]) for rows, prediction in self._predictions(inputs)]
        return (torch.cat(pieces).cpu().double() - math.log(self.target.sd)).numpy()

    def scores(
        self, inputs: NDArray[np.float32], targets: Values, forecast: Forecast, rows: NDArray[np.int64]
    ) -> dict[str, float | None]:
        """On these rows. The baseline ignores the features: it is a normal with the fitted targets' mean and sd."""
        target = self.target
        if not len(rows):
            return dict.fromkeys(
                ["test_rmse", "baseline_rmse", "test_nll", "baseline_nll", "coverage", "interval_width"]
            )
        observed, lower, upper = targets[rows], forecast.lower[rows], forecast.upper[rows]
        baseline_squares = float(np.mean(target.standardised(observed) ** 2))
        return {
            "test_rmse": math.hypot(*(observed - forecast.mean[rows])) / math.sqrt(len(rows)),
            "baseline_rmse": math.hypot(*(observed - target.mean)) / math.sqrt(len(rows)),
            "test_nll": -float(self.log_density(inputs[rows], observed).mean()),
            "baseline_nll": baseline_squares / 2 + math.log(target.sd * math.sqrt(2 * math.pi)),
            "coverage": float(np.mean((lower <= observed) & (observed <= upper))),
            "interval_width": float(np.mean(upper - lower)),
        }

    def rounded(self, forecast: Forecast) -> list[list[float]]:
        """Digits count from the target's spread, which may be tiny beside its size."""
        decimals = _DIGITS - math.ceil(math.log10(self.target.sd))
        return [[round(value, decimals) for value in column.tolist()] for column in forecast]

    @property
    def noise_sd(self) -> float:
        """The posterior mean."""
        return self.target.sd * float(self.posterior.arrays()["noise_sd"].mean())

    def _predictions(self, inputs: NDArray[np.float32]) -> Iterator[tuple[slice, Prediction]]:
        for first in range(0, len(inputs), ROWS_AT_ONCE):
            rows = slice(first, first + ROWS_AT_ONCE)
            yield rows, self.posterior.predict(inputs[rows])


def _smoothed(posterior: Posterior) -> Callable[[Prediction, Values], torch.Tensor]:
    """With hardly any noise, S draws make a comb of spikes, and a target between two of them would seem impossible.

    So no draw's normal is narrower than the bandwidth that Scott's rule gives for a density estimate from the draws.
    """
    noise = torch.from_numpy(posterior.arrays()["noise_sd"]).view(-1, 1).double()

    def log_density(prediction: Prediction, targets: Values) -> torch.Tensor:
        outputs = prediction.outputs[..., 0].cpu().double()
        sds = noise.maximum(outputs.std(0) * len(noise) ** -0.2)
        each = -0.5 * ((torch.tensor(targets) - outputs) / sds).square() - sds.log()
        return each.logsumexp(0) - math.log(len(noise) * math.sqrt(2 * math.pi))

    return log_density

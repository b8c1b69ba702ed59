"""A posterior together with its table's scaling, so that it predicts in the user's own units."""

import math
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray

from ....samplers import Posterior
from ....samplers.networks.prediction import Prediction
from ....support.errors import InputError, MissingFileError
from ....support.json_file import read_json, write_json
from ....support.progress import QUIET_SECONDS, counted_progress
from ...data import read_table
from ..architecture import Architecture
from ..sampling import ROWS_AT_ONCE
from .encoding import CategoryColumn, DateColumn, Feature, NumberColumn, Values, encode

MODEL_FILE, POSTERIOR_FILE = "model.json", "posterior.safetensors"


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
    features: list[Feature]
    architecture: Architecture
    posterior: Posterior

    @classmethod
    def load(cls, folder: str | os.PathLike[str], *, device: torch.device | str = "cpu") -> Self:
        """The model that `regress --data` saved in a folder."""
        path = Path(folder).expanduser() / MODEL_FILE
        if not path.exists():
            raise MissingFileError(f"{path} does not exist: give the --out folder of `ensembayes regress --data`")
        stored = read_json(path)
        try:
            target, architecture = NumberColumn(**stored["target"]), Architecture(**stored["architecture"])
            features = list(map(_feature, stored["features"]))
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
        write_json(folder / MODEL_FILE, description)

    def predict(self, path: str | os.PathLike[str], level: float = 0.95, *, progress: bool = True) -> Forecast:
        """For each row of a CSV file that has the features' columns, in any order and among any others."""
        return self.forecast(encode(self.features, read_table(Path(path), progress=progress)), level, progress)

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
        pieces = [prediction.log_density(standardised[rows]) for rows, prediction in self._predictions(inputs)]
        return (torch.cat(pieces).cpu().double() - math.log(self.target.sd)).numpy()

    @property
    def noise_sd(self) -> float:
        """The posterior mean."""
        return self.target.sd * float(self.posterior.arrays()["noise_sd"].mean())

    def _predictions(self, inputs: NDArray[np.float32]) -> Iterator[tuple[slice, Prediction]]:
        for first in range(0, len(inputs), ROWS_AT_ONCE):
            rows = slice(first, first + ROWS_AT_ONCE)
            yield rows, self.posterior.predict(inputs[rows])


def _feature(stored: dict[str, Any]) -> Feature:
    if "categories" in stored:
        return CategoryColumn(**stored)
    return (DateColumn if "unit" in stored else NumberColumn)(**stored)

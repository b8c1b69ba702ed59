"""A samplers' `Posterior` together with its data's preparation, so that it predicts for examples as they are.

`posterior.safetensors` describes it, and `samples/` holds its draws.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ...models.bndl import BNDL
from ...models.classifiers.network import Classifier
from ...samplers import CategoricalLikelihood, Posterior
from ...samplers.networks.model import Model
from ...samplers.posteriors.draw_files import DrawFiles, draw_paths
from ...samplers.posteriors.posterior import of_module
from ...support.devices import check_device
from ...support.errors import InputError, MissingFileError
from ...support.progress import counted_progress
from ...support.tensor_file import FileFormat
from ..data import Table, load_inputs
from ..data.formats.images import ImageReading
from ..data.tables.columns import Column, columns_named, stored_column
from ..data.tables.reading import Source, is_frame
from .calibration import Calibration
from .heads import factor_names, head_layer, predictive_logits
from .inputs.brightness import WHITE_OF_A_FILE, add_image_reading, on_training_scale
from .inputs.features import Extractor
from .inputs.preparation import Array, Preparation, PreparedExamples, network_shape
from .machine import check_prediction_fits, in_batches, steady_arithmetic
from .metrics import PAVPU_DRAWS, ClassForecast, Integers, combine, evenly_spaced
from .unfamiliarity import FeatureLandmarks

POSTERIOR_NAME, SAMPLES_NAME = "posterior.safetensors", "samples"


def _from_version_1(state: dict[str, Any]) -> None:
    """It had no schema of a table, and its first files lacked what came with the decision layer."""
    later = {"method": None, "prediction_dropout": 0.0, "seed": 0, "white": WHITE_OF_A_FILE, "backbone": None}
    state |= later | {"columns": [], "doubles": False} | state
    add_image_reading(state)


def _from_version_2(state: dict[str, Any]) -> None:
    state |= {"gains": False, "calibration": None}


_POSTERIOR = FileFormat("classifier's posterior", "ensembayes_posterior", 3, (_from_version_1, _from_version_2))


@dataclass(frozen=True, kw_only=True)
class ClassifierModel:
    """What `ensembayes classify` samples. The samples stay on disk, and are read one at a time."""

    folder: Path
    device: torch.device
    num_samples: int
    class_names: list[str]
    feature_names: list[str] | None
    columns: Sequence[Column]
    doubles: bool
    """Whether rows are scaled in float64."""
    preparation: Preparation
    width: float
    hidden_sizes: Sequence[int] | None
    method: str | None
    prediction_dropout: float
    seed: int
    white: float | None
    """The value of a white pixel in the training data, if they were images."""
    image_reading: ImageReading
    """How the training set's image files were read, and so how new ones are."""
    backbone: Extractor | None
    gains: bool
    calibration: Calibration | None
    """None for a run of format 1 or 2."""

    def save(self) -> None:
        state = {name: value for name, value in vars(self).items() if name not in ("folder", "device")}
        state |= {name: state[name] and asdict(state[name]) for name in ("preparation", "image_reading", "calibration")}
        state |= {"columns": list(map(asdict, self.columns)), "backbone": self.backbone and self.backbone.description()}
        _POSTERIOR.write(self.folder / POSTERIOR_NAME, state)

    @property
    def posterior(self) -> Posterior:
        """Of the network, from prepared inputs to unscaled logits. Its dropout starts from the run's seed each time."""
        name, head = self.preparation.model, head_layer(self.method)
        sizes: dict[str, Any] = {"width": self.width, "hidden": self.hidden_sizes, "dropout": self.prediction_dropout}
        network = Classifier(
            name,
            network_shape(name, self.preparation.shape),
            len(self.class_names),
            **sizes,
            head=head,
            gains=self.gains,
        )
        network.allocate(self.device, self.seed).eval()
        drawn = [name for name, value in network.state_dict().items() if value.is_floating_point()]
        model = Model.of(network, CategoricalLikelihood(), drawn, buffers=True)
        return of_module(DrawFiles(draw_paths(self.folder / SAMPLES_NAME, self.num_samples), network, model), model)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one example."""
        return (self.backbone or self.preparation).shape

    def predict(self, examples: ArrayLike, *, progress: bool = False) -> ClassForecast:
        """Average the samples' probabilities for a batch of examples, unscaled and shaped as in training.

        A DataFrame is read as a file is, by the names and the schema of the training table.
        """
        if self.feature_names and is_frame(examples):
            return self.predict_files(examples, progress=progress)[1]
        values, shape = np.asarray(examples), self.shape
        fits = values.ndim > 1 and (values.shape[1:] in (shape, shape[shape[0] == 1 :]))
        if not (fits and len(values)):
            raise InputError(f"examples must have the shape {['N', *shape]} with N > 0, not {list(values.shape)}")
        if values.dtype.kind not in "buif":
            raise InputError(f"examples must be numbers, not {values.dtype}: for files, call predict_files")
        if values.dtype != np.uint8:
            with np.errstate(over="ignore"):
                values = values.astype(np.float64 if self.doubles else np.float32, copy=False)
            if not np.isfinite(values).all():
                raise InputError("the examples hold NaN or infinity: fill in or drop those values")
        check_prediction_fits(len(values), len(self.class_names))
        if self.backbone:
            values = self.backbone.features(values, cached=False, progress=progress)
        with steady_arithmetic(), counted_progress("sample", self.num_samples, progress) as show:
            for done, (average, _) in enumerate(self.averages(self.preparation.apply(values, self.device)), 1):  # noqa: B007
                show(done, "predicting")
        return average

    def predict_files(self, *paths: Source, progress: bool = False) -> tuple[list[str], ClassForecast]:
        """The name of each example in these files and folders, and the prediction for them all."""
        reading: Any = {"fitted": self.columns_for if self.feature_names else None, "doubles": self.doubles}
        examples, names = load_inputs(
            paths, shape=self.shape, image_reading=self.image_reading, progress=progress, **reading
        )
        return names, self.predict(on_training_scale(examples, names, self.white), progress=progress)

    def columns_for(self, table: Table) -> Sequence[Column]:
        """The stored schema, unless the table is already encoded or the model has none."""
        names = self.feature_names or []
        is_encoded = all(name in table for name in names) and not all(each.name in table for each in self.columns)
        return self.columns if self.columns and not is_encoded else columns_named(names, table)

    def averages(self, inputs: PreparedExamples) -> Iterator[tuple[ClassForecast, Array]]:
        """After each sample, the average so far and that sample's logits `[draws, N, C]`.

        The last average has the unfamiliarity, by the last sample's features.
        """
        average = None
        for done, network in enumerate(self._networks()):
            forecast, logits = self._predicted(network, inputs)
            if not np.isfinite(logits).all():
                raise InputError("the examples overflow the network: give them on the scale of the training data")
            average = combine([average, forecast], [done, 1]) if average else forecast
            if done + 1 == self.num_samples and (landmarks := FeatureLandmarks.load(self.folder)):
                average = replace(average, unfamiliarity=landmarks.unfamiliarity(network, inputs))
            yield average, logits

    def calibrated_on(self, inputs: PreparedExamples, labels: Integers) -> Self:
        assert self.calibration
        kept = evenly_spaced(self.num_samples)
        networks = (network for index, network in enumerate(self._networks()) if index in kept)
        logits = np.concatenate([predictive_logits(network, inputs, network.has_dropout) for network in networks])
        return replace(self, calibration=self.calibration.fitted(logits, labels))

    def _networks(self) -> Iterator[Classifier]:
        return cast(Iterator[Classifier], self.posterior.modules())

    def _predicted(self, network: Classifier, inputs: PreparedExamples) -> tuple[ClassForecast, Array]:
        calibrated = self.calibration or (lambda logits: logits)
        if not isinstance(head := network.head, BNDL):
            logits = calibrated(predictive_logits(network, inputs, network.has_dropout))
            return ClassForecast.of(logits), logits

        def means_and_draws(batch: Tensor) -> Tensor:
            features = network.body(batch)
            return torch.cat([head(features)[None], head.sample(features, PAVPU_DRAWS)])

        # Its draws give only the mutual information.
        at_means, logits = np.split(calibrated(in_batches(network, inputs, means_and_draws)), [1])
        forecast, disagreement = ClassForecast.of(at_means), ClassForecast.of(logits).mutual_information
        information, reasons = np.minimum(disagreement, forecast.entropy), self._reasons(network, head, inputs)
        return replace(forecast, mutual_information=information, reasons=reasons), logits

    def _reasons(self, network: Classifier, head: BNDL, inputs: PreparedExamples) -> list[dict[str, float]]:
        calibration = self.calibration or Calibration(np.ones(head.out_features))
        offsets = torch.from_numpy(calibration.offsets / calibration.scale).to(head.weight)
        evidence = in_batches(network, inputs, lambda batch: head.explain(network.body(batch), offsets))
        names = factor_names(network, self.feature_names)
        return [
            {names[k]: calibration.scale * float(row[k]) for k in np.argsort(-row)[: np.count_nonzero(row)]}
            for row in evidence
        ]


def load_posterior(folder: str | os.PathLike[str], *, device: torch.device | str = "cpu") -> ClassifierModel:
    """The posterior that `classify` saved in a folder."""
    path = Path(folder).expanduser()
    if not (path / POSTERIOR_NAME).is_file():
        raise MissingFileError(f"{path} holds no {POSTERIOR_NAME}: give the folder of a finished classify run")
    if (path / "model.json").exists():
        raise InputError(f"{path} comes from regress: open it with TableModel.load")
    state, device = _POSTERIOR.read(path / POSTERIOR_NAME), check_device(device)
    state |= {
        "preparation": Preparation(**state["preparation"] | {"shape": tuple(state["preparation"]["shape"])}),
        "columns": list(map(stored_column, state["columns"])),
        "image_reading": ImageReading(**state["image_reading"]),
        "calibration": state["calibration"] and Calibration(**state["calibration"]),
        "backbone": state["backbone"] and Extractor.described(state["backbone"], device),
    }
    return ClassifierModel(folder=path, device=device, **state)

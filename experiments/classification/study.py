"""A run of `classify` from start to finish: checks, training, the posterior and its scores."""

import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.filesize import decimal

from ...models.bndl import BNDL
from ...models.classifiers.backbone import Backbone
from ...models.classifiers.layers import L1Linear
from ...models.classifiers.network import Classifier
from ...samplers import Collector
from ...samplers.posteriors.draw_files import draw_paths
from ...support.devices import check_device
from ...support.errors import DivergenceError, InputError
from ...support.files import CHECKPOINT_NAME
from ...support.progress import counted_progress
from ...support.tensor_file import FileFormat
from ..data import Dataset, Split, load_dataset
from ..data.tables.reading import FRAME, Source, is_frame
from ..runner.board import Board
from ..runner.folder import RunFolder, Summary, default_folder
from ..runner.pace import CHECKPOINT_PERIOD, CHECKPOINT_SECONDS, Pace
from ..runner.settings import READING
from ..runner.study import Study, complete, settings_in
from . import machine, metrics
from .calibration import Calibration
from .chain import Chain
from .heads import cause_of_death, head_layer, with_head_defaults
from .inputs.brightness import white_of
from .inputs.features import Extractor
from .inputs.preparation import Array, Preparation, network_shape
from .model import POSTERIOR_NAME, SAMPLES_NAME, ClassifierModel, load_posterior
from .outputs.factors import explain, factor_outputs
from .outputs.predictions import output_names, write_outputs
from .settings import LEARNED, ClassifySettings, Schedule, settings_from
from .trials import Trials, reserved_rows
from .unfamiliarity import LANDMARKS_NAME, FeatureLandmarks


def _from_version_1(state: dict[str, Any]) -> None:
    """It was the state of the run's chain, and there were no trials."""
    state |= {"chain": dict(state), "trials": None}


_CHECKPOINT = FileFormat("classifier's checkpoint", "ensembayes_chain", 2, (_from_version_1,))


def classify(
    data: Source,
    *,
    out: str | os.PathLike[str],
    preset: str | None = None,
    device: torch.device | str = "cpu",
    checkpoint_every: float = CHECKPOINT_SECONDS,
    progress: bool = True,
    **settings: Any,
) -> dict[str, Any]:
    """Train or resume a classifier on a path or a DataFrame, and return its summary.

    The settings are the command's flags: `step_size=1e-3`, `column={"zip": "category"}`, `missing=[-9999]`.
    """
    study = Classification(data, settings_from(settings, preset), device, checkpoint_every, progress, out)
    return complete(study, out or study.default_folder(), progress=progress)


class Classification(Study):
    command = "classify"

    def __init__(
        self,
        source: Source,
        settings: ClassifySettings,
        device: torch.device | str,
        checkpoint_every: float,
        progress: bool = True,
        out: str | os.PathLike[str] | None = None,
    ) -> None:
        self._checkpoint_every = CHECKPOINT_PERIOD.checked("--checkpoint-every", checkpoint_every)
        self._device, self._progress, self._source = (
            check_device(device),
            progress,
            FRAME if is_frame(source) else os.fspath(source),
        )
        backbone = _backbone(settings, self._device)
        useful_side = backbone.side if backbone and not _has_usual_size(out) else 0
        self._data = read_data(source, settings, progress, useful_side=useful_side)
        settings = replace(settings, image_size=settings.image_size or self._data.image_size)
        examples = self._data.train.inputs
        settings = settings.resolved(len(examples), math.prod(examples.shape[1:]))
        self._reserved = reserved_rows(settings, self._data.train.labels)
        self.schedule = Schedule.of(settings, len(examples) - len(self._reserved))
        self._extractor = Extractor.fit(backbone, self._data.train) if backbone else None
        self._shape = (backbone.num_features, 1) if backbone else network_shape(settings.model, examples.shape[1:])
        self.network = self._network(settings)
        self.settings = with_head_defaults(settings, self.network)
        self.identity = {"data_fingerprint": self._data.fingerprint, "device": self._device.type}
        if backbone:
            self.settings = replace(self.settings, backbone_size=backbone.side)
            self.identity["backbone_fingerprint"] = backbone.recipe
        self.identity |= self.settings.stored()
        machine.check_sample_count(count := len(self.schedule.sampled_steps))
        samples = list(map(str, draw_paths(Path(SAMPLES_NAME), count)))
        self.state = *samples, CHECKPOINT_NAME
        self.outputs = [*samples, POSTERIOR_NAME, LANDMARKS_NAME, *output_names(self._data)]
        if isinstance(self.network.head, BNDL):
            self.outputs += factor_outputs(self._data)

    def _network(self, settings: ClassifySettings) -> Classifier:
        of_a_bndl = "weight_threshold", "feature_threshold", "feature_prior"
        return Classifier(
            settings.model,
            self._shape,
            len(self._data.class_names),
            width=settings.width,
            hidden=settings.hidden_sizes,
            dropout=settings.dropout,
            head=head_layer(settings.method, **{name: getattr(settings, name) for name in of_a_bndl}),
            gains=settings.prior_variance == LEARNED,
        )

    def _allocated(self, settings: ClassifySettings) -> Classifier:
        return self._network(settings).allocate(self._device, settings.seed)

    def _conflict_with(self, stored: dict[str, Any], folder: RunFolder) -> str | None:
        other = super()._conflict_with(stored, folder)
        if not other and (folder.path / POSTERIOR_NAME).exists():  # the data's fingerprint leaves their names out
            posterior, data = load_posterior(folder.path), self._data
            if (posterior.class_names, posterior.feature_names) != (list(data.class_names), data.feature_names):
                return "classes or columns with other names"
        return other

    def run(self, folder: Path) -> Summary:
        data, self._folder = self._data, folder
        with machine.steady_arithmetic(), torch.enable_grad():
            if self._progress:
                print(*filter(None, [data.schema, self._plan()]), sep="\n", file=sys.stderr)
            examples = self._examples(data.train)
            preparation = Preparation.fit(self.settings.model, examples)
            splits = {"test": data.test} | ({"validation": data.validation} if data.validation else {})
            self._held_out = {
                name: (preparation.apply(self._examples(split), self._device), split.labels)
                for name, split in splits.items()
            }
            inputs, labels = preparation.apply(examples, self._device), data.train.labels
            checkpoint = folder / CHECKPOINT_NAME
            saved = _CHECKPOINT.read(checkpoint) if checkpoint.exists() else {}
            self._seconds = saved.get("seconds", {"wall": 0.0, "cpu": 0.0})
            self._trials = Trials(self.settings, self._allocated, inputs, labels)
            if saved.get("trials"):
                self._trials.restore(saved["trials"], checkpoint)
            self._run_trials()
            chosen, calibration = self._trials.choice()
            self.network = self._allocated(chosen)
            rows = np.delete(np.arange(len(labels)), self._reserved)
            chain = Chain(self.network, chosen, inputs, torch.tensor(labels), torch.from_numpy(rows))
            if saved.get("chain"):
                chain.restore(saved["chain"], checkpoint)
            resumed_from = chain.steps_done
            with closing(Board(folder, resumed_from + 1)) as board:
                self._train(chain, board)
            held_out, _ = list(self._held_out.values())[-1]
            FeatureLandmarks.fit(chain.network, inputs, data.train.labels, held_out).save(folder)
            model = ClassifierModel(
                folder=folder,
                device=self._device,
                preparation=preparation,
                num_samples=len(self.schedule.sampled_steps),
                class_names=list(data.class_names),
                feature_names=data.feature_names,
                columns=data.columns,
                doubles=bool(data.train.inputs.dtype == np.float64),
                width=self.settings.width,
                hidden_sizes=self.settings.hidden_sizes,
                method=self.settings.method,
                prediction_dropout=self.settings.dropout * (self.settings.method == "mc-dropout"),
                seed=self.settings.seed,
                white=white_of(data.train),
                image_reading=data.image_reading,
                backbone=self._extractor,
                gains=chosen.prior_variance == LEARNED,
                calibration=calibration,
            )
            with _timed(self._seconds):
                if len(self._reserved):
                    model = model.calibrated_on(inputs.select(self._reserved), labels[self._reserved])
                model.save()
                assert model.calibration
                results = self._evaluate(model, chain.curves) | self._sparsity(model.calibration)
        results |= model.calibration.base_scores(data.test.labels) | model.calibration.summary()
        results |= {"prior_variance": chosen.prior_variance, "temperature": chosen.temperature}
        return results | self._facts() | {"trials": self._trials.results, "resumed_from_step": resumed_from}

    def describe(self, summary: Summary) -> str:
        lines = [
            "epochs {epochs}, samples {samples}, {seconds:.1f} s",
            *["Resumed from step {resumed_from_step}"] * bool(summary["resumed_from_step"]),
            *[
                "The data chose prior variance {prior_variance}, temperature {temperature}, "
                "logit scale {logit_scale:.2f}, label noise {label_noise:.1%}"
            ]
            * bool(summary.get("trials")),
            "Test error {test_error:.2%} of {test_examples:,}, NLL {nll:.4f}, Brier score {brier:.4f}, ECE {ece:.4f}",
            *["The base rate has error {base_rate_error:.2%}, NLL {base_rate_nll:.4f}"] * ("base_rate_nll" in summary),
            "PAvPU {pavpu:.2%}, uncertain {uncertain_fraction:.2%} (draws {pavpu_draws}, p > {pavpu_threshold})",
            *["Density {density:.2%}"] * ("density" in summary),
            *[
                "Factors {factors_used}, a class's only one {factors_used_alone}; identifiable by their zeros in the "
                "weights {factors_identifiable_by_weights}, in the features {factors_identifiable_by_features}"
            ]
            * ("factors_used" in summary),
            *["The median prediction rests on {median_reasons:g} of them"] * ("median_reasons" in summary),
        ]
        title = f"{self.settings.backbone or self.settings.model} by {self.settings.method}: "
        return title + "\n".join(lines).format_map(summary)

    def _examples(self, split: Split) -> Array:
        if self._extractor:
            return self._extractor.features(split.inputs, cached=True, progress=self._progress)
        return split.inputs

    def check(self, folder: Path) -> None:
        data, examples = self._data, len(self._data.train.labels)
        if self.network.norms and examples < 2 * self.schedule.steps_per_epoch:
            raise InputError(f"{self.settings.model} has BatchNorm, which needs batches of 2: raise --batch-size")
        splits = [split for split in (data.train, data.test, data.validation) if split]
        # Rows, a backbone's features and views are prepared whole, beside the data that they come from.
        copy = 4 * (len(self._shape) <= 2) + (self.settings.model == "view-cnn")
        data_bytes = sum(split.inputs.nbytes + len(split.inputs) * copy * math.prod(self._shape) for split in splits)
        machine.check_prediction_fits(max(len(split.labels) for split in splits[1:]), len(data.class_names))
        batch_size = math.ceil(examples / self.schedule.steps_per_epoch)
        machine.check_training_fits(self.network, batch_size, data_bytes, self._device)
        saved = len(list(folder.glob(f"{SAMPLES_NAME}/*.safetensors")))
        machine.check_samples_fit(folder, self.network, len(self.schedule.sampled_steps), saved)

    def _plan(self) -> str:
        samples = len(self.schedule.sampled_steps)
        return (
            f"{len(self._data.train):,} examples of {len(self._data.class_names):,} classes; "
            f"epochs {self.settings.epochs}, steps {self.schedule.steps:,}, samples {samples:,} "
            f"({decimal(samples * machine.sample_bytes(self.network))} on disk)"
        )

    def _pace(self, report: Callable[[], None], chain: Chain | None) -> Pace:
        def save() -> None:
            state = {"seconds": self._seconds, "trials": self._trials.state(), "chain": chain and chain.state()}
            _CHECKPOINT.write(self._folder / CHECKPOINT_NAME, state)

        return Pace(report, save, self._checkpoint_every)

    def _run_trials(self) -> None:
        trials = self._trials
        if trials.is_finished:  # and the checkpoint may hold the run's own chain
            return

        def step() -> None:
            with _timed(self._seconds):
                trials.step()

        with counted_progress("trial", len(self.settings.candidates()), self._progress) as show:
            pace = self._pace(lambda: show(len(trials.results), trials.status), None)
            pace.complete(step, lambda: trials.is_finished)
            show(len(trials.results), "done")

    def _train(self, chain: Chain, board: Board) -> None:
        status, steps, collector = "starting", self.schedule.steps, chain.collector(self._folder / SAMPLES_NAME)

        def step() -> None:
            nonlocal status
            try:
                with _timed(self._seconds):
                    status = self._step(chain, collector, board) or status
            except DivergenceError:  # the samplers' cures are not flags
                raise chain.divergence() from None

        def report() -> None:
            show(chain.steps_done, f"loss {chain.training_loss():.3f}; {status}")

        with counted_progress("step", steps, self._progress) as show:
            self._pace(report, chain).complete(step, lambda: chain.steps_done >= steps)
            show(chain.steps_done, status)

    def _step(self, chain: Chain, collector: Collector, board: Board) -> str | None:
        """Take a step, with its sample and its point on the curves if they are due. Returns news for the status."""
        chain.step()
        step = chain.steps_done
        epoch, into_epoch = divmod(step, self.schedule.steps_per_epoch)
        if collector.due or not into_epoch:
            chain.prepare_to_predict()
        collector.step()
        if into_epoch:
            return None
        # Where there is a validation set, the test set stays unseen until the end.
        name, (inputs, labels) = list(self._held_out.items())[-1]
        if cause := cause_of_death(self.network, inputs):
            raise InputError(cause)
        row = {"losses/train_nll": chain.training_loss(), "charts/step_size": self.schedule.step_size(step)}
        if isinstance(self.network.head, BNDL | L1Linear):
            row["charts/density"] = self.network.head.density()
        if not np.isfinite(logits := machine.in_batches(self.network, inputs, self.network)).all():
            raise chain.divergence()
        row |= _prefixed(f"{name}/", metrics.scores(metrics.ClassForecast.of(logits[None]), labels))
        chain.curves.append(row)
        board.add(row, step)
        return f"{name} error {row[f'{name}/error']:.2%} at epoch {epoch}"

    def _evaluate(self, model: ClassifierModel, curves: list[dict[str, float]]) -> dict[str, Any]:
        """Score the samples as they were saved, logging how the average improves with each."""
        steps, results = self.schedule.sampled_steps, dict[str, Any]()
        for_pavpu = metrics.evenly_spaced(len(steps))
        with closing(Board(self._folder, self.schedule.steps + 1)) as board:
            for name, (inputs, labels) in self._held_out.items():
                kept: list[Array] = []
                with counted_progress("sample", len(steps), self._progress) as show:
                    for index, (average, logits) in enumerate(model.averages(inputs)):
                        kept.extend(logits if index in for_pavpu else ())
                        scores = metrics.scores(average, labels)
                        board.add(_prefixed(f"{name}_average/", scores), steps[index])
                        show(index + 1, f"{name} error of the average {scores['error']:.2%}")
                if name != "test":
                    results |= _prefixed(f"{name}_", scores)
                    continue
                results |= {"test_error": scores.pop("error")} | scores | metrics.pavpu(kept, average.labels == labels)
                if isinstance(self.network.head, BNDL):
                    of_draws = metrics.scores(metrics.ClassForecast.of(logits), labels)
                    results |= {f"{key}_of_draws": of_draws[key] for key in ("error", "nll")}
                    results["median_reasons"] = float(np.median([len(each) for each in average.reasons or ()]))
                write_outputs(self._folder, self._data, average, kept, curves)
        return results

    def _sparsity(self, calibration: Calibration) -> dict[str, Any]:
        head = self.network.head
        facts = {"density": head.density()} if isinstance(head, BNDL | L1Linear) else {}
        if isinstance(head, BNDL):
            inputs, _ = self._held_out["test"]
            facts |= explain(
                self._folder, self._data, self.network, inputs, self._extractor, calibration, self._progress
            )
        return facts

    def _facts(self) -> dict[str, Any]:
        return {
            "data": self._source,
            "train_examples": len(self._data.train.labels),
            "test_examples": len(self._data.test.labels),
            "classes": len(self._data.class_names),
            "parameters": sum(parameter.numel() for parameter in self.network.parameters()),
            "samples": len(self.schedule.sampled_steps),
            "epochs": self.settings.epochs,
            "steps": self.schedule.steps,
            "seconds": self._seconds["wall"],
            "cpu_seconds": self._seconds["cpu"],
        }

    def default_folder(self) -> Path:
        name, settings = Path(self._source).absolute().name.partition(".")[0] or "data", self.settings
        model = Path(settings.backbone or settings.model).name
        return default_folder(f"{name}_{model}_{settings.method}_seed{settings.seed}", self.identity)


def _backbone(settings: ClassifySettings, device: torch.device) -> Backbone | None:
    if not settings.backbone:
        return None
    return Backbone(settings.backbone, settings.backbone_size, settings.backbone_precision or "float32", device)


def _has_usual_size(out: str | os.PathLike[str] | None) -> bool:
    """Whether the folder's run has no image size. Earlier releases shrank a backbone's files as they did any others."""
    if not (out and (config := RunFolder(out).config).exists()):
        return False
    return not (settings_in(config, Classification.command) or {}).get("image_size")


def read_data(
    source: Source,
    settings: ClassifySettings,
    progress: bool,
    trained: ClassifierModel | None = None,
    useful_side: int = 0,
) -> Dataset:
    reading = {key: getattr(settings, key) for key in ("label", "image_size", "test_fraction", *READING)}
    if trained:
        reading |= {"image_reading": trained.image_reading, "doubles": trained.doubles}
        reading["fitted"] = trained.columns_for if trained.feature_names else None
    return load_dataset(source, useful_side=useful_side, progress=progress, **reading)


def _prefixed(prefix: str, scores: dict[str, float]) -> dict[str, float]:
    return {prefix + name: value for name, value in scores.items()}


@contextmanager
def _timed(seconds: dict[str, float]) -> Iterator[None]:
    wall, cpu = time.monotonic(), time.process_time()
    yield
    seconds["wall"] += time.monotonic() - wall
    seconds["cpu"] += time.process_time() - cpu

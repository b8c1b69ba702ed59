"""Cross-validation on the training set, by which the data choose the prior, the temperature and the logits' scale."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...models.classifiers.network import Classifier
from ...samplers.seeding import seeded_generator
from ...support.errors import DivergenceError
from .calibration import Calibration
from .chain import Chain
from .heads import cause_of_death, predictive_logits
from .inputs.preparation import PreparedExamples
from .metrics import Integers, evenly_spaced
from .settings import ClassifySettings

_FOLDS = 3
# Folds are tried until so many examples have been held out.
_ENOUGH_HELD_OUT, _MOST_HELD_OUT = 300, 2000
# A trial keeps the run's epochs, on which overfitting depends, and saves time by taking fewer examples.
_TRIAL_EXAMPLES, _TRIAL_SHARE = 2000, 1 / 5
_RESERVED_SHARE = 1 / 20
_NO_LOGITS = np.empty(0, np.float32)


def reserved_rows(settings: ClassifySettings, labels: Integers) -> Integers:
    """Where trials see under half of the examples, their scale would not suit the run. It leaves these out for one."""
    if len(settings.candidates()) == 1 or len(labels) <= 2 * _TRIAL_EXAMPLES:
        return np.empty(0, np.int64)
    return _spread(_may_be_held_out(labels, settings.seed), min(_MOST_HELD_OUT, round(_RESERVED_SHARE * len(labels))))


class Trials:
    """Runs each candidate on each fold. `results` has the finished candidates' NLL, which is None for a failure."""

    def __init__(
        self,
        settings: ClassifySettings,
        build: Callable[[ClassifySettings], Classifier],
        inputs: PreparedExamples,
        labels: Integers,
    ) -> None:
        self._candidates, self._build, self._inputs, self._labels = settings.candidates(), build, inputs, labels
        self._unscaled = Calibration.of(labels)
        self._folds = _folds(labels, settings.seed) if len(self._candidates) > 1 else []
        self.results: list[dict[str, Any]] = []
        self._fold, self._logits = 0, _NO_LOGITS
        self._chain: Chain | None = None

    @property
    def is_finished(self) -> bool:
        return not self._folds or len(self.results) == len(self._candidates)

    @property
    def status(self) -> str:
        return f"fold {self._fold + 1} of {len(self._folds)}, step {self._chain.steps_done if self._chain else 0:,}"

    def choice(self) -> tuple[ClassifySettings, Calibration]:
        """If every trial failed, the first candidate: the run itself then fails, and says why."""
        scored = [(result["nll"], index) for index, result in enumerate(self.results) if result["nll"] is not None]
        if not scored:
            return self._candidates[0], self._unscaled
        _, best = min(scored)
        result = self.results[best]
        return self._candidates[best], replace(self._unscaled, scale=result["logit_scale"], noise=result["label_noise"])

    def step(self) -> None:
        chain = self._chain = self._chain or self._new_chain()
        try:
            chain.step()
            self._predict_if_due(chain)
        except DivergenceError:
            return self._record(None)
        if chain.steps_done < chain.schedule.steps:
            return None
        if cause_of_death(chain.network, self._inputs):
            return self._record(None)
        self._chain, self._fold = None, self._fold + 1
        if self._fold < len(self._folds):
            return None
        labels = self._labels[np.concatenate([held_out for _, held_out in self._folds])]
        calibration = self._unscaled.fitted(self._logits, labels)
        return self._record(calibration.nll(self._logits, labels), **calibration.summary())

    def state(self) -> dict[str, Any]:
        chain = self._chain and self._chain.state()
        return {"results": self.results, "fold": self._fold, "logits": self._logits, "chain": chain}

    def restore(self, state: dict[str, Any], source: Path) -> None:
        self.results, self._fold, self._logits = state["results"], state["fold"], state["logits"]
        if state["chain"]:
            self._chain = self._new_chain()
            self._chain.restore(state["chain"], source)

    def _record(self, nll: float | None, **fitted: float) -> None:
        tried = {key: getattr(self._candidates[len(self.results)], key) for key in ("prior_variance", "temperature")}
        self.results.append(tried | fitted | {"nll": nll})
        self._chain, self._fold, self._logits = None, 0, _NO_LOGITS

    def _new_chain(self) -> Chain:
        settings, (rows, _) = self._candidates[len(self.results)], self._folds[self._fold]
        return Chain(self._build(settings), settings, self._inputs, torch.tensor(self._labels), torch.from_numpy(rows))

    def _predict_if_due(self, chain: Chain) -> None:
        steps = chain.schedule.sampled_steps
        if chain.steps_done not in steps:
            return
        if (index := steps.index(chain.steps_done)) not in (kept := sorted(evenly_spaced(len(steps)))):
            return
        chain.prepare_to_predict()
        sizes, rows = [len(held_out) for _, held_out in self._folds], self._folds[self._fold][1]
        drops = self._candidates[0].method == "mc-dropout"
        logits = predictive_logits(chain.network, self._inputs.select(rows), drops)
        if not np.isfinite(logits).all():
            raise chain.divergence()
        if not self._logits.size:
            self._logits = np.zeros((len(kept) * len(logits), sum(sizes), logits.shape[2]), np.float32)
        first_draw, first_row = kept.index(index) * len(logits), sum(sizes[: self._fold])
        self._logits[first_draw : first_draw + len(logits), first_row : first_row + len(rows)] = logits


def _folds(labels: Integers, seed: int) -> list[tuple[Integers, Integers]]:
    """Each one's training and held-out rows, stratified. All train on equally many, and so share a schedule."""
    eligible = _may_be_held_out(labels, seed)
    parts = [eligible[fold::_FOLDS] for fold in range(min(_FOLDS, len(eligible)))]
    if not parts:
        return []
    count = min(len(labels) - len(parts[0]), max(_TRIAL_EXAMPLES, round(_TRIAL_SHARE * len(labels))))
    order = _by_class(labels, seed)
    return [
        (_spread(order[~np.isin(order, part)], count), _spread(part, _MOST_HELD_OUT))
        for part in parts[: math.ceil(_ENOUGH_HELD_OUT / len(parts[0]))]
    ]


def _by_class(labels: Integers, seed: int) -> Integers:
    rows = torch.randperm(len(labels), generator=seeded_generator(seed, "folds")).numpy()
    return np.asarray(rows[np.argsort(labels[rows], kind="stable")])


def _may_be_held_out(labels: Integers, seed: int) -> Integers:
    """In order of class. A class's only example is always trained on."""
    rows = _by_class(labels, seed)
    return np.asarray(rows[np.bincount(labels)[labels[rows]] > 1])


def _spread(rows: Integers, most: int) -> Integers:
    count = min(most, len(rows))
    return rows[np.arange(count) * len(rows) // max(count, 1)]

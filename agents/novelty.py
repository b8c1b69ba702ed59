"""How much that is new an action leads to. It is added to the values only in acting, so they stay estimates."""

import math
from typing import ClassVar

import numpy as np

from ..models.ensemble import EnsembleMLP
from ..samplers import Population
from ..samplers.backend import Floats, Integers
from ..samplers.kernels.adam import Adam
from ..samplers.networks.inputs import Inputs, on_host
from ..support.state import Keys, Stateful
from .replay import GrowingReplay
from .replay.frames import RowFrames
from .replay.scaling import InputScaling

PREDICTORS, WIDTH, MOST_INPUTS = 4, 50, 4096
GAINS = 1.0, math.sqrt(2 / WIDTH), math.sqrt(1 / WIDTH)
RATE, BETAS = 3e-3, (0.9, 0.99)
# A pair is wholly new while the predictors' mean squared error is above 1 / SENSITIVITY.
SENSITIVITY = 12.0
# The discount on novelty that lies ahead.
REACH = 0.97
# An update draws a pool of rows. In each round it renews U's targets, and takes so many of Adam's steps.
PERIOD, POOL, ROUNDS, STEPS, BATCH = 8, 512, 6, 8, 32


class Novelty(Stateful):
    """Random network distillation (Burda et al., 2019) for each action, with the best of it passed back along steps.

    A predictor learns to cancel a fixed random network on the data, so its error is the part of a prior that no data
    have removed. One more network, the first, learns U(s, a) = max(novelty of (s, a), REACH · max U(s′, ·)).
    """

    _saved: ClassVar[Keys] = {"networks": "_networks", "adam": "_adam", "scaling": "_scaling"}

    def __init__(self, data: GrowingReplay, present: int, num_actions: int, seed: int) -> None:
        self._data, self._present, size, count = data, present, len(data.input_counts), 1 + PREDICTORS
        sizes = min(size, MOST_INPUTS), WIDTH, WIDTH, num_actions
        made = EnsembleMLP(sizes, 2 * count, gains=GAINS, weight_sd=1.0, seed=seed)
        # The second half are the fixed networks, of which the first is 0. All that learns starts at 0 too.
        self._network, self._networks, self._scaling = made.network, made.parameters, InputScaling(size)
        made.layers(self._networks)[-1][: count + 1] = 0
        self._adam = Adam(Population(self._networks[:count]), RATE, BETAS, self._network.backend)

    def optimistic(self, observation: Inputs, estimates: list[float], best: float, scale: float) -> list[float]:
        """Each estimate, plus U times `scale`. As far as an action is new itself, it may be as good as the `best`."""
        outputs = self._outputs(self._features(observation))[:, :, 0]
        triples = zip(estimates, _novelty(outputs).clip(max=1).tolist(), outputs[0, 0].tolist(), strict=True)
        return [q + new * (best - q) + scale * min(max(new, ahead), 1) for q, new, ahead in triples]

    def fit_inputs(self, sample: Floats) -> None:
        """Observations lie about 1 apart, whatever their number of inputs."""
        centres, extents = self._data.moments.extents(self._data.observations.is_sparse)
        extents[self._present :] = np.inf
        self._scaling.fit(centres, extents, sample, radius=1.0)

    @staticmethod
    def is_due(step: int) -> bool:
        return step % max(PERIOD, math.isqrt(step) // PERIOD) == 0

    def learn(self, rng: np.random.Generator, surprises: Integers) -> None:
        """Fit a pool of rows, mostly where it fits them worst. The rows of `surprises` count as new."""
        data, fields, count = self._data, self._data.fields, len(self._data)
        ages = (count + 1) ** rng.random(POOL // 2)  # log-uniform, so that a step is fitted soon after it is taken
        rows = np.concatenate([count - ages.astype(np.int64), rng.integers(count, size=POOL // 2)])
        np.copyto(rows[: len(surprises)], surprises, where=surprises >= 0)
        inputs, following = (self._pool(table, rows) for table in (data.observations, data.next_observations))
        actions, surprising = fields["action"][rows], np.isin(rows, surprises)
        factors = REACH * fields["discount"][rows, None]
        if "next_barred" in fields:
            factors = factors * ~fields["next_barred"][rows]
        novelty_ahead, taken = _novelty(self._outputs(following)), (..., np.arange(POOL), actions)
        learnt, fixed = self._outputs(inputs)[taken]
        targets, learners, weights = -fixed, self._networks[: 1 + PREDICTORS], np.ones((1, BATCH), np.float32)
        seen = np.bincount(data.input_counts.nonzero()[0] % MOST_INPUTS, minlength=self._network.input_size) > 0
        support = self._network.support(seen, "cpu")
        for _ in range(ROUNDS):
            ahead = np.maximum(on_host(self._network.forward(learners[:1], following))[0], novelty_ahead)
            targets[0] = np.maximum((factors * ahead.clip(max=1)).max(-1), surprising)
            learnt[:1] = on_host(self._network.forward(learners[:1], inputs))[taken]
            errors = np.sqrt(np.square(targets - learnt).mean(0))
            cumulative = (errors + errors.mean() / 50).cumsum(dtype=float)
            for batch in cumulative.searchsorted(rng.random((STEPS, BATCH)) * cumulative[-1]):
                fit = inputs.take(batch), actions[batch], targets[:, batch], weights
                residuals = self._network.add_fit_gradient(learners, *fit, self._adam.gradient)
                learnt[:, batch] = targets[:, batch] - on_host(residuals)
                self._adam.step(support)

    def _pool(self, table: RowFrames, rows: Integers) -> Inputs:
        """In parts, so that large images are never all in memory as floats."""
        values, columns = zip(*(self._features(table.raw(part)) for part in table.parts(rows)), strict=True)
        return Inputs(np.concatenate(values), None if columns[0] is None else np.concatenate(columns))

    def _outputs(self, features: Inputs) -> Floats:
        """`[2, 1 + PREDICTORS, B, actions]`: of the networks that learn, and of the fixed ones."""
        outputs = on_host(self._network.forward(self._networks, features))
        return outputs.reshape(2, -1, *outputs.shape[1:])

    def _features(self, inputs: Inputs) -> Inputs:
        """Inputs past `MOST_INPUTS` are added to earlier ones, as in feature hashing, to bound the cost."""
        values, columns = scaled = self._scaling(inputs)
        if len(self._scaling.centres) <= MOST_INPUTS:
            return scaled
        if columns is not None:
            return Inputs(values, columns % MOST_INPUTS)
        folds = np.pad(values, ((0, 0), (0, -values.shape[1] % MOST_INPUTS))).reshape(len(values), -1, MOST_INPUTS)
        return Inputs(folds[:, ::2].sum(1) - folds[:, 1::2].sum(1))


def _novelty(outputs: Floats) -> Floats:
    errors = outputs[0, 1:] + outputs[1, 1:]
    return np.asarray(np.square(SENSITIVITY / PREDICTORS * (errors * errors).sum(0)))

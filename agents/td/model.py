"""The Bayesian model of Q-networks: their prior, their data, and the likelihood of a TD target."""

import math
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...samplers.backend import Floats, Integers
from ...samplers.networks.likelihoods import GaussianLikelihood
from ...samplers.networks.network import Network
from ...samplers.networks.stretched import StretchedLikelihood
from ...samplers.prior import Prior
from ...samplers.target import Support
from ...support.state import Keys, Stateful
from ..config import SMCDQNConfig
from ..replay import GrowingReplay
from .targets import TDTargets
from .value_range import ValueRange

# A fitted likelihood's sd as a share of the errors on new steps. Those include what the networks have yet to learn, and
# a likelihood that wide would let the prior pull the values towards 0.
SHARPNESS = 0.25
LEAST_SD, MOST_SD = 1e-4, 1.0
# Errors are remembered for a quarter of the run, and at most for this many scored steps.
MEMORY = 20_000
# Of the Student-t by which a network's forecasts are scored: TD errors have heavy tails.
DEGREES_OF_FREEDOM = 4
# The power of that score in the weights. At 1 a few ancestors soon take over, and the ensemble stops exploring.
POWER = 0.1
# A gain is a surprise while its TD error is above so many sds of the held-out errors. The largest ones are kept.
SURPRISE, SURPRISES = 3.0, 16


class Minibatches(NamedTuple):
    """Replay rows `[steps, B]`, and the factor on each one's log likelihood."""

    rows: Integers
    factors: Floats


class HeldOutScores(NamedTuple):
    """Of some new rows: each network's log weight, and the networks' mean value of each."""

    log_weights: Tensor
    values: NDArray[np.float64]


class HeldOutErrors(Stateful):
    """The networks' TD errors on steps that they had not yet seen."""

    _saved: ClassVar[Keys] = {"squares": "_squares", "count": "_count"}
    _squares = _count = 0.0

    @property
    def sd(self) -> float:
        return math.sqrt(self._squares / self._count) if self._count else 0.0

    def rescale(self, factor: float) -> None:
        self._squares *= factor**2

    def record(self, errors: NDArray[np.float64], decay: float) -> None:
        """Of the errors `[K, n]`, take in those of the median network."""
        squares = np.square(errors).sum(1)
        if finite := np.count_nonzero(np.isfinite(squares)):  # else the moves will report the divergence
            self._squares = decay * self._squares + float(np.sort(squares)[(finite - 1) // 2])
            self._count = decay * self._count + errors.shape[1]


class TDModel(Stateful):
    """A given likelihood is in the rewards' units. Without one, a Gaussian's sd is fitted to the held-out errors.

    `surprises` are the rows of the gains that the networks do not yet foretell, and then -1 for each free place.
    """

    _saved: ClassVar[Keys] = {"data": "data", "targets": "targets", "errors": "errors", "surprises": "surprises"}
    support: Support | None = None

    def __init__(
        self,
        network: Network,
        prior: Prior,
        likelihood: GaussianLikelihood | StretchedLikelihood | None,
        data: GrowingReplay,
        config: SMCDQNConfig,
        rng: np.random.Generator,
    ) -> None:
        self.network, self.prior, self.data, self.config, self.rng = network, prior, data, config, rng
        self._given, self.surprises = likelihood, np.full(SURPRISES, -1)
        self.value_range, self.errors = ValueRange(data, config.discount), HeldOutErrors()
        self.targets = TDTargets(network, data, self.value_range, config, rng)

    @property
    def likelihood(self) -> GaussianLikelihood | StretchedLikelihood:
        """Of a TD target given Q(s, a), both in the networks' unit."""
        if self._given is None:
            return GaussianLikelihood(min(max(SHARPNESS * self.errors.sd, LEAST_SD), MOST_SD))
        if isinstance(self._given, GaussianLikelihood):
            return GaussianLikelihood(self._given.sd / self.targets.unit)
        return self._given.in_units_of(self.targets.unit)

    def fit_unit(self, particles: Tensor, target_parameters: Tensor) -> None:
        """Let the unit follow the returns. As in PopArt, the last layer makes up for a larger one."""
        had_unit = self.value_range.peak > 0  # before any reward, the outputs are the prior's in whatever unit
        self.value_range.fit(len(self.data))
        if not (self.config.scale_values and self.value_range.peak):
            return
        factor, self.targets.unit = self.targets.unit / self.value_range.peak, self.value_range.peak
        if had_unit and factor < 1:
            self.errors.rescale(factor)
            first = self._last_layer(particles)
            particles[:, first:] *= factor
            target_parameters[:, first:] *= factor

    def _last_layer(self, particles: Tensor) -> int:
        """Where the parameters begin that the outputs are proportional to. A user's module must be tried."""
        inputs, first = self.data.observations.take(np.array([len(self.data) - 1])), self.network.size
        doubled = 2 * torch.as_tensor(self.network.forward(particles[:1], inputs))
        for shape in reversed(self.network.shapes.values()):
            first, probe = first - math.prod(shape), particles[:1].clone()
            probe[:, first:] *= 2
            if torch.allclose(torch.as_tensor(self.network.forward(probe, inputs)), doubled):
                return first
        return self.network.size

    def forecast(self, networks: Tensor, unseen: Integers) -> HeldOutScores:
        """Score the networks on the first minibatch of the `unseen` rows, and look for surprises in all."""
        rows, others = np.split(unseen, [self.config.batch_size])
        decay = math.exp(-len(rows) / min(MEMORY, 4 + len(self.data) / 4))
        gains = others[self.data.fields["reward"][others] > 0]
        candidates = np.concatenate([rows, self.surprises[self.surprises >= 0], gains])
        all_errors, values = self.targets.one_step_errors(networks, candidates)
        errors, values = all_errors[:, : len(rows)], values[:, : len(rows)]
        self.errors.record(errors, decay)
        self.targets.error_sd = self.errors.sd
        with np.errstate(all="ignore"):  # the moves report a diverged network
            self._keep_surprises(candidates, np.nan_to_num(all_errors, posinf=0, neginf=0).mean(0))
            misfits = np.log1p(np.square(errors / max(self.errors.sd, LEAST_SD)) / DEGREES_OF_FREEDOM).sum(1)
        # Errors along an episode are far from independent, so each stretch of one counts as one step.
        stretches = max(np.count_nonzero(~self.data.fields["follows"][rows]), 1)
        log_weights = -POWER * (DEGREES_OF_FREEDOM + 1) / 2 * misfits * stretches / len(rows)
        return HeldOutScores(torch.from_numpy(np.fmax(log_weights, -1e30)), self.targets.unit * values.mean(0))

    def _keep_surprises(self, rows: Integers, errors: NDArray[np.float64]) -> None:
        """What the targets cut off a gain counts too, so it stays a surprise until it is believed."""
        rewards = self.data.fields["reward"][rows]
        errors = errors + (rewards - self.value_range.reward_limit).clip(min=0) / self.targets.unit
        found = np.flatnonzero((rewards > 0) & (errors > SURPRISE * self.errors.sd))
        kept = rows[found[(-errors[found]).argsort(kind="stable")[:SURPRISES]]]
        self.surprises = np.concatenate([kept, np.full(SURPRISES - len(kept), -1)])

    def minibatches(self, available: int, steps: int) -> Minibatches:
        """Unbiased minibatches of the first `available` rows, at a cost that is bounded whatever their number."""
        size = min(self.config.batch_size, available)
        if available > steps * size:
            rows = self.rng.integers(available, size=(steps, size))
        else:
            # Shuffled epochs leave less noise in the momentum than independent draws do.
            epochs = np.tile(np.arange(available), (steps * size // max(available, 1) + 1, 1))
            rows = self.rng.permuted(epochs, axis=1).ravel()[: steps * size].reshape(steps, size)
        return Minibatches(rows, np.full(rows.shape, available / max(size, 1), np.float32))

"""The Bayesian model of Q-networks: their prior, their data, and the likelihood of a TD target."""

import math
from typing import ClassVar, NamedTuple

import numpy as np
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
from ..replay import GrowingReplay, Transition
from .targets import TDTargets, ValueRange

# A fitted likelihood's sd as a share of the errors on new steps. Those include what the networks have yet to learn, and
# a likelihood that wide would let the prior pull the values towards 0.
SHARPNESS = 0.1
LEAST_SD, MOST_SD = 1e-4, 1.0
# Errors are remembered for a quarter of the run, and at most for this many scored steps.
MEMORY = 20_000


class Minibatches(NamedTuple):
    """Replay rows `[steps, B]`, and the factor on each one's log likelihood."""

    rows: Integers
    factors: Floats


class HeldOutErrors(Stateful):
    """The networks' TD errors on steps that they had not yet seen."""

    _saved: ClassVar[Keys] = {"squares": "_squares", "count": "_count"}
    _squares = _count = 0.0

    @property
    def sd(self) -> float:
        return math.sqrt(self._squares / self._count) if self._count else 0.0

    def record(self, errors: NDArray[np.float64], decay: float) -> NDArray[np.float64]:
        """Of the errors `[K, n]`, take in and return those of the median network."""
        squares = np.square(errors).sum(1)
        if not (finite := np.count_nonzero(np.isfinite(squares))):  # the moves will report the divergence
            return np.full(errors.shape[1], np.nan)
        median = squares.argsort()[(finite - 1) // 2]
        self._squares = decay * self._squares + float(squares[median])
        self._count = decay * self._count + errors.shape[1]
        return np.asarray(errors[median])


class TDModel(Stateful):
    """A given likelihood is in the rewards' units. Without one, a Gaussian's sd is fitted to the held-out errors."""

    _saved: ClassVar[Keys] = {"data": "data", "value_range": "value_range", "targets": "targets", "errors": "errors"}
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
        self._given, self.fits_likelihood = likelihood, likelihood is None
        self.value_range, self.errors = ValueRange(config.discount), HeldOutErrors()
        self.targets = TDTargets(network, data, self.value_range, config)

    @property
    def likelihood(self) -> GaussianLikelihood | StretchedLikelihood:
        """Of a TD target given Q(s, a), both in the networks' unit."""
        if self._given is None:
            return GaussianLikelihood(min(max(SHARPNESS * self.errors.sd, LEAST_SD), MOST_SD))
        if isinstance(self._given, GaussianLikelihood):
            return GaussianLikelihood(self._given.sd / self.targets.unit)
        return self._given.in_units_of(self.targets.unit)

    def record(self, transition: Transition) -> int:
        self.value_range.record(transition)
        return self.data.record(transition)

    def fit_units(self, support: Support, rescale_inputs: bool) -> None:
        """Let the networks' inputs and outputs follow the data, if the config says so."""
        self.support = support
        if self.config.scale_values:
            self.targets.unit = self.value_range.peak or 1.0
        if self.config.scale_inputs:
            self.data.fit_inputs(rescale_inputs)

    def record_errors(self, networks: Tensor, rows: Integers) -> tuple[NDArray[np.float64], float]:
        """Returns the median network's errors on these new rows, and the factor by which earlier ones have faded."""
        decay = math.exp(-len(rows) / min(MEMORY, 4 + len(self.data) / 4))
        return self.errors.record(self.targets.one_step_errors(networks, rows), decay), decay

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

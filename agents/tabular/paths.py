"""The two paths of posteriors that the paper tempers along."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from ..config import MAX_TD_TARGETS
from ..td.posterior import Minibatches, TDModel, TDPosterior
from .config import TabularConfig
from .targets import PaperTargets


@dataclass
class TabularModel(TDModel):
    """Its minibatches grow while observations recur."""

    td_targets: PaperTargets
    config: TabularConfig = field(kw_only=True)

    def _rows_per_step(self, available: int, steps: int) -> int:
        """Where each row is a fact of its own, one that a move leaves out drifts towards the values of the rest."""
        config = self.config
        if self.td_targets.continuous:
            return config.batch_size
        most = min(config.batch_size * config.batch_growth, MAX_TD_TARGETS // (config.ensemble_size * steps))
        return max(config.batch_size, min(math.ceil(available / steps), most))


@dataclass
class DataPath:
    """p(θ) L(old) L(new)^λ, where the new rows are those from `first_new` on."""

    model: TabularModel
    target_parameters: Tensor
    first_new: int

    def target(self, position: float) -> TDPosterior:
        config = self.model.config
        steps = config.data_moves
        old, new = self.model.minibatches(self.first_new, steps), self._new_rows(steps, position, config.update_period)
        both = Minibatches(np.hstack([old.rows, new.rows]), np.hstack([old.factors, new.factors]))
        return self.model.posterior(both, [(1.0, self.target_parameters)])

    def log_ratio(self, particles: Tensor, position: float) -> Callable[[float], Tensor]:
        rows = self._new_rows(1, 1.0, max(self.model.config.batch_size, self.model.config.update_period))
        new = self.model.posterior(rows, [(1.0, self.target_parameters)])
        log_likelihood = new.log_likelihood(particles).cpu()
        return lambda step: step * log_likelihood

    def _new_rows(self, steps: int, factor: float, most: int) -> Minibatches:
        """All of them at each step or, once updates have slowed and they are too many, a minibatch."""
        count = len(self.model.data) - self.first_new
        rows = np.tile(np.arange(count), (steps, 1))
        if count > most:
            rows, factor = self.model.rng.permuted(rows, axis=1)[:, :most], factor * count / most
        return Minibatches(self.first_new + rows, np.full(rows.shape, factor, np.float32))


@dataclass
class TargetPath:
    """p(θ) L(θ; old target networks)^(1 - λ) L(θ; new target networks)^λ."""

    model: TabularModel
    old_parameters: Tensor
    new_parameters: Tensor
    latest: TDPosterior = field(init=False)

    def target(self, position: float) -> TDPosterior:
        batches = self.model.minibatches(len(self.model.data), self.model.config.target_moves)
        networks = [(1 - position, self.old_parameters), (position, self.new_parameters)]
        self.latest = self.model.posterior(batches, networks)
        return self.latest

    def log_ratio(self, particles: Tensor, position: float) -> Callable[[float], Tensor]:
        """The term that mixed targets drop differs between particles, so the weights take both likelihoods whole."""
        batch = self.model.minibatches(len(self.model.data), 1)
        old, new = (self.model.posterior(batch, [(1.0, net)]) for net in (self.old_parameters, self.new_parameters))
        difference = (new.log_likelihood(particles) - old.log_likelihood(particles)).cpu()
        return lambda step: step * difference

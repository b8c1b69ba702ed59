"""The two paths of posteriors that SMC-DQN tempers along. A position on a path is λ."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from .model import Minibatches, TDModel
from .posterior import TDPosterior


@dataclass
class DataPath:
    """p(θ) L(old data) L(new data)^λ, where the new rows are those from `first_new` on."""

    name = "data"
    model: TDModel
    target_parameters: Tensor
    first_new: int

    def target(self, position: float) -> TDPosterior:
        config = self.model.config
        old = self.model.minibatches(self.first_new, config.data_moves)
        new = self._new_rows(config.data_moves, position, config.update_period)
        both = Minibatches(np.hstack([old.rows, new.rows]), np.hstack([old.factors, new.factors]))
        return TDPosterior(self.model, both, [(1.0, self.target_parameters)])

    def log_ratio(self, particles: Tensor, position: float) -> Callable[[float], Tensor]:
        rows = self._new_rows(1, 1.0, max(self.model.config.batch_size, self.model.config.update_period))
        log_likelihood = TDPosterior(self.model, rows, [(1.0, self.target_parameters)]).log_likelihood(particles).cpu()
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

    name = "target"
    model: TDModel
    old_parameters: Tensor
    new_parameters: Tensor

    def target(self, position: float) -> TDPosterior:
        batches = self.model.minibatches(len(self.model.data), self.model.config.target_moves)
        return TDPosterior(self.model, batches, [(1 - position, self.old_parameters), (position, self.new_parameters)])

    def log_ratio(self, particles: Tensor, position: float) -> Callable[[float], Tensor]:
        batch = self.model.minibatches(len(self.model.data), 1)
        old, new = (TDPosterior(self.model, batch, [(1.0, net)]) for net in (self.old_parameters, self.new_parameters))
        difference = (new.log_likelihood(particles) - old.log_likelihood(particles)).cpu()
        return lambda step: step * difference

"""The posterior over Q-networks that temporal-difference errors define, and the two paths that SMC-DQN takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..models.curvature import block_curvature
from ..models.inputs import Array, Inputs
from ..models.passes import Passes
from ..samplers.backend import Floats, Integers
from ..samplers.prior import GaussianPrior
from ..samplers.target import Support, Target
from .config import SMCDQNConfig
from .replay import Dataset


class Minibatches(NamedTuple):
    """Replay rows `[steps, B]`, and the factor on each one's log likelihood."""

    rows: Integers
    factors: Floats


@dataclass
class TDModel:
    """The prior, and the likelihood N(Q(s, a) | r + discount · max Q′(s′, ·), σ²) of the data."""

    passes: Passes
    prior: GaussianPrior
    data: Dataset
    config: SMCDQNConfig
    rng: np.random.Generator
    support: Support

    def td_targets(self, target_parameters: Tensor, rows: Integers) -> Array:
        """`[K, rows]`."""
        rewards, discounts = (
            self.passes.place(self.data.fields[name][rows], target_parameters) for name in ("reward", "discount")
        )
        next_values = self.passes.highest_output(target_parameters, self.data.next_observations.take(rows))
        return rewards + self.config.discount * discounts * next_values

    def minibatches(self, available: int, steps: int) -> Minibatches:
        """Unbiased minibatches of the first `available` rows, at a cost that does not grow with their number."""
        size = min(self.config.batch_size, available)
        if available > steps * size:
            rows = self.rng.integers(available, size=(steps, size))
        else:
            # Shuffled epochs leave less noise in the momentum than independent draws do.
            epochs = np.tile(np.arange(available), (steps * size // max(available, 1) + 1, 1))
            rows = self.rng.permuted(epochs, axis=1).ravel()[: steps * size].reshape(steps, size)
        return Minibatches(rows, np.full(rows.shape, available / max(size, 1), np.float32))


class TDPosterior(Target):
    """The posterior on given minibatches. Each gradient takes the next one; everything else uses the first.

    `target_networks` pairs shares with parameters `[K, P]`, whose TD targets are mixed by those shares. All that
    the steps need is placed on the device here, so that a chain never waits for the host.
    """

    exact = False
    support: Support

    def __init__(self, model: TDModel, batches: Minibatches, target_networks: Sequence[tuple[float, Tensor]]) -> None:
        def place(array: NDArray[Any] | Array) -> Array:
            return model.passes.place(np.asarray(array), target_networks[0][1])

        self._model, self.support = model, model.support
        data, rows = model.data, batches.rows
        distinct, places = np.unique(rows, return_inverse=True)
        with np.errstate(all="ignore"):  # the samplers report a diverged particle
            targets: Any = sum(share * model.td_targets(net, distinct) for share, net in target_networks if share)
        members = np.arange(len(targets))[:, None]
        self._targets = targets[place(members), place(places[:, None])]
        values, columns = data.observations.take(rows)
        self._inputs = Inputs(place(values), None if columns is None else place(columns))
        self._actions = place(data.fields["action"][rows])
        self._precisions = place((batches.factors * data.shares(rows) / model.config.likelihood_sd**2)[:, None])
        self._step = 0
        self.residuals: Array | None = None

    def log_prior(self, particles: Tensor) -> Tensor:
        return self._model.prior.log_density(particles)

    def log_likelihood(self, particles: Tensor) -> Tensor:
        """Up to a constant."""
        values, actions, targets, precisions = map(
            torch.as_tensor,
            (
                self._model.passes.forward(particles, self._inputs.take(0)),
                self._actions[0],
                self._targets[0],
                self._precisions[0],
            ),
        )
        taken = values.gather(-1, actions.expand_as(targets)[..., None]).squeeze(-1)
        return -0.5 * (precisions * (taken.double() - targets).square()).sum(-1)

    def gradient(self, particles: Tensor, out: Tensor) -> None:
        step = self._step % len(self._actions)
        self._step += 1
        self._model.prior.gradient(particles, self.support, out)
        self.residuals = self._model.passes.add_fit_gradient(
            particles, self._inputs.take(step), self._actions[step], self._targets[step], self._precisions[step], out
        )

    def curvature(self, particles: Tensor) -> Tensor:
        model, data, config = self._model, self._model.data, self._model.config
        if not config.precondition:
            return particles.new_full((), data.size)
        # A rare input arrives in few minibatches, scaled up by n / B each time, and must bear that kick too.
        extra_scale = max(0, len(data) / config.batch_size - 1)
        energy = data.input_energy * (1 + extra_scale / np.maximum(data.input_counts, 1))
        precision = config.likelihood_sd**-2
        curvature = block_curvature(
            model.passes.layout,
            particles,
            self._inputs.take(0),
            self._actions[0],
            precision * data.size,
            torch.as_tensor(precision * energy).to(particles),
        )
        return curvature.add_(model.prior.precision)


@dataclass
class DataPath:
    """p(θ) L(old) L(new)^λ, where the new rows are those from `first_new` on."""

    model: TDModel
    target_parameters: Tensor
    first_new: int

    def target(self, position: float) -> TDPosterior:
        steps = self.model.config.data_moves
        old, new = self.model.minibatches(self.first_new, steps), self._new_rows(steps, position)
        both = Minibatches(np.hstack([old.rows, new.rows]), np.hstack([old.factors, new.factors]))
        return TDPosterior(self.model, both, [(1.0, self.target_parameters)])

    def log_ratio(self, particles: Tensor, position: float) -> Callable[[float], Tensor]:
        new = TDPosterior(self.model, self._new_rows(1, 1.0), [(1.0, self.target_parameters)])
        log_likelihood = new.log_likelihood(particles).cpu()
        return lambda step: step * log_likelihood

    def _new_rows(self, steps: int, factor: float) -> Minibatches:
        rows = np.tile(np.arange(self.first_new, len(self.model.data)), (steps, 1))
        return Minibatches(rows, np.full(rows.shape, factor, np.float32))


@dataclass
class TargetPath:
    """p(θ) L(θ; old target networks)^(1 - λ) L(θ; new target networks)^λ."""

    model: TDModel
    old_parameters: Tensor
    new_parameters: Tensor

    def target(self, position: float) -> TDPosterior:
        """Mixing the TD targets gives the path's gradient. It drops a term that is constant in θ."""
        batches = self.model.minibatches(len(self.model.data), self.model.config.target_moves)
        return TDPosterior(self.model, batches, [(1 - position, self.old_parameters), (position, self.new_parameters)])

    def log_ratio(self, particles: Tensor, position: float) -> Callable[[float], Tensor]:
        """That term differs between particles, so the weights take both likelihoods whole, on one minibatch."""
        batch = self.model.minibatches(len(self.model.data), 1)
        old, new = (TDPosterior(self.model, batch, [(1.0, net)]) for net in (self.old_parameters, self.new_parameters))
        difference = (new.log_likelihood(particles) - old.log_likelihood(particles)).cpu()
        return lambda step: step * difference

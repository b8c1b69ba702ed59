"""The posterior over Q-networks that temporal-difference errors define."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...models.mlp.network import MLP, Fits
from ...samplers.backend import Integers
from ...samplers.kernels.base import not_finite
from ...samplers.kernels.sghmc import LangevinRule
from ...samplers.networks.inputs import Array, Inputs
from ...samplers.networks.likelihoods import GaussianLikelihood
from ...samplers.networks.network import at_heads
from ...samplers.prior import GaussianPrior
from ...samplers.target import Block, Target
from .model import Minibatches, TDModel

# The inputs of this many minibatches give a layer's correlations.
WHITENING_BATCHES = 3


class TDPosterior(Target):
    """p(θ) Π L(θ; θ′)^power, for `target_networks` of (power, θ′ `[K, P]`) whose powers sum to 1.

    Each gradient takes the next minibatch, and everything else uses the first. All that they need is placed on the
    device at once, so that a chain never waits for the host. Only large inputs come a minibatch at a time.
    """

    exact = False

    def __init__(self, model: TDModel, batches: Minibatches, target_networks: Sequence[tuple[float, Tensor]]) -> None:
        self._model, self._likelihood, self.support = model, model.likelihood, model.support
        self.rows, self.steps, self._step, self._like = batches.rows, len(batches.rows), 0, target_networks[0][1]
        self._inputs = self._placed_inputs(self.rows) if len(model.data.observations.parts(self.rows)) == 1 else None
        self._actions = self._place(model.data.fields["action"][self.rows])
        self._factors = self._place(batches.factors[:, None])
        self._precisions = self._place(batches.factors[:, None] / self._likelihood.sd**2)
        # Each is `[steps, K, B]`. A row that recurs is computed once.
        distinct, places = np.unique(self.rows, return_inverse=True)
        by_step = self._place(np.arange(len(self._like))[:, None]), self._place(places[:, None])
        counts = model.targets.draw_counts(len(distinct))
        self._targets = [(each, model.targets(net, distinct, counts)[by_step]) for each, net in target_networks if each]
        self.residuals: Array | None = None
        self.stretch: Tensor | None = None

    def log_prior(self, particles: Tensor) -> Tensor:
        return self._model.prior.log_density(particles)

    def log_likelihood(self, particles: Tensor) -> Tensor:
        values = at_heads(self._model.network.forward(particles, self._inputs_at(0)), self._actions[0]).double()
        # Each particle has its own TD targets, so all of them go as one batch. The likelihood has no parameters.
        densities = sum(
            power * self._likelihood.log_prob(values.view(1, -1), targets.flatten(), values.new_zeros(1, 0))
            for power, targets in self._targets_at(0)
        )
        return (torch.as_tensor(self._factors[0]).double() * torch.as_tensor(densities).view_as(values)).sum(-1)

    def gradient(self, particles: Tensor, out: Tensor) -> None:
        network, likelihood, step = self._model.network, self._likelihood, self._step % self.steps
        self._step += 1
        self._model.prior.gradient(particles, self.support, out)
        batch = particles, self._inputs_at(step), self._actions[step]
        if isinstance(likelihood, GaussianLikelihood):
            # Powers of Gaussians make one Gaussian about the mixed target, less a term that is constant in θ.
            self.residuals = network.add_fit_gradient(*batch, self._mixed_targets[step], self._precisions[step], out)
            return

        def slopes(values: Tensor) -> Tensor:
            unweighted, self.stretch = likelihood.slopes(values, self._targets_at(step))
            return torch.as_tensor(self._factors[step]) * unweighted

        self.residuals = torch.as_tensor(self._mixed_targets[step]) - network.add_gradient(*batch, slopes, out)

    @property
    def is_one_fit(self) -> bool:
        """Whether the network can take all the steps in one kernel."""
        is_gaussian = isinstance(self._likelihood, GaussianLikelihood) and isinstance(self._model.prior, GaussianPrior)
        return self._model.network.has_fused_fit and is_gaussian and self._inputs is not None

    def fit(self, particles: Tensor, rule: LangevinRule) -> Tensor:
        """Take them, and return which particles have diverged."""
        assert isinstance(self._model.network, MLP)
        assert self._inputs is not None
        fits = Fits(self._inputs.take(None), self._actions[None], self._mixed_targets[None], self._precisions[None])
        self.residuals = self._model.network.fit(particles[None], fits, rule)[0, -1]
        return not_finite(particles)

    def curvature(self, particles: Tensor) -> Tensor:
        model, data = self._model, self._model.data
        if not model.config.precondition:
            return particles.new_full((), len(data))
        # A rare input arrives in few minibatches, scaled up by n / B each time, and must bear that kick too.
        extra_scale = max(0, len(data) / model.config.batch_size - 1)
        energy = data.input_energy * (1 + extra_scale / np.maximum(data.input_counts, 1))
        precision = self._likelihood.sd**-2
        batch = data.observations.take(self.rows[0]), data.fields["action"][self.rows[0]]
        totals = precision * len(data), torch.as_tensor(precision * energy).to(particles)
        curvature = model.network.curvature(particles, *batch, *totals, whiten=model.config.whiten_layers)
        return curvature.add_(model.prior.precision)

    def mass_blocks(self, particles: Tensor) -> Sequence[Block]:
        model = self._model
        if not (model.config.precondition and model.config.whiten_layers):
            return ()
        return model.network.mass_blocks(particles, model.data.observations.take(self.rows[:WHITENING_BATCHES].ravel()))

    @cached_property
    def _mixed_targets(self) -> Any:
        with np.errstate(all="ignore"):  # the samplers report a diverged particle
            return sum(power * targets for power, targets in self._targets)

    def _inputs_at(self, step: int) -> Inputs:
        return self._inputs.take(step) if self._inputs else self._placed_inputs(self.rows[step])

    def _placed_inputs(self, rows: Integers) -> Inputs:
        values, columns = self._model.data.observations.take(rows)
        return Inputs(self._place(values), None if columns is None else self._place(columns))

    def _targets_at(self, step: int) -> list[tuple[float, Tensor]]:
        return [(power, torch.as_tensor(targets[step])) for power, targets in self._targets]

    def _place(self, array: Array) -> Any:
        return self._model.network.place(np.asarray(array), self._like)

"""The likelihood of a data set under a network."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from ....support.errors import InputError
from ...compiler.compiled import Compiled
from ...factors import Factor, value_and_gradient
from ...posteriors.start_checks import check_size
from ..likelihoods import GaussianLikelihood
from ..model import Model, pieces
from ..module import TRIAL_ERRORS, nudged
from .examples import Batch, as_batch, with_targets
from .frozen import tails_on, with_frozen_part_run
from .probes import PROBE_PARTICLES, probe_outputs
from .sources import Source

_FEW_EXAMPLES = 8


class DataFactor(Factor):
    """Its density always covers all the data. Its gradient takes the next minibatch."""

    def __init__(self, model: Model, source: Source, seed: int) -> None:
        network, self._examples = with_frozen_part_run(model.network, source)
        self.model, self._working, self._source = model, replace(model, network=network), source
        self._working.check(batch for _, batch in self._examples.everything())
        self.exact, self._minibatches = self._examples.exact, self._examples.minibatches(seed)
        self._autograd: Callable[..., Sequence[Tensor]] = partial(value_and_gradient, self._log_likelihood)

    def compiled(self, after: int) -> Self:
        factor: Self = copy.copy(self)
        factor._autograd = Compiled(self._autograd, after)
        return factor

    def is_stale(self) -> bool:
        return isinstance(self._autograd, Compiled) and self._autograd.is_stale()

    def reseeded(self, seed: int) -> Self:
        factor: Self = copy.copy(self)
        factor._minibatches = self._examples.minibatches(seed)
        return factor

    def check_names(self, batch: Sequence[Any]) -> None:
        """A dict's entries are kept in the order of their names, so any other form would mix them up."""
        names = with_targets(batch)[1] if any(isinstance(part, Mapping) for part in batch) else ()
        if names != self._source.names:
            wanted = f"a dict of {', '.join(self._source.names)}" if self._source.names else "tensors in no dict"
            raise InputError(f"a batch must hold what the target's data do: {wanted}, and the targets")

    def of_further(self, batch: Batch) -> Factor:
        """The same model's likelihood of other examples."""
        batch = as_batch(batch, self.model.network.weights)
        return DataFactor(self.model, Source.of_batches([batch], self._source.names), 0)

    def log_density(self, particles: Tensor) -> Tensor:
        total = particles.new_zeros(len(particles), dtype=torch.float64)
        for factor, members, rows in _pieces_of(self._examples.everything(), particles):
            total[members] += factor * self._working.log_likelihood(rows, particles[members])
        return total

    def add_gradient(self, particles: Tensor, power: float, out: Tensor) -> None:
        batches = self._examples.everything() if self.exact else [next(self._minibatches)]
        for factor, members, rows in _pieces_of(batches, particles):
            piece = particles[members], power * factor, out[members]
            if self._add_gaussian_gradient(rows, *piece) is None:
                self._add_autograd(rows, *piece)

    def density_and_add_gradient(self, particles: Tensor, power: float, out: Tensor) -> Tensor:
        """Add `power` times the gradient on all the data to `out`, and return the log likelihood `[K]` itself."""
        total, model = particles.new_zeros(len(particles), dtype=torch.float64), self._working
        for factor, members, rows in _pieces_of(self._examples.everything(), particles):
            piece = particles[members], power * factor, out[members]
            if (residuals := self._add_gaussian_gradient(rows, *piece)) is None:
                total[members] += factor * self._add_autograd(rows, *piece)
            else:
                zeros, own = residuals.new_zeros(len(rows[-1])), model.split(particles[members])[1]
                total[members] += factor * model.likelihood.log_prob(residuals, zeros, own).sum(-1, dtype=torch.float64)
        return total

    @torch.no_grad()
    def pointwise(self, particles: Tensor) -> Tensor:
        """`[S, N]`: the log likelihood of each example, in the data's order."""
        network, batches = self._working.network, (batch for _, batch in self._examples.everything())
        if self._source.batch_size:  # these examples may be shuffled, and some left out
            network, batches = self.model.network, (batch for batch in self._source.in_order())
        (weights, own), columns, count = self.model.split(particles), [], 0
        for *inputs, targets in batches:
            count += len(targets)
            check_size("the pointwise log likelihood", len(particles) * count, "keep fewer draws")
            for tail, given in tails_on(network, tuple(inputs)):
                batch, targets = (*given, targets[: len(given[0])]), targets[len(given[0]) :]
                columns.append(particles.new_empty(len(particles), len(batch[-1])))
                for members, rows, part in pieces(len(particles), batch):
                    outputs = tail.outputs(weights[members], part[:-1])
                    columns[-1][members, rows] = self.model.likelihood.log_prob(outputs, part[-1], own[members])
        return torch.cat(columns, 1)

    def probe_outputs(self, particles: Tensor, most: int) -> Tensor:
        batches = (batch[:-1] for _, batch in self._examples.everything())
        return probe_outputs(self._working, batches, torch.split(particles, PROBE_PARTICLES), most)

    @torch.no_grad()
    def is_linear(self) -> bool:
        """Whether the outputs are affine in the sampled weights, as a last layer's are, on the first few examples."""
        network, (_, batch) = self._working.network, next(self._examples.everything())
        ends = nudged(network.weights[:1], 2, 1.0)
        try:
            one, other, middle = network.outputs(
                torch.cat([ends, ends.mean(0, keepdim=True)]), [part[:_FEW_EXAMPLES] for part in batch[:-1]]
            )
        except TRIAL_ERRORS:
            return False
        return bool((one + other - 2 * middle).norm() <= 1e-3 * (one - other).norm())

    def _log_likelihood(self, particles: Tensor, *batch: Tensor) -> Tensor:
        return self._working.log_likelihood(batch, particles)

    def _add_autograd(self, batch: Batch, particles: Tensor, power: float, out: Tensor) -> Tensor:
        values, gradient = self._autograd(particles, *batch)
        out.add_(gradient, alpha=power)
        return values

    def _add_gaussian_gradient(self, batch: Batch, particles: Tensor, power: float, out: Tensor) -> Tensor | None:
        """Returns the residuals, or None if the network has no such short cut."""
        network, likelihood = self._working.network, self.model.likelihood
        if self.model.scales or not isinstance(likelihood, GaussianLikelihood):
            return None
        if (inputs := network.fit_inputs(batch[:-1])) is None:
            return None
        if likelihood.learn:
            precisions = power / likelihood.noise_sd(self.model.split(particles)[1]).square()
        else:
            precisions = particles.new_full((1,), power / likelihood.sd**2)
        count = batch[-1].shape[0]
        targets, weights = batch[-1].reshape(count).expand(particles.shape[0], count), precisions.expand(count, -1).T
        heads = targets.new_zeros(count, dtype=torch.int64)
        residuals = torch.as_tensor(network.add_fit_gradient(particles, inputs, heads, targets, weights, out))
        if likelihood.learn:
            out[:, -1] += precisions * residuals.square().sum(-1) - power * residuals.shape[-1]
        return residuals


def _pieces_of(batches: Iterable[tuple[float, Batch]], particles: Tensor) -> Iterator[tuple[float, slice, Batch]]:
    for factor, batch in batches:
        for members, _, rows in pieces(len(particles), batch):
            yield factor, members, rows

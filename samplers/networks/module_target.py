"""The posterior over a network's weights, as a target for every sampler."""

import copy
from collections.abc import Iterable
from typing import Self

import torch
from torch import Tensor, nn

from ..factors import Product
from ..prior import GaussianPrior
from ..seeding import seeded_generator
from .data.factor import DataFactor
from .data.sources import Data, read_source
from .likelihood_forms import LikelihoodFunction, likelihood_of
from .likelihoods import Likelihood
from .model import Model
from .module import HasNetwork
from .particle_prior import ParticlePrior, Priors

_STANDARD_NORMAL = GaussianPrior()


class ModuleTarget(Product):
    """The prior on a module's weights, times the likelihood of all the data. The module itself is never changed.

    Whatever does not depend on the sampled weights, such as a frozen backbone, runs once for each example. The
    whole module runs each time if `forward` branches on values that depend on them or writes such values into another
    tensor, if a `DataLoader` augments or draws its examples at random, if over 2²⁹ numbers would have to be kept, or if
    less than half of the frozen weights would be spared.

    A particle holds the sampled parameters, flattened in the module's order, then log(scale / stated scale) for each
    learned scale, and last log(σ / sd) for learned noise. Under a learned scale it holds the weights as they would be
    at the stated scale, so read the real ones as `posterior[name]`.

    Args:
        module: an `nn.Module`, or an `EnsembleMLP` for its faster kernels. Dropout and BatchNorm layers must be in
            evaluation mode. It gives a tensor, or a dict with "logits".
        data: `(inputs, targets)` as tensors or arrays, with more inputs if the module takes more; a `Dataset`, which
            is read into memory; or a `DataLoader`, whose batches give minibatch gradients. The inputs may be a dict,
            and the targets may lie in it as "labels". Its entries go to the module as keywords, or as one dict if
            `forward` takes that.
        likelihood: a `GaussianLikelihood`, a `CategoricalLikelihood`, a function from the outputs to a torch
            distribution, or a function (outputs, targets) that gives each example's log likelihood.
        prior: a `GaussianPrior`, a `LaplacePrior`, or a scalar torch distribution, for each sampled weight. Or a dict
            of those by the names of parameters or submodules, in which `*` matches anything and the first match counts.
        parameters: the names of the parameters or submodules to sample. By default, all that require a gradient.
        batch_size: estimate gradients from minibatches of this size, which all particles share.
        full_batch: read a `DataLoader` into memory, so that gradients are exact, as NUTS, HMC and MALA need.
        seed: fixes the minibatches when a kernel is called directly. `sample` and `smc` use their own.
    """

    def __init__(
        self,
        module: nn.Module | HasNetwork,
        data: Data,
        likelihood: Likelihood | LikelihoodFunction,
        prior: Priors = _STANDARD_NORMAL,
        *,
        parameters: Iterable[str] | None = None,
        batch_size: int | None = None,
        full_batch: bool = False,
        seed: int = 0,
    ) -> None:
        model = Model.of(module, likelihood, parameters)
        source = read_source(data, model.network.weights, batch_size, full_batch)
        network, positional = model.network.called_with(source.names), len(source.first) - len(source.names) - 1
        outputs = Model(network, model.likelihood).first_outputs(source.first)
        self._whole_prior = ParticlePrior(prior, network, source.first[:-1], model.likelihood.num_parameters)
        likelihood = likelihood_of(likelihood, (outputs, source.first[-1][: len(outputs)]))
        self._model = model = Model(network, likelihood, self._whole_prior.scales, positional)
        # These come before the frozen part's long pass over the data.
        model.likelihood.check(outputs, source.first[-1])
        model.check_logits(source.first, outputs)
        source.warn_of_unshifted_labels()
        self.data_factor = DataFactor(model, source, seed)
        super().__init__(self._whole_prior, [(1.0, self.data_factor)])

    @property
    def size(self) -> int:
        """The length P of a particle: the sampled weights, then any learned scales of the prior, then learned noise."""
        return self._model.size

    def prior_draws(self, count: int, *, seed: int = 0) -> Tensor:
        """`[count, P]`: draws from the prior, which are the same on every device."""
        return self._whole_prior.draws(count, seeded_generator(seed, "prior"))

    def module_weights(self, count: int) -> Tensor:
        """`[count, P]`: copies of the module's weights, to start chains. An `EnsembleMLP` gives each member in turn."""
        weights = self._model.network.weights
        return nn.functional.pad(weights[torch.arange(count) % len(weights)], (0, self.size - weights.shape[1]))

    def reseeded(self, seed: int) -> Self:
        """A copy of the target, whose minibatches start afresh from `seed`."""
        target: Self = copy.copy(self)
        target.data_factor = self.data_factor.reseeded(seed)
        target._likelihoods = ((1.0, target.data_factor),)
        return target

"""The study's baselines: ensembles whose members are optimised, not sampled."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ....models import EnsembleMLP
from ....samplers import DivergenceError, GaussianLikelihood, GaussianPrior, Population
from ....samplers.kernels.adam import Adam
from ....samplers.networks.inputs import Inputs
from ....samplers.networks.prediction import Prediction
from ....samplers.target import Support
from ..architecture import Architecture, normal
from ..settings import ComparisonSettings
from .problem import Points

_BETAS = 0.9, 0.999


@dataclass(frozen=True)
class OptimisedEnsemble:
    """It predicts as a posterior does: an equal mixture over its members, each with the likelihood's noise."""

    network: EnsembleMLP
    likelihood: GaussianLikelihood

    def predict(self, inputs: Tensor) -> Prediction:
        return Prediction.of(self.network(inputs), self.likelihood)


def plain_ensemble(data: Points, settings: ComparisonSettings, seed: int) -> OptimisedEnsemble:
    """Members that differ only in where they start, which is a draw of the prior."""
    network = Architecture.of(settings).drawn(settings.particles, settings, seed, "members")
    targets = data[1].T.expand(settings.particles, -1)
    _train(network, data[0], targets, settings.ensemble_steps, settings.ensemble_decay, settings)
    return OptimisedEnsemble(network, GaussianLikelihood(settings.noise_sd))


def prior_ensemble(data: Points, settings: ComparisonSettings, seed: int) -> OptimisedEnsemble:
    """Randomised prior functions (Osband, Aslanides and Cassirer, 2018).

    Each member adds a fixed function drawn from the prior, and fits its own noisy copy of the targets. For a linear
    model with the prior's weight decay, that gives exact draws of the posterior.
    """
    architecture = Architecture.of(settings)
    network = architecture.drawn(settings.particles, settings, seed, "members")
    priors = architecture.drawn(settings.particles, settings, seed, "prior functions")
    remainders = data[1].T - priors(data[0])[..., 0].cpu()
    targets = remainders + settings.noise_sd * normal(remainders, seed, "target noise")
    _train(network, data[0], targets, settings.prior_ensemble_steps, settings.prior_ensemble_decay, settings)
    network.prior_parameters, network.prior_scale = priors.parameters, 1.0
    return OptimisedEnsemble(network, GaussianLikelihood(settings.noise_sd))


def _train(
    ensemble: EnsembleMLP, inputs: Tensor, targets: Tensor, steps: int, decay: float, settings: ComparisonSettings
) -> None:
    """Climb each member's log likelihood of its own row of `targets` `[K, N]`, plus `decay` times the log prior."""
    network, parameters = ensemble.network, ensemble.parameters
    batch = Inputs(network.place(inputs.numpy(), parameters))
    heads = torch.zeros(len(inputs), dtype=torch.int64)
    precisions = torch.full((1, len(inputs)), settings.noise_sd**-2)
    fit = [network.place(part.contiguous().numpy(), parameters) for part in (heads, targets, precisions)]
    prior = GaussianPrior(settings.prior_sd / decay**0.5) if decay else None
    support = Support.everything(parameters)
    # At a steady rate Adam keeps jittering, which would pass for uncertainty.
    for length, rate in (steps - steps // 5, settings.adam_rate), (steps // 5, settings.adam_rate / 10):
        optimizer = Adam(Population(parameters), rate, _BETAS, network.backend)
        for _ in range(length):
            if prior:
                prior.gradient(parameters, support, optimizer.gradient)
            network.add_fit_gradient(parameters, batch, fit[0], fit[1], fit[2], optimizer.gradient)
            optimizer.step(support)
        if not parameters.isfinite().all():
            raise DivergenceError("a member has diverged: lower --adam-rate")

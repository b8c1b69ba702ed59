"""One Langevin step on a network posterior, by our kernels and by batched torch autograd."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch

from ensembayes.models import EnsembleMLP
from ensembayes.samplers import GaussianPrior, Population, SymplecticEuler, Target
from ensembayes.samplers.networks.inputs import Inputs

MEMBERS, BATCH, STEP_SIZE, MOMENTUM_DECAY, SEA = 10, 128, 1e-3, 0.9, 50
DENSE_SIZES, DEEP_SEA_SIZES = (8, 50, 50, 3), (SEA**2, 50, 50, 2)
PRIOR = GaussianPrior(1.0)


def visited_states(episodes: int, rng: np.random.Generator) -> np.ndarray:
    seen, columns = np.zeros((SEA, SEA), bool), np.zeros(episodes, int)
    for row in seen:
        row[columns] = True
        columns = np.maximum(0, columns + rng.choice([-1, 1], episodes))
    return seen.ravel()


class Fit(Target):
    """A minibatch of made-up TD targets. On Deep Sea, `episodes` of random play have marked the seen states.

    With None, every state that can be reached has been seen.
    """

    exact = False

    def __init__(self, sizes: tuple[int, ...], episodes: int | None) -> None:
        rng = np.random.default_rng(0)
        self.ensemble = EnsembleMLP(sizes, MEMBERS)
        self.inputs, seen = Inputs(rng.normal(size=(BATCH, sizes[0])).astype(np.float32)), np.ones(sizes[0], bool)
        if sizes == DEEP_SEA_SIZES:
            seen = np.tri(SEA, dtype=bool).ravel() if episodes is None else visited_states(episodes, rng)
            states = rng.choice(seen.nonzero()[0], (BATCH, 1)).astype(np.int32)
            self.inputs = Inputs(np.ones((BATCH, 1), np.float32), states)
        self.support = self.ensemble.network.support(seen, "cpu")
        self.heads, self.targets = rng.integers(sizes[-1], size=BATCH), rng.random((MEMBERS, BATCH), np.float32)
        self.precisions = np.ones((1, BATCH), np.float32)

    def log_prior(self, particles: torch.Tensor) -> torch.Tensor:
        return PRIOR.log_density(particles)

    def log_likelihood(self, particles: torch.Tensor) -> torch.Tensor:
        outputs = self.ensemble.network.forward(particles, self.inputs)[:, range(BATCH), self.heads]
        return torch.from_numpy(-0.5 * np.square(self.targets - outputs).sum(-1))

    def gradient(self, particles: torch.Tensor, out: torch.Tensor) -> None:
        PRIOR.gradient(particles, self.support, out)
        self.ensemble.network.add_fit_gradient(particles, self.inputs, self.heads, self.targets, self.precisions, out)


def our_steps(sizes: tuple[int, ...], episodes: int | None) -> Iterator[None]:
    fit = Fit(sizes, episodes)
    kernel = SymplecticEuler(Population(fit.ensemble.parameters), STEP_SIZE, momentum_decay=MOMENTUM_DECAY)
    return kernel.transitions(fit, 0)


def autograd_steps(sizes: tuple[int, ...]) -> Iterator[None]:
    """As one would write it by hand: a tensor for each layer's weights and biases, `baddbmm`, in-place updates."""
    fit = Fit(sizes, None)
    layers = fit.ensemble.layers(fit.ensemble.parameters)
    tensors = [part.clone().requires_grad_() for layer in layers for part in (layer[:, :-1], layer[:, -1:])]
    momenta = [torch.randn_like(tensor) for tensor in tensors]
    inputs = fit.inputs.dense(sizes[0], torch.device("cpu")).expand(MEMBERS, -1, -1)
    heads, targets = torch.from_numpy(fit.heads).expand(MEMBERS, -1)[..., None], torch.from_numpy(fit.targets)
    while True:
        outputs = torch.baddbmm(tensors[1], inputs, tensors[0])
        for weights, bias in zip(tensors[2::2], tensors[3::2], strict=True):
            outputs = torch.baddbmm(bias, torch.nn.functional.leaky_relu(outputs), weights)
        log_likelihood = -0.5 * (targets - outputs.gather(-1, heads)[..., 0]).square().sum()
        gradients = torch.autograd.grad(log_likelihood, tensors)
        with torch.no_grad():
            for tensor, momentum, gradient in zip(tensors, momenta, gradients, strict=True):
                momentum.mul_(MOMENTUM_DECAY).add_(gradient.sub_(tensor), alpha=STEP_SIZE)
                momentum.add_(gradient.normal_(), alpha=math.sqrt(2 * (1 - MOMENTUM_DECAY)))
                tensor.add_(momentum, alpha=STEP_SIZE)
        yield


def flops_of_a_step(sizes: tuple[int, ...]) -> int:
    """The matrix products alone: forward, by the weights, and by every layer's input but the first's."""
    weights = [fan_in * fan_out for fan_in, fan_out in pairwise(sizes)]
    return 2 * MEMBERS * BATCH * (3 * sum(weights) - weights[0])


def large_products(side: int) -> Iterator[None]:
    left, right, out = torch.randn(3, side, side)
    while True:
        torch.mm(left, right, out=out)
        yield

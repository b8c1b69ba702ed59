"""Infer a normal mean by SMC along a path of our own, with Langevin moves, and compare with the closed form."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.distributions import MultivariateNormal, Normal

from ensembayes.samplers import Population, SymplecticEuler, Target, temper

generator = torch.Generator().manual_seed(0)
data = 1.5 + torch.randn(20, generator=generator)


@dataclass
class TemperedPosterior(Target):
    """mean ~ N(0, 1) and each datum ~ N(mean, 1), with the likelihood raised to `power`."""

    power: float

    def log_prior(self, particles: Tensor) -> Tensor:
        return Normal(0.0, 1.0).log_prob(particles).sum(-1)

    def log_likelihood(self, particles: Tensor) -> Tensor:
        return self.power * Normal(particles, 1.0).log_prob(data).sum(-1)


class PriorToPosterior:
    def target(self, position: float) -> Target:
        return TemperedPosterior(position)

    def log_ratio(self, particles: Tensor, position: float) -> Callable[[float], Tensor]:
        log_likelihood = TemperedPosterior(1.0).log_likelihood(particles)
        return lambda step: step * log_likelihood


population = Population(torch.randn(4000, 1, generator=generator), seed=0)
kernel = SymplecticEuler(population, step_size=0.03, seed=0)
report = temper(population, PriorToPosterior(), lambda target: kernel.move(target, 50))

draws, count = population.particles[:, 0].double(), len(data)
mean = population.weights @ draws
sd = (population.weights @ (draws - mean) ** 2).sqrt()
log_evidence = MultivariateNormal(torch.zeros(count), torch.eye(count) + 1).log_prob(data)
print(f"SMC:   mean {mean:.3f} sd {sd:.3f} log evidence {report.log_evidence:.3f}")
print(f"Exact: mean {data.sum() / (count + 1):.3f} sd {1 / math.sqrt(count + 1):.3f} log evidence {log_evidence:.3f}")

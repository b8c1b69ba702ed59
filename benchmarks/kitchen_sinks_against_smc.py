"""What linearising costs in `invert synthetic` through sin and tanh: the kitchen sinks' SMSE-f, beside SMC's.

No estimate has a lower expected squared error than the posterior mean under the process and the noise that made the
data. SMC approximates that mean, for the first fold of each seed.
"""

import argparse

import torch
from torch import Tensor

from ensembayes.experiments.inversion.settings import SyntheticSettings
from ensembayes.experiments.inversion.synthetic import FORWARD_MODELS, SyntheticProblem
from ensembayes.samplers import smc

FUNCTIONS = "sin", "tanh"
SIGNAL_SD, LENGTH_SCALE, NOISE_SD = 0.8, 0.6, 0.2
EIGENVECTORS = 32  # the process's spectrum falls fast, so the rest hold next to nothing


def process_basis(inputs: Tensor) -> Tensor:
    values, vectors = torch.linalg.eigh((-((inputs[:, None] - inputs) / LENGTH_SCALE).square() / 2).exp())
    return SIGNAL_SD * vectors[:, -EIGENVECTORS:] * values[-EIGENVECTORS:].sqrt()


def posterior_mean_smse(problem: SyntheticProblem, function: str, basis: Tensor, particles: int, seed: int) -> float:
    forward, train = FORWARD_MODELS[function], problem.folds == 0
    observations, readout = (forward(problem.latent) + problem.noise)[train, 0], basis[train].T
    result = smc(
        lambda weights: -weights.square().sum(-1) / 2,
        lambda weights: -(forward(weights @ readout) - observations).square().sum(-1) / (2 * NOISE_SD**2),
        torch.randn(particles, EIGENVECTORS, dtype=torch.float64, generator=torch.Generator().manual_seed(seed)),
        ess_target=0.8,
        seed=seed,
        progress=False,
    )
    mean, truth = basis[~train] @ (result.weights.double() @ result.particles), problem.latent[~train, 0]
    return float((mean - truth).square().mean() / truth.var(correction=0))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--functions", nargs="+", choices=FUNCTIONS, default=FUNCTIONS)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(100, 110))
    parser.add_argument("--particles", type=int, default=200)
    parser.add_argument("--frequencies", type=int, default=100)
    options = parser.parse_args()
    torch.set_num_threads(1)
    problems = {seed: SyntheticProblem.drawn(SyntheticSettings(), seed) for seed in options.seeds}
    basis = process_basis(problems[options.seeds[0]].inputs)
    for function in options.functions:
        rows = []
        for seed, problem in problems.items():
            fits = ("eks", options.frequencies), ("uks", options.frequencies), ("eks", None)
            ours = [problem.scores(function, *fit, 0, seed)["smse_f"] for fit in fits]
            rows.append([posterior_mean_smse(problem, function, basis, options.particles, seed), *ours])
            print(function, seed, "SMC {:.3f}, EKS {:.3f}, UKS {:.3f}, default {:.3f}".format(*rows[-1]), flush=True)
        print(function, "mean: SMC {:.3f}, EKS {:.3f}, UKS {:.3f}, default {:.3f}".format(*torch.tensor(rows).mean(0)))

"""How often the kitchen sinks' 95% bands hold latents that are drawn from the exact Gaussian process.

The 50 inputs span 8 length scales. "EKS" and "UKS" are the defaults, which learn all hyper-parameters. With several
latents they are given the true prior means, and start from the true variances. "Uncorrected" is that EKS with
`correct=False`. "Known" is EKS with the true hyper-parameters, and "Published" adds `covariance="factorised"` to that.
"""

import argparse
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ensembayes.experiments.inversion.random_functions import gaussian_process_draws
from ensembayes.experiments.inversion.seismic.layers import travel_times
from ensembayes.models import KitchenSinks

ROWS, LENGTH_SCALES = 50, 8


class Problem(NamedTuple):
    forward: Callable[[Tensor], Tensor]
    prior_mean: list[float]
    prior_sd: list[float]
    noise_sd: float


def mixed(*rows: list[float]) -> Callable[[Tensor], Tensor]:
    return lambda latents: latents @ latents.new_tensor(rows).T


def fading(latents: Tensor) -> Tensor:
    return latents[:, :1] * (-latents[:, 1:] * latents.new_tensor([0.3, 1])).exp()


PROBLEMS = {
    "linear": Problem(mixed([1, 0.8], [0.6, 1]), [0, 0], [1, 1], 0.2),
    "three": Problem(mixed([1, 0.5, 0.2], [0.3, 1, 1]), [0, 0, 0], [1, 1, 1], 0.1),
    "fading": Problem(fading, [5000, 1], [1000, 0.3], 100),
    "layers": Problem(travel_times, [200, 500, 1950, 2300], [30, 75, 195, 230], 0.01),
    "product": Problem(lambda latents: latents.prod(-1, keepdim=True), [3, 2], [0.6, 0.5], 0.1),
    "saturating": Problem(lambda latents: (-latents.exp()).exp(), [0], [1], 0.05),
    "tanh": Problem(lambda latents: (2 * latents).tanh(), [0], [1], 0.1),
}
FITS: dict[str, dict[str, Any]] = {
    "Published": {"covariance": "factorised", "learn": False},
    "Known": {"learn": False},
    "Uncorrected": {"correct": False},
    "EKS": {},
    "UKS": {"method": "uks"},
}


def coverage(problem: Problem, options: dict[str, Any], seed: int) -> tuple[float, bool]:
    """The share of the true values in the bands, and whether the fit warned."""
    generator, x = torch.Generator().manual_seed(seed), torch.linspace(0, LENGTH_SCALES, ROWS, dtype=torch.float64)
    mean, sd = x.new_tensor(problem.prior_mean), x.new_tensor(problem.prior_sd)
    truth = mean + sd * gaussian_process_draws(x, "rbf", len(mean), generator)
    y = problem.forward(truth)
    y = y + problem.noise_sd * torch.randn(y.shape, generator=generator)
    # Only the prior can say how several latents share what the data do not tell apart.
    given = {"prior_mean": mean, "prior_variance": sd.square()} if len(mean) > 1 or "learn" in options else {}
    given |= {"length_scale": 1, "noise_sd": problem.noise_sd} if "learn" in options else {}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = KitchenSinks(problem.forward, len(mean), seed=seed, **given | options)
        found, variance = model.fit(x, y, progress=False).predict_latent(x)
    return float(((found - truth).abs() < 1.96 * variance.sqrt()).double().mean()), bool(caught)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=PROBLEMS)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=30)
    options = parser.parse_args()
    torch.set_num_threads(1)
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    print("Coverage (standard error), and the fits that warned")
    print(f"| Problem | {' | '.join(FITS)} |\n" + "|---" * (len(FITS) + 1) + "|")
    for name in options.problems:
        runs = torch.tensor([[coverage(PROBLEMS[name], fit, seed) for seed in seeds] for fit in FITS.values()])
        cells = [
            f"{100 * shares.mean():.0f}% ({100 * shares.std() / len(seeds) ** 0.5:.1f}), {warned.sum():.0f}"
            for shares, warned in runs.mT
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)

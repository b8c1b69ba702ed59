"""The cost of a kitchen sinks fit at N and 10 N rows, and of its latents' means and variances.

Each fit has a process of its own, so that the growth of its peak memory is the fit's alone.

For the survey in docs/results/inversion.md, add `--problem seismic --rows 113 1130 --seeds 100`.
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import time
from typing import Any

import torch
from torch import Tensor

from ensembayes.experiments.inversion.seismic.layers import LayerPrior, travel_times
from ensembayes.experiments.inversion.seismic.survey import Survey
from ensembayes.experiments.inversion.settings import SeismicSettings
from ensembayes.models import KitchenSinks

BYTES_IN_A_UNIT = 1 if sys.platform == "darwin" else 1024

Problem = tuple[Tensor, Tensor, Tensor, dict[str, Any]]  # x, y, the true latents, and the model's arguments


def forward(latents: Tensor) -> Tensor:
    first, second = latents.unbind(-1)
    return torch.stack([first * second, first + second.square() / 4], -1)


def two_latents(rows: int, seed: int) -> Problem:
    torch.manual_seed(seed)
    x = 10 * torch.rand(rows)
    truth = torch.stack([3 + x.sin() / 2, 1 + x.cos() / 2], -1)
    model = {"forward": forward, "prior_mean": [3, 1], "prior_variance": 0.25, "length_scale": 1, "noise_sd": 0.1}
    return x, forward(truth) + 0.1 * torch.randn(rows, 2), truth, model


def seismic(sites: int, seed: int) -> Problem:
    """The line grows with the sites, which are 400 m apart."""
    prior = LayerPrior.of(SeismicSettings())
    survey = Survey.generated(sites, prior, seed)
    model = {"prior_mean": prior.mean, "prior_variance": prior.sd.square(), "noise_sd": prior.noise_sd}
    return survey.positions, survey.times, survey.truth, model | {"forward": travel_times, "length_scale": 3000}


PROBLEMS = {"two-latents": two_latents, "seismic": seismic}


def measure(problem: str, rows: int, method: str, seed: int) -> tuple[float, float, float, bool]:
    """CPU seconds, megabytes, the share of the truth in the 95% bands, and whether the fit converged."""
    x, y, truth, options = PROBLEMS[problem](rows, seed)
    model = KitchenSinks(num_latents=truth.shape[1], method=method, learn=False, seed=seed, **options)
    model.fit(x[:10], y[:10], progress=False)  # loads what a first call loads
    peak, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    mean, variance = model.fit(x, y, progress=False).predict_latent(x)
    seconds, growth = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak
    covered = ((mean - truth).abs() < 1.96 * variance.sqrt()).double().mean()
    return seconds, growth * BYTES_IN_A_UNIT / 1e6, float(covered), model.converged


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--problem", choices=PROBLEMS, default="two-latents")
    parser.add_argument("--methods", nargs="+", choices=["eks", "uks"], default=["eks", "uks"])
    parser.add_argument("--rows", type=int, nargs="+", default=[5_000, 50_000])
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print("| Method | N | CPU seconds: median (range) | Added peak MB | In the 95% bands | Converged |")
    print("|---" * 6 + "|", flush=True)
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for method in arguments.methods:
            for rows in arguments.rows:
                runs = [pool.apply(measure, (arguments.problem, rows, method, seed)) for seed in arguments.seeds]
                *figures, converged = zip(*runs, strict=True)
                seconds, megabytes, covered = map(statistics.median, figures)
                spread = f"{seconds:.2f} ({min(figures[0]):.2f} to {max(figures[0]):.2f})"
                cells = f"{spread} | {megabytes:.0f} | {covered:.0%} | {sum(converged)}"
                print(f"| {method.upper()} | {rows:,} | {cells} |", flush=True)

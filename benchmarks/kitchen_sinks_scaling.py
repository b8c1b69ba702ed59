"""The cost of a kitchen sinks fit at N and 10 N rows, with two coupled latents and 200 features for each.

Each fit has a process of its own, so that the growth of its peak memory is the fit's alone.
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import time

import torch
from torch import Tensor

from ensembayes.models import KitchenSinks

BYTES_IN_A_UNIT = 1 if sys.platform == "darwin" else 1024


def forward(latents: Tensor) -> Tensor:
    first, second = latents.unbind(-1)
    return torch.stack([first * second, first + second.square() / 4], -1)


def fit(method: str, rows: int, seed: int) -> Tensor:
    """The errors in the latents, at the first 1,000 rows."""
    torch.manual_seed(seed)
    x = 10 * torch.rand(rows)
    truth = torch.stack([3 + x.sin() / 2, 1 + x.cos() / 2], -1)
    options = {"prior_mean": [3, 1], "prior_variance": 0.25, "length_scale": 1, "noise_sd": 0.1, "learn": False}
    model = KitchenSinks(forward, 2, method, seed=seed, **options)
    model.fit(x, forward(truth) + 0.1 * torch.randn(rows, 2), progress=False)
    return model.predict_latent(x[:1000])[0] - truth[:1000]


def measure(method: str, rows: int, seed: int) -> tuple[float, float, float]:
    """CPU seconds, megabytes and the RMS error."""
    torch.set_num_threads(1)
    fit(method, 10, seed)  # loads what a first call loads
    peak, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    errors = fit(method, rows, seed)
    seconds, growth = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak
    return seconds, growth * BYTES_IN_A_UNIT / 1e6, float(errors.square().mean().sqrt())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[5_000, 50_000])
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    arguments = parser.parse_args()
    print(
        "| Method | N | CPU seconds: median (range) | Added peak MB | RMS error in f |\n|---|---|---|---|---|",
        flush=True,
    )
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for method in "eks", "uks":
            for rows in arguments.rows:
                runs = [pool.apply(measure, (method, rows, seed)) for seed in arguments.seeds]
                seconds, megabytes, error = map(statistics.median, zip(*runs, strict=True))
                spread = f"{seconds:.2f} ({min(runs)[0]:.2f} to {max(runs)[0]:.2f})"
                print(f"| {method.upper()} | {rows:,} | {spread} | {megabytes:.0f} | {error:.4f} |", flush=True)

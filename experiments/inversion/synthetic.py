"""The paper's synthetic benchmark: recover one latent function through each of five forward models."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from ...models import KitchenSinks
from ...samplers.seeding import seeded_generator
from ...support.progress import QUIET_SECONDS, counted_progress
from ..data import write_table
from ..runner.folder import Summary
from ..runner.plots import save_pictures
from .pictures import feature_sweep
from .published import SYNTHETIC
from .random_functions import gaussian_process_draws
from .settings import SyntheticSettings
from .study import PUBLISHED, Inversion, ignoring_narrow_bands

FORWARD_MODELS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda f: f,
    "poly3": lambda f: f**3 + f**2 + f,
    "exp": torch.exp,
    "sin": torch.sin,
    "tanh": lambda f: torch.tanh(2 * f),
}
_POINTS, _FOLDS, _LENGTH_SCALE, _NOISE_SD = 1000, 5, 0.6, 0.2
_SCORES = ("smse_f", "nlpd_f", "smse_g")
_FITS, _PICTURE = "fits.csv", "features.png"


@dataclass(frozen=True)
class SyntheticProblem:
    """All forward models share the latent function and the noise. `folds` `[N]` says which fold trains on a point."""

    inputs: Tensor
    latent: Tensor
    noise: Tensor
    folds: Tensor

    @classmethod
    def drawn(cls, settings: SyntheticSettings, seed: int) -> Self:
        generator = seeded_generator(seed, "synthetic inversion")
        inputs = torch.linspace(-2 * math.pi, 2 * math.pi, _POINTS, dtype=torch.float64)
        latent = settings.signal_sd * gaussian_process_draws(inputs / _LENGTH_SCALE, settings.kernel, 1, generator)
        noise = _NOISE_SD * torch.randn(latent.shape, dtype=latent.dtype, generator=generator)
        return cls(inputs, latent, noise, torch.randperm(_POINTS, generator=generator) % _FOLDS)

    @ignoring_narrow_bands()
    def scores(self, function: str, method: str, frequencies: int | None, fold: int, seed: int) -> dict[str, Any]:
        """Of the published method, or without `frequencies` of the model's defaults."""
        forward, train, test = FORWARD_MODELS[function], self.folds == fold, self.folds != fold
        options: dict[str, Any] = PUBLISHED | {"num_frequencies": frequencies} if frequencies else {}
        model = KitchenSinks(forward, method=method, seed=seed * _FOLDS + fold, **options)
        model.fit(self.inputs[train], (forward(self.latent) + self.noise)[train], progress=False)
        (mean, variance), truth = model.predict_latent(self.inputs[test]), self.latent[test]
        return {
            "smse_f": _smse(mean, truth),
            "nlpd_f": float(((mean - truth).square() / variance + (2 * math.pi * variance).log()).mean() / 2),
            "smse_g": _smse(model.predict(self.inputs[test])[0], forward(truth)),
            "converged": model.converged,
        }


class SyntheticInversion(Inversion):
    command, outputs = "invert synthetic", (_FITS, _PICTURE)

    def __init__(self, settings: SyntheticSettings) -> None:
        self._settings, self.identity = settings, settings.stored()

    def _invert(self, folder: Path) -> Summary:
        settings = self._settings
        problems = {
            seed: SyntheticProblem.drawn(settings, seed)
            for seed in range(settings.seed, settings.seed + settings.seeds)
        }
        sizes = sorted({settings.frequencies, *settings.sweep})
        cases = list(product(dict.fromkeys(settings.functions), dict.fromkeys(settings.method), sizes))
        repeats, fits, results = list(product(problems, range(settings.folds))), [], []
        with counted_progress("fit", len(cases) * len(repeats), True, delay=QUIET_SECONDS) as show:
            for function, method, frequencies in cases:
                case = {"function": function, "method": method, "features": 2 * frequencies}
                for seed, fold in repeats:
                    scores = problems[seed].scores(function, method, frequencies, fold, seed)
                    fits.append(case | {"seed": seed, "fold": fold} | scores)
                    show(len(fits), f"{function} by {method}, {2 * frequencies} features")
                results.append(case | _pooled(fits[-len(repeats) :]))
        write_table(folder / _FITS, list(fits[0]), (fit.values() for fit in fits))
        save_pictures(folder, {_PICTURE: lambda: feature_sweep(results)})
        return {
            "table": [result for result in results if result["features"] == 2 * settings.frequencies],
            "sweep": results,
            "seeds": list(problems),
            "largest_latent": [float(problem.latent.abs().max()) for problem in problems.values()],
        }

    def describe(self, summary: Summary) -> str:
        """A Markdown table, with the published figure after each of ours."""
        lines = [
            "| g | Method | SMSE-f | Published | Within | NLPD-f | Published | SMSE-g | Published |",
            "|---" * 9 + "|",
        ]
        for row in summary["table"]:
            paper, by_seed = SYNTHETIC[row["function"], row["method"]], row["smse_f_by_seed"]
            within = sum(smse <= paper.smse_f + 2 * paper.smse_f_sd for smse in by_seed)
            lines.append(
                f"| {row['function']} | {row['method'].upper()} | {row['smse_f']:.3f} ({row['smse_f_sd']:.3f}) "
                f"| {paper.smse_f:.3f} ({paper.smse_f_sd:.3f}) | {within}/{len(by_seed)} "
                f"| {row['nlpd_f']:.2f} ({row['nlpd_f_sd']:.2f}) | {paper.nlpd_f:.2f} ({paper.nlpd_f_sd:.2f}) "
                f"| {row['smse_g']:.3f} | {paper.smse_g:.3f} |"
            )
        lines += [
            f"\nMean (sd) over folds and seeds, with {summary['table'][0]['features']} features. The paper has 200, "
            "and another latent function.",
            "Within: the seeds whose SMSE-f is at most two published sds above the published one.",
        ]
        if folded := sum(largest > math.pi / 2 for largest in summary["largest_latent"]):
            lines.append(
                f"In {folded} of {len(summary['seeds'])} seeds |f| passes pi/2, where sin folds back and tanh is flat, "
                "so a linearised fit tends to fall short of f's peaks."
            )
        if unconverged := sum(result["unconverged_fits"] for result in summary["sweep"]):
            lines.append(f"Fits that did not converge, which {_FITS} lists: {unconverged}")
        return "\n".join(lines)


def _pooled(fits: list[dict[str, Any]]) -> dict[str, Any]:
    pooled: dict[str, Any] = {"unconverged_fits": sum(not fit["converged"] for fit in fits)}
    for name in _SCORES:
        values = [fit[name] for fit in fits]
        pooled |= {name: statistics.fmean(values), f"{name}_sd": statistics.stdev(values) if values[1:] else 0.0}
    seeds = dict.fromkeys(fit["seed"] for fit in fits)
    by_seed = [statistics.fmean(fit["smse_f"] for fit in fits if fit["seed"] == seed) for seed in seeds]
    return pooled | {"smse_f_by_seed": by_seed}


def _smse(predicted: Tensor, truth: Tensor) -> float:
    return float((predicted - truth).square().mean() / truth.var(correction=0))

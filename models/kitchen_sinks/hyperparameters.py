"""The length scales, the prior and the noise: their most probable values, and others that the data allow."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...support.errors import DivergenceError
from .damping import Damping
from .fitting import Fit, Fitting, Hyperparameters
from .forward_model import Linearisation
from .gauss_newton import factorisation_cost
from .start import explaining_variances, spreads

NAMES = ("length_scale", "prior_variance", "noise_sd")

_MAX_ROUNDS, _ROUNDS_WITH_A_SCAN, _EVIDENCE_TOLERANCE = 30, 2, 0.05
_FAR_OFF, _MOST_LENGTH_SCALES = 100.0, 20
_RATIO_SCALE, _MEAN_SD, _LEAP = 1.5, 2.0, math.log(1e8)
# How far each may go from its start. Noise-free data would otherwise drive the noise to 0.
_RANGES = {
    "prior_mean": 10.0,
    "length_scale": math.log(1e4),
    "prior_variance": math.log(1e12),
    "noise_sd": math.log(1e3),
}
_FIRST_OBSERVATIONS, _FEWEST_ROWS, _CLUSTERS, _COST_OF_A_TRIAL = 500, 50, 4, 3e8
_WIDEST_LOG_SD, _NUDGE = 1.5, 0.05


@dataclass(frozen=True)
class Learning:
    """Of the `learned` names, from `start`. The noise sds have Gamma priors of `noise_shape`, with modes there."""

    fitting: Fitting
    start: Hyperparameters
    learned: Sequence[str]
    noise_shape: float

    def run(self, generator: torch.Generator) -> tuple["Learning", Fit]:
        """The learning on the rows that it used, and its fit to them.

        Nyström's features can be as many as the rows, so a few rows come first, and more if their features are few.
        """
        fitting, rows = self.fitting, len(self.fitting.inputs)
        count = max(_FIRST_OBSERVATIONS * rows // int((~fitting.observations.isnan()).sum()), _FEWEST_ROWS)
        if fitting.frequencies is not None or rows <= count:
            return self, self.rounds(self.start, _ROUNDS_WITH_A_SCAN)
        order = _near_and_far(fitting.inputs, fitting.observations, generator)
        few = replace(self, fitting=fitting.on_rows(order[:count], self.start["prior_mean"]))
        fit = few.rounds(self.start, _ROUNDS_WITH_A_SCAN, rows)
        for size in (min(factor * count, rows) for factor in (8, 4, 2)):
            more = replace(self, fitting=fitting.on_rows(order[:size], self.start["prior_mean"]))
            line, _ = more.fitting.at_the_prior(fit.hyperparameters)
            if factorisation_cost(more.fitting.problem(fit.hyperparameters, line)[1]) < _COST_OF_A_TRIAL:
                return more, more.rounds(fit.hyperparameters, 0)
        return few, fit

    def draws(self, fit: Fit, count: int, generator: torch.Generator) -> Iterator[Hyperparameters]:
        """From their posterior under the linearised model, in opposite pairs.

        Each starts as a draw of Laplace's approximation, and then moves along its ray until its density has fallen as
        far as a Gaussian's would (Chorin and Tu, 2009). That follows the skew of a variance, and stops at a cliff.
        The tilt turns densities of sds into those of logarithms, and as in REML gives back what a learned mean hid.
        """
        mode, line = fit.hyperparameters, fit.solution.line
        axes = np.eye(sum(self._sizes))
        slope = self._loss(0 * axes[0], mode, line)[1]
        curvature = np.stack([self._loss(_NUDGE * axis, mode, line)[1] - slope for axis in axes]) / _NUDGE
        precisions, directions = np.linalg.eigh((curvature + curvature.T) / 2)
        root = directions / np.sqrt(precisions.clip(0) + _WIDEST_LOG_SD**-2) @ directions.T
        left, _, right = np.linalg.svd(torch.randn(count // 2, len(axes), generator=generator).double().numpy(), False)
        normals = math.sqrt(max(count // 2, len(axes))) * left @ right  # so that even a few have the right spread
        powers = {"prior_variance": 1.0 if "prior_mean" in self.learned else 0.5, "noise_sd": 1.0}
        tilt = np.repeat([powers.get(name, 0.0) for name in self.learned], self._sizes)

        def loss(growth: NDArray[np.float64]) -> float:
            bound = growth @ growth / (2 * _WIDEST_LOG_SD**2)  # where the evidence is flat
            return float(self._loss(growth, mode, line, False)[0] - tilt @ growth + bound)

        centre = min((share * root @ root @ tilt for share in (1, 0.5, 0)), key=loss)
        least = loss(centre)
        for normal in (sign * each for each in normals for sign in (1, -1)):
            ray, wanted = root @ normal, normal @ normal / 2
            for _ in range(2):
                ray *= math.sqrt(np.clip(wanted / max(loss(centre + ray) - least, 1e-9), 0.25, 2))
            yield self._grown(mode, self.fitting.inputs.new_tensor(centre + ray))

    def rounds(self, current: Hyperparameters, scans: int, all_rows: int = 0) -> Fit:
        """Each round maximises the linearised model's evidence, then fits and linearises again."""
        fitting, damping = self.fitting, Damping()
        line, variances = fitting.at_the_prior(current)
        rows, columns = fitting.inputs.shape
        halvings = max(5, int(math.log2(max(rows, all_rows)) / columns) - 2)  # down to about the rows' spacing
        if not scans:
            near = fitting.solved(current, line, variances, warm=False).solution
            line, variances = near.line, near.variances
        elif "prior_variance" in self.learned:
            # From a start of the wrong size the evidence is flat, and the noise takes up the signal.
            wanted = explaining_variances(line, fitting.observations, current["prior_variance"])
            if (shortfall := (wanted / current["prior_variance"]).min()) > _FAR_OFF:
                current = current | {"prior_variance": shortfall * current["prior_variance"]}
        for round_ in range(_MAX_ROUNDS):
            before = float(self._score(current, line))
            if "length_scale" in self.learned and round_ < scans:
                # The evidence has many local maxima in the length scale.
                scales = [2.0**power * self.start["length_scale"] for power in range(-halvings, 3)]
                options = [current, *(current | {"length_scale": scale} for scale in scales)]
                current = max(options, key=lambda option: float(self._score(option, line)))
            growth = self._best_growth(current, line)
            after = self._score(self._grown(current, growth), line)
            current = self._grown(current, growth * (1.0 if round_ < scans else damping.share_of(growth)))
            # The first sigma points span the prior. From fitted weights they can push a mean over a fold of g.
            fit = fitting.solved(current, line, variances, warm=round_ > 0 or not scans)
            line, variances = fit.solution.line, fit.solution.variances
            if round_ >= scans - 1 and after - before < _EVIDENCE_TOLERANCE:
                return fit
        failure = f"its hyper-parameters were still moving after {_MAX_ROUNDS} rounds"
        return fit._replace(solution=replace(fit.solution, failure=failure))

    @property
    def _sizes(self) -> list[int]:
        """Many length scales would overfit, so they keep their ratios."""
        tied = len(self.start["length_scale"]) > _MOST_LENGTH_SCALES
        return [1 if tied and name == "length_scale" else len(self.start[name]) for name in self.learned]

    def _grown(self, values: Hyperparameters, growth: Tensor) -> Hyperparameters:
        """The mean grows by the start's prior sds, and the rest by logarithms."""
        sd = self.start["prior_variance"].sqrt()
        return values | {
            name: values[name] + sd * part if name == "prior_mean" else values[name] * part.exp()
            for name, part in zip(self.learned, torch.split(growth, self._sizes), strict=True)
        }

    def _growth(self, values: Hyperparameters) -> Hyperparameters:
        """Since the start."""
        shift = (values["prior_mean"] - self.start["prior_mean"]) / self.start["prior_variance"].sqrt()
        return {name: (values[name] / self.start[name]).log() for name in NAMES} | {"prior_mean": shift}

    def _score(self, values: Hyperparameters, line: Linearisation) -> Tensor:
        """The log posterior density, if g were this `line`. Its constant is one that no units change."""
        evidence = self.fitting.linear_fit(self.fitting.problem(values, line)[1], line)[0]
        units = self.start["noise_sd"].log().expand_as(line.values)[~self.fitting.observations.isnan()].sum()
        return evidence + units + self._log_prior(*self._growth(values).values())

    def _log_prior(self, scales: Tensor, variances: Tensor, noise: Tensor, means: Tensor) -> Tensor:
        """Of the growth since the start.

        Where the data say little, the evidence alone gives a latent no variance, and so no band. So ratios have
        Student-t priors, whose tails still let data move them by orders of magnitude. And near 0, an sd's
        density falls in proportion to it (Chung et al., 2013), which the published method does without.
        """
        gaps = [(logs[:, None] - logs) / _RATIO_SCALE for logs in (scales, variances)]
        prior = (
            -2 * torch.cat([gap.square().log1p().mean(0) for gap in gaps]).sum() - (means / _MEAN_SD).square().sum() / 2
        )
        if not self.fitting.factorised:
            logs = variances + math.log(len(self.fitting.inputs))  # N rows cannot see a variance much under 1 / N
            logs = logs if self.noise_shape > 1 else torch.cat([logs, 2 * noise])
            prior = prior + torch.nn.functional.logsigmoid(logs).sum() / 2
        return prior + (self.noise_shape - 1) * (noise - noise.exp()).sum()

    def _loss(
        self, growth: NDArray[np.float64], values: Hyperparameters, line: Linearisation, gradient: bool = True
    ) -> tuple[float, NDArray[np.float64]]:
        with torch.set_grad_enabled(gradient), suppress(DivergenceError):
            logs = self.fitting.inputs.new_tensor(growth).requires_grad_(gradient)
            loss = -self._score(self._grown(values, logs), line)
            return loss.item(), torch.autograd.grad(loss, logs)[0].cpu().numpy() if gradient else 0 * growth
        return 1e15, 0 * growth

    def _best_growth(self, current: Hyperparameters, line: Linearisation) -> Tensor:
        from scipy.optimize import minimize  # slow to load, and the agents import this package

        def loss(growth: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            value, gradient = self._loss(growth, current, line)
            return value / count, gradient / count  # so that the optimiser's first step is not a leap

        count = self.fitting.observations.numel()
        bounds = [
            (-grown - _RANGES[name], _RANGES[name] - grown)
            for name, size in zip(self.learned, self._sizes, strict=True)
            for grown in self._growth(current)[name][:size].tolist()
        ]
        zeros, options = np.zeros(len(bounds)), {"maxfun": 60, "ftol": 1e-3 / count, "gtol": 1e-2 / count}
        best = minimize(loss, zeros, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        if abs(best.x).max() > _LEAP:
            # From a poor start it can leap to where rounding swamps the gradient, and stay. Later rounds can go on.
            near = np.clip(bounds, -_LEAP / 2, _LEAP / 2)
            second = minimize(loss, zeros, jac=True, method="L-BFGS-B", bounds=near, options=options)
            best = min(best, second, key=lambda result: result.fun)
        return self.fitting.inputs.new_tensor(best.x)


def _near_and_far(inputs: Tensor, observations: Tensor, generator: torch.Generator) -> Tensor:
    """An order of the rows. Half of any first few lie in clusters, which show short length scales, and half anywhere.

    Rows that observe a rare output come early too.
    """
    lots, seen = torch.randperm(len(inputs), generator=generator).to(inputs.device), ~observations.isnan()
    scaled = inputs / spreads(inputs)
    distances = [(scaled - scaled[row]).square().sum(-1) * (1 + 1e-3 * lots / len(lots)) for row in lots[:_CLUSTERS]]
    near = _CLUSTERS * torch.stack(distances).argsort().argsort().amin(0)
    rarity = seen.sum(0).where(seen, math.inf).amin(-1) / len(inputs)
    return ((torch.minimum(near, lots) + 1) * rarity).argsort(stable=True)

"""The linearised posterior at given hyper-parameters."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from .features import Fourier, Nystrom, choose_centres, left_out
from .forward_model import ForwardModel, Linearisation
from .gauss_newton import LatentProblem, Solution, solve
from .limits import most_features
from .linear_gaussian import LinearGaussian

Hyperparameters = dict[str, Tensor]

_MORE_INFORMATION = 4.0


class Fit(NamedTuple):
    hyperparameters: Hyperparameters
    basis: Fourier | Nystrom
    problem: LatentProblem
    solution: Solution


@dataclass(frozen=True)
class Fitting:
    """All that stays fixed during a fit. Without `frequencies`, the features are Nyström's."""

    inputs: Tensor
    observations: Tensor
    frequencies: Tensor | None
    forward: ForwardModel
    factorised: bool
    max_steps: int
    on_step: Callable[[], None]

    def on_rows(self, rows: Tensor, others: Tensor) -> "Fitting":
        """The forward model still gets the other rows, whose latents are `others` `[Q]`."""
        forward = self.forward.on_rows(rows, others.expand(len(self.inputs), -1))
        return replace(self, inputs=self.inputs[rows], observations=self.observations[rows], forward=forward)

    def at_the_prior(self, values: Hyperparameters) -> tuple[Linearisation, Tensor]:
        """The first linearisation, and the variances `[N, Q]` that place its sigma points."""
        variances = values["prior_variance"].expand(len(self.inputs), -1)
        return self.forward.linearised(values["prior_mean"].expand_as(variances), variances), variances

    def afresh(self, values: Hyperparameters) -> Fit:
        line, variances = self.at_the_prior(values)
        fit = self.solved(values, line, variances, warm=False)
        before, after = (fit.problem.information(each) for each in (line, fit.solution.line))
        if after > _MORE_INFORMATION * before and left_out(fit.problem.features).max() * after > 1:
            return self.solved(values, fit.solution.line, fit.solution.variances)  # g is steeper here: more features
        return fit

    def solved(self, values: Hyperparameters, line: Linearisation, variances: Tensor, warm: bool = True) -> Fit:
        """From the prior mean, or if `warm` and it is better, from the fit that takes g for `line`."""

        def energy(weights: Tensor) -> float:
            outputs = self.forward.expected(problem.latents(weights), variances)
            return float(problem.energy(weights, outputs).nan_to_num(math.inf))

        basis, problem = self.problem(values, line)
        weights = problem.features.new_zeros(len(problem.prior_mean), problem.features.shape[1])
        if warm:
            weights = min(weights, self.linear_fit(problem, line)[1], key=energy)
        return Fit(
            values, basis, problem, solve(problem, self.forward, weights, variances, self.max_steps, self.on_step)
        )

    def problem(self, values: Hyperparameters, line: Linearisation) -> tuple[Fourier | Nystrom, LatentProblem]:
        scale, rest = (
            values["length_scale"],
            (values["prior_mean"], values["prior_variance"].sqrt(), values["noise_sd"]),
        )
        problem = LatentProblem(self.inputs[:, :0], self.observations, *rest, self.factorised)
        basis: Fourier | Nystrom
        if self.frequencies is None:
            most = most_features(*line.slopes.shape)
            basis = Nystrom(choose_centres(self.inputs, scale, problem.information(line), most), scale)
        else:
            basis = Fourier(self.frequencies, scale)
        return basis, replace(problem, features=basis(self.inputs))

    def linear_fit(self, problem: LatentProblem, line: Linearisation) -> tuple[Tensor, Tensor]:
        """The evidence and the mean weights, if g were this linearisation."""

        def outputs(latents: Tensor) -> Tensor:
            return line.values + (line.slopes * (latents - line.latents)[:, None]).sum(-1)

        self.on_step()
        slopes = problem.slopes(line)
        joint = LinearGaussian.of(problem.features, slopes)
        with torch.no_grad():  # at their optimum, the weights add nothing to the evidence's gradient
            weights = joint.solve(problem.descent(slopes.new_zeros(()), outputs(problem.prior_mean), slopes))
        return problem.log_evidence(weights, outputs(problem.latents(weights)), problem.blocks(slopes, joint)), weights

"""The public face of the kitchen sinks."""

import math
import os
import warnings
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import count
from numbers import Real
from pathlib import Path
from typing import Any, Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ...samplers.posteriors.start_checks import check_count, check_size
from ...samplers.seeding import seeded_generator
from ...support.errors import ConvergenceWarning, DivergenceError, InputError
from ...support.files import unused_path
from ...support.progress import QUIET_SECONDS, counted_progress
from .arrays import as_float64, as_matrix, by_name, column_names
from .band_checks import band_warnings
from .component import Component
from .correction import corrected_draws
from .fitted import Fitted
from .fitting import Fit, Fitting, Hyperparameters
from .forward_model import ForwardModel
from .gauss_newton import factorisation_cost
from .hyperparameters import NAMES, Learning
from .limits import check_fit_size
from .start import explaining_variances, length_scales, level, spreads

_PUBLISHED_FREQUENCIES, _MOSTLY_NOISE = 100, 0.9
# How many draws of the hyper-parameters are fitted, up to each cost of a factorisation. Larger data leave little doubt.
_COMPONENTS = {5e7: 16, 2e9: 4}


class KitchenSinks:
    """Latent functions f behind observations y = forward(f(x)) + noise (Bonilla, Steinberg and Reid, 2016).

    Each latent has a Gaussian process prior, and is a weighted sum of features. Linearising `forward` gives the
    weights a Gaussian posterior, which is corrected where it would be too narrow. Everything is computed in float64.

    The hyper-parameters' mode maximises the linearised evidence times weak priors, by L-BFGS. The ratios between prior
    variances, and between length scales, have heavy-tailed priors about those at the start, and over 20 length scales
    keep their ratios. Except in the published method, the priors keep a variance or a noise sd from 0. The draws about
    the mode have a further normal prior, with an sd of 1.5 in each logarithm. With Nyström's features, a large fit
    learns from about 500 to 4,000 of its observations, and then fits them all.

    Args:
        forward: from the latents' values `[N, Q]` to noise-free observations `[N, P]`, row by row.
        num_latents: Q, the number of latent functions.
        method: "eks" linearises by autograd. "uks" uses sigma points, so `forward` may be a black box.
        num_frequencies: how many random frequencies to draw, for twice as many Fourier features. By default the
            features are Nyström's, and the data choose how many.
        length_scale: of the kernel: a number, or one for each input column. By default their spreads set them.
        prior_mean: of the latents: a number or `[Q]`. By default it is learned with `prior_variance`, or else 0.
        prior_variance: a number or `[Q]`. By default it is 1, or if it is learned, starts at the data's size.
        noise_sd: a number or `[P]`. By default it starts at 0.3 of each output's sd.
        noise_shape: that of a Gamma prior on each learned noise sd, whose mode is `noise_sd`. 1 means none.
        learn: whether to learn "length_scale", "prior_variance" and "noise_sd" from the values given, or which.
        correct: whether to average over learned hyper-parameters, and to sample by HMC where `forward` bends.
        covariance: "joint" keeps the covariance between latents. "factorised" is the published method: independent
            latents, random features (100 frequencies by default) and no correction. Its bands can be far too narrow.
        max_steps: the bound on Gauss-Newton steps.
        seed: fixes the fit's random numbers, and the draws of `predict`.
    """

    def __init__(
        self,
        forward: Callable[[Tensor], Any],
        num_latents: int = 1,
        method: str = "eks",
        *,
        num_frequencies: int | None = None,
        length_scale: ArrayLike | None = None,
        prior_mean: ArrayLike | None = None,
        prior_variance: ArrayLike | None = None,
        noise_sd: ArrayLike | None = None,
        noise_shape: float = 1.0,
        learn: bool | Collection[str] = True,
        correct: bool = True,
        covariance: str = "joint",
        max_steps: int = 200,
        seed: int = 0,
    ) -> None:
        learned = NAMES * learn if isinstance(learn, bool) else [learn] if isinstance(learn, str) else list(learn)
        choices = [("method", method, ("eks", "uks")), ("covariance", covariance, ("factorised", "joint"))]
        for name, value, allowed in [*choices, *(("learn", name, NAMES) for name in learned)]:
            if value not in allowed:
                raise InputError(f"{name} must be one of {', '.join(allowed)}, not {value!r}")
        if covariance == "factorised" and num_frequencies is None:
            num_frequencies = _PUBLISHED_FREQUENCIES
        counts = {"num_latents": num_latents, "max_steps": max_steps, "seed": seed}
        if num_frequencies is not None:
            counts["num_frequencies"] = num_frequencies
        for name, number in counts.items():
            check_count(name, number, name != "seed")
        if not (isinstance(noise_shape, Real) and 1 <= noise_shape < math.inf):
            raise InputError(f"noise_shape must be a number of at least 1, not {noise_shape!r}")
        if noise_shape > 1 and (noise_sd is None or "noise_sd" not in learned):
            raise InputError('noise_shape is for a prior on the noise: give its mode as noise_sd, and learn "noise_sd"')
        given = dict(zip([*NAMES, "prior_mean"], (length_scale, prior_variance, noise_sd, prior_mean), strict=True))
        self._forward: Callable[[Tensor], Any] = forward
        self._settings: dict[str, Any] = (
            {"num_frequencies": None, "noise_shape": float(noise_shape), "correct": bool(correct)}
            | {name: int(number) for name, number in counts.items()}
            | {name: None if value is None else _numbers(name, value) for name, value in given.items()}
            | {"method": method, "covariance": covariance, "learn": [name for name in NAMES if name in learned]}
        )
        self._fitted: Fitted | None = None

    @torch.no_grad()
    def fit(self, x: ArrayLike, y: ArrayLike, *, progress: bool = True) -> Self:
        """Fit to inputs `[N, d]` and observations `[N, P]`, in which NaN marks a missing one. Either may be `[N]`.

        If `x` is a DataFrame, predictions find its columns by name. If the fit does not converge, it warns and sets
        `converged` to False.
        """
        settings, columns, inputs = self._settings, column_names(x), as_matrix("x", x)
        observations = as_matrix("y", y, missing=True).to(inputs.device)
        if len(inputs) != len(observations):
            raise InputError(f"x has {len(inputs)} rows, but y has {len(observations)}")
        if observations.isnan().all():
            raise InputError("every observation is missing")
        sizes = len(inputs), inputs.shape[1], observations.shape[1]
        check_fit_size(*sizes, settings["num_latents"], settings["num_frequencies"])
        forward, steps = ForwardModel(self._forward, observations.shape[1], settings["method"] == "uks"), count()
        start, generator = self._start(inputs, observations, forward), seeded_generator(settings["seed"], "features")
        frequencies, factorised = None, settings["covariance"] == "factorised"
        if settings["num_frequencies"]:
            shape = settings["num_frequencies"], inputs.shape[1]
            frequencies = torch.randn(shape, dtype=torch.float64, generator=generator).to(inputs.device)
        with counted_progress("step", None, progress, delay=QUIET_SECONDS) as show:
            fixed = inputs, observations, frequencies, forward, factorised, settings["max_steps"]
            fitting = Fitting(*fixed, lambda: show(next(steps), "fitting"))
            best, components, failure = self._posterior(
                fitting, start, settings["correct"] and not factorised, generator
            )
        if failure:
            warnings.warn(f"the fit has not converged: {failure}", ConvergenceWarning, stacklevel=3)
        elif settings["learn"] and _unexplained(best) > _MOSTLY_NOISE:
            advice = "if it is not noise, give a prior_mean, prior_variance and length_scale of the right size"
            warnings.warn(f"the fit explains almost none of y's variance: {advice}", ConvergenceWarning, stacklevel=3)
        for message in band_warnings(best, inputs, seeded_generator(settings["seed"], "band checks")):
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        found = {name: best.hyperparameters[name] for name in [*NAMES, *["prior_mean"] * self._finds_its_mean]}
        self._fitted = Fitted(components, found, columns, best.solution.log_evidence, not failure)
        return self

    @property
    def converged(self) -> bool:
        """Whether the fit met its tolerances. If not, `fit` has warned and said why."""
        return self._fit.converged

    @property
    def log_evidence(self) -> float:
        """log p(y) under the linearised model at `hyperparameters`. It is exact for a linear `forward`, if "joint"."""
        return self._fit.log_evidence

    @property
    def hyperparameters(self) -> dict[str, Tensor]:
        """The most probable "length_scale", "prior_variance" `[Q]` and "noise_sd" `[P]`, to give to a new model.

        "prior_mean" `[Q]` is there too, if it was learned.
        """
        return {name: value.clone() for name, value in self._fit.hyperparameters.items()}

    def predict_latent(self, x: ArrayLike) -> tuple[Tensor, Tensor]:
        """The latents' mean and variance, each `[N, Q]`."""
        return self._fit.moments(self._inputs(x))

    def sample_latent(self, x: ArrayLike, *, draws: int = 1000, seed: int = 0, progress: bool = True) -> Tensor:
        """Draws `[draws, N, Q]` of the latent functions, joint over the inputs and the latents.

        The same `draws` and `seed` give the same functions, whatever `x` is. A "factorised" fit draws each latent
        independently of the others. A fit that sampled keeps 1,024 draws, which more than that repeat near the data.
        """
        check_count("draws", draws, 1)
        check_count("seed", seed, 0)
        inputs = self._inputs(x)
        size = int(draws) * len(inputs) * self._settings["num_latents"]
        check_size("the draws", size, "lower draws, or pass x in parts with the same seed")
        return self._fit.draws(inputs, int(draws), seeded_generator(int(seed), "latent draws"), progress)

    def predict(self, x: ArrayLike, *, noise: bool = False, draws: int = 1000) -> tuple[Tensor, Tensor]:
        """The mean and variance `[N, P]` of forward(f(x)) by Monte Carlo, or with `noise` of a new observation."""
        check_count("draws", draws, 2)
        fit, generator = self._fit, seeded_generator(self._settings["seed"], "draws")
        forward = ForwardModel(self._forward, len(fit.noise_variance), False)
        outputs = map(forward.finite, fit.marginal_draws(self._inputs(x), draws // 2, generator))
        mean = next(outputs).detach()
        squares = torch.zeros_like(mean)
        for seen, values in enumerate(outputs, 2):  # Welford's method
            offsets = values.detach() - mean
            mean, squares = mean + offsets / seen, squares + offsets.square() * (1 - 1 / seen)
        return mean, squares / seen + noise * fit.noise_variance

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the fit, all but `forward`, to one safetensors file."""
        self._fit.write(unused_path(path, overwrite), self._settings)

    @classmethod
    def load(cls, path: str | os.PathLike[str], forward: Callable[[Tensor], Any] | None = None) -> Self:
        """Read what `save` wrote, onto the CPU. Without `forward`, it can predict only the latents."""
        fitted, settings = Fitted.read(Path(path).expanduser())
        model = cls(forward or _missing_forward, **settings)
        model._fitted = fitted
        return model

    @property
    def _fit(self) -> Fitted:
        if self._fitted is None:
            raise InputError("the model is not fitted: call fit(x, y) first")
        return self._fitted

    @property
    def _finds_its_mean(self) -> bool:
        return self._settings["prior_mean"] is None and "prior_variance" in self._settings["learn"]

    def _inputs(self, x: ArrayLike) -> Tensor:
        inputs, points = as_matrix("x", by_name("x", x, self._fit.columns)), self._fit.components[0].basis.points
        if inputs.shape[1] != points.shape[1]:
            raise InputError(f"x must have {points.shape[1]} columns, as in the fit, not {inputs.shape[1]}")
        return inputs.to(points)

    def _start(self, inputs: Tensor, observations: Tensor, forward: ForwardModel) -> Hyperparameters:
        """What was given, and for the rest what the data suggest."""
        settings, ones = self._settings, inputs.new_ones(self._settings["num_latents"])
        start = {
            "length_scale": length_scales(inputs),
            "prior_variance": ones,
            "noise_sd": 0.3 * spreads(observations),
            "prior_mean": 0 * ones,
        }
        for name, part in zip(start, ("input column", "latent", "output", "latent"), strict=True):
            if settings[name] is not None:
                shared = name == "length_scale" and len(settings[name]) == 1
                start[name] = self._each(name, 1 if shared else len(start[name]), part, inputs)
        variances = start["prior_variance"].expand(len(inputs), -1)
        forward.check_rows(start["prior_mean"].expand_as(variances), start["prior_variance"].sqrt())
        if self._finds_its_mean:
            start["prior_mean"] = level(forward, observations, variances)
        if settings["prior_variance"] is None and "prior_variance" in settings["learn"]:
            line = forward.linearised(start["prior_mean"].expand_as(variances), variances)
            start["prior_variance"] = explaining_variances(line, observations, ones)
        return start

    def _posterior(
        self, fitting: Fitting, start: Hyperparameters, correct: bool, generator: torch.Generator
    ) -> tuple[Fit, list[Component], str | None]:
        """The fit at the most probable hyper-parameters, the mixture that predicts, and any failure."""
        failure, fits = None, []
        if learned := self._settings["learn"] + ["prior_mean"] * self._finds_its_mean:
            learning, pilot = Learning(fitting, start, learned, self._settings["noise_shape"]).run(generator)
            best = pilot if learning.fitting is fitting else fitting.afresh(pilot.hyperparameters)
            failure = pilot.solution.failure
            cost = max(factorisation_cost(best.problem), best.solution.weights.numel() ** 3 // 8)
            if correct and (sizes := [size for most, size in _COMPONENTS.items() if cost <= most]):
                for values in learning.draws(pilot, sizes[0], generator):
                    fits.append(best)
                    with suppress(InputError, DivergenceError):  # a wide prior may leave the forward model's domain
                        fits[-1] = fitting.solved(values, best.solution.line, best.solution.variances)
        else:
            best = fitting.afresh(start)
        fits, failure, draws = fits or [best], failure or best.solution.failure, None
        if correct:
            draws, slow = corrected_draws(fits, fitting.forward, generator, fitting.on_step)
            failure = failure or slow
        return best, [Component.of(fit, draws[index] if draws else None) for index, fit in enumerate(fits)], failure

    def _each(self, name: str, size: int, part: str, like: Tensor) -> Tensor:
        values = like.new_tensor(self._settings[name])
        if len(values) not in (1, size):
            raise InputError(f"{name} must be one number, or {size}: one for each {part}; it has {len(values)}")
        return values.expand(size).clone()


def _missing_forward(latents: Tensor) -> Tensor:
    raise InputError("files do not hold the forward model: pass it to KitchenSinks.load")


def _unexplained(fit: Fit) -> float:
    """The share of the variance that the fit leaves, in the output that it explains best."""
    observations = fit.problem.observations
    return float(
        ((observations - fit.solution.line.values) / spreads(observations)).square().nanmean(0).nan_to_num(1).min()
    )


def _numbers(name: str, value: ArrayLike) -> list[float]:
    values = as_float64(name, value)
    if values.ndim > 1 or not values.isfinite().all() or (name != "prior_mean" and not (values > 0).all()):
        raise InputError(f"{name} must be {'finite' if name == 'prior_mean' else 'positive'} numbers, not {value!s}")
    return values.flatten().tolist()

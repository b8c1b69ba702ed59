"""A survey's section by EKS or UKS."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from ....models import KitchenSinks
from ....support.errors import warn
from ....support.progress import QUIET_SECONDS, counted_progress
from ..settings import SeismicSettings
from .layers import NOISE_SHAPE, QUANTITIES, LayerPrior, Section, travel_times
from .survey import Survey

_FEWEST_SITES, _FEWEST_LENGTH_SCALES, _OVERLAP = 150, 30, 5
_FLAGS = {
    'covariance="joint"': "--covariance joint",
    "num_frequencies": "--frequencies",
    "regions of x": "parts of the line",
}


def fit_section(survey: Survey, prior: LayerPrior, settings: SeismicSettings) -> tuple[Section, dict[str, Any]]:
    """The posterior and its diagnostics. Of a line in stretches, these are the medians, and there is no evidence."""
    mean, variance = survey.times.new_empty(2, len(survey.times), len(prior.mean))
    stretches, found, converged = _stretches(survey, settings), [], True
    whole = len(stretches) == 1
    with (
        _in_our_terms(settings.layers),
        counted_progress("stretch", len(stretches), not whole, delay=QUIET_SECONDS) as show,
    ):
        for done, (sites, near) in enumerate(stretches, 1):
            model = _model(survey.positions, prior, settings)
            model.fit(survey.positions[near], survey.times[near], progress=whole)
            mean[sites], variance[sites] = model.predict_latent(survey.positions[sites])
            found.append(model.hyperparameters)
            converged &= model.converged
            show(done, "fitting")
    medians = {name: torch.stack([each[name] for each in found]).quantile(0.5, 0).tolist() for name in found[0]}
    evidence = model.log_evidence if whole else None
    return Section(mean, variance.sqrt()), {"converged": converged, "log_evidence": evidence, **medians}


def _stretches(survey: Survey, settings: SeismicSettings) -> list[tuple[Tensor, Tensor]]:
    """Masks of each one's sites, and of all that are near enough to inform them.

    Features grow in number with the line's length, and a fit's cost with their cube. Far sites tell each other nothing.
    """
    positions = survey.positions
    length = float(positions.max() - positions.min()) / settings.length_scale
    count = int(min(len(positions) / _FEWEST_SITES, length / _FEWEST_LENGTH_SCALES))
    if count < 2 or settings.frequencies or "length-scale" in settings.learn:
        return [(positions.isfinite(), positions.isfinite())]
    reach = _OVERLAP * settings.length_scale
    picked = positions[~survey.times.isnan().all(-1)].sort().values  # every stretch must hold some picks
    edges = [-math.inf, *sorted({float(picked[at * len(picked) // count]) for at in range(1, count)}), math.inf]
    parts = [
        ((low < positions) & (positions <= high), (low - reach <= positions) & (positions <= high + reach))
        for low, high in pairwise(edges)
    ]
    return [part for part in parts if part[0].any()]


def _model(positions: Tensor, prior: LayerPrior, settings: SeismicSettings) -> KitchenSinks:
    # Below the sites' spacing the evidence is flat, so learning could not start there.
    spacing = float(positions.max() - positions.min()) / len(positions)
    starts_afresh = "length-scale" in settings.learn and settings.length_scale < spacing
    return KitchenSinks(
        travel_times,
        len(prior.mean),
        "uks" if settings.method == "uks" else "eks",
        num_frequencies=settings.frequencies,
        length_scale=None if starts_afresh else settings.length_scale,
        prior_mean=prior.mean,
        prior_variance=prior.sd.square(),
        noise_sd=prior.noise_sd,
        noise_shape=NOISE_SHAPE if "noise-sd" in settings.learn else 1,
        learn=[name.replace("-", "_") for name in settings.learn],
        covariance=settings.covariance,
        seed=settings.seed,
    )


@contextmanager
def _in_our_terms(layers: int) -> Iterator[None]:
    """The model's warnings, each once, with flags for its arguments, and names for its latents."""
    names = [f"layer {layer + 1}'s {quantity}" for quantity in QUANTITIES for layer in range(layers)]
    with warnings.catch_warnings(record=True) as caught:
        yield
    for message, category in {str(warning.message): warning.category for warning in caught}.items():
        for theirs, ours in [*_FLAGS.items(), *((f"latent {at} ", f"{name} ") for at, name in enumerate(names))]:
            message = message.replace(theirs, ours)
        warn(category, message)

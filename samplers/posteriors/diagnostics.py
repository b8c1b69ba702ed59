"""Rank-normalised split R-hat and effective sample sizes (Vehtari et al., 2021), for draws `[chains, draws, ...]`."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ...support.errors import InputError

MIN_DRAWS = 4
R_HAT_LIMIT = 1.01
LEAST_ESS = 400

_VALUES_AT_ONCE = 2**21


def r_hat(draws: Tensor) -> Tensor:
    """The larger of the values for location and for spread. Above 1.01, the chains have not mixed."""

    def both(halves: Tensor) -> Tensor:
        ordered = _sorted(halves)
        median = ordered[:, [ordered.shape[1] // 2 - 1, ordered.shape[1] // 2]].mean(-1)[:, None, None]
        location, spread = (_variance_ratio(_normal_scores(values)) for values in (halves, (halves - median).abs()))
        return torch.fmax(location, spread).sqrt()

    return _for_each_quantity(both, draws)


def effective_sample_size(draws: Tensor) -> Tensor:
    """How many independent draws would locate each quantity as well."""
    return _for_each_quantity(lambda halves: _effective_size(_normal_scores(halves)), draws)


def tail_effective_sample_size(draws: Tensor) -> Tensor:
    """The lesser of the effective sizes for the 5% and 95% quantiles."""

    def lesser(halves: Tensor) -> Tensor:
        ordered = _sorted(halves)
        edges = (ordered[:, int(share * (ordered.shape[1] - 1)), None, None] for share in (0.05, 0.95))
        return torch.fmin(*(_effective_size((halves <= edge).double()) for edge in edges))

    return _for_each_quantity(lesser, draws)


def monte_carlo_error(draws: Tensor) -> Tensor:
    """The standard error of each quantity's mean."""
    return _for_each_quantity(lambda halves: (halves.flatten(1).var(-1) / _effective_size(halves)).sqrt(), draws)


def _for_each_quantity(statistic: Callable[[Tensor], Tensor], draws: Tensor) -> Tensor:
    """`statistic` takes `[quantities, half chains, draws]`. Splitting makes a drift look like disagreement."""
    chains, length = draws.shape[:2]
    if length < MIN_DRAWS:
        raise InputError(f"ESS and R-hat need at least {MIN_DRAWS} draws a chain, not {length}")
    columns, half = draws.reshape(chains, length, -1).permute(2, 0, 1), length // 2
    results = [
        statistic(torch.cat([part[..., :half], part[..., -half:]], 1).detach().cpu().double())
        for part in torch.split(columns, max(1, _VALUES_AT_ONCE // (chains * length)))
    ]
    return torch.cat(results).view(draws.shape[2:])


def _sorted(values: Tensor) -> Tensor:
    return torch.from_numpy(np.sort(values.flatten(1).numpy()))  # NumPy's is many times faster


def _normal_scores(values: Tensor) -> Tensor:
    flat = values.flatten(1).contiguous()
    order, count = torch.from_numpy(np.argsort(flat.numpy())), flat.shape[1]
    # Rejected proposals repeat a draw, and such ties share their mean rank.
    places, is_new = torch.arange(count), pad(flat.gather(1, order).diff() != 0, (1, 1), value=True)
    firsts = np.maximum.accumulate((places * is_new[:, :-1]).numpy(), 1)
    lasts = np.minimum.accumulate(places.where(is_new[:, 1:], count).numpy()[:, ::-1], 1)[:, ::-1]
    scores: Tensor = torch.special.ndtri((torch.arange(2, 2 * count + 1).double() / 2 - 3 / 8) / (count + 1 / 4))
    return flat.scatter(1, order, scores[torch.from_numpy(firsts + lasts)]).view(values.shape)


def _variance_ratio(values: Tensor) -> Tensor:
    return _pooled_variance(values) / values.var(-1).mean(-1)


def _pooled_variance(values: Tensor) -> Tensor:
    return values.var(-1, correction=0).mean(-1) + values.mean(-1).var(-1)


def _effective_size(values: Tensor) -> Tensor:
    length, total = values.shape[-1], values[0].numel()
    spectrum = torch.fft.rfft(values - values.mean(-1, keepdim=True), 2 * length)
    covariances = torch.fft.irfft(spectrum.abs().square())[..., :length].mean(1) / length
    correlations: Tensor = 1 - (values.var(-1).mean(-1, keepdim=True) - covariances) / _pooled_variance(values)[:, None]
    correlations[:, 0] = 1
    # Geyer's rule: sums of neighbouring pairs are positive and falling, and what breaks that is noise.
    pairs = correlations[:, : length // 2 * 2].reshape(len(values), -1, 2).sum(-1).clamp(min=0).cummin(-1).values
    return total / (2 * pairs.sum(-1) - 1).clamp(min=1 / math.log10(total))

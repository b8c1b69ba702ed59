"""A seismic survey: a user's, checked, or one generated from a known earth."""

import hashlib
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from ....samplers.seeding import seeded_generator
from ....support.errors import DataWarning, InputError, warn
from ....support.messages import listing
from ...data import Table, read_table, write_table
from ...data.tables.cells import is_number
from ...data.tables.table import column_key
from ..random_functions import gaussian_process_draws
from .layers import LayerPrior, travel_times

_SPACING, _TRUE_LENGTH_SCALE = 400.0, 4000.0
# About √1000: halfway, by ratio, between seconds and milliseconds.
_ANOTHER_UNIT = 30.0
_MOST_NOISE_SDS = 4.0
_POSITION_NAMES = re.compile(r"(x|position|distance|offset)\b.*")
_OTHER_LENGTH_UNITS = {"km", "ft", "feet", "mi", "miles"}


@dataclass(frozen=True)
class Survey:
    """`positions` `[N]` in metres, and `times` `[N, P]` in seconds, with NaN for a missing pick."""

    positions: Tensor
    times: Tensor
    truth: Tensor | None = None

    @classmethod
    def read(cls, path: Path, prior: LayerPrior) -> Self:
        table, layers = read_table(path), len(prior.noise_sd)
        names = table.names
        if len(names) > layers + 1:  # sites' names and remarks
            names = [name for name in names if any(map(is_number, table.texts(name)))]
        if len(names) != layers + 1:
            raise InputError(
                f"{table.where} has the columns {listing(table.names)}, but the priors need a position and then "
                f"{layers} times: delete other columns, or give --prior-depth, --prior-velocity and --noise-sd for "
                "each layer"
            )
        if all(map(is_number, names)):
            raise InputError(f"{table.where} starts with a row of numbers: add a header, such as position,t1,t2")
        positions, *columns = (torch.tensor(table.numbers(name)) for name in names)
        times = torch.stack(columns, 1)
        _check_positions(table, names, positions)
        _check_times(table, names[1:], times, travel_times(prior.mean))
        _check_order(table, names[1:], times, prior.noise_sd)
        return cls(positions, times)

    @classmethod
    def generated(cls, sites: int, prior: LayerPrior, seed: int) -> Self:
        """Thicknesses and velocities are log-normal about the prior's, so that layers never cross."""
        generator = seeded_generator(seed, "survey")
        positions = _SPACING * torch.arange(sites, dtype=torch.float64)
        draws = gaussian_process_draws(positions / _TRUE_LENGTH_SCALE, "matern52", len(prior.mean), generator)
        thickening, speeding = (prior.sd / prior.mean * draws).exp().chunk(2, -1)
        depths, velocities = prior.mean.chunk(2)
        thicknesses = depths.diff(prepend=depths.new_zeros(1)) * thickening
        truth = torch.cat([thicknesses.cumsum(-1), velocities * speeding], -1)
        noise = prior.noise_sd * torch.randn(thicknesses.shape, dtype=truth.dtype, generator=generator)
        times = travel_times(truth) + noise
        # As an interpreter would, drop a pick that noise has put above the one before it.
        return cls(positions, times.where(times >= times.cummax(-1).values.clamp(min=0), math.nan), truth)

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self._columns().nan_to_num(-1).numpy().tobytes()).hexdigest()[:16]

    def write(self, path: Path) -> None:
        header = ["position_m", *(f"time{layer + 1}_s" for layer in range(self.times.shape[1]))]
        write_table(path, header, self._columns().tolist())

    def _columns(self) -> Tensor:
        return torch.column_stack([self.positions, self.times])


def _check_positions(table: Table, names: list[str], positions: Tensor) -> None:
    name, named = names[0], [name for name in names if _POSITION_NAMES.fullmatch(column_key(name))]
    if named and named[0] != name:
        raise InputError(f"{table.where}: put the position, {named[0]}, first, and then the times from the top down")
    if units := _OTHER_LENGTH_UNITS & set(re.findall("[a-z]+", column_key(name))):
        raise InputError(f"{table.where}, column {name}: convert the positions from {min(units)} to metres")
    for (row,) in positions.isnan().nonzero().tolist():
        raise InputError(f"{table.place(name, row)}: the position is empty: fill it in, or delete the row")


def _check_times(table: Table, names: list[str], times: Tensor, expected: Tensor) -> None:
    for row, layer in (times <= 0).nonzero().tolist():
        raise InputError(
            f"{table.place(names[layer], row)}: the time {times[row, layer]:g} is "
            f"{'negative' if times[row, layer] else 'zero'}: give positive times, and leave a missing pick empty"
        )
    for (layer,) in times.isnan().all(0).nonzero().tolist():
        raise InputError(f"{table.where}, column {names[layer]} has no picks: delete it, and its layer from the priors")
    for row, layer in (times > _ANOTHER_UNIT * expected).nonzero().tolist():
        raise InputError(
            f"{table.place(names[layer], row)}: the time is {times[row, layer]:g} where the priors give "
            f"{expected[layer]:.3g} s: divide milliseconds by 1,000, or correct the priors or the columns' order"
        )
    for (layer,) in (times.nanmedian(0).values < expected / _ANOTHER_UNIT).nonzero().tolist():
        raise InputError(
            f"{table.where}, column {names[layer]}: the times are far below the {expected[layer]:.3g} s that the "
            "priors give: write times in s, --prior-depth in m and --prior-velocity in m/s"
        )


def _check_order(table: Table, names: list[str], times: Tensor, noise_sd: Tensor) -> None:
    """Noise can put a pick above the one before it, but not far above it, nor at most sites."""
    latest, above = times.nan_to_num(0).cummax(-1)
    falls = ((latest - times) / torch.hypot(noise_sd, noise_sd[above])).nan_to_num(0)
    if not falls.any():
        return
    row, layer = divmod(int(falls.argmax()), times.shape[1])
    place = table.place(names[layer], row)
    fall = f"{place}: the times decrease, from {latest[row, layer]:g} to {times[row, layer]:g}"
    if falls.max() > _MOST_NOISE_SDS or (2 * (falls > 0).sum(0) > times.isfinite().sum(0)).any():
        raise InputError(
            f"{fall}: give the time from the surface to each layer's base, shallowest first, and leave a bad pick empty"
        )
    warn(DataWarning, f"{fall}; such picks ({int(falls.count_nonzero())} in all) are taken as noise")

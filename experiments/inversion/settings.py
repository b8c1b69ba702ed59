"""The settings of each problem. A field is also a flag of `invert`, with this help."""

from dataclasses import asdict, dataclass, fields
from typing import Any

from ...support.errors import InputError
from ..setting_fields import MAX_SEED, checked, flag, number, text

FUNCTIONS = ("linear", "poly3", "exp", "sin", "tanh")
LINEARISATIONS = ("eks", "uks")
LEARNABLE = ("length-scale", "prior-variance", "noise-sd")
MCMC_ONLY = ("bases", "chains", "draws", "burn_in")
MAX_LAYERS = 50

_FREQUENCIES = 1, 100_000
_SCALES = 1e-6, 1e9
_RELATIVE_SDS = 1e-6, 0.5


@dataclass(frozen=True, kw_only=True)
class InvertSettings:
    seed: int = number(0, (0, MAX_SEED), "fixes the frequencies, the samplers and any generated data")

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            several = isinstance(setting.default, tuple)
            items = [
                checked(setting, item) for item in (value if several and type(value) in (list, tuple) else [value])
            ]
            if setting.default and not items:
                raise InputError(f"{flag(setting.name)} needs at least one value")
            object.__setattr__(self, setting.name, tuple(items) if several else items[0])

    def stored(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True, kw_only=True)
class SyntheticSettings(InvertSettings):
    seeds: int = number(1, (1, 1000), "how many latent functions to draw, with a seed each")
    method: tuple[str, ...] = text(LINEARISATIONS, "eks, uks or both", choices=LINEARISATIONS, metavar="NAME")
    functions: tuple[str, ...] = text(FUNCTIONS, "the forward models", choices=FUNCTIONS, metavar="NAME")
    frequencies: int = number(100, _FREQUENCIES, "for the table; there are twice as many features")
    sweep: tuple[int, ...] = number((10, 25, 50, 200), _FREQUENCIES, "other numbers of frequencies, for the plot")
    folds: int = number(5, (1, 5), "each trains on its own 200 of the 1,000 points, and tests on the rest")
    signal_sd: float = number(0.8, (0.01, 3.0), "of the process that the latent function is drawn from")
    kernel: str = text("rbf", "of that process: rbf or matern52", choices=("rbf", "matern52"), metavar="NAME")


@dataclass(frozen=True, kw_only=True)
class MnistSettings(InvertSettings):
    method: str = text("eks", "eks or uks", choices=LINEARISATIONS, metavar="NAME")
    frequencies: int = number(500, _FREQUENCIES, "there are twice as many features")
    train_size: int = number(60_000, (2, 10**7), "the most images to fit, drawn at random")
    learning_size: int = number(2000, (2, 10**7), "the most of those that the prior is learned on")
    noise_sd: float = number(0.3, (0.01, 10.0), "of the labels, which are 0 and 1")


@dataclass(frozen=True, kw_only=True)
class SeismicSettings(InvertSettings):
    method: str = text("eks", "eks, uks or mcmc", choices=(*LINEARISATIONS, "mcmc"), metavar="NAME")
    prior_depth: tuple[float, ...] = number((200, 500, 1600, 2200), _SCALES, "of each layer's base, in m")
    prior_velocity: tuple[float, ...] = number((1950, 2300, 2750, 3650), _SCALES, "in each layer, in m/s")
    depth_relative_sd: tuple[float, ...] = number((0.15,), _RELATIVE_SDS, "the prior's, for all layers or for each")
    velocity_relative_sd: tuple[float, ...] = number((0.1,), _RELATIVE_SDS, "likewise")
    noise_sd: tuple[float, ...] = number(
        (0.025, 0.05, 0.075, 0.1), _SCALES, "of the times in s, for all layers or for each; for mcmc, its prior's mode"
    )
    frequencies: int = number(1000, _FREQUENCIES, "there are twice as many features")
    length_scale: float = number(1.0, _SCALES, "in m; far below the sites' spacing, it leaves them independent")
    learn: tuple[str, ...] = text((), f"any of {', '.join(LEARNABLE)}", choices=LEARNABLE, metavar="NAME")
    covariance: str = text(
        "factorised",
        "factorised, as published, or joint, which gives right sds where depth and velocity trade off",
        choices=("factorised", "joint"),
        metavar="NAME",
    )
    sites: int = number(113, (2, 5000), "in the generated survey")
    bases: int = number(20, (2, 200), "mcmc's cosine bumps in each function")
    chains: int = number(4, (2, 100), "mcmc's")
    draws: int = number(500, (4, 100_000), "that each chain keeps")
    burn_in: int = number(600, (8, 10**6), "the trajectories before that, in which HMC tunes itself")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.layers > MAX_LAYERS:
            raise InputError(f"--prior-depth gives {self.layers} layers, and the limit is {MAX_LAYERS}")
        if list(self.prior_depth) != sorted(set(self.prior_depth)):
            raise InputError("--prior-depth must increase: give the depth of each layer's base, not its thickness")
        for name in "prior_velocity", "depth_relative_sd", "velocity_relative_sd", "noise_sd":
            count = len(getattr(self, name))
            if count != self.layers and (count != 1 or name == "prior_velocity"):
                raise InputError(
                    f"--prior-depth has {self.layers} values and {flag(name)} has {count}: give one for each layer"
                )

    @property
    def layers(self) -> int:
        return len(self.prior_depth)

"""The settings of each problem. A field is also a flag of `invert`, with this help."""

from dataclasses import dataclass
from typing import Any

from ...support.errors import InputError
from ...support.settings import MAIN, SEED, flag, number, one_of, setting, whole
from ..runner.settings import StudySettings

FUNCTIONS = ("linear", "poly3", "exp", "sin", "tanh")
LINEARISATIONS = ("eks", "uks")
LEARNABLE = ("length-scale", "prior-variance", "noise-sd")
MCMC_ONLY = ("bases", "chains", "draws", "burn_in")
MAX_LAYERS = 50

_FREQUENCIES = whole(1, 100_000)
_SCALES = number(1e-6, 1e9)
_RELATIVE_SDS = number(1e-6, 0.5)
_PUBLISHED = 1000
_MCMC = "for --method mcmc"


@dataclass(frozen=True, kw_only=True)
class InvertSettings(StudySettings):
    seed: int = setting(0, SEED, "fixes the frequencies, the samplers and any generated data", MAIN)


@dataclass(frozen=True, kw_only=True)
class SyntheticSettings(InvertSettings):
    seeds: int = setting(1, whole(1, 1000), "how many latent functions to draw, with a seed each", MAIN)
    method: tuple[str, ...] = setting(LINEARISATIONS, one_of(LINEARISATIONS).several(1), "eks, uks or both", MAIN)
    functions: tuple[str, ...] = setting(FUNCTIONS, one_of(FUNCTIONS).several(1), "the forward models", MAIN)
    frequencies: int = setting(100, _FREQUENCIES, "for the table; there are twice as many features", MAIN)
    sweep: tuple[int, ...] = setting(
        (10, 25, 50, 200), _FREQUENCIES.several(1), "other numbers of frequencies, for the plot"
    )
    folds: int = setting(5, whole(1, 5), "each trains on its own 200 of the 1,000 points, and tests on the rest")
    signal_sd: float = setting(0.8, number(0.01, 3.0), "of the process that the latent function is drawn from")
    kernel: str = setting("rbf", one_of(("rbf", "matern52")), "of that process: rbf or matern52")


@dataclass(frozen=True, kw_only=True)
class MnistSettings(InvertSettings):
    method: str = setting("eks", one_of(LINEARISATIONS), "eks or uks", MAIN)
    frequencies: int = setting(500, _FREQUENCIES, "there are twice as many features", MAIN)
    train_size: int = setting(60_000, whole(2, 10**7), "the most images to fit, drawn at random")
    learning_size: int = setting(2000, whole(2, 10**7), "the most of those that the prior is learned on")
    noise_sd: float = setting(0.3, number(0.01, 10.0), "of the labels, which are 0 and 1", MAIN)


@dataclass(frozen=True, kw_only=True)
class SeismicSettings(InvertSettings):
    method: str = setting("eks", one_of((*LINEARISATIONS, "mcmc")), "eks, uks or mcmc", MAIN)
    prior_depth: tuple[float, ...] = setting(
        (200, 500, 1600, 2200), _SCALES.several(1), "of each layer's base, in m", MAIN
    )
    prior_velocity: tuple[float, ...] = setting(
        (1950, 2300, 2750, 3650), _SCALES.several(1), "in each layer, in m/s", MAIN
    )
    depth_relative_sd: tuple[float, ...] = setting(
        (0.15,), _RELATIVE_SDS.several(1), "the prior's sd over its mean depth, for all layers or for each"
    )
    velocity_relative_sd: tuple[float, ...] = setting((0.1,), _RELATIVE_SDS.several(1), "the same for velocity")
    noise_sd: tuple[float, ...] = setting(
        (0.025, 0.05, 0.075, 0.1),
        _SCALES.several(1),
        "of the times in s, for all layers or for each; where it is learned, its Gamma prior's mode",
        MAIN,
    )
    frequencies: int | None = setting(
        None, _FREQUENCIES, f"for twice as many random features (default: the data choose; {_PUBLISHED} if factorised)"
    )
    length_scale: float = setting(1.0, _SCALES, "in m; far below the sites' spacing, it leaves them independent")
    learn: tuple[str, ...] = setting((), one_of(LEARNABLE).several(), f"any of {', '.join(LEARNABLE)}", nargs="+")
    covariance: str = setting(
        "joint",
        one_of(("factorised", "joint")),
        "joint, or factorised for the published method, whose sds are too small where depth and velocity trade off",
        MAIN,
    )
    sites: int = setting(113, whole(2, 5000), "in the generated survey")
    bases: int = setting(20, whole(2, 200), "cosine bumps in each function", _MCMC)
    chains: int = setting(4, whole(2, 100), "HMC's chains", _MCMC)
    draws: int = setting(1500, whole(4, 100_000), "that each chain keeps", _MCMC)
    burn_in: int = setting(600, whole(8, 10**6), "the trajectories before that, in which HMC tunes itself", _MCMC)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.covariance == "factorised" and self.frequencies is None:
            object.__setattr__(self, "frequencies", _PUBLISHED)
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

    def stored(self) -> dict[str, Any]:
        """Only MCMC draws, so the other methods' runs keep the number, and so the folders, that they had."""
        return super().stored() | ({} if self.method == "mcmc" else {"draws": 500})

    @property
    def layers(self) -> int:
        return len(self.prior_depth)

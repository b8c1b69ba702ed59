"""The settings of the study and of a fit to a table. Each field is also a flag of `regress`, with this help."""

from dataclasses import asdict, dataclass, fields
from typing import Any, Self

from ...support.errors import InputError
from ..setting_fields import MAX_SEED, checked, flag, number, text

METHODS = {
    "hmc": "HMC",
    "hmc-repeat": "HMC, second run",
    "smc": "SMC, self-tuning",
    "smc-paper": "SMC, paper's move",
    "prior-ensemble": "Ensemble with priors",
    "ensemble": "Plain ensemble",
}
REFERENCE, REPEAT = "hmc", "hmc-repeat"
TABLE_METHODS = ("hmc", "smc")

_SCALES = 1e-6, 1e6
_SHARES = 0.01, 0.999


@dataclass(frozen=True, kw_only=True)
class RegressSettings:
    """What the study and a table share."""

    first_seed: int = number(0, (0, MAX_SEED), "a seed fixes the data (or a table's held-out rows) and the samplers")
    level: float = number(0.95, _SHARES, "the probability inside every band and interval")
    hidden_sizes: tuple[int, ...] = number((100, 10), (1, 10_000), "the hidden layers' widths; none gives a line")
    negative_slope: float = number(0.01, (0.0, 1.0), "of the leaky ReLU")
    prior_sd: float = number(1.0, _SCALES, "of every weight's and bias's Gaussian prior")
    scaling: str = text(
        "fan-in", "fan-in, which keeps outputs near 1 in size, or none", choices=("fan-in", "none"), metavar="NAME"
    )
    chains: int = number(4, (1, 1000), "HMC's chains")
    draws: int = number(400, (4, 100_000), "that each HMC chain keeps")
    burn_in: int = number(200, (0, 10**6), "HMC's trajectories before that, in which it tunes itself")
    trajectory_length: float = number(2.0, _SCALES, "HMC's mean, in posterior sds")
    max_leapfrog_steps: int = number(256, (1, 10**6), "in one of HMC's trajectories")
    target_acceptance: float = number(0.8, _SHARES, "what HMC tunes its step for")
    particles: int = number(100, (2, 100_000), "SMC's particles, and an ensemble's members")
    ess_target: float = number(0.95, _SHARES, "the share of the effective sample size that a stage of SMC keeps")
    max_stages: int = number(1000, (1, 10**6), "SMC fails if it needs more")
    device: str = text("cpu", "cpu, cuda or cuda:N", metavar="DEVICE")

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if isinstance(setting.default, tuple):
                values = value if isinstance(value, list | tuple) else [value]
                object.__setattr__(self, setting.name, tuple(checked(setting, item) for item in values))
            elif value is not None or setting.default is not None:
                object.__setattr__(self, setting.name, checked(setting, value))

    def stored(self) -> dict[str, Any]:
        """As JSON gives them back."""
        return {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(self).items()}

    @classmethod
    def names(cls) -> list[str]:
        return [setting.name for setting in fields(cls)]

    @classmethod
    def of(cls, given: dict[str, Any]) -> Self:
        """A flag that would have no effect is refused, rather than ignored."""
        for name in given:
            if name not in cls.names():
                if name in TableSettings.names():
                    raise InputError(f"{flag(name)} is for a table: add --data FILE.csv, or drop the flag")
                if name in ComparisonSettings.names():
                    raise InputError(f"{flag(name)} is for the study: drop it, or drop --data")
                raise InputError(f"{name!r} is not a setting of regress: remove it from the config")
        return cls(**given)


@dataclass(frozen=True, kw_only=True)
class ComparisonSettings(RegressSettings):
    methods: tuple[str, ...] = text(tuple(METHODS), "what to compare", choices=tuple(METHODS))
    seeds: int = number(3, (1, 1000), "how many problems to draw, with a seed each")
    train_size: int = number(64, (2, 20_000), "the points in a problem")
    noise_sd: float = number(0.1, _SCALES, "the likelihood's; the paper's table has 0.1, and its text N(0, 0.25)")
    data_noise_sd: float | None = number(None, _SCALES, "the data's (default: --noise-sd, for an exact model)")
    batch_size: int = number(32, (1, 20_000), "smc-paper's minibatch")
    langevin_steps: int = number(10, (1, 10**6), "that smc-paper takes in each stage")
    langevin_rate: float = number(1e-3, (1e-12, 1e3), "smc-paper's step is the root of this over --train-size")
    momentum_decay: float = number(0.98, (0.0, 0.9999), "smc-paper's")
    cycle_length: int = number(20, (1, 10**6), "the steps in a cosine cycle of smc-paper's step")
    adam_rate: float = number(0.01, (1e-12, 1e3), "the ensembles' learning rate; a tenth of it for the last fifth")
    ensemble_steps: int = number(200, (1, 10**7), "of Adam for the plain ensemble; more make its band narrower")
    ensemble_decay: float = number(0.0, (0.0, 1e6), "the plain ensemble's weight decay, where 1 is the prior's")
    prior_ensemble_steps: int = number(6000, (1, 10**7), "of Adam for the ensemble with priors")
    prior_ensemble_decay: float = number(1.0, (0.0, 1e6), "its weight decay, where 1 is the prior's")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.methods:
            raise InputError(f"--methods needs at least one of {', '.join(METHODS)}")
        object.__setattr__(self, "methods", tuple(name for name in METHODS if name in self.methods))

    @property
    def seed_range(self) -> range:
        return range(self.first_seed, self.first_seed + self.seeds)


@dataclass(frozen=True, kw_only=True)
class TableSettings(RegressSettings):
    methods: tuple[str, ...] = text(("hmc",), "what to fit with", choices=tuple(METHODS))
    target: str | None = text(None, "the column to predict, in any letter case", metavar="COLUMN")
    ignore: tuple[str, ...] = text((), "columns that are not features", metavar="COLUMN")
    test_fraction: float = number(0.2, (0.0, 0.9), "of the rows, held out for the scores; 0 fits them all")
    noise_guess: float = number(0.3, _SCALES, "the prior median of the learned noise, as a share of the target's sd")

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.methods) != 1 or self.methods[0] not in TABLE_METHODS:
            raise InputError(
                f"a table is fitted by one method that learns noise: give --methods {' or '.join(TABLE_METHODS)}"
            )

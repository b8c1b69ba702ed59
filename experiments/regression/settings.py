"""The settings of the study and of a fit to a table. Each field is also a flag of `regress`, with this help."""

from dataclasses import Field, asdict, dataclass, field, fields
from typing import Any, Self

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
MAX_SEED = 2**32 - 1

_SCALES = 1e-6, 1e6
_SHARES = 0.01, 0.999


def _number(default: Any, limits: tuple[float, float], meaning: str) -> Any:
    """Whole limits make a setting of whole numbers."""
    return field(default=default, metadata={"type": type(limits[0]), "limits": limits, "help": meaning})


def _text(default: Any, meaning: str, **parsing: Any) -> Any:
    return field(default=default, metadata={"type": str, "help": meaning, **parsing})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What the study and a table share."""

    first_seed: int = _number(0, (0, MAX_SEED), "a seed fixes the data (or a table's held-out rows) and the samplers")
    level: float = _number(0.95, _SHARES, "the probability inside every band and interval")
    hidden_sizes: tuple[int, ...] = _number((100, 10), (1, 10_000), "the hidden layers' widths; none gives a line")
    negative_slope: float = _number(0.01, (0.0, 1.0), "of the leaky ReLU")
    prior_sd: float = _number(1.0, _SCALES, "of every weight's and bias's Gaussian prior")
    scaling: str = _text(
        "fan-in", "fan-in, which keeps outputs near 1 in size, or none", choices=("fan-in", "none"), metavar="NAME"
    )
    chains: int = _number(4, (1, 1000), "HMC's chains")
    draws: int = _number(400, (4, 100_000), "that each HMC chain keeps")
    burn_in: int = _number(200, (0, 10**6), "HMC's trajectories before that, in which it tunes itself")
    trajectory_length: float = _number(2.0, _SCALES, "HMC's mean, in posterior sds")
    max_leapfrog_steps: int = _number(256, (1, 10**6), "in one of HMC's trajectories")
    target_acceptance: float = _number(0.8, _SHARES, "what HMC tunes its step for")
    particles: int = _number(100, (2, 100_000), "SMC's particles, and an ensemble's members")
    ess_target: float = _number(0.95, _SHARES, "the share of the effective sample size that a stage of SMC keeps")
    max_stages: int = _number(1000, (1, 10**6), "SMC fails if it needs more")
    device: str = _text("cpu", "cpu, cuda or cuda:N", metavar="DEVICE")

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if isinstance(setting.default, tuple):
                values = value if isinstance(value, list | tuple) else [value]
                object.__setattr__(self, setting.name, tuple(_checked(setting, item) for item in values))
            elif value is not None or setting.default is not None:
                object.__setattr__(self, setting.name, _checked(setting, value))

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
                    raise ValueError(f"{flag(name)} is for a table: add --data FILE.csv, or drop the flag")
                if name in StudySettings.names():
                    raise ValueError(f"{flag(name)} is for the study: drop it, or drop --data")
                raise ValueError(f"{name!r} is not a setting of regress: remove it from the config")
        return cls(**given)


@dataclass(frozen=True, kw_only=True)
class StudySettings(Settings):
    methods: tuple[str, ...] = _text(tuple(METHODS), "what to compare", choices=tuple(METHODS))
    seeds: int = _number(3, (1, 1000), "how many problems to draw, with a seed each")
    train_size: int = _number(64, (2, 20_000), "the points in a problem")
    noise_sd: float = _number(0.1, _SCALES, "the likelihood's; the paper's table has 0.1, and its text N(0, 0.25)")
    data_noise_sd: float | None = _number(None, _SCALES, "the data's (default: --noise-sd, for an exact model)")
    batch_size: int = _number(32, (1, 20_000), "smc-paper's minibatch")
    langevin_steps: int = _number(10, (1, 10**6), "that smc-paper takes in each stage")
    langevin_rate: float = _number(1e-3, (1e-12, 1e3), "smc-paper's step is the root of this over --train-size")
    momentum_decay: float = _number(0.98, (0.0, 0.9999), "smc-paper's")
    cycle_length: int = _number(20, (1, 10**6), "the steps in a cosine cycle of smc-paper's step")
    adam_rate: float = _number(0.01, (1e-12, 1e3), "the ensembles' learning rate; a tenth of it for the last fifth")
    ensemble_steps: int = _number(200, (1, 10**7), "of Adam for the plain ensemble; more make its band narrower")
    ensemble_decay: float = _number(0.0, (0.0, 1e6), "the plain ensemble's weight decay, where 1 is the prior's")
    prior_ensemble_steps: int = _number(6000, (1, 10**7), "of Adam for the ensemble with priors")
    prior_ensemble_decay: float = _number(1.0, (0.0, 1e6), "its weight decay, where 1 is the prior's")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.methods:
            raise ValueError(f"--methods needs at least one of {', '.join(METHODS)}")
        object.__setattr__(self, "methods", tuple(name for name in METHODS if name in self.methods))

    @property
    def seed_range(self) -> range:
        return range(self.first_seed, self.first_seed + self.seeds)


@dataclass(frozen=True, kw_only=True)
class TableSettings(Settings):
    methods: tuple[str, ...] = _text(("hmc",), "what to fit with", choices=tuple(METHODS))
    target: str | None = _text(None, "the column to predict, in any letter case", metavar="COLUMN")
    ignore: tuple[str, ...] = _text((), "columns that are not features", metavar="COLUMN")
    test_fraction: float = _number(0.2, (0.0, 0.9), "of the rows, held out for the scores; 0 fits them all")
    noise_guess: float = _number(0.3, _SCALES, "the prior median of the learned noise, as a share of the target's sd")

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.methods) != 1 or self.methods[0] not in TABLE_METHODS:
            raise ValueError(
                f"a table is fitted by one method that learns noise: give --methods {' or '.join(TABLE_METHODS)}"
            )


def _checked(setting: Field[Any], value: Any) -> Any:
    kind, choices = setting.metadata["type"], setting.metadata.get("choices")
    if kind is str:
        wanted = f"one of {', '.join(choices)}" if choices else "text"
        allowed = isinstance(value, str) and (not choices or value in choices)
    else:
        low, high = setting.metadata["limits"]
        wanted = f"a whole number from {low} to {high}" if kind is int else f"a number from {low:g} to {high:g}"
        allowed = isinstance(value, int | kind) and not isinstance(value, bool) and low <= value <= high
    if not allowed:
        raise ValueError(f"{flag(setting.name)} must be {wanted}, not {value!r}")
    return kind(value)

"""The settings of the study and of a fit to a table. Each field is also a flag of `regress`, with this help."""

from dataclasses import dataclass

from ...support.errors import InputError
from ...support.settings import MAIN, SEED, TEXT, number, one_of, setting, whole
from ..runner.settings import SchemaSettings, StudySettings

COMMAND = "regress"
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

_SCALES = number(1e-6, 1e6)
_SHARES = number(0.01, 0.999)
_HMC, _SMC = "HMC", "SMC"


@dataclass(frozen=True, kw_only=True)
class RegressSettings(StudySettings):
    """What the study and a table share."""

    first_seed: int = setting(
        0, SEED, "a seed fixes the data (or a table's held-out rows) and the samplers", MAIN, aliases=["--seed"]
    )
    level: float = setting(0.95, _SHARES, "the probability inside every band and interval", MAIN)
    hidden_sizes: tuple[int, ...] = setting(
        (100, 10), whole(1, 10_000).several(), "the hidden layers' widths; none gives a line", MAIN, action="extend"
    )
    negative_slope: float = setting(0.01, number(0.0, 1.0), "of the leaky ReLU")
    prior_sd: float = setting(1.0, _SCALES, "of every weight's and bias's Gaussian prior")
    scaling: str = setting("fan-in", one_of(("fan-in", "none")), "fan-in, which keeps outputs near 1 in size, or none")
    chains: int = setting(4, whole(1, 1000), "HMC's chains", _HMC)
    draws: int = setting(400, whole(4, 100_000), "that each HMC chain keeps", _HMC)
    burn_in: int = setting(200, whole(0, 10**6), "HMC's trajectories before that, in which it tunes itself", _HMC)
    trajectory_length: float = setting(2.0, _SCALES, "HMC's mean, in posterior sds", _HMC)
    max_leapfrog_steps: int = setting(256, whole(1, 10**6), "in one of HMC's trajectories", _HMC)
    target_acceptance: float = setting(0.8, _SHARES, "what HMC tunes its step for", _HMC)
    particles: int = setting(100, whole(2, 100_000), "SMC's particles, and an ensemble's members", _SMC)
    ess_target: float = setting(0.95, _SHARES, "the share of the effective sample size that a stage of SMC keeps", _SMC)
    max_stages: int = setting(1000, whole(1, 10**6), "SMC fails if it needs more", _SMC)
    device: str = setting("cpu", TEXT, "cpu, cuda or cuda:N", metavar="DEVICE")


@dataclass(frozen=True, kw_only=True)
class ComparisonSettings(RegressSettings):
    methods: tuple[str, ...] = setting(tuple(METHODS), one_of(METHODS).several(1), "what to compare", MAIN)
    seeds: int = setting(3, whole(1, 1000), "how many problems to draw, with a seed each", MAIN)
    train_size: int = setting(64, whole(2, 20_000), "the points in a problem")
    noise_sd: float = setting(0.1, _SCALES, "the likelihood's; the paper's table has 0.1, and its text N(0, 0.25)")
    data_noise_sd: float | None = setting(None, _SCALES, "the data's (default: --noise-sd, for an exact model)")
    batch_size: int = setting(32, whole(1, 20_000), "smc-paper's minibatch")
    langevin_steps: int = setting(10, whole(1, 10**6), "that smc-paper takes in each stage")
    langevin_rate: float = setting(1e-3, number(1e-12, 1e3), "smc-paper's step is the root of this over --train-size")
    momentum_decay: float = setting(
        0.98, number(0.0, 0.9999), "the share of its momentum that a step of smc-paper keeps"
    )
    cycle_length: int = setting(20, whole(1, 10**6), "the steps in a cosine cycle of smc-paper's step")
    adam_rate: float = setting(
        0.01, number(1e-12, 1e3), "the ensembles' learning rate; a tenth of it for the last fifth"
    )
    ensemble_steps: int = setting(200, whole(1, 10**7), "of Adam for the plain ensemble; more make its band narrower")
    ensemble_decay: float = setting(0.0, number(0.0, 1e6), "the plain ensemble's weight decay, where 1 is the prior's")
    prior_ensemble_steps: int = setting(6000, whole(1, 10**7), "of Adam for the ensemble with priors")
    prior_ensemble_decay: float = setting(1.0, number(0.0, 1e6), "its weight decay, where 1 is the prior's")

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "methods", tuple(name for name in METHODS if name in self.methods))

    @property
    def seed_range(self) -> range:
        return range(self.first_seed, self.first_seed + self.seeds)


@dataclass(frozen=True, kw_only=True)
class TableSettings(SchemaSettings, RegressSettings):
    methods: tuple[str, ...] = setting(("hmc",), one_of(METHODS).several(1), "what to fit with, hmc or smc", MAIN)
    target: str | None = setting(None, TEXT, "the column to predict, in any letter case", MAIN, metavar="COLUMN")
    ignore: tuple[str, ...] = setting(
        (), TEXT.several(), "columns that are not features", MAIN, metavar="COLUMN", action="extend"
    )
    test_fraction: float = setting(0.2, number(0.0, 0.9), "of the rows, held out for the scores; 0 fits them all")
    noise_guess: float = setting(0.3, _SCALES, "the prior median of the learned noise, as a share of the target's sd")

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.methods) != 1 or self.methods[0] not in TABLE_METHODS:
            raise InputError(
                f"a table is fitted by one method that learns noise: give --methods {' or '.join(TABLE_METHODS)}"
            )

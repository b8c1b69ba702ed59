"""The agents' settings. Each field is also a flag of the command line, with the help given here."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar, Self

from ..support.errors import InputError
from ..support.settings import (
    ABOVE_ZERO,
    BELOW_ONE,
    FRACTION,
    INSIDE,
    MAIN,
    NON_NEGATIVE,
    POSITIVE,
    POSITIVE_OR_AUTO,
    SWITCH,
    Settings,
    one_of,
    setting,
    whole,
)

MAX_BATCH_SIZE = 2**16
MAX_MOVES = 10_000
MAX_TD_TARGETS = 2**26
MAX_RETURN_STEPS = 100

PART_NAMES = "network", "prior", "likelihood"
"""The agents' arguments that are code. Files list those that were given among the settings."""

NETWORKS = "mlp", "cnn"
_CNN_SETTINGS = {"network", "filters"}
_LANDMARKS = whole(16)._replace(wording="0, or at least 16", holds=lambda n: whole(0).holds(n) and not 0 < n < 16)
_MODEL, _SCHEDULE, _MOVES = "smc-dqn's model", "smc-dqn's schedule", "smc-dqn's Langevin moves"
_WEIGHTS, _TEMPERING, _CELLS = "smc-dqn's weights", "smc-dqn's tempering, with --reweight-networks", "smc-dqn's cells"


@dataclass(frozen=True, kw_only=True)
class EnsembleConfig(Settings):
    """The settings that all agents have."""

    ensemble_size: int = setting(10, whole(1), "number of members (particles)", MAIN)
    hidden_sizes: tuple[int, ...] = setting((50, 50), whole(1).several(), "widths of the hidden layers", MAIN)
    negative_slope: float = setting(0.01, FRACTION, "slope of the leaky ReLU below zero")
    discount: float = setting(0.99, FRACTION, "discount factor", MAIN)
    network: str = setting("mlp", one_of(NETWORKS), "mlp, or cnn: a convolution before the hidden layers", MAIN)
    filters: int = setting(8, whole(1, 1024), "filters of the cnn's convolution; the mlp has none")
    memory: bool = setting(False, SWITCH, "show the networks a summary of the episode so far", MAIN)


@dataclass(frozen=True, kw_only=True)
class BootDQNConfig(EnsembleConfig):
    """BootDQN with prior networks. The defaults add three switches to the published settings, which `paper()` holds."""

    prior_scale: float = setting(5.0, NON_NEGATIVE, "factor on the fixed prior networks; 0 drops them")
    learning_rate: float = setting(1e-3, POSITIVE, "Adam's step size")
    adam_beta1: float = setting(0.9, BELOW_ONE, "decay of Adam's first moment")
    adam_beta2: float = setting(0.999, BELOW_ONE, "decay of Adam's second moment")
    batch_size: int = setting(32, whole(1, MAX_BATCH_SIZE), "transitions in a minibatch")
    update_period: int = setting(1, whole(1), "environment steps between updates")
    target_update_period: int = setting(4, whole(1), "updates between copies to the target networks")
    replay_capacity: int = setting(10_000, whole(1), "transitions kept in replay")
    min_replay_size: int = setting(128, whole(1), "transitions stored before learning starts")
    mask_probability: float = setting(1.0, ABOVE_ZERO, "chance that a member learns from a transition")
    reward_noise: float = setting(0.0, NON_NEGATIVE, "sd of each member's fixed noise on each stored reward")
    clip_targets: bool = setting(True, SWITCH, "clip TD targets to what the rewards allow, and then renew them less")
    consistent_targets: bool = setting(True, SWITCH, "value a step that changes nothing as if it were repeated")
    shrink_outputs: bool = setting(True, SWITCH, "divide the outputs by the first observation's size, if it is large")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_replay_size > self.replay_capacity:
            raise InputError(
                f"min_replay_size ({self.min_replay_size}) must not exceed replay_capacity ({self.replay_capacity}), "
                "or learning never starts"
            )

    @classmethod
    def paper(cls) -> Self:
        """The published baseline, with plain Q-learning. Its values can run away outside bsuite."""
        return cls(clip_targets=False, consistent_targets=False, shrink_outputs=False)

    @classmethod
    def bsuite(cls) -> Self:
        """The settings of bsuite's original agent, from its `baselines/tf/boot_dqn/run.py`."""
        ensemble: dict[str, Any] = {"ensemble_size": 20, "prior_scale": 3.0, "mask_probability": 0.5}
        return replace(cls.paper(), **ensemble, negative_slope=0.0, batch_size=128, replay_capacity=100_000)


def _with_default(name: str, default: Any) -> Any:
    """One of BootDQN's settings, with its rule and help."""
    return field(default=default, metadata=BootDQNConfig.__dataclass_fields__[name].metadata)


@dataclass(frozen=True, kw_only=True)
class DQNConfig(BootDQNConfig):
    # The numbers are bsuite's. A ClassVar takes one of BootDQN's settings out of the arguments, flags and files.
    ensemble_size: ClassVar[int] = 1  # type: ignore[misc]
    prior_scale: ClassVar[float] = 0.0  # type: ignore[misc]
    mask_probability: ClassVar[float] = 1.0  # type: ignore[misc]
    reward_noise: ClassVar[float] = 0.0  # type: ignore[misc]

    hidden_sizes: tuple[int, ...] = _with_default("hidden_sizes", (64, 64))
    negative_slope: float = _with_default("negative_slope", 0.0)
    min_replay_size: int = _with_default("min_replay_size", 100)
    epsilon: float = setting(0.05, FRACTION, "chance of a uniformly random action")

    @classmethod
    def bsuite(cls) -> Self:
        """The settings of bsuite's agent, which is the published baseline."""
        return cls.paper()


@dataclass(frozen=True, kw_only=True)
class SMCDQNConfig(EnsembleConfig):
    """Settings change numbers and switch parts off. `paper()` holds the published ones."""

    prior_sd: float = setting(1.0, POSITIVE, "sd of the Gaussian prior on every weight", _MODEL)
    likelihood_sd: float | None = setting(
        None, POSITIVE_OR_AUTO, "sd of a TD target, in the rewards' units; auto fits it to the errors", _MODEL
    )
    fan_in_scaling: bool = setting(True, SWITCH, "scale each layer after the first by sqrt(2 / fan-in)", _MODEL)
    output_scale: float = setting(0.6, POSITIVE, "factor on the networks' outputs", _MODEL)
    scale_inputs: bool = setting(True, SWITCH, "show the mlp each input in units of its range", _MODEL)
    scale_values: bool = setting(True, SWITCH, "count the networks' outputs in units of the largest return", _MODEL)
    return_steps: int = setting(
        8, whole(1, MAX_RETURN_STEPS), "mean number of rewards in a network's TD target", _MODEL
    )
    clip_targets: bool = setting(True, SWITCH, "in a TD target, clip wild rewards and values", _MODEL)

    novelty_scale: float = setting(
        5.0, NON_NEGATIVE, "bonus in acting for what is wholly new, in units of the largest return; 0 drops it", _MODEL
    )

    update_period: int = setting(32, whole(1, MAX_BATCH_SIZE), "environment steps between updates")
    early_updates: bool = setting(True, SWITCH, "also update whenever the data have grown by a 32nd", _SCHEDULE)
    slowdown_steps: int = setting(
        48_000, whole(0), "after each this many steps, updates are update_period further apart; 0 never", _SCHEDULE
    )
    handover_chance: float = setting(
        0.05, FRACTION, "chance of a new actor after a step; 0 freezes the actor for its episode", _SCHEDULE
    )

    batch_size: int = setting(128, whole(1, MAX_BATCH_SIZE), "transitions in a minibatch")
    data_moves: int = setting(0, whole(0, MAX_MOVES), "steps in each stage of the data pass; 0 skips it", _MOVES)
    target_moves: int = setting(15, whole(1, MAX_MOVES), "steps in each stage of the target pass", _MOVES)
    learning_rate: float = setting(0.4, POSITIVE, "the square of the Langevin step size")
    momentum_decay: float = setting(0.8, BELOW_ONE, "share of the momentum that a step keeps", _MOVES)
    cycle_length: int = setting(0, whole(0), "steps in one cosine cycle; 0 means target_moves", _MOVES)
    temperature: float = setting(1.0, NON_NEGATIVE, "1 samples the posterior; lower values sharpen it", _MOVES)
    precondition: bool = setting(True, SWITCH, "take the mass from the curvature; else it is the data's size", _MOVES)
    whiten_layers: bool = setting(True, SWITCH, "let that mass undo the correlations of each layer's inputs", _MOVES)
    max_drift: float = setting(0.05, POSITIVE, "bound on the gradient's push in one step, in prior sds", _MOVES)

    reweight: bool = setting(True, SWITCH, "reweight and resample the particles", _WEIGHTS)
    reweight_networks: bool = setting(
        False,
        SWITCH,
        "temper both passes; else the weights come from the forecasts of new steps alone",
        _WEIGHTS,
    )
    resample_below: float = setting(0.5, FRACTION, "resample when the ESS is below this share of all", _WEIGHTS)
    resampling: str = setting(
        "systematic",
        one_of(("systematic", "stratified", "multinomial")),
        "systematic, stratified or multinomial",
        _WEIGHTS,
    )
    ess_target: float = setting(0.9, INSIDE, "share of the effective sample size (ESS) that a stage keeps", _TEMPERING)
    max_stages: int = setting(2, whole(1), "bound on the tempering stages of a pass", _TEMPERING)
    flatten_weights: bool = setting(
        False, SWITCH, "in the last stage, weight only as far as ess_target allows (an approximation)", _TEMPERING
    )
    clone_jitter: float = setting(0.0, FRACTION, "prior noise mixed into a clone's first layer; 0 is exact", _TEMPERING)

    landmarks: int = setting(8192, _LANDMARKS, "most cells of nearby observations; 0 leaves them out", _CELLS)
    sweeps: int = setting(32, whole(1, MAX_MOVES), "sweeps of value iteration over the cells in an update", _CELLS)
    cell_noise: float = setting(0.3, NON_NEGATIVE, "sd of a draw of a cell's TD target, in standard errors", _CELLS)

    def __post_init__(self) -> None:
        super().__post_init__()
        rows = max(self.target_moves * self.batch_size, self.data_moves * (self.batch_size + self.update_period))
        if (targets := self.ensemble_size * rows) > MAX_TD_TARGETS:
            raise InputError(
                f"one move would need {targets:,} TD targets, past the limit of {MAX_TD_TARGETS:,}: "
                "lower ensemble_size, data_moves, target_moves, batch_size or update_period"
            )

    @property
    def tempers(self) -> bool:
        return self.reweight and self.reweight_networks

    def period_at(self, step: int) -> int:
        """The steps between updates."""
        period = self.update_period * (1 + (step // self.slowdown_steps if self.slowdown_steps else 0))
        return min(period, 1 + step // 32) if self.early_updates else period

    @classmethod
    def paper(cls) -> Self:
        """The published settings. docs/guides/smc-dqn.md lists where they needed interpreting."""
        return cls(
            likelihood_sd=0.1,
            output_scale=1.0,
            scale_inputs=False,
            scale_values=False,
            return_steps=1,
            clip_targets=False,
            novelty_scale=0.0,
            update_period=128,
            early_updates=False,
            slowdown_steps=0,
            handover_chance=0.0,
            data_moves=100,
            target_moves=100,
            learning_rate=1e-3,
            momentum_decay=0.98,
            cycle_length=20,
            max_drift=1e12,
            reweight_networks=True,
            resample_below=1.0,
            max_stages=1,
            clone_jitter=0.3,
            landmarks=0,
        )


def agent_name(config: EnsembleConfig) -> str:
    """The name on the command line and in files."""
    if isinstance(config, DQNConfig):
        return "dqn"
    if isinstance(config, BootDQNConfig):
        return "bootdqn-prior" if config.prior_scale else "bootdqn"
    return "smc-dqn"


def as_stored(config: EnsembleConfig) -> dict[str, Any]:
    """As files hold them. Those of what is not in use are left out, so that runs keep their configs and folders."""
    left_out = (set() if config.network == "cnn" else _CNN_SETTINGS) | (set() if config.memory else {"memory"})
    return {name: value for name, value in asdict(config).items() if name not in left_out}


def own_parts(settings: Mapping[str, Any]) -> list[str]:
    """Which of a file's settings name the user's code."""
    return [part for part in PART_NAMES if part in settings and settings[part] not in NETWORKS]

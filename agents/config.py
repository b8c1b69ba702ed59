"""The agents' settings. Each field is also a flag of the command line, with the help given here."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

MAX_BATCH_SIZE = 2**16
MAX_MOVES = 10_000
MAX_TD_TARGETS = 2**26
MAX_RETURN_STEPS = 100

PART_NAMES = "network", "prior", "likelihood"
"""The agents' arguments that are code. Files list those that were given among the settings."""

WITHOUT_LATER_SETTINGS: dict[str, Any] = {
    "untried_value": 0.0,
    "draw_rewards": False,
    "tie_width": 0.0,
    "novelty_bonus": 0.0,
    "return_steps": 1,
    "advantage_weight": 0.0,
    "dither_probability": 0.0,
    "adapt_to_survival": False,
    "slowdown_steps": 0,
    "batch_growth": 1,
    "lazy_data_pass": False,
    "whiten_layers": False,
    "input_jitter": 0.0,
}
"""SMC-DQN's settings that neither the paper nor files of format 1 have, at the values that turn them off."""


class _Rule(NamedTuple):
    wording: str
    holds: Callable[[Any], bool]


def _whole(low: int, high: float = math.inf) -> _Rule:
    wording = f"a whole number of at least {low}" if high == math.inf else f"a whole number from {low} to {high}"
    return _Rule(wording, lambda value: isinstance(value, Integral) and low <= int(value) <= high)


def _number(wording: str, holds: Callable[[float], bool]) -> _Rule:
    return _Rule(wording, lambda value: isinstance(value, Real) and holds(float(value)))


# These bounds keep squares and reciprocals within float32.
_POSITIVE = _number("a positive number from 1e-12 to 1e12", lambda value: 1e-12 <= value <= 1e12)
_POSITIVE_OR_NONE = _Rule(f"{_POSITIVE.wording}, or None", lambda value: value is None or _POSITIVE.holds(value))
_NON_NEGATIVE = _number("a number from 0 to 1e12", lambda value: 0 <= value <= 1e12)
_ZERO_OR_POSITIVE = _Rule(f"0 or {_POSITIVE.wording}", lambda value: value == 0 or _POSITIVE.holds(value))
_FRACTION = _number("from 0 to 1", lambda value: 0 <= value <= 1)
_BELOW_ONE = _number("at least 0 and below 1", lambda value: 0 <= value < 1)
_ABOVE_ZERO = _number("above 0 and at most 1", lambda value: 0 < value <= 1)
_INSIDE = _number("above 0 and below 1", lambda value: 0 < value < 1)
_SWITCH = _Rule("True or False", lambda value: isinstance(value, bool))
_WIDTHS = _Rule(
    "a sequence of positive whole numbers",
    lambda value: isinstance(value, tuple | list) and all(map(_whole(1).holds, value)),
)


def _setting(default: Any, rule: _Rule, meaning: str) -> Any:
    return field(default=default, metadata={"rule": rule, "help": meaning})


@dataclass(frozen=True, kw_only=True)
class EnsembleConfig:
    """The settings that all agents have."""

    ensemble_size: int = _setting(10, _whole(1), "number of members (particles)")
    hidden_sizes: tuple[int, ...] = _setting((50, 50), _WIDTHS, "widths of the hidden layers")
    negative_slope: float = _setting(0.01, _FRACTION, "slope of the leaky ReLU below zero")
    discount: float = _setting(0.99, _FRACTION, "discount factor")

    def __post_init__(self) -> None:
        for setting in fields(self):
            value, rule = getattr(self, setting.name), setting.metadata["rule"]
            if not rule.holds(value):
                raise ValueError(f"{setting.name} must be {rule.wording}, not {value!r}")
            # Plain Python values compare, hash and go into JSON alike, whatever the caller passed.
            kind: Any = float if setting.default is None else type(setting.default)
            if value is not None:
                object.__setattr__(self, setting.name, tuple(map(int, value)) if rule is _WIDTHS else kind(value))


@dataclass(frozen=True, kw_only=True)
class BootDQNConfig(EnsembleConfig):
    """The defaults are the published settings of BootDQN with prior networks."""

    prior_scale: float = _setting(5.0, _NON_NEGATIVE, "factor on the fixed prior networks; 0 drops them")
    learning_rate: float = _setting(1e-3, _POSITIVE, "Adam's step size")
    adam_beta1: float = _setting(0.9, _BELOW_ONE, "decay of Adam's first moment")
    adam_beta2: float = _setting(0.999, _BELOW_ONE, "decay of Adam's second moment")
    batch_size: int = _setting(32, _whole(1, MAX_BATCH_SIZE), "transitions in a minibatch")
    update_period: int = _setting(1, _whole(1), "environment steps between updates")
    target_update_period: int = _setting(4, _whole(1), "updates between copies to the target networks")
    replay_capacity: int = _setting(10_000, _whole(1), "transitions kept in replay")
    min_replay_size: int = _setting(128, _whole(1), "transitions stored before learning starts")
    mask_probability: float = _setting(1.0, _ABOVE_ZERO, "chance that a member learns from a transition")
    reward_noise: float = _setting(0.0, _NON_NEGATIVE, "sd of each member's fixed noise on each stored reward")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_replay_size > self.replay_capacity:
            raise ValueError(
                f"min_replay_size ({self.min_replay_size}) must not exceed replay_capacity ({self.replay_capacity}), "
                "or learning never starts"
            )


@dataclass(frozen=True, kw_only=True)
class SMCDQNConfig(EnsembleConfig):
    """The defaults are what works best; `SMCDQNConfig.paper()` holds the published settings."""

    prior_sd: float = _setting(1.0, _POSITIVE, "sd of the Gaussian prior on every weight")
    fan_in_scaling: bool = _setting(True, _SWITCH, "scale each layer after the first by sqrt(2 / fan-in)")
    output_scale: float | None = _setting(
        None, _POSITIVE_OR_NONE, "factor on the network's output; auto follows the returns, or is 10 if the sd is set"
    )
    likelihood_sd: float | None = _setting(
        None, _POSITIVE_OR_NONE, "sd of the Gaussian likelihood of a TD error; auto follows the output scale"
    )
    count_repeats: bool = _setting(False, _SWITCH, "count every step, not each (observation, action) pair once")

    untried_value: float = _setting(
        1.0, _NON_NEGATIVE, "if observations recur: mean and sd of an untried action's value, in largest returns"
    )
    draw_rewards: bool = _setting(True, _SWITCH, "if observations recur: be hopeful about noisy rewards and outcomes")
    tie_width: float = _setting(
        0.004, _ZERO_OR_POSITIVE, "if observations recur: TD targets average the values this close, in largest returns"
    )
    novelty_bonus: float = _setting(
        0.1, _NON_NEGATIVE, "if they do not: bonus for each step in a new region, as a share of the returns' size"
    )
    return_steps: int = _setting(4, _whole(1, MAX_RETURN_STEPS), "if they do not: rewards in a TD target")
    advantage_weight: float = _setting(
        0.7, _BELOW_ONE, "if they do not: share of the gap to the best action that a TD target loses"
    )
    dither_probability: float = _setting(
        0.05, _FRACTION, "if they do not: chance of a random action after a step that changed little"
    )
    adapt_to_survival: bool = _setting(
        True, _SWITCH, "if they do not, and nearly every step pays: no bonus, dither at any step, more early jitter"
    )

    update_period: int = _setting(16, _whole(1, MAX_BATCH_SIZE), "environment steps between updates, at first")
    slowdown_steps: int = _setting(
        12_000,
        _whole(0),
        "after each this many steps (4 times as many if observations recur), updates are update_period further apart; "
        "0 never slows them",
    )
    batch_size: int = _setting(128, _whole(1, MAX_BATCH_SIZE), "transitions in a minibatch")
    batch_growth: int = _setting(
        8, _whole(1, 64), "if observations recur: most times that a minibatch grows, so that a move sees all the data"
    )
    data_moves: int = _setting(30, _whole(1, MAX_MOVES), "Langevin steps in each stage of the data pass")
    target_moves: int = _setting(15, _whole(1, MAX_MOVES), "Langevin steps in each stage of the target pass")
    learning_rate: float = _setting(0.05, _POSITIVE, "the square of the Langevin step size")
    momentum_decay: float = _setting(0.9, _BELOW_ONE, "share of the momentum that a Langevin step keeps")
    cycle_length: int = _setting(15, _whole(1), "Langevin steps in one cosine cycle")
    temperature: float = _setting(1.0, _NON_NEGATIVE, "1 samples the posterior; lower values sharpen it")
    precondition: bool = _setting(True, _SWITCH, "take the mass from the curvature; if off, it is the data's size")
    whiten_layers: bool = _setting(True, _SWITCH, "let the mass undo the correlations among each layer's inputs")
    max_drift: float = _setting(0.05, _POSITIVE, "bound on the gradient's push on a weight in one step, in prior sds")

    ess_target: float = _setting(0.95, _INSIDE, "share of the effective sample size (ESS) that a stage keeps")
    resample_below: float = _setting(0.5, _FRACTION, "resample when the ESS is below this share of the ensemble")
    max_stages: int = _setting(1, _whole(1), "bound on the tempering stages of a pass")
    flatten_weights: bool = _setting(
        True, _SWITCH, "at the stage bound, weight only as far as the ESS target allows (an approximation)"
    )
    lazy_data_pass: bool = _setting(
        True, _SWITCH, "take the data pass once an episode, and move in it only after resampling (an approximation)"
    )
    reweight_target_pass: bool = _setting(
        False, _SWITCH, "temper the target pass; if off, it only moves the particles (an approximation)"
    )
    open_jitter: float = _setting(
        0.0,
        _FRACTION,
        "prior noise mixed at each update into the weights of inputs with an untried action (0 is exact)",
    )
    input_jitter: float = _setting(
        0.01, _FRACTION, "prior noise mixed at each update into the first layer, unless observations recur (0 is exact)"
    )
    clone_jitter: float = _setting(
        0.2, _FRACTION, "prior noise mixed once into a clone's first layer, unless guesses are in use (0 is exact)"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        targets = self.ensemble_size * max(self.data_moves, self.target_moves) * (self.batch_size + self.update_period)
        if targets > MAX_TD_TARGETS:
            raise ValueError(
                f"one move would need {targets:,} TD targets, past the limit of {MAX_TD_TARGETS:,}: "
                "lower ensemble_size, data_moves, target_moves, batch_size or update_period"
            )

    @classmethod
    def paper(cls) -> Self:
        """The published settings. docs/agents.md lists where they needed interpreting."""
        return cls(
            fan_in_scaling=False,
            output_scale=1.0,
            likelihood_sd=0.1,
            count_repeats=True,
            update_period=128,
            data_moves=100,
            target_moves=100,
            learning_rate=1e-3,
            momentum_decay=0.98,
            cycle_length=20,
            ess_target=0.9,
            resample_below=1.0,
            max_drift=1e12,
            max_stages=2,
            flatten_weights=True,
            reweight_target_pass=True,
            open_jitter=0.0,
            clone_jitter=0.7,
            **WITHOUT_LATER_SETTINGS,
        )

    @property
    def _has_plain_targets(self) -> bool:
        guesses = self.untried_value, self.draw_rewards, self.tie_width, self.novelty_bonus, self.dither_probability
        return not any((*guesses, self.advantage_weight, self.input_jitter)) and self.return_steps == 1


def agent_name(config: EnsembleConfig) -> str:
    """The name on the command line and in files."""
    if isinstance(config, BootDQNConfig):
        return "bootdqn-prior" if config.prior_scale else "bootdqn"
    return "smc-dqn"

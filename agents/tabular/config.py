"""The settings of the tabular preset, and of the paper's."""

from dataclasses import dataclass, fields
from typing import Any, Self

from ...support.errors import InputError
from ...support.settings import (
    BELOW_ONE,
    FRACTION,
    INSIDE,
    NON_NEGATIVE,
    POSITIVE,
    POSITIVE_OR_AUTO,
    SWITCH,
    ZERO_OR_POSITIVE,
    setting,
    whole,
)
from ..config import MAX_BATCH_SIZE, MAX_MOVES, MAX_RETURN_STEPS, MAX_TD_TARGETS, EnsembleConfig, SMCDQNConfig

KIND = "SMCDQNConfig"
"""What marks this agent's checkpoints."""

RULES_OFF: dict[str, Any] = {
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
"""The settings that the paper lacks, at the values that turn them off."""


@dataclass(frozen=True, kw_only=True)
class TabularConfig(EnsembleConfig):
    """The defaults are the tabular preset, and `paper()` holds the published settings."""

    prior_sd: float = setting(1.0, POSITIVE, "sd of the Gaussian prior on every weight")
    fan_in_scaling: bool = setting(True, SWITCH, "scale each layer after the first by sqrt(2 / fan-in)")
    output_scale: float | None = setting(
        None, POSITIVE_OR_AUTO, "factor on the network's output; auto follows the returns, or is 10 if the sd is set"
    )
    likelihood_sd: float | None = setting(
        None, POSITIVE_OR_AUTO, "sd of the Gaussian likelihood of a TD error; auto follows the output scale"
    )
    count_repeats: bool = setting(False, SWITCH, "count every step, not each (observation, action) pair once")

    untried_value: float = setting(
        1.0, NON_NEGATIVE, "if observations recur: mean and sd of an untried action's value, in largest returns"
    )
    draw_rewards: bool = setting(
        True, SWITCH, "if observations recur: bias noisy rewards and outcomes upwards, by 1 / n"
    )
    tie_width: float = setting(
        0.004, ZERO_OR_POSITIVE, "if observations recur: TD targets average the values this close, in largest returns"
    )
    novelty_bonus: float = setting(
        0.1,
        NON_NEGATIVE,
        "unless observations recur: bonus for each step in a new region, as a share of the returns' size",
    )
    return_steps: int = setting(4, whole(1, MAX_RETURN_STEPS), "unless observations recur: rewards in a TD target")
    advantage_weight: float = setting(
        0.7, BELOW_ONE, "unless observations recur: share of the gap to the best action that a TD target loses"
    )
    dither_probability: float = setting(
        0.05, FRACTION, "unless observations recur: chance of a random action after a step that changed little"
    )
    adapt_to_survival: bool = setting(
        True, SWITCH, "if observations are new and nearly every step pays: no bonus, more dither and early jitter"
    )

    update_period: int = setting(16, whole(1, MAX_BATCH_SIZE), "environment steps between updates")
    slowdown_steps: int = setting(
        12_000,
        whole(0),
        "after each this many steps (4 times as many if observations recur), updates are update_period further apart; "
        "0 never slows them",
    )
    batch_size: int = setting(128, whole(1, MAX_BATCH_SIZE), "transitions in a minibatch")
    batch_growth: int = setting(
        8, whole(1, 64), "if observations recur: most times that a minibatch grows, so that a move sees all the data"
    )
    data_moves: int = setting(30, whole(1, MAX_MOVES), "Langevin steps in each stage of the data pass")
    target_moves: int = setting(15, whole(1, MAX_MOVES), "Langevin steps in each stage of the target pass")
    learning_rate: float = setting(0.05, POSITIVE, "the square of the Langevin step size")
    momentum_decay: float = setting(0.9, BELOW_ONE, "share of the momentum that a Langevin step keeps")
    cycle_length: int = setting(15, whole(1), "Langevin steps in one cosine cycle")
    temperature: float = setting(1.0, NON_NEGATIVE, "1 samples the posterior; lower values sharpen it")
    precondition: bool = setting(True, SWITCH, "take the mass from the curvature; if off, it is the data's size")
    whiten_layers: bool = setting(True, SWITCH, "let the mass undo the correlations among each layer's inputs")
    max_drift: float = setting(0.05, POSITIVE, "bound on the gradient's push on a weight in one step, in prior sds")

    ess_target: float = setting(0.95, INSIDE, "share of the effective sample size (ESS) that a stage keeps")
    resample_below: float = setting(0.5, FRACTION, "resample when the ESS is below this share of the ensemble")
    max_stages: int = setting(1, whole(1), "bound on the tempering stages of a pass")
    flatten_weights: bool = setting(
        True, SWITCH, "at the stage bound, weight only as far as the ESS target allows (an approximation)"
    )
    lazy_data_pass: bool = setting(
        True, SWITCH, "take the data pass once an episode, and move in it only after resampling (an approximation)"
    )
    reweight_target_pass: bool = setting(
        False, SWITCH, "temper the target pass; if off, it only moves the particles (an approximation)"
    )
    open_jitter: float = setting(
        0.0,
        FRACTION,
        "prior noise mixed at each update into the weights of inputs with an untried action (0 is exact)",
    )
    input_jitter: float = setting(
        0.01, FRACTION, "prior noise mixed at each update into the first layer, unless observations recur (0 is exact)"
    )
    clone_jitter: float = setting(
        0.2, FRACTION, "prior noise mixed once into a clone's first layer, unless guesses are in use (0 is exact)"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        targets = self.ensemble_size * max(self.data_moves, self.target_moves) * (self.batch_size + self.update_period)
        if targets > MAX_TD_TARGETS:
            raise InputError(
                f"one move would need {targets:,} TD targets, past the limit of {MAX_TD_TARGETS:,}: "
                "lower ensemble_size, data_moves, target_moves, batch_size or update_period"
            )

    def __new__(cls, **settings: Any) -> Self:
        own = {each.name for each in fields(cls)}
        if mixed := [each.name for each in fields(SMCDQNConfig) if each.name in settings.keys() - own]:
            raise InputError(
                f"{mixed[0]} is not a setting of the tabular and paper presets: leave it or the preset out"
            )
        return super().__new__(cls)

    @classmethod
    def tabular(cls) -> Self:
        return cls()

    @classmethod
    def paper(cls) -> Self:
        """The published settings. docs/guides/other-agents.md lists where they needed interpreting."""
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
            **RULES_OFF,
        )

    @property
    def has_plain_targets(self) -> bool:
        guesses = self.untried_value, self.draw_rewards, self.tie_width, self.novelty_bonus, self.dither_probability
        return not any((*guesses, self.advantage_weight, self.input_jitter)) and self.return_steps == 1

"""What to do when members diverge, and when values outgrow all that the rewards can explain."""

import warnings
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ..samplers import DivergenceError, Population
from ..support.state import Keys, State, Stateful
from .replay import Observation, Transition

CHECK_PERIOD = 500
"""Steps between checks, each of which costs a forward pass of the whole ensemble."""

DQN_DIVERGENCE_CURE = "lower learning_rate, or scale the rewards and observations down"
DQN_RUNAWAY_CURE = "keep clip_targets on, raise target_update_period, or lower learning_rate"
SMC_DIVERGENCE_CURE = "lower learning_rate or max_drift"
SMC_RUNAWAY_CURE = "keep precondition and clip_targets on, or lower learning_rate or the discount"

# Healthy values overshoot a little, and bootstrapping adds up the prior's guesses along an episode.
_OVERSHOOT, _PRIOR_SIZES = 1.5, 3


class RunawayValuesWarning(RuntimeWarning):
    """An agent's values have grown far past any return that its rewards allow."""


class ValueCheck(Stateful):
    """`observation` is the latest that was acted on, and `initial_size` the largest value before any learning."""

    _saved: ClassVar[Keys] = {"largest_reward": "_largest_reward", "initial_size": "initial_size", "warned": "warned"}

    def __init__(self, discount: float) -> None:
        self._discount = discount
        self._largest_reward = 0.0
        self.initial_size: float | None = None
        self.warned = False
        self.observation: Observation | None = None

    def record(self, transition: Transition) -> None:
        self.observation = transition.observation
        self._largest_reward = max(self._largest_reward, abs(transition.reward))

    def check(self, values: NDArray[np.float64], prior_size: float, unit: float, step: int, cure: str) -> None:
        """Warn if any member's values `[K, actions]` are too large: one is enough to sway the mean, which plays.

        The prior explains values up to `prior_size`, which counts in multiples of `unit`.
        """
        # Undiscounted, no return seen has had more terms than there have been steps.
        bound = self._largest_reward * (1 / (1 - self._discount) if self._discount < 1 else step)
        size = float(np.abs(values.max(-1)).max())
        # A unit that has itself outgrown the rewards excuses nothing.
        if size > _OVERSHOOT * bound + _PRIOR_SIZES * prior_size * max(1.0, min(unit, bound)):
            self.warned = True
            warnings.warn(
                f"the agent's values have reached {size:.3g} by step {step}, but the rewards seen allow at most "
                f"{bound:.3g}, so its learning is unstable: in a new run, {cure}",
                RunawayValuesWarning,
                stacklevel=2,
            )

    def capture_state(self) -> State:
        seen = self.observation
        return super().capture_state() | {"observation": seen and {"columns": seen.columns, "values": seen.values}}

    def restore_state(self, state: State) -> None:
        super().restore_state(state)
        seen = state["observation"]
        self.observation = seen and Observation(seen["columns"], seen["values"])


def dqn_prior_size(initial_size: float | None, reward_noise: float, prior_values: NDArray[np.float32]) -> float:
    """The prior networks grow with the observation, which may be far larger than the first one was."""
    return max(max(1.0, initial_size or 0.0) + reward_noise, float(np.abs(prior_values).max(initial=0)))


def replace_diverged(population: Population, diverged: Tensor, step: int, cure: str) -> None:
    """Put clones of the other members in the place of those that are marked in `diverged` `[K]`."""
    if diverged.any():
        try:
            population.discard(diverged)
        except DivergenceError:
            raise divergence_error(step, cure) from None
        population.resample()


def divergence_error(step: int, cure: str) -> DivergenceError:
    return DivergenceError(f"every member of the ensemble has diverged by step {step}: in a new run, {cure}")


def value_metrics(values: NDArray[np.float64]) -> dict[str, float]:
    """Of the members' best values, from all their values `[K, actions]`."""
    best = values.max(-1)
    with np.errstate(all="ignore"):  # a diverged member is reported when it is replaced
        return {"values/size": float(np.abs(best).mean()), "values/spread": float(best.std())}

"""Temporal-difference targets: r + discount · max Q′(s′, ·), and the settings' departures from that."""

import math
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...samplers.backend import Floats, Integers, compiled_without_memory
from ...samplers.networks.inputs import Array
from ...samplers.networks.network import Network, at_heads
from ...support.state import Keys, Stateful
from ..config import SMCDQNConfig
from ..replay import GrowingReplay
from ..replay.frames import RowFrames
from ..replay.scaling import Doubles
from .value_range import ValueRange

# An action is off the policy if its value is this many sds of the held-out errors below the best.
CUT = 1.0
# Advantage learning's α once exploring is over. It makes small gaps between actions 1 / (1 - α) times as wide.
WIDENING = 0.9
# α follows over about so many steps, since the outputs must keep up with it. A gap this wide needs no more widening.
WIDENING_STEPS, WIDE_GAP = 5_000, 0.25


def action_gaps(outputs: Tensor) -> Tensor:
    """How far each action is below the best. An action's value is its output plus `widening` times this."""
    return (outputs.amax(-1, keepdim=True) - outputs).clamp(max=WIDE_GAP)


class TDTargets(Stateful):
    """The networks, and so the targets, count value in multiples of `unit`.

    A target sums a geometric number of rewards, as Watkins's Q(λ) does, and stops before an action that is worse than
    the best by more than the networks' errors explain. So exploring does not lower the values.

    With `widening`, it is also lowered by that share of its action's gap, as in Baird's (1999) advantage learning. The
    best action's output is still its value, and the networks' errors count for less between actions that are close.
    """

    _saved: ClassVar[Keys] = {name: name for name in ("unit", "error_sd", "widening")}
    unit, error_sd, widening = 1.0, np.inf, 0.0

    def __init__(
        self,
        network: Network,
        data: GrowingReplay,
        value_range: ValueRange,
        config: SMCDQNConfig,
        rng: np.random.Generator,
    ) -> None:
        self._network, self._data, self._range, self._config, self._rng = network, data, value_range, config, rng

    def __call__(self, networks: Tensor, rows: Integers, counts: Integers) -> Array:
        """`[K, rows]`, for the target networks `[K, P]`, with at most `counts` rewards each."""
        config = self._config
        rewards, factors, last = self._returns(rows, counts, networks.device)
        values = self._next_values(networks, last).amax(-1)
        if config.clip_targets:
            values.clamp_(*(limit / self.unit for limit in self._range.limits))
        targets = rewards + factors * values
        if self.widening:
            gaps = action_gaps(self._outputs(networks, self._data.observations, rows))
            targets -= self.widening * at_heads(gaps, self._data.fields["action"][rows])
        return targets.numpy() if self._network.backend == "numba" else targets

    def fit_widening(self, optimism: float, new_rows: int) -> None:
        """Wide gaps would stop the particles from exploring. Under masks, `q_values` could not tell the best action."""
        is_masked = "next_barred" in self._data.fields and self._data.fields["next_barred"].any()
        goal = 0.0 if is_masked else WIDENING * (1 - optimism)
        self.widening += (goal - self.widening) * -math.expm1(-new_rows / WIDENING_STEPS)

    def values(self, outputs: Tensor, unit: float = 1.0) -> Tensor:
        return outputs + self.widening * unit * action_gaps(outputs / unit) if self.widening else outputs

    def draw_counts(self, size: int) -> Integers:
        return self._rng.geometric(1 / self._config.return_steps, size)

    def one_step_errors(self, networks: Tensor, rows: Integers) -> tuple[Doubles, Doubles]:
        """The plain TD errors, with each network as its own target network, and the values. Both `[K, rows]`."""
        rewards, factors, _ = self._returns(rows, np.ones_like(rows), networks.device)
        targets = rewards + factors * self._next_values(networks, rows).amax(-1)
        values = self.values(self._outputs(networks, self._data.observations, rows))
        taken = at_heads(values, self._data.fields["action"][rows])
        return (targets - taken).cpu().double().numpy(), taken.cpu().double().numpy()

    def _returns(self, rows: Integers, counts: Integers, device: torch.device) -> tuple[Tensor, Tensor, Integers]:
        """For each row: the return, the factor on the next value, and the last row in it."""
        fields, end = self._data.fields, len(self._data)
        returns, factors, last = results = np.empty(len(rows)), np.empty(len(rows), np.float32), rows.copy()
        limit = self._range.reward_limit if self._config.clip_targets else np.inf
        steps = fields["reward"], fields["discount"], fields["follows"][1:end], fields["off_policy"][1:end]
        _look_ahead(*steps, float(self._config.discount), limit, counts, *results)
        in_units = (returns / self.unit).astype(np.float32)
        return torch.from_numpy(in_units).to(device), torch.from_numpy(factors).to(device), last

    def _outputs(self, networks: Tensor, table: RowFrames, rows: Integers) -> Tensor:
        parts = (self._network.forward(networks, table.take(part)) for part in table.parts(rows))
        return torch.cat([torch.as_tensor(part) for part in parts], 1)

    def _next_values(self, networks: Tensor, rows: Integers) -> Tensor:
        """`[K, rows, actions]`, with -∞ for the actions that were barred. They also judge the actions that followed."""
        fields, values = self._data.fields, self._outputs(networks, self._data.next_observations, rows)
        if (barred := fields.get("next_barred")) is not None:
            values = values.masked_fill(torch.from_numpy(barred[rows]).to(values.device), -np.inf)
        if self._config.return_steps > 1:
            known = np.flatnonzero(rows + 1 < len(self._data))
            following, means = rows[known] + 1, values.mean(0).numpy(force=True)[known]
            taken = means[np.arange(len(known)), fields["action"][following]]
            fields["off_policy"][following] = taken < means.max(-1) - CUT * self.error_sd
        return values


@compiled_without_memory
def _look_ahead(
    rewards: Floats,
    discounts: Floats,
    next_follows: NDArray[np.bool_],
    next_is_off_policy: NDArray[np.bool_],
    discount: float,
    limit: float,
    counts: Integers,
    returns: NDArray[np.float64],
    factors: Floats,
    rows: Integers,
) -> None:
    for i, first in enumerate(rows):
        total, factor, row = 0.0, np.float32(1), first
        for row in range(first, first + counts[i]):
            total += np.float64(factor) * min(max(np.float64(rewards[row]), -limit), limit)
            factor *= np.float32(discount) * discounts[row]
            if row >= next_follows.size or not next_follows[row] or next_is_off_policy[row]:
                break
        returns[i], factors[i], rows[i] = total, factor, row

"""The TD targets of SMC-DQN's networks."""

from typing import ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...models.inputs import Array
from ...models.module.passes import ModulePasses
from ...models.passes import Passes, at_heads
from ...samplers.backend import Integers
from ...support.state import Keys
from ..config import SMCDQNConfig
from ..replay.scaled import ScaledDataset
from .targets import TDTargets


class Optimism(NamedTuple):
    """For each cell, the odds that a step there comes upon a state of this value. It gains only above `usual`."""

    value: float
    usual: float
    odds: NDArray[np.float64]


class MultiStepTargets(TDTargets):
    """Several rewards, then the particle's value of the action that its neighbour prefers, kept within `limits`.

    The neighbour's choice keeps a particle's own errors out of the maximum, as in double Q-learning. With `optimism`,
    the value ahead may gain a hoped one, since a network has no doubt left once it has fitted many steps. Only what
    is above the usual value counts, or hope would hide the danger in the states that a good policy avoids.
    """

    _saved: ClassVar[Keys] = {"unit": "unit"}
    limits = -np.inf, np.inf
    optimism: Optimism | None = None

    def __init__(self, passes: Passes | ModulePasses, data: ScaledDataset, config: SMCDQNConfig) -> None:
        super().__init__(passes, data, config.discount)
        self._steps = config.return_steps

    def __call__(self, networks: Tensor, rows: Integers) -> Array:
        continues = self._data.fields["follows"][1 : len(self._data)]
        rewards, factors, last, steps = self._several_steps(rows, self._steps, continues)
        ahead = self._allowed(self._passes.forward(networks, self._data.next_observations.take(last)), last)
        chosen = ahead.gather(-1, ahead.max(-1, keepdim=True).indices.roll(1, 0))[..., 0]
        chosen.clamp_(*(limit / self.unit for limit in self.limits))
        if optimism := self.optimism:
            odds = steps * optimism.odds[self._data.fields["next_cell"][last]]
            gains = (optimism.value / self.unit - chosen.clamp(min=optimism.usual / self.unit)).clamp(min=0)
            chosen += torch.from_numpy(odds / (1 + odds)).to(chosen) * gains
        return self._backed_up(networks, rewards, factors, self._placed(chosen))

    def one_step_errors(self, networks: Tensor, rows: Integers) -> NDArray[np.float64]:
        """`[K, rows]`, in multiples of `unit`."""
        values = self._passes.forward(networks, self._data.observations.take(rows))
        errors = torch.as_tensor(super().__call__(networks, rows)) - at_heads(values, self._data.fields["action"][rows])
        return errors.cpu().double().numpy()

"""A cohort's interface for agents whose updates cannot be stacked."""

from collections.abc import Mapping, Sequence

import dm_env

from ..base import EnsembleAgent
from .base import Each, Step


class InTurn:
    """Each agent acts and learns by itself."""

    def __init__(self, agents: Sequence[EnsembleAgent], each: Each) -> None:
        self._agents, self._each = agents, each

    def due(self, runs: Sequence[int]) -> list[int]:
        return list(runs)

    def select_actions(self, timesteps: Mapping[int, dm_env.TimeStep]) -> dict[int, int]:
        return self._each(timesteps, lambda run: self._agents[run].select_action(timesteps[run]))

    def update(self, steps: Mapping[int, Step]) -> None:
        self._each(steps, lambda run: self._agents[run].update(*steps[run]))

"""A learner's link to environments that step on the host, with one transfer each way a step."""

from collections.abc import Sequence
from typing import Any

import dm_env
import torch

from ..replay import Observation
from ..replay.memory import EpisodeMemory
from ..replay.reader import TimestepReader
from .learner import PAUSED, Learner
from .replay import Transitions

_FIELDS = len(Transitions._fields)


class Feed:
    """`tell` and `ask` write on the host, `send` moves it all at once, and `record` and `act` run on the device."""

    def __init__(self, learner: Learner, memories: Sequence[EpisodeMemory | None]) -> None:
        self._learner, size, actions = learner, learner.size, learner.num_actions
        self._steps: list[int] = learner.steps.tolist()
        self._readers = [TimestepReader(size, actions, memory) for memory in memories]
        # The fields of `Transitions`, then the arguments of `Learner.act`.
        self._widths = [1, size, 1, 1, 1, size, actions, size, 1, actions, 1]
        self._host = torch.zeros(len(memories), sum(self._widths), dtype=torch.float32, device="cpu")
        self._sent, self._actions = self._host.to(learner.device, copy=True), torch.zeros_like(learner.steps)
        self.has_transitions = False

    def ask(self, run: int, timestep: dm_env.TimeStep) -> None:
        reader = self._readers[run]
        self._write(run, _FIELDS, reader.observation(timestep, self._steps[run]), timestep.first(), reader.barred, True)

    def tell(self, run: int, timestep: dm_env.TimeStep, action: int, new_timestep: dm_env.TimeStep) -> None:
        new = self._readers[run].transition(timestep, action, new_timestep, self._steps[run] + 1)
        self._write(
            run, 0, True, new.observation, action, new.reward, new.discount, new.next_observation, new.next_barred
        )
        self._learner.replay.widen(max(len(new.observation.columns), len(new.next_observation.columns)))
        self._steps[run] += 1
        self.has_transitions = True

    def send(self) -> None:
        self._sent.copy_(self._host)
        self._host.zero_()
        self.has_transitions = False

    def record(self) -> None:
        active, start, action, reward, discount, end, barred = self._sent.split_with_sizes(self._widths, 1)[:_FIELDS]
        scalars = action[:, 0].long(), reward[:, 0], discount[:, 0]
        self._learner.record(Transitions(active[:, 0] > 0, start, *scalars, end, barred > 0))

    def act(self) -> None:
        observation, first, barred, active = self._sent.split_with_sizes(self._widths, 1)[_FIELDS:]
        self._actions.copy_(self._learner.act(observation, first[:, 0] > 0, barred > 0, active[:, 0] > 0))

    def actions(self) -> dict[int, int]:
        """Of the runs that have asked, and are not paused."""
        actions = {run: action for run, action in enumerate(self._actions.tolist()) if action != PAUSED}
        for run in actions:
            self._readers[run].acted()
        return actions

    def _write(self, run: int, first_field: int, *values: Any) -> None:
        row, start = self._host.numpy()[run], sum(self._widths[:first_field])
        for width, value in zip(self._widths[first_field:], values, strict=False):
            if isinstance(value, Observation):
                row[start + value.columns] = value.values
            elif value is not None:
                row[start : start + width] = value
            start += width

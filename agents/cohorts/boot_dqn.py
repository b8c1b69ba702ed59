"""Many BootDQN agents' updates as one."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from ...samplers.backend import Integers
from ...samplers.cuda_graph import Captured
from ...samplers.kernels.stacked import StackedAdam, stacked
from ..boot_dqn import BootDQN
from ..replay import Transition
from .base import Cohort
from .device_replay import DeviceReplay

_FIELDS = "action", "discount", "offset", "weight", "next_prior"
_RESTING = -1


class BootDQNCohort(Cohort[BootDQN]):
    @property
    def _update_period(self) -> int:
        return self._config.update_period

    def _stack_learners(self) -> Tensor:
        agents, self._config = self._agents, self._agents[0].config
        self._optimizer = StackedAdam([agent._optimizer for agent in agents])
        self._target_parameters = stacked([agent._target_parameters for agent in agents])
        replays = [agent._replay for agent in agents]
        self._replay = DeviceReplay(replays, _FIELDS, agents[0]._observation_size, self._device)
        self._expect_priors()
        self._rows = torch.zeros(len(agents), self._config.batch_size, dtype=torch.int64, device=self._device)
        self._residuals = self._target_parameters.new_zeros(*self._target_parameters.shape[:2], self._config.batch_size)
        self._fitting = Captured(self._device)
        return self._optimizer.particles

    def _learn(self, transitions: Mapping[int, Transition]) -> None:
        stale, rows = self._replay.stale, np.full(self._rows.shape, _RESTING)

        def sample(run: int) -> Integers | None:
            stale[run].add(self._agents[run]._store(transitions[run]))
            return self._agents[run]._sample_rows()

        batches = {run: batch for run, batch in self._each(transitions, sample).items() if batch is not None}
        if not batches:
            return
        rows[list(batches)] = list(batches.values())
        # New rows wait on the host until one of them is sampled, since many cost no more to copy than one.
        if needing := [run for run, batch in batches.items() if not stale[run].isdisjoint(batch.tolist())]:
            if self._replay.refresh(needing):
                self._fitting.forget()
            self._expect_priors()
        self._rows.copy_(torch.from_numpy(rows))
        self._optimizer.prepare(batches)
        self._fitting(self._fit)
        residuals = self._residuals.to("cpu", copy=True).numpy()
        self._each(batches, lambda run: self._agents[run]._end_update(residuals[run]))

    def _expect_priors(self) -> None:
        """Rows that still wait for their prior networks' outputs will change again."""
        for stale, agent in zip(self._replay.stale, self._agents, strict=True):
            stale.update(agent._without_priors)

    def _fit(self) -> None:
        replay, rows, optimizer = self._replay, self._rows, self._optimizer
        next_outputs = self._passes.forward(self._target_parameters, replay.inputs("next_observations", rows))
        next_values = (next_outputs + replay.field("next_prior", rows).transpose(1, 2)).amax(-1)
        discounts = self._config.discount * replay.field("discount", rows)[:, None]
        targets = replay.field("offset", rows).mT + discounts * next_values
        fit = replay.field("action", rows)[:, None], targets, replay.field("weight", rows).mT, optimizer.gradient
        observations = replay.inputs("observations", rows)
        self._residuals.copy_(self._passes.add_fit_gradient(optimizer.particles, observations, *fit))
        optimizer.gradient.masked_fill_(rows[:, :1, None] == _RESTING, 0)
        optimizer.step()

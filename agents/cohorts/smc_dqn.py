"""Many SMC-DQN agents' Langevin moves as one. Each agent finds its TD targets, reweights and resamples by itself."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ...samplers.cuda_graph import Captured
from ...samplers.kernels.base import not_finite
from ...samplers.kernels.stacked import StackedLangevin
from ..replay import Transition
from ..smc_dqn import SMCDQN
from ..td_posterior import GaussianPosterior, TDPosterior
from .base import Cohort
from .device_replay import DeviceReplay


class SMCDQNCohort(Cohort[SMCDQN]):
    @property
    def _update_period(self) -> int:
        return self._config.update_period

    def _stack_learners(self) -> Tensor:
        agents, config = self._agents, self._agents[0].config
        self._config, self._kernel = config, StackedLangevin([agent._kernel for agent in agents])
        data, size = [each._data for each in agents], agents[0]._observation_size
        self._replay = DeviceReplay(data, ["action"], size, self._device, tables=["observations"])
        particles = self._kernel.particles
        # A shorter minibatch is padded with rows of no weight.
        self._precisions = particles.new_zeros(len(agents), config.batch_size + config.update_period)
        self._rows = torch.zeros_like(self._precisions, dtype=torch.int64)
        self._td_targets = particles.new_zeros(*particles.shape[:2], self._rows.shape[1])
        self._residuals = torch.zeros_like(self._td_targets)
        self._stepping = Captured(self._device)
        return particles

    def _learn(self, transitions: Mapping[int, Transition]) -> None:
        def record(run: int) -> None:
            self._replay.stale[run].add(self._agents[run]._record(transitions[run]))

        def next_target(run: int) -> TDPosterior | None:
            try:
                return updates[run].send(diverged[run])
            except StopIteration:
                return None

        recorded = self._each(transitions, record)
        updates = {run: self._agents[run]._update() for run in recorded if self._agents[run]._update_is_due}
        if self._replay.refresh(updates):
            self._stepping.forget()
        diverged = self._each(updates, lambda run: None)
        while targets := {run: each for run, each in self._each(diverged, next_target).items() if each is not None}:
            diverged = self._move(targets)

    def _move(self, targets: Mapping[int, TDPosterior]) -> dict[int, Tensor]:
        """What `SymplecticEuler.move` does for each run, which may have its own number of steps."""
        rows, precisions, td_targets = self._place(targets)
        for step in range(len(rows)):
            self._rows.copy_(rows[step])
            self._precisions.copy_(precisions[step])
            self._td_targets.copy_(td_targets[step])
            self._kernel.prepare([run for run, target in targets.items() if step < target.steps])
            self._stepping(self._step)
            if ending := [run for run, target in targets.items() if step + 1 == target.steps]:
                residuals = self._residuals.to("cpu", copy=True).numpy()
                for run in ending:
                    targets[run].residuals = residuals[run, :, : targets[run].rows.shape[1]]
        diverged = not_finite(self._kernel.particles).cpu()
        return {run: diverged[run] for run in targets}

    def _place(self, targets: Mapping[int, TDPosterior]) -> tuple[Tensor, Tensor, Tensor]:
        """Set up each run's move. Returns every step's rows and precisions `[steps, R, B]`, and its TD targets."""
        steps = max(target.steps for target in targets.values())
        rows, precisions, td_targets = (
            buffer.new_zeros(steps, *buffer.shape) for buffer in (self._rows, self._precisions, self._td_targets)
        )
        for run, target in targets.items():
            assert isinstance(target, GaussianPosterior)
            own = slice(target.steps), run, ..., slice(target.rows.shape[1])
            rows[own], precisions[own] = torch.as_tensor(target.rows), torch.as_tensor(target.precisions)[:, 0]
            td_targets[own] = target.mixed_targets
            self._kernel.support[run, 0] = target.support.mask
            if self._kernel.take_mass(run, target):
                self._stepping.forget()
        return rows, precisions, td_targets

    def _step(self) -> None:
        replay, rows, kernel = self._replay, self._rows, self._kernel
        self._agents[0]._model.prior.gradient(kernel.particles, None, kernel.gradient)
        fit = replay.field("action", rows)[:, None], self._td_targets, self._precisions[:, None], kernel.gradient
        observations = replay.inputs("observations", rows)
        self._residuals.copy_(self._passes.add_fit_gradient(kernel.particles, observations, *fit))
        kernel.step()

"""Many SMC-DQN agents' Langevin moves as one. Each agent finds its TD targets, reweights and resamples by itself."""

import math
from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor

from ...samplers.cuda_graph import Captured
from ...samplers.kernels.base import not_finite
from ...samplers.kernels.stacked import StackedLangevin
from ..cohorts.base import Cohort
from ..cohorts.device_replay import DeviceReplay
from ..replay import Transition
from ..td.posterior import GaussianPosterior, TDPosterior
from .agent import TabularSMCDQN


class _Minibatch:
    """What a step of one size reads and writes. A shorter minibatch is padded with rows of no weight."""

    def __init__(self, particles: Tensor, size: int) -> None:
        self.precisions = particles.new_zeros(len(particles), size)
        self.rows = torch.zeros_like(self.precisions, dtype=torch.int64)
        self.td_targets = particles.new_zeros(*particles.shape[:2], size)
        self.residuals = torch.zeros_like(self.td_targets)
        self.stepping = Captured(particles.device)


class TabularCohort(Cohort[TabularSMCDQN]):
    @property
    def _update_period(self) -> int:
        return self._config.update_period

    def _stack_learners(self) -> Tensor:
        agents, config = self._agents, self._agents[0].config
        self._config, self._kernel = config, StackedLangevin([agent._kernel for agent in agents])
        data, size = [each._data for each in agents], agents[0]._observation_size
        self._replay = DeviceReplay(data, ["action"], size, self._device, tables=["observations"])
        self._minibatches: dict[int, _Minibatch] = {}
        return self._kernel.particles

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
            self._forget_graphs()
        diverged = self._each(updates, lambda run: None)
        while targets := {run: each for run, each in self._each(diverged, next_target).items() if each is not None}:
            sizes, diverged = {run: self._padded_size(target) for run, target in targets.items()}, {}
            for size in sorted(set(sizes.values())):
                diverged |= self._move({run: targets[run] for run in targets if sizes[run] == size}, size)

    def _padded_size(self, target: TDPosterior) -> int:
        """One of a few sizes, each with its graph. It depends on no other run, so neither does the rounding."""
        least = self._config.batch_size + self._config.update_period
        return least << max(0, math.ceil(math.log2(target.rows.shape[1] / least)))

    def _forget_graphs(self) -> None:
        for minibatch in self._minibatches.values():
            minibatch.stepping.forget()

    def _move(self, targets: Mapping[int, TDPosterior], size: int) -> dict[int, Tensor]:
        """What `SymplecticEuler.move` does for each run, which may have its own number of steps."""
        if size not in self._minibatches:
            self._minibatches[size] = _Minibatch(self._kernel.particles, size)
        batch = self._minibatches[size]
        rows, precisions, td_targets = self._place(targets, batch)
        for step in range(len(rows)):
            batch.rows.copy_(rows[step])
            batch.precisions.copy_(precisions[step])
            batch.td_targets.copy_(td_targets[step])
            self._kernel.prepare([run for run, target in targets.items() if step < target.steps])
            batch.stepping(partial(self._step, batch))
            if ending := [run for run, target in targets.items() if step + 1 == target.steps]:
                residuals = batch.residuals.to("cpu", copy=True).numpy()
                for run in ending:
                    targets[run].residuals = residuals[run, :, : targets[run].rows.shape[1]]
        diverged = not_finite(self._kernel.particles).cpu()
        return {run: diverged[run] for run in targets}

    def _place(self, targets: Mapping[int, TDPosterior], batch: _Minibatch) -> tuple[Tensor, Tensor, Tensor]:
        """Set up each run's move. Returns every step's rows and precisions `[steps, R, B]`, and its TD targets."""
        steps = max(target.steps for target in targets.values())
        rows, precisions, td_targets = (
            buffer.new_zeros(steps, *buffer.shape) for buffer in (batch.rows, batch.precisions, batch.td_targets)
        )
        for run, target in targets.items():
            assert isinstance(target, GaussianPosterior)
            own = slice(target.steps), run, ..., slice(target.rows.shape[1])
            rows[own], precisions[own] = torch.as_tensor(target.rows), torch.as_tensor(target.precisions)[:, 0]
            td_targets[own] = target.mixed_targets
            self._kernel.support[run, 0] = target.support.mask
            if self._kernel.take_mass(run, target):
                self._forget_graphs()
        return rows, precisions, td_targets

    def _step(self, batch: _Minibatch) -> None:
        replay, rows, kernel = self._replay, batch.rows, self._kernel
        self._agents[0]._model.prior.gradient(kernel.particles, None, kernel.gradient)
        fit = replay.field("action", rows)[:, None], batch.td_targets, batch.precisions[:, None], kernel.gradient
        observations = replay.inputs("observations", rows)
        batch.residuals.copy_(self._passes.add_fit_gradient(kernel.particles, observations, *fit))
        kernel.step()

"""Many SMC-DQN agents' Langevin moves as one. Each agent reweights and resamples by itself."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from ...samplers.cuda_graph import Captured
from ...samplers.kernels.base import not_finite
from ...samplers.kernels.stacked import StackedLangevin
from ..replay import Transition
from ..smc_dqn import SMCDQN
from ..td_posterior import TDPosterior
from .base import Cohort
from .device_replay import DeviceReplay

_FIELDS = "action", "reward", "discount"


class SMCDQNCohort(Cohort[SMCDQN]):
    @property
    def _update_period(self) -> int:
        return self._config.update_period

    def _stack_learners(self) -> Tensor:
        agents, config = self._agents, self._agents[0].config
        self._config, self._kernel = config, StackedLangevin([agent._kernel for agent in agents])
        self._replay = DeviceReplay([each._data for each in agents], _FIELDS, agents[0]._observation_size, self._device)
        particles = self._kernel.particles
        # Only a tempered target pass lies between two target networks.
        networks = 2 if config.reweight_target_pass else 1
        self._target_networks = particles.new_zeros(networks, *particles.shape)
        self._powers = particles.new_zeros(networks, len(agents))
        # A shorter minibatch is padded with rows of no weight.
        self._precisions = particles.new_zeros(len(agents), config.batch_size + config.update_period)
        self._rows = torch.zeros_like(self._precisions, dtype=torch.int64)
        self._residuals = particles.new_zeros(*particles.shape[:2], self._rows.shape[1])
        self._stepping = Captured(self._device)
        return particles

    def _learn(self, transitions: Mapping[int, Transition]) -> None:
        def record(run: int) -> None:
            self._replay.stale[run].add(self._agents[run]._data.record(transitions[run]))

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
        rows, precisions = self._place(targets)
        for step in range(len(rows)):
            self._rows.copy_(rows[step])
            self._precisions.copy_(precisions[step])
            self._kernel.prepare([run for run, target in targets.items() if step < target.steps])
            self._stepping(self._step)
            if ending := [run for run, target in targets.items() if step + 1 == target.steps]:
                residuals = self._residuals.to("cpu", copy=True).numpy()
                for run in ending:
                    targets[run].residuals = residuals[run, :, : targets[run].rows.shape[1]]
        diverged = not_finite(self._kernel.particles).cpu()
        return {run: diverged[run] for run in targets}

    def _place(self, targets: Mapping[int, TDPosterior]) -> tuple[Tensor, Tensor]:
        """Set up each run's move, and return every step's rows and their precisions, `[steps, R, B]`."""
        shape = max(target.steps for target in targets.values()), *self._rows.shape
        rows, precisions = np.zeros(shape, np.int64), np.zeros(shape, np.float32)
        powers = np.zeros(self._powers.shape, np.float32)
        for run, target in targets.items():
            own = slice(target.steps), run, slice(target.rows.shape[1])
            rows[own], precisions[own] = target.rows, target.factors[:, 0] / self._config.likelihood_sd**2
            for slot in range(len(powers)):
                # A spare slot gets a copy too, since zero times an earlier, diverged network would be NaN.
                power, parameters = target.networks[slot % len(target.networks)]
                self._target_networks[slot, run], powers[slot, run] = parameters, power * (slot < len(target.networks))
            self._kernel.support[run, 0] = target.support.mask
            self._agents[run]._kernel._take_mass(target)
        self._powers.copy_(torch.from_numpy(powers))
        return torch.as_tensor(rows, device=self._device), torch.as_tensor(precisions, device=self._device)

    def _step(self) -> None:
        replay, rows, kernel = self._replay, self._rows, self._kernel
        next_values = self._passes.highest_output(self._target_networks, replay.inputs("next_observations", rows))
        discounts = self._config.discount * replay.field("discount", rows)[:, None]
        targets = replay.field("reward", rows)[:, None] + discounts * next_values
        mixed = (self._powers[..., None, None] * targets).sum(0)
        self._agents[0]._model.prior.gradient(kernel.particles, None, kernel.gradient)
        fit = replay.field("action", rows)[:, None], mixed, self._precisions[:, None], kernel.gradient
        observations = replay.inputs("observations", rows)
        self._residuals.copy_(self._passes.add_fit_gradient(kernel.particles, observations, *fit))
        kernel.step()

"""`SMCDQN`'s update and acting, for R runs."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import count

import numpy as np
import torch
from torch import Tensor

from ....models.mlp.forms import mlp_on
from ....samplers.kernels.base import not_finite
from ....samplers.kernels.counter import as_normal, as_uniform, words
from ....samplers.weights import ancestors_at
from ....support.state import State
from ...config import SMCDQNConfig
from ...health import SMC_DIVERGENCE_CURE, SMC_RUNAWAY_CURE
from ...novelty import Novelty
from ...q_networks import prior_gains
from ...replay.growing import sample_size
from ...replay.memory import present_inputs
from ...td.targets import action_gaps
from ..learner import Learner
from ..replay import Transitions
from ..tensors import assign, stacked
from .budget import Budgets
from .model import TDModels
from .moves import Moves
from .novelty import Novelties
from .replay import GrowingReplays, WeightedRows, minibatches
from .saved import States, state_of
from .weights import Populations

_HOST_ONLY = "generator", "conversion", "kernel_class", "cells", "prior_parameters"
_PURPOSES = "inputs", "forecast", "old rows", "new rows", "ratio", "returns", "resampling", "clones", "moves", "novelty"


class SMCLearner(Learner):
    """A run is `due` at each step at which it moves or its novelty may learn, so runs of one age stay in step."""

    replay: GrowingReplays
    _divergence_cure, _runaway_cure = SMC_DIVERGENCE_CURE, SMC_RUNAWAY_CURE

    def __init__(self, config: SMCDQNConfig, states: Sequence[State], device: torch.device) -> None:
        super().__init__(config, [_with_whole_residuals(state, config.batch_size) for state in states], device)
        self._config, self._handover_chance, saved = config, config.handover_chance, States(states, device)
        for kept, state in zip(self._host_only, states, strict=True):
            kept |= {key: state[key] for key in _HOST_ONLY}
            kept["kernel"] = {key: state["kernel"][key] for key in ("generator", "stream")}
        self._key = {purpose: self._keys(purpose) for purpose in _PURPOSES}
        sizes = self.size, *config.hidden_sizes, self.num_actions
        shape = sizes, prior_gains(sizes[:-1], config.fan_in_scaling, config.output_scale), config.negative_slope
        self._network = mlp_on(device, *shape)
        self._rows_learned, self._sample_at = saved.tensors("rows_learned", "sample_at")
        self._model = model = TDModels(saved / "model", config, self._network, self.due, self._rows_learned)
        self.replay, self._unit, self._budget = model.data, model.unit, Budgets(saved / "budget")
        self._moves = Moves(saved / "kernel", config, mlp_on(device, *shape, tf32=True), model, self._key["moves"])
        carried = self._parameters, self._targets, self._carry(self._moves.momentum)
        self._weights, self._novelty = Populations(saved / "population", *carried), None
        if config.novelty_scale:
            present = present_inputs(self.size, config.memory)
            self._novelty = Novelties(saved / "novelty", self.replay, present, self.num_actions, self._key["novelty"])
        reports = [{"ess": math.inf} | state["report"] for state in states]
        self._report = {key: stacked((float(each[key]) for each in reports), device) for key in reports[0]}

        self._first, self._novelty_due = torch.zeros_like(self.due), torch.zeros_like(self.due)
        self._barred = self.due.new_zeros(len(states), self.num_actions)
        self._regrets, self._due_at = self._barred.float(), torch.zeros_like(self.steps)
        self._plan(self.steps.tolist(), (self.replay.sizes - self._rows_learned).tolist())

    def due_work(self) -> Iterator[Callable[[], None]]:
        config, sizes = self._config, self.replay.sizes
        steps, unseen, due = torch.stack([self.steps, sizes - self._rows_learned, self.due]).cpu().numpy()
        distinct, places = np.unique(steps, return_inverse=True)
        periods, learns = np.array([(config.period_at(n), Novelty.is_due(n)) for n in distinct.tolist()])[places].T
        moves = (due > 0) & (unseen >= periods)
        self._plan(steps.tolist(), np.where(moves, 0, unseen).tolist())
        self.due.copy_(torch.from_numpy(moves))
        self._novelty_due.copy_(torch.from_numpy(due & learns))
        if moves.any():
            self._model.value_range.fit(sizes.where(self.due, self._rows_learned.minimum(sizes)))
            if config.scale_inputs or self._novelty:
                self._fit_inputs(self.due & (sizes >= self._sample_at))
            yield self.update
        if self._novelty and self._novelty_due.logical_and_(self._explores).any():
            yield self.learn_novelty

    def _learn(self) -> tuple[Tensor, Tensor]:
        config, model, particles, sizes = self._config, self._model, self._parameters, self.replay.sizes
        if config.scale_values:
            model.fit_unit(particles, self._targets)
        self._budget.fit(self.due, model.value_range.peak, sizes)
        model.fit_widening(self._budget.optimism, sizes - self._rows_learned)
        log_weights = model.forecast(particles, self._new_rows("forecast", 1, config.batch_size))
        if config.tempers:
            self._report["stages"].masked_fill_(self.due, 0)
        elif config.reweight:
            self._reweight(log_weights, "data")
        if config.data_moves:
            self._data_pass()
        assign(self._rows_learned, self.due, sizes)
        return self._target_pass(), not_finite(particles)

    def _data_pass(self) -> None:
        """Take in the new transitions."""
        config, learned = self._config, self._rows_learned
        if config.tempers:
            batch = self._new_rows("ratio", 1, max(config.batch_size, config.update_period))
            self._temper(self._log_likelihoods(batch, self._targets)[0], "data")
        # With no old rows, new ones of no weight take their place, since the mass looks at all.
        available = learned.where(learned > 0, self.replay.sizes)
        old = self._rows("old rows", available, config.data_moves, config.batch_size)
        new = self._new_rows("new rows", config.data_moves, config.update_period)
        factors = old.factors * (learned > 0)[:, None, None], new.factors
        self._move(WeightedRows(torch.cat([old.rows, new.rows], -1), torch.cat(factors, -1)))
        self.diverged |= self.due[:, None] & not_finite(self._parameters)

    def _target_pass(self) -> Tensor:
        """Replace each target network by a copy of its network."""
        config, sizes = self._config, self.replay.sizes
        if config.tempers:
            batch = self._rows("ratio", sizes, 1, config.batch_size)
            old, new = self._log_likelihoods(batch, self._targets, self._parameters)
        assign(self._targets, self.due, self._parameters)
        if config.tempers:
            self._temper(new - old, "target")
        return self._move(self._rows("old rows", sizes, config.target_moves, config.batch_size))

    def _temper(self, log_ratio: Tensor, path: str) -> None:
        """The whole path in one stage."""
        wanted = self._config.ess_target * self._weights.ess
        self.diverged |= self.due[:, None] & ~log_ratio.isfinite()
        self._reweight(log_ratio, path)
        self._report["stages"] += self.due
        self._report["stage_limit_hits"] += self.due & (self._report["ess"] < wanted)

    def _reweight(self, log_factors: Tensor, path: str) -> None:
        """Resample if need be. A clone redraws the weights of inputs never seen, and mixes noise into the others'."""
        config, weights = self._config, self._weights
        weights.reweight(self.due, log_factors)
        assign(self._report["ess"], self.due, weights.ess)
        self._report[f"{path}_lambda_covered"].masked_fill_(self.due, 1)
        clones = weights.resample(self.due, config.resample_below, as_uniform(self._words("resampling", 1))[:, 0])
        rows = self._network.first_weights(self._parameters)
        noise = as_normal(self._words("clones", rows[0].numel())).view_as(rows)
        shares = (torch.where(self._seen_inputs, config.clone_jitter, 1.0)[:, None] * clones[..., None])[..., None]
        rows.mul_((1 - shares.square()).sqrt()).addcmul_(shares, noise, value=config.prior_sd)

    def _move(self, batches: WeightedRows) -> Tensor:
        rows = batches.rows.flatten(1)
        targets = self._model.targets(self._moves.network, self._targets, rows, self._chances(rows))
        return self._moves.move(self.due, self._parameters, batches, targets, self._seen_inputs)

    def _log_likelihoods(self, batch: WeightedRows, *target_networks: Tensor) -> list[Tensor]:
        """`[R, K]` for each of the target networks, up to a constant."""
        model, rows = self._model, batch.rows[:, 0]
        values, chances = model.outputs(self._network, self._parameters, rows)[0].double(), self._chances(rows)
        errors = [model.targets(self._network, each, rows, chances) - values for each in target_networks]
        return [-(model.precision * batch.factors * each.square()).sum(-1) / 2 for each in errors]

    def learn_novelty(self) -> None:
        assert self._novelty is not None
        self._novelty.learn(self._novelty_due, self._model.surprises)

    def _fit_inputs(self, due: Tensor) -> None:
        data, most = self.replay, sample_size(self.size)
        counts = data.sizes.clamp(max=most)
        for size in set(counts[due].tolist()):
            runs = (due & (counts == size)).nonzero()[:, 0]
            sample = data.sample(runs, self._rows("inputs", data.sizes, 1, most).rows[runs, 0, :size])
            extents = data.moments.extents(runs, sample, data.is_dense[runs])
            if self._config.scale_inputs:
                data.fit_inputs(runs, *extents, sample)
            if self._novelty:
                self._novelty.fit_inputs(runs, *extents, sample)
            self._sample_at[runs] = (1.1 * data.sizes[runs].double()).long()

    def _plan(self, steps: list[int], unseen: list[int]) -> None:
        """When each run is next due. `update_period` steps bring them all there."""
        ages = list(zip(steps, unseen, strict=True))
        waits = {age: _steps_until_due(self._config, *age) for age in set(ages)}
        self._due_at.copy_(torch.from_numpy(np.add(steps, [waits[age] for age in ages])))
        self.update_period = max(waits.values())

    def _words(self, purpose: str, count: int) -> Tensor:
        """Each pass has its own, since a move ends it."""
        return words(self._key[purpose], self._moves.steps, count)

    def _chances(self, rows: Tensor) -> Tensor:
        return as_uniform(self._words("returns", rows.shape[1]))

    def _rows(self, purpose: str, available: Tensor, steps: int, size: int) -> WeightedRows:
        return minibatches(self._key[purpose], self._moves.steps, available, steps, size)

    def _new_rows(self, purpose: str, steps: int, size: int) -> WeightedRows:
        rows, factors = self._rows(purpose, self.replay.sizes - self._rows_learned, steps, size)
        return WeightedRows(rows + self._rows_learned[:, None, None], factors)

    def act(self, observation: Tensor, first: Tensor, barred: Tensor, active: Tensor) -> Tensor:
        self._first.copy_(first)
        self._barred.copy_(barred)
        return super().act(observation, first, barred, active)

    @property
    def _explores(self) -> Tensor:
        return (self._budget.optimism > 0) & (self._model.value_range.longest_episode > 1)

    def _drawn_member(self, chance: Tensor) -> Tensor:
        return ancestors_at(self._weights.log_weights.exp(), chance[:, None].contiguous())[:, 0]

    def _actor_values(self, observation: Tensor, hands_over: Tensor) -> Tensor:
        follows_its_member = hands_over | bool(self._handover_chance)
        assign(self._actors, follows_its_member, self._parameters[self.runs, self._member, None])
        inputs = self.replay.scaling(observation[:, None, None])
        estimates = torch.as_tensor(self._network.forward(self._actors, inputs))[:, 0, 0]
        if not self._novelty:
            return estimates
        best = estimates.masked_fill(self._barred, -math.inf).amax(-1, keepdim=True)
        self._regrets.copy_(best - estimates - self._model.widening[:, None] * action_gaps(estimates))
        peak = self._model.value_range.peak
        size = (peak / self._unit).where(peak > 0, 1).maximum(best[:, 0].abs())
        scale = self._config.novelty_scale * self._budget.optimism * size
        optimistic = best + self._novelty.advantages(observation, self._regrets, scale.float())
        return optimistic.where(self._explores[:, None], estimates)

    def _store(self, new: Transitions) -> Tensor:
        self.replay.record(new, self._first)
        if self._novelty:
            regret = self._unit * self._regrets[self.runs, new.action]
            self._budget.charge(new.active, regret, self._model.value_range.gain_rate)
        return self.steps >= self._due_at

    def check(self, run: int) -> None:
        if not self.diverged[run].any():
            return super().check(run)
        population = self._populations[run]
        population.restore_state(population.capture_state() | self._weights.state(run))
        super().check(run)
        self._weights.restore(run, population.capture_state())

    def metrics(self, run: int) -> dict[str, float]:
        population, smc = self._weights.state(run), state_of(run, **self._report)
        smc["ess"], smc["particles_replaced"] = min(smc["ess"], float(self._weights.ess[run])), population["replaced"]
        smc |= {key: population[key] for key in ("distinct_ancestors", "resamplings")}
        scales = state_of(run, optimism=self._budget.optimism, network_error=self._unit * self._model.error_sd)
        tagged = {f"scales/{key}": value for key, value in scales.items() if value or key == "optimism"}
        return super().metrics(run) | {f"smc/{key}": value for key, value in smc.items()} | tagged

    def state(self, run: int) -> State:
        state = super().state(run) | state_of(run, rows_learned=self._rows_learned, sample_at=self._sample_at)
        data, residuals = state.pop("replay"), state["residuals"]
        return state | {
            "population": state["population"] | self._weights.state(run),
            "residuals": None if residuals is None else residuals[:, : state["rows_learned"]],
            "model": self._model.state(run) | {"data": data},
            "kernel": state["kernel"] | self._moves.state(run),
            "novelty": self._novelty and self._novelty.state(run),
            "budget": self._budget.state(run),
            "report": {key: value for key, value in state_of(run, **self._report).items() if value < math.inf},
        }

    def _values(self, run: int) -> Tensor:
        runs = slice(run, run + 1)
        inputs = self.replay.scaling(self._latest[runs, None, None], runs=runs)
        outputs = torch.as_tensor(self._network.forward(self._parameters[runs], inputs))[0, :, 0]
        return self._unit[run] * (outputs + self._model.widening[run] * action_gaps(outputs))

    def _prior_size(self, run: int) -> float:
        size = 1.0 if self._config.scale_inputs else max(1.0, float(self._initial_size[run]))
        return size * max(1.0, float(self._unit[run]))


def _steps_until_due(config: SMCDQNConfig, step: int, unseen: int) -> int:
    has_novelty = config.novelty_scale > 0
    return next(
        n for n in count(1) if unseen + n >= config.period_at(step + n) or (has_novelty and Novelty.is_due(step + n))
    )


def _with_whole_residuals(state: State, size: int) -> State:
    """The agent's minibatch is smaller while its replay is, where a learner's repeats its rows."""
    residuals = state["residuals"]
    return state if residuals is None else state | {"residuals": residuals[:, np.arange(size) % residuals.shape[1]]}

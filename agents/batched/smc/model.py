"""The likelihood of TD targets, and the networks' scores under it, as in `td/model.py` and `td/targets.py`."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from ....models.mlp.network import MLP
from ....samplers.networks.network import at_heads
from ....support.state import State
from ...config import SMCDQNConfig
from ...td.model import DEGREES_OF_FREEDOM, LEAST_SD, MEMORY, MOST_SD, POWER, SHARPNESS, SURPRISE, SURPRISES
from ...td.targets import CUT, WIDENING, WIDENING_STEPS, action_gaps
from ..tensors import assign
from .replay import GrowingReplays, WeightedRows
from .saved import States, state_of
from .value_range import ValueRanges


def longest_return(config: SMCDQNConfig) -> int:
    """Shapes are fixed, so the geometric number of rewards in a target is cut off. Under 2% would have more."""
    return 4 * config.return_steps - 3


class TDModels:
    """`network` is exact. Only the runs that are `due` change."""

    def __init__(self, states: States, config: SMCDQNConfig, network: MLP, due: Tensor, rows_learned: Tensor) -> None:
        self._config, self._network, self._due = config, network, due
        self.data = GrowingReplays(states / "data", network.input_size, network.sizes[-1], longest_return(config))
        self.value_range = ValueRanges(self.data, config.discount, rows_learned.minimum(self.data.sizes))
        self.unit, self._cut_sd, self.widening = (states / "targets").doubles("unit", "error_sd", "widening")
        self._squares, self._count = (states / "errors").doubles("squares", "count")
        (self.surprises,) = states.tensors("surprises")
        self._had_unit = self.value_range.peak > 0

    def state(self, run: int) -> State:
        errors = state_of(run, squares=self._squares, count=self._count)
        targets = state_of(run, unit=self.unit, error_sd=self._cut_sd, widening=self.widening)
        return state_of(run, surprises=self.surprises) | {"targets": targets, "errors": errors}

    @property
    def error_sd(self) -> Tensor:
        return (self._squares / self._count).sqrt().where(self._count > 0, 0)

    @property
    def precision(self) -> Tensor:
        """`[R, 1, 1]`: of a TD target, in the networks' unit."""
        given = self._config.likelihood_sd
        sd = given / self.unit if given else (SHARPNESS * self.error_sd).clamp(LEAST_SD, MOST_SD)
        return sd[:, None, None] ** -2

    def fit_unit(self, *networks: Tensor) -> None:
        """Let the unit follow the returns. The last layers make up for a larger one."""
        peak = self.value_range.peak
        follows = self._due & (peak > 0)
        factor = (self.unit / peak).clamp(max=1).where(follows & self._had_unit, 1)
        assign(self.unit, follows, peak)
        self._had_unit |= follows
        self._squares *= factor.square()
        for parameters in networks:
            self._network.layers(parameters)[-1].mul_(factor.float()[:, None, None, None])

    def fit_widening(self, optimism: Tensor, new_rows: Tensor) -> None:
        goal = (WIDENING * (1 - optimism)).masked_fill(self.data.is_masked, 0)
        assign(self.widening, self._due, self.widening.lerp(goal, -(-new_rows.double() / WIDENING_STEPS).expm1()))

    def forecast(self, networks: Tensor, unseen: WeightedRows) -> Tensor:
        """The log weights `[R, K]`, from one minibatch of rows that the networks have not learnt from."""
        data, rows, counted = self.data, unseen.rows[:, 0], unseen.factors > 0
        # A free place has the first row again, whose next action is judged anyway.
        candidates = torch.cat([rows, self.surprises.where(self.surprises >= 0, rows[:, :1])], 1)
        rewards, factors, _ = self._returns(candidates, torch.ones_like(candidates), 1)
        targets = rewards + factors * self._next_values(self._network, networks, candidates).amax(-1)
        errors = (targets - torch.add(*self.outputs(self._network, networks, candidates))).double()
        squares = errors[..., : rows.shape[1]].square().where(counted, 0)
        count, totals = counted.sum((1, 2)), squares.sum(-1)
        finite = totals.isfinite().sum(-1)
        median = totals.sort().values.gather(1, (finite[:, None] - 1).clamp(min=0) // 2)[:, 0]
        decay = (-count / (4 + data.sizes.double() / 4).clamp(max=MEMORY)).exp()
        assign(self._squares, self._due & (finite > 0), decay * self._squares + median)
        assign(self._count, self._due & (finite > 0), decay * self._count + count)
        assign(self._cut_sd, self._due, sd := self.error_sd)
        self._keep_surprises(
            candidates, errors.nan_to_num(0, 0, 0).mean(1), torch.cat([counted[:, 0], self.surprises >= 0], 1)
        )
        misfits = (squares / sd.clamp(min=LEAST_SD).square()[:, None, None] / DEGREES_OF_FREEDOM).log1p().sum(-1)
        stretches = (~data.field("follows", rows) & counted[:, 0]).sum(-1).clamp(min=1)
        log_weights = -POWER * (DEGREES_OF_FREEDOM + 1) / 2 * misfits * stretches[:, None] / count[:, None]
        return log_weights.nan_to_num(-math.inf).clamp(min=-1e30)

    def _keep_surprises(self, rows: Tensor, errors: Tensor, counted: Tensor) -> None:
        rewards = self.data.field("reward", rows)
        errors = errors + (rewards - self.value_range.reward_limit[:, None]).clamp(min=0) / self.unit[:, None]
        errors = errors.where(counted & (rewards > 0) & (errors > SURPRISE * self.error_sd[:, None]), 0)
        largest, order = (each[:, :SURPRISES] for each in errors.sort(descending=True, stable=True))
        assign(self.surprises, self._due, rows.gather(1, order).where(largest > 0, -1))

    def outputs(self, network: MLP, networks: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Both `[R, K, B]`: for the actions taken at `rows` `[R, B]`, and how far those are below their values."""
        outputs = torch.as_tensor(network.forward(networks, self.data.inputs("observations", rows[:, None])))
        actions = self.data.field("action", rows)[:, None]
        return at_heads(outputs, actions), self.widening.float()[:, None, None] * at_heads(
            action_gaps(outputs), actions
        )

    def targets(self, network: MLP, networks: Tensor, rows: Tensor, chances: Tensor) -> Tensor:
        """`[R, K, B]`, for the target `networks`. The uniform `chances` give each row its number of rewards."""
        config, counts = self._config, torch.ones_like(rows)
        if config.return_steps > 1:
            counts += (chances.gather(1, rows % chances.shape[1]).log() / math.log1p(-1 / config.return_steps)).long()
        rewards, factors, last = self._returns(rows, counts, longest_return(config))
        values = self._next_values(network, networks, last).amax(-1)
        if config.clip_targets:
            values = values.clamp(*((limit / self.unit).float()[:, None, None] for limit in self.value_range.limits))
        targets = rewards.addcmul(factors, values)
        # Only novelty spends the optimism.
        return targets - self.outputs(network, networks, rows)[1] if config.novelty_scale else targets

    def _returns(self, rows: Tensor, counts: Tensor, most: int) -> tuple[Tensor, Tensor, Tensor]:
        """The returns and the factors on the next values, both `[R, 1, B]`, and the last row in each."""
        data, runs = self.data, torch.arange(len(rows), device=rows.device)[:, None]
        rewards, discounts, follows, off_policy = (
            data.tables[name].unfold(1, most, 1)[runs, rows] for name in ("reward", "discount", "follows", "off_policy")
        )
        stops = pad((off_policy | ~follows)[..., 1:], (0, 1), value=True)
        further = stops.max(-1).indices.minimum(counts - 1).minimum(data.sizes[:, None] - 1 - rows).clamp(min=0)
        if self._config.clip_targets:
            limit = self.value_range.reward_limit.float()[:, None, None]
            rewards = rewards.clamp(-limit, limit)
        factors = (self._config.discount * discounts).mT.cumprod(-2).mT  # a GPU is slow along a short last axis
        counted = torch.arange(most, device=rows.device)
        terms = (rewards * pad(factors[..., :-1], (1, 0), value=1)).where(counted <= further[..., None], 0)
        returns = (terms.sum(-1) / self.unit[:, None]).float()
        return returns[:, None], factors.gather(-1, further[..., None]).mT, rows + further

    def _next_values(self, network: MLP, networks: Tensor, rows: Tensor) -> Tensor:
        """`[R, K, B, actions]`, with -∞ for the actions that were barred. They also judge the actions that followed."""
        data = self.data
        values = torch.as_tensor(network.forward(networks, data.inputs("next_observations", rows[:, None])))
        values.masked_fill_(data.field("next_barred", rows)[:, None], -math.inf)
        if self._config.return_steps > 1:
            means, known = values.mean(1), self._due[:, None] & (rows + 1 < data.sizes[:, None])
            is_off = at_heads(means, data.field("action", rows + 1)) + CUT * self._cut_sd[:, None] < means.amax(-1)
            data.tables["off_policy"].scatter_(1, (rows + 1).where(known, data.shape[1] - 1), is_off)
        return values

"""How much that is new an action leads to, as in `agents/novelty.py`."""

import math

import torch
from torch import Tensor

from ....models.mlp.forms import mlp_on
from ....models.mlp.network import Fits
from ....samplers.kernels.adam import AdamRule, bias_corrected
from ....samplers.kernels.counter import as_uniform, words
from ....samplers.networks.inputs import Inputs
from ....samplers.networks.network import at_heads
from ....support.state import State
from ...novelty import BATCH, BETAS, GAINS, POOL, PREDICTORS, RATE, REACH, ROUNDS, SENSITIVITY, STEPS, WIDTH
from .replay import GrowingReplays
from .saved import States, state_of
from .scaling import Scaling

_LEARNERS, _SLOPE = 1 + PREDICTORS, 0.01


class Novelties:
    """A run's networks are U and the predictors, and then the fixed ones."""

    def __init__(self, states: States, data: GrowingReplays, present: int, num_actions: int, keys: Tensor) -> None:
        self._data, self._present, self._keys = data, present, keys
        sizes = data.input_counts.shape[1], WIDTH, WIDTH, num_actions
        self._network = mlp_on(keys.device, sizes, GAINS, _SLOPE, tf32=True)
        (self._networks,) = states.tensors("networks")
        self._mean, self._square, self._steps = (states / "adam").tensors("mean", "square", "steps")
        self._scaling = Scaling(states / "scaling", data.is_dense)

    def state(self, run: int) -> State:
        adam = state_of(run, mean=self._mean, square=self._square, steps=self._steps)
        return state_of(run, networks=self._networks) | {"adam": adam, "scaling": self._scaling.state(run)}

    def advantages(self, observation: Tensor, regrets: Tensor, scale: Tensor) -> Tensor:
        """`[R, actions]`: U times `scale`, less the regret as far as the action is not new. Wholly new ones tie."""
        outputs = self._outputs(_LEARNERS * 2, self._scaling(observation[:, None, None]))[:, :, 0]
        new = _novelty(outputs).clamp(max=1)
        return (new - 1) * regrets + scale[:, None] * new.maximum(outputs[:, 0]).clamp(max=1)

    def fit_inputs(self, runs: Tensor, centres: Tensor, extents: Tensor, sample: Tensor) -> None:
        (extents := extents.clone())[:, self._present :] = math.inf
        self._scaling.fit(runs, centres, extents, sample, radius=1.0)

    def learn(self, due: Tensor, surprises: Tensor) -> None:
        """Fit a pool of rows, mostly where it fits them worst. The rows of `surprises` count as new."""
        data, count, runs = self._data, self._data.sizes[:, None], torch.arange(len(due), device=due.device)
        chances = as_uniform(words(self._keys, self._steps, POOL + ROUNDS * STEPS * BATCH)).double()
        recent, anywhere = chances[:, :POOL].chunk(2, 1)
        rows = torch.cat([count - ((count + 1) ** recent).long(), (count * anywhere).long()], 1).clamp(min=0)
        rows[:, : surprises.shape[1]] = surprises.where(surprises >= 0, rows[:, : surprises.shape[1]])
        surprising, actions = (rows[..., None] == surprises[:, None]).any(-1), data.field("action", rows)
        factors = REACH * data.field("discount", rows)[..., None] * ~data.field("next_barred", rows)
        inputs = data.inputs("observations", rows[:, None], self._scaling)
        following = data.inputs("next_observations", rows[:, None], self._scaling)

        novelty_ahead = _novelty(self._outputs(2 * _LEARNERS, following))
        learnt, fixed = at_heads(self._outputs(2 * _LEARNERS, inputs), actions[:, None]).chunk(2, 1)
        targets, misfits = -fixed, -fixed - learnt
        order = torch.arange(ROUNDS * STEPS * BATCH, device=due.device)
        steps = self._steps[:, None] + 1 + order[: ROUNDS * STEPS].view(ROUNDS, 1, STEPS)
        rates, epsilons = (each.float() for each in bias_corrected(RATE, BETAS, steps.double()))
        weights, picking = fixed.new_ones(len(due), STEPS, 1, BATCH), order[: STEPS * BATCH].expand(len(due), -1)
        for turn, chance in enumerate(chances[:, POOL:].chunk(ROUNDS, 1)):
            ahead = self._outputs(1, following)[:, 0].maximum(novelty_ahead).clamp(max=1)
            targets[:, 0] = (factors * ahead).amax(-1).maximum(surprising)
            misfits[:, :1] = targets[:, :1] - at_heads(self._outputs(1, inputs), actions[:, None])
            errors = misfits.square().mean(1).sqrt()
            cumulative = (errors + errors.mean(1, keepdim=True) / 50).cumsum(1, dtype=torch.float64)
            picks = torch.searchsorted(cumulative, chance * cumulative[:, -1:]).clamp(max=POOL - 1)
            run, batch = runs[:, None, None], picks.view(-1, STEPS, BATCH)
            wanted = targets[run, :, batch].mT.contiguous()
            fits = Fits(inputs.take((run, 0, batch)), actions[run, batch], wanted, weights)
            rule = AdamRule(due, self._mean, self._square, rates[turn], epsilons[turn], BETAS)
            residuals = self._network.fit(self._networks[:, :_LEARNERS], fits, rule).transpose(1, 2).flatten(2)
            # A plain scatter would leave it to chance which of a row's residuals stays.
            latest = torch.full_like(rows, -1).scatter_reduce(1, picks, picking, "amax")[:, None]
            misfits = residuals.gather(2, latest.clamp(min=0).expand_as(misfits)).where(latest >= 0, misfits)
        self._steps.add_(due, alpha=ROUNDS * STEPS)

    def _outputs(self, count: int, inputs: Inputs) -> Tensor:
        return torch.as_tensor(self._network.forward(self._networks[:, :count], inputs))


def _novelty(outputs: Tensor) -> Tensor:
    errors = outputs[:, 1:_LEARNERS] + outputs[:, _LEARNERS + 1 :]
    return (SENSITIVITY / PREDICTORS * errors.square().sum(1)).square()

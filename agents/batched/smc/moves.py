"""`SymplecticEuler` under the posterior of `td/posterior.py`."""

import math

import torch
from torch import Tensor

from ....models.mlp.network import MLP, Fits
from ....samplers.kernels.sghmc import LangevinRule
from ....samplers.networks.inputs import Inputs
from ....samplers.schedules import cosine_cycles
from ....samplers.target import Block
from ....support.state import State
from ...config import SMCDQNConfig
from ...td.posterior import WHITENING_BATCHES
from ..tensors import assign
from .model import TDModels
from .replay import WeightedRows
from .saved import States, state_of


class Moves:
    """`steps` `[R]` counts the Langevin steps. The `network` need not be exact."""

    def __init__(self, states: States, config: SMCDQNConfig, network: MLP, model: TDModels, keys: Tensor) -> None:
        self._config, self.network, self._model, self._keys = config, network, model, keys
        self.steps, self.momentum, self._inverse_root_mass = states.tensors("steps", "momentum", "inverse_root_mass")
        length = config.cycle_length or config.target_moves
        self._cycle = self.momentum.new_tensor(list(map(cosine_cycles(length), range(length))))

    def state(self, run: int) -> State:
        return state_of(run, steps=self.steps, momentum=self.momentum, inverse_root_mass=self._inverse_root_mass)

    def move(self, due: Tensor, particles: Tensor, batches: WeightedRows, targets: Tensor, seen: Tensor) -> Tensor:
        """One step for each minibatch, towards its `targets` `[R, K, steps · B]`. Returns the last one's residuals."""
        config, data, rows = self._config, self._model.data, batches.rows
        weights = (batches.factors * self._model.precision).float()[:, :, None]
        targets = torch.unflatten(targets, 2, rows.shape[1:]).transpose(1, 2).contiguous()
        fits = Fits(data.inputs("observations", rows), data.field("action", rows), targets, weights)
        assign(self._inverse_root_mass, due, self._curvature(particles, fits).rsqrt())
        blocks = self._blocks(particles, rows) if config.precondition and config.whiten_layers else []
        support = torch.ones_like(particles[:, 0], dtype=torch.bool)
        self.network.first_weights(support).copy_(seen[..., None])
        cycle = self._cycle[(self.steps[:, None] + torch.arange(rows.shape[1], device=due.device)) % len(self._cycle)]
        state = due, self.momentum, self._inverse_root_mass, blocks, support, self._keys, self.steps, cycle
        step_size = particles.new_full(particles.shape[1:2], math.sqrt(config.learning_rate))
        settings = 1 - config.momentum_decay, config.max_drift * config.prior_sd, config.prior_sd**-2
        rule = LangevinRule(*state, step_size, torch.full_like(step_size, config.temperature), *settings)
        residuals = self.network.fit(particles, fits, rule)
        self.steps.add_(due, alpha=rows.shape[1])
        return residuals[:, -1]

    def _curvature(self, particles: Tensor, fits: Fits) -> Tensor:
        config, data, precision = self._config, self._model.data, self._model.precision
        count = data.sizes[:, None, None].double()
        if not config.precondition:
            return count.float()
        extra_scale = (count / config.batch_size - 1).clamp(min=0)
        energy = data.input_energy[:, None] * (1 + extra_scale / data.input_counts[:, None].clamp(min=1))
        rest = fits.heads[:, :1], (precision * count).float(), (precision * energy).float(), config.whiten_layers
        values, columns = fits.inputs.take((slice(None), slice(1))).tensors(particles.device)
        curvature = self.network.curvature(particles, Inputs(values, columns), *rest)
        if columns is None:  # a sparse run among dense ones has the mass that it would have alone
            columns = torch.arange(values.shape[-1], dtype=torch.int32, device=values.device).expand_as(values)
            assign(curvature, ~data.is_dense, self.network.curvature(particles, Inputs(values, columns), *rest))
        return curvature.add_(config.prior_sd**-2)

    def _blocks(self, particles: Tensor, rows: Tensor) -> list[Block]:
        data = self._model.data
        inputs = data.inputs("observations", rows[:, :WHITENING_BATCHES].flatten(1)[:, None])
        blocks = self.network.mass_blocks(particles, inputs)
        if blocks and blocks[0].start == 0:
            assign(root := blocks[0].root, ~data.is_dense, torch.eye(root.shape[-1], device=root.device))
        return blocks

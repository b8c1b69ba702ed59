"""`NetworkChains`, with its TD targets and its posterior, for R runs."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ....models.curvature import block_curvature
from ....models.inputs import Inputs
from ....models.mlp.torch_passes import TorchPasses
from ....models.mlp.whitening import LayerWhitening
from ....models.passes import at_heads
from ....samplers.kernels import torch_updates
from ....samplers.kernels.counter import as_index, as_normal, words
from ....samplers.kernels.whitening import Whitened
from ....samplers.schedules import cosine_cycles
from ....samplers.target import Block
from ...config import SMCDQNConfig
from ...td.networks import LEAST_SD, MOST_SD, SHARPNESS
from ...td.posterior import WHITENING_BATCHES
from ..replay import StackedObservations
from ..stack import Stack, assign
from .data import StackedDataset


class StackedChains:
    """The networks, and so their targets, count value in multiples of `unit`."""

    def __init__(
        self, stack: Stack, passes: TorchPasses, data: StackedDataset, config: SMCDQNConfig, keys: Tensor
    ) -> None:
        self._stack, self._passes, self._data, self._config, self._keys = stack, passes, data, config, keys
        self._particles = stack.field("population/particles")
        self._momentum, self.unit, self._squares, self._count = (
            stack.field(f"networks/{key}") for key in ("kernel/momentum", "targets/unit", "squares", "count")
        )
        self._step_size = stack.zeros(1, 1) + math.sqrt(config.learning_rate)
        self._temperature = stack.zeros(1, 1) + config.temperature
        self._cycle = [*map(cosine_cycles(config.target_moves), range(config.target_moves))]

    def errors(self, rows: Tensor, is_new: Tensor, decay: Tensor, due: Tensor) -> Tensor:
        """`[R, B]`: the TD errors of the network whose errors are the median. NaN for the rows that are not new."""
        data, at = self._data, self._stack.at
        values = self._passes.forward(self._particles, self._inputs(data.observations, rows))
        rewards, factors = at(data.rewards, rows), self._config.discount * at(data.discounts, rows)
        targets = self._backed_up(rewards, factors, self._ahead(self._particles, rows).amax(-1))
        errors = (targets - at_heads(values, at(data.actions, rows)[:, None])).double().where(is_new[:, None], 0)
        squares, order = errors.square().sum(-1).nan_to_num(math.inf, math.inf).sort(stable=True)
        finite = (squares < math.inf).sum(-1)
        middle, is_scored = (finite - 1).clamp(min=0) // 2, due & (finite > 0)
        assign(self._squares, is_scored, decay * self._squares + at(squares, middle))
        assign(self._count, is_scored, decay * self._count + is_new.sum(-1))
        return at(errors, at(order, middle)).where(is_new & is_scored[:, None], math.nan)

    def move(
        self, limits: tuple[Tensor, Tensor], optimism: tuple[Tensor, ...], mean_squares: Tensor, moving: Tensor
    ) -> Tensor:
        """Langevin steps of the coordinates `[R, 1, P]` that are `moving`. Returns the last minibatch's residuals."""
        config, data, particles = self._config, self._data, self._particles
        sd = (SHARPNESS * (self._squares / self._count.clamp(min=1)).sqrt()).clamp(LEAST_SD, MOST_SD)
        rows, factors = self._minibatches()
        actions, weights = self._stack.at(data.actions, rows), (factors / sd[:, None] ** 2).float()[:, None]
        rewards, discounts, last, steps = data.several_steps(rows, config.return_steps, config.discount)
        lowest, highest, best, usual = ((each / self.unit).float()[:, None, None] for each in limits + optimism[:2])
        odds = steps * self._stack.at(optimism[2], self._stack.at(data.cells[..., 1], last))
        chances = (odds / (1 + odds)).float()

        mass, blocks = self._mass(rows, actions[:, :1], sd**-2, mean_squares)
        inverse_root_mass, networks, gradient = mass.rsqrt_(), particles.clone(), torch.empty_like(particles)
        whitened = Whitened(blocks, particles, gradient, "torch")
        for step, cycle_factor in enumerate(self._cycle):
            ahead = self._ahead(networks, last[:, step])
            chosen = ahead.gather(-1, ahead.argmax(-1, keepdim=True).roll(1, 1))[..., 0].clamp(lowest, highest)
            chosen += chances[:, step, None] * (best - chosen.clamp(min=usual)).clamp(min=0)
            fit = actions[:, step, None], self._backed_up(rewards[:, step], discounts[:, step], chosen), weights
            gradient.copy_(particles).mul_(-(config.prior_sd**-2))
            residuals = self._passes.add_fit_gradient(
                particles, self._inputs(data.observations, rows[:, step]), *fit, gradient
            )
            noise = as_normal(words(self._keys + (1 + step), data.used, particles[0].numel())).view_as(particles)
            with whitened:
                torch_updates.symplectic_euler(
                    particles,
                    self._momentum,
                    gradient,
                    inverse_root_mass,
                    noise,
                    self._step_size,
                    self._temperature,
                    cycle_factor,
                    1 - config.momentum_decay,
                    config.max_drift * config.prior_sd,
                    moving,
                )
        return residuals

    def _minibatches(self) -> tuple[Tensor, Tensor]:
        """Rows `[R, steps, B]` and factors `[R, B]`. Fewer rows than B are repeated, with factors of 0."""
        stack, steps, width = self._stack, self._config.target_moves, self._config.batch_size
        count, places = self._data.used.clamp(min=1)[:, None], stack.range(2 * steps * width)
        drawn, size, columns = words(self._keys, self._data.used, len(places)), count.clamp(max=width), places[:width]
        # Shuffled epochs, one after another. The last one that is read ends before the places do.
        shuffled = ((places // count << 32) + drawn).argsort(stable=True) % count
        read = places[:steps, None] * size[..., None] + (columns % size)[:, None]
        independent = as_index(drawn, count)
        rows = stack.at(independent.where(count > steps * width, shuffled), read)
        return rows, count.double() / size * (columns < size)

    def _mass(self, rows: Tensor, heads: Tensor, precision: Tensor, squares: Tensor) -> tuple[Tensor, Sequence[Block]]:
        data, particles, count = self._data, self._particles, self._data.used.double()[:, None]
        extra_scale = (count / self._config.batch_size - 1).clamp(min=0)
        energy = count * squares * data.factors.double() ** 2 * (1 + extra_scale / data.input_counts.clamp(min=1))
        totals = [(precision[:, None] * each).float()[:, None] for each in (count, energy)]
        inputs = self._inputs(data.observations, rows[:, 0])
        curvature = block_curvature(self._passes, particles, inputs, heads, totals[0], totals[1])
        sample = self._inputs(data.observations, rows[:, :WHITENING_BATCHES].flatten(1))
        whitening = LayerWhitening(self._passes, sparse=data.observations.is_sparse)
        blocks = whitening.blocks(particles, sample)
        if not whitening.sparse:  # but some runs' own inputs may be
            as_sparse = curvature.clone()
            LayerWhitening(self._passes, sparse=True).lighten(as_sparse, inputs)
            whitening.lighten(curvature, inputs)
            assign(curvature, ~data.is_dense, as_sparse)
            if 0 in whitening.layers:
                root = blocks[0].root
                assign(root, ~data.is_dense, torch.eye(root.shape[-1], device=root.device))
        else:
            whitening.lighten(curvature, inputs)
        return curvature.add_(self._config.prior_sd**-2), blocks

    def _inputs(self, table: StackedObservations, rows: Tensor) -> Inputs:
        return Inputs(self._data.scaled(table.take(rows))[:, None])

    def _ahead(self, networks: Tensor, rows: Tensor) -> Tensor:
        """`[R, K, B, actions]` at the rows' next observations, with -∞ for what was barred."""
        values = self._passes.forward(networks, self._inputs(self._data.next_observations, rows))
        return values.masked_fill_(self._stack.at(self._data.next_barred, rows)[:, None], -math.inf)

    def _backed_up(self, rewards: Tensor, factors: Tensor, next_values: Tensor) -> Tensor:
        return (rewards / self.unit[:, None]).float()[:, None].addcmul(factors[:, None], next_values)

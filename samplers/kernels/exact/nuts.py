"""The No-U-Turn sampler, with one gradient call a step for all chains."""

from collections import deque
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from ....support.state import Keys, State
from ...population import Population
from ...posteriors.start_checks import check_count
from ...target import Target
from .fisher_mass import Mass, fitted_mass
from .guard import Guard
from .metropolis import TunedKernel
from .trajectory import Doubles, Draw, Trajectories
from .warm_up import DualAveraging

_MOST_DRAWS_AHEAD = 16
_FIRST_WINDOW = 10
_FIRST_DOUBLINGS = 6
_WINDOW_VALUES = 2**23


class NUTS(TunedKernel):
    """The No-U-Turn sampler (Hoffman and Gelman, 2014), which ends each HMC trajectory when it starts to turn back.

    It targets p^(1/T) exactly, and draws from a trajectory's points by their density (Betancourt, 2017). Each gradient
    call serves all chains, and a chain starts its next trajectory without waiting for the others.

    `warm_up` tunes each chain's step size by dual averaging, and fits one mass to the draws and their gradients. The
    mass is dense, in up to 128 directions, where that fits later draws better than a diagonal does.

    Args:
        population: what to move.
        step_size: ε before any warm-up, a number or `[K]`.
        max_leapfrog_steps: the bound on a trajectory, which doubles from 1 step to 3, 7, 15 and so on.
        target_acceptance: what the warm-up aims for. A higher one gives smaller steps and fewer divergences.
        dense_mass: False keeps the mass diagonal.
        temperature: T, a number or `[K]`.
        seed: fixes the noise.
    """

    _saved: ClassVar[Keys] = {"random": "_random"}

    def __init__(
        self,
        population: Population,
        step_size: float | Tensor = 0.1,
        *,
        max_leapfrog_steps: int = 1023,
        target_acceptance: float = 0.8,
        dense_mass: bool = True,
        temperature: float | Tensor = 1.0,
        seed: int = 0,
    ) -> None:
        check_count("max_leapfrog_steps", max_leapfrog_steps, 1)
        super().__init__(population, step_size, target_acceptance, temperature, seed)
        self._doublings, self._dense = int(max_leapfrog_steps + 1).bit_length() - 1, dense_mass
        self._mass = Mass.diagonal(torch.ones(self._particles.shape[1], dtype=torch.float64, device="cpu"))
        self._random = np.random.default_rng(seed)
        self._totals, self._counted, self._latest = np.zeros((len(population), 5)), 0, list[Draw]()

    def capture_state(self) -> State:
        return super().capture_state() | {name: part.numpy() for name, part in vars(self._mass).items()}

    def restore_state(self, state: State) -> None:
        super().restore_state(state)
        self._mass = Mass(*(torch.from_numpy(state[name]).double() for name in vars(self._mass)))

    def statistics(self) -> dict[str, Tensor]:
        """As for `HMC`, with the leapfrog steps, the trajectories that their bound cut short, and the latest energy."""
        totals, self._totals, count, self._counted = self._totals.T, np.zeros_like(self._totals), self._counted, 0
        like, (divergences, steps, cut_short) = self._particles, map(torch.from_numpy, totals[1:4].astype(np.int64))
        with np.errstate(invalid="ignore"):
            acceptance, kinetic = totals[0] / count, totals[4] * 2 / like.shape[1] / count
        return {
            "acceptance_rate": torch.from_numpy(acceptance).to(like),
            "divergences": divergences,
            "kinetic_temperature": torch.from_numpy(kinetic).to(like) * self._temperature,
            "step_size": self._step_size.clone(),
            "leapfrog_steps": steps,
            "cut_short": cut_short,
            "energy": torch.from_numpy(np.array([draw.energy for draw in self._latest])),
        }

    def transitions(self, target: Target, warm_up: int) -> Iterator[None]:
        yield from self._tuning(target, warm_up)
        for row in self._draws(target, self._doublings, [None] * len(self._particles)):
            self._totals += [draw[1:-1] for draw in row]
            self._counted, self._latest = self._counted + 1, row
            yield

    def _tuning(self, target: Target, steps: int) -> Iterator[None]:
        windows = list(pairwise(_window_edges(steps)))
        for number, (first, end) in enumerate(windows, 1):
            searches = [DualAveraging(step, self._target_acceptance) for step in self._step_size.tolist()]
            # Gradients show the scales without long trajectories, which at first would all reach the bound.
            early = end - first == _FIRST_WINDOW and number < len(windows)
            draws = self._draws(target, min(self._doublings, _FIRST_DOUBLINGS) if early else self._doublings, searches)
            stride = max(1, (end - first) // max(_WINDOW_VALUES // self._particles.numel(), _FIRST_WINDOW))
            seen = []
            for taken, row in enumerate(islice(draws, end - first), 1):
                if taken % stride == 0:
                    seen.append([draw.state for draw in row])
                if taken == end - first:
                    self._step_size.copy_(torch.tensor([search.average for search in searches]))
                    if number < len(windows):
                        self._refit(torch.from_numpy(np.array(seen)), reach=2.0 if number == len(windows) - 1 else 1e4)
                yield

    def _refit(self, seen: Tensor, reach: float) -> None:
        previous = self._mass
        self._mass = fitted_mass(seen[:, :, 0], seen[:, :, 1], previous, reach, self._dense, self._particles.dtype)
        # The search starts again from a step that is too long rather than too short, which costs less.
        self._step_size.mul_(float((previous.scale / self._mass.scale).max())).clamp_(max=1)

    def _draws(
        self, target: Target, doublings: int, searches: list[DualAveraging] | list[None]
    ) -> Iterator[list[Draw]]:
        """Each chain's next draw, to which the particles are moved."""
        particles, steps = self._particles, self._step_size.tolist()
        guard, points, gradient = Guard(target, particles, self._note), particles.clone(), torch.zeros_like(particles)
        # Trajectories run on the host in float64. The target sees them in its own precision, on its own device.
        positions = particles.to("cpu", torch.float64, copy=True)

        def evaluate() -> tuple[Doubles, Doubles]:
            log_densities = guard.log_density(points.copy_(positions), gradient)
            return log_densities.cpu().numpy(), gradient.cpu().numpy().astype(float)

        moving = target.support.mask.cpu().numpy() if target.support else None
        temperatures = self._temperature.double().cpu().numpy()
        with torch.no_grad():
            trajectories = Trajectories(
                positions.numpy(), evaluate, self._mass, moving, temperatures, doublings, self._random
            )
        queues: list[deque[Draw]] = [deque() for _ in steps]
        for chain, step in enumerate(steps):
            trajectories.start(chain, step)
        while True:
            with torch.no_grad():
                while not all(queues):
                    for chain, draw in trajectories.advance():
                        queues[chain].append(draw)
                        if search := searches[chain]:
                            steps[chain] = search.update(draw.acceptance)
                        if len(queues[chain]) < _MOST_DRAWS_AHEAD:
                            trajectories.start(chain, steps[chain])
            for chain, queue in enumerate(queues):
                if len(queue) == _MOST_DRAWS_AHEAD:
                    trajectories.start(chain, steps[chain])
            row = [queue.popleft() for queue in queues]
            particles.copy_(torch.from_numpy(np.array([draw.state[0] for draw in row])))
            yield row


def _window_edges(steps: int) -> list[int]:
    """Short windows find the scales, then longer ones the mass, and the last the step size for that mass."""
    edges, last, length = [0], steps - max(steps // 5, _FIRST_WINDOW), _FIRST_WINDOW
    while edges[-1] + length <= last:
        edges.append(edges[-1] + length if edges[-1] + 3 * length <= last or length == _FIRST_WINDOW else last)
        length *= 2 if edges[-1] >= steps // 6 else 1
    return [*edges, steps] if steps else []

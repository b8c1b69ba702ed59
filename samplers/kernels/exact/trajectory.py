"""The No-U-Turn trajectories of all chains, which advance by one leapfrog step between two calls of the target."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...backend import compiled_without_memory, inlined
from .fisher_mass import Mass
from .leapfrog import DIVERGENT_ENERGY_ERROR, LARGEST_KICK

Doubles = NDArray[np.float64]

# The rows of a point. Its path since the trajectory began, its momentum and its force are whitened.
_PATH, _MOMENTUM, _FORCE, _POSITION, _GRADIENT = range(5)
# A chain's points: its trajectory's two ends, its draw so far, the new half's, and then each finished part's two ends.
_CHOSEN, _CANDIDATE, _PARTS = 2, 3, 4
_RUNNING, _TURNED, _DIVERGED, _CUT_SHORT = range(4)

_COUNTS = "ending", "steps", "head", "parts", "most_steps"
_OF_DRAWS = "acceptances", "log_density", "kinetic", "candidate_log_density", "candidate_kinetic"
_OTHERS = "step", "temperature", "start_energy", "log_weight", "log_new_weight"
_CHAIN = np.dtype([(name, np.int64) for name in _COUNTS] + [(name, np.float64) for name in _OF_DRAWS + _OTHERS])


class Draw(NamedTuple):
    state: Doubles
    """`[2, P]`: the position, and the gradient there."""
    acceptance: float
    divergent: bool
    leapfrog_steps: int
    cut_short: bool
    kinetic_energy: float
    energy: float


class Trajectories:
    """Each doubles, forwards or backwards, until it or any aligned part of its new half turns or diverges.

    `evaluate` gives the log densities and their gradients at `positions` `[K, P]`, which change in place. Only the
    coordinates that are `moving` do. A chain without a trajectory waits at its last draw.
    """

    def __init__(
        self,
        positions: Doubles,
        evaluate: Callable[[], tuple[Doubles, Doubles]],
        mass: Mass,
        moving: NDArray[np.bool_] | None,
        temperatures: Doubles,
        doublings: int,
        random: np.random.Generator,
    ) -> None:
        (count, size), (log_densities, gradients) = positions.shape, evaluate()
        scale = mass.scale.numpy() if moving is None else mass.scale.numpy() * moving
        self._mass = scale, np.ascontiguousarray(mass.directions.numpy().T), mass.stretches.numpy()
        self._positions, self._evaluate, self._moving, self._random = positions, evaluate, moving, random
        self._lots, self._spare, self._ended = np.empty((count, 3)), np.empty((2, count, size)), np.empty(count, int)
        self._chains, self._points = np.zeros(count, _CHAIN), np.zeros((count, _PARTS + 2 * doublings + 2, 5, size))
        self._chains["ending"], self._chains["most_steps"] = _TURNED, 2**doublings - 1
        self._chains["temperature"], self._chains["log_density"] = temperatures, log_densities / temperatures
        chosen, gradients = self._points[:, _CHOSEN], gradients / temperatures[:, None]
        self._spare[0] = scale * gradients
        _stretch(self._spare, *self._mass[1:])
        chosen[:, _POSITION], chosen[:, _GRADIENT], chosen[:, _FORCE] = positions, gradients, self._spare[1]

    def start(self, chain: int, step: float) -> None:
        momentum = self._random.standard_normal(out=self._points[chain, _CHOSEN, _MOMENTUM])
        if self._moving is not None:
            momentum *= self._moving
        record = self._chains[chain]
        record["ending"], record["steps"], record["step"] = _RUNNING, 0, step

    def advance(self) -> list[tuple[int, Draw]]:
        """One leapfrog step of all chains. Returns those whose trajectories end, with their draws."""
        state = self._chains, self._points, self._random.random(out=self._lots), self._spare, *self._mass
        _leap(*state, self._positions)
        count = _land(*state, *self._evaluate(), self._ended)
        return [(chain, self._draw(chain)) for chain in self._ended[:count].tolist()] if count else []

    def _draw(self, chain: int) -> Draw:
        ending, steps, _, _, _, acceptances, log_density, kinetic, *_ = self._chains.item(chain)
        state, energy = self._points[chain, _CHOSEN, _POSITION:].copy(), kinetic - log_density
        return Draw(state, acceptances / steps, ending == _DIVERGED, steps, ending == _CUT_SHORT, kinetic, energy)


@compiled_without_memory
def _leap(
    chains: Any,
    points: Doubles,
    lots: Doubles,
    spare: Doubles,
    scale: Doubles,
    directions: Doubles,
    stretches: Doubles,
    positions: Doubles,
) -> None:
    for k in range(len(chains)):
        chain, own = chains[k], points[k]
        if chain.ending:
            continue
        if chain.steps == 0:
            own[_CHOSEN, _PATH] = 0
            chain.kinetic = _kinetic_energy(own[_CHOSEN])
            chain.start_energy, chain.log_weight, chain.acceptances = chain.kinetic - chain.log_density, 0, 0
            for end in range(2):
                _copy(own[end], own[_CHOSEN])
        if chain.steps & (chain.steps + 1) == 0:
            chain.head = lots[k, 0] < 0.5
            chain.step = abs(chain.step) if chain.head else -abs(chain.step)
            chain.parts, chain.log_new_weight = 1, -math.inf
            for end in range(2):
                _copy(own[_PARTS + end][:_FORCE], own[chain.head if end else 1 - chain.head])
        head = own[chain.head]
        _kick(head, chain.step)
        for i in range(len(scale)):
            spare[0, k, i] = chain.step * head[_MOMENTUM, i]
            head[_PATH, i] += spare[0, k, i]
    _stretch(spare, directions, stretches)
    for k in range(len(chains)):
        waits = chains[k].ending != _RUNNING
        position = points[k, _CHOSEN if waits else chains[k].head, _POSITION]
        for i in range(len(scale)):
            position[i] += 0 if waits else scale[i] * spare[1, k, i]
            positions[k, i] = position[i]


@compiled_without_memory
def _land(
    chains: Any,
    points: Doubles,
    lots: Doubles,
    spare: Doubles,
    scale: Doubles,
    directions: Doubles,
    stretches: Doubles,
    log_densities: Doubles,
    gradients: Doubles,
    ended: NDArray[np.int64],
) -> int:
    for k in range(len(chains)):
        gradient, power = points[k, chains[k].head, _GRADIENT], 1 / chains[k].temperature
        for i in range(len(scale)):
            gradient[i] = power * gradients[k, i]
            spare[0, k, i] = scale[i] * gradient[i]
    _stretch(spare, directions, stretches)
    count = 0
    for k in range(len(chains)):
        chain, own = chains[k], points[k]
        if chain.ending:
            continue
        _copy(own[chain.head][_FORCE:_POSITION], spare[1][k:])
        _kick(own[chain.head], chain.step)
        chain.steps += 1
        chain.ending = _grow(chain, own, log_densities[k] / chain.temperature, lots[k])
        if chain.ending:
            ended[count] = k
            count += 1
    return count


@inlined
def _grow(chain: Any, own: Doubles, log_density: float, lots: Doubles) -> int:
    """Adds the head to the trajectory, and says whether that ends."""
    head, kinetic = chain.head, _kinetic_energy(own[chain.head])
    error = kinetic - log_density - chain.start_energy
    if not -math.inf < error < DIVERGENT_ENERGY_ERROR:
        return _DIVERGED
    chain.acceptances += math.exp(min(-error, 0.0))

    # As in a binary counter, a finished part joins the one before it if they are of one length.
    first, length, turned = head, chain.steps + 1, False
    while length % 2 == 0 and not turned:
        length, chain.parts = length // 2, chain.parts - 1
        earlier = _PARTS + 2 * chain.parts
        # The two shorter spans catch a part that has turned right round, whose ends move apart again.
        for start, end in ((earlier, head), (earlier, first), (earlier + 1, head)):
            turned |= _turns(own[start], own[end], chain.step)
        first = earlier
    if turned and chain.parts:
        return _TURNED
    for end in range(first != head, 2):
        _copy(own[_PARTS + 2 * chain.parts + end][:_FORCE], own[head])

    chain.log_new_weight = np.logaddexp(chain.log_new_weight, -error)
    if lots[1] < math.exp(-error - chain.log_new_weight):
        _copy(own[_CANDIDATE], own[head])
        chain.candidate_log_density, chain.candidate_kinetic = log_density, kinetic
    if chain.parts:
        chain.parts += 1
        return _RUNNING
    # Favouring the new half is valid too, and moves further.
    if lots[2] < math.exp(chain.log_new_weight - chain.log_weight):
        _copy(own[_CHOSEN], own[_CANDIDATE])
        chain.log_density, chain.kinetic = chain.candidate_log_density, chain.candidate_kinetic
    chain.log_weight = np.logaddexp(chain.log_weight, chain.log_new_weight)
    return _TURNED if turned else _CUT_SHORT if chain.steps == chain.most_steps else _RUNNING


@compiled_without_memory
def _turns(first: Doubles, last: Doubles, step: float) -> bool:
    """Whether two points, in the order of travel, have begun to come closer."""
    one = other = 0.0
    for i in range(first.shape[1]):
        gap = last[_PATH, i] - first[_PATH, i]
        one += gap * first[_MOMENTUM, i]
        other += gap * last[_MOMENTUM, i]
    return min(one * step, other * step) < 0


@compiled_without_memory
def _kick(point: Doubles, step: float) -> None:
    for i in range(point.shape[1]):
        point[_MOMENTUM, i] += 0.5 * min(max(step * point[_FORCE, i], -LARGEST_KICK), LARGEST_KICK)


@compiled_without_memory
def _kinetic_energy(point: Doubles) -> float:
    total = 0.0
    for i in range(point.shape[1]):
        total += point[_MOMENTUM, i] * point[_MOMENTUM, i]
    return total / 2


@compiled_without_memory
def _stretch(spare: Doubles, directions: Doubles, stretches: Doubles) -> None:
    """Multiplies the rows `spare[0]` by the mass's I + U diag(stretches) Uᵀ, into `spare[1]`."""
    _copy(spare[1], spare[0])
    for index in range(len(stretches)):
        direction = directions[index]
        for k in range(spare.shape[1]):
            row, out, along = spare[0, k], spare[1, k], 0.0
            for i in range(len(row)):
                along += row[i] * direction[i]
            along *= stretches[index]
            for i in range(len(row)):
                out[i] += along * direction[i]


@compiled_without_memory
def _copy(out: Doubles, rows: Doubles) -> None:
    for row in range(out.shape[0]):
        for i in range(out.shape[1]):
            out[row, i] = rows[row, i]

"""Sequential Monte Carlo along a path of targets: reweight, resample, move."""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeVar

from torch import Tensor

from ..support.errors import EnsembayesError, InputError
from .population import Population
from .target import Target

_SMALLEST_LOG_STEP = -700.0
_LOG_STEP_TOLERANCE = 1e-3

Moved = TypeVar("Moved", bound=Target)
Result = TypeVar("Result")


class Path(Protocol):
    """Targets p_λ that change continuously as the position λ goes from 0 to 1."""

    def target(self, position: float) -> Target:
        """The target p_λ at this position."""

    def log_ratio(self, particles: Tensor, position: float) -> Callable[[float], Tensor]:
        """The function step ↦ log p_(λ + step) - log p_λ, `[K]`. It is called many times, so it should be cheap."""


class StageLimitError(EnsembayesError, RuntimeError):
    """Tempering used all of its `max_stages`, and came only to `position` on the path from 0 to 1."""

    def __init__(self, *message: object, position: float | None = None, max_stages: int | None = None) -> None:
        super().__init__(*message)
        self.position, self.max_stages = position, max_stages


@dataclass(frozen=True)
class Stage:
    """One stage's outcome: where it ended, the ESS before any resampling, and how many particles lived on."""

    position: float
    ess: float
    resampled: bool
    distinct_ancestors: int


@dataclass(frozen=True)
class TemperingReport:
    """`log_evidence` estimates log(Z₁ / Z₀). It is NaN after flattening, which leaves part of the path unweighted."""

    stages: tuple[Stage, ...]
    log_evidence: float
    hit_stage_limit: bool


def temper(
    population: Population,
    path: Path,
    move: Callable[[Target], Tensor],
    *,
    ess_target: float = 0.9,
    resample_below: float = 0.5,
    max_stages: int = 1000,
    on_limit: Literal["raise", "jump", "flatten"] = "raise",
    separate_clones: Callable[[Tensor], None] | None = None,
) -> TemperingReport:
    """Carry a population from the start p₀ of a path to its end p₁, in stages that reweight, resample and move.

    It works in place. The report holds the `stages`, `log_evidence` = log(Z₁ / Z₀), and `hit_stage_limit`.

    Args:
        population: the particles and their weights.
        path: the targets.
        move: moves the particles under a target, and returns `[K]` booleans that mark those that diverged.
        ess_target: each stage goes as far as keeps this share of the current ESS.
        resample_below: resample when the ESS is below this share of K, or a particle has zero weight.
        max_stages: the bound on stages.
        on_limit: what the last stage does if it cannot reach the end. "raise" raises `StageLimitError`. "jump"
            weights the whole rest, whatever ESS remains. "flatten", an approximation, weights only as much as
            `ess_target` allows and leaves the rest to the move.
        separate_clones: called after each resampling with the indices of the clones.
    """
    if not (0 < ess_target < 1 and 0 <= resample_below <= 1 and max_stages >= 1):
        raise InputError("tempering needs 0 < ess_target < 1, 0 <= resample_below <= 1 and max_stages >= 1")
    if on_limit not in ("raise", "jump", "flatten"):
        raise InputError(f"on_limit must be raise, jump or flatten, not {on_limit!r}")
    return with_moves(
        tempering(population, path, ess_target, resample_below, max_stages, on_limit, separate_clones), move
    )


def with_moves(algorithm: Generator[Moved, Tensor, Result], move: Callable[[Moved], Tensor]) -> Result:
    """Run an algorithm that yields each target to move under, and is sent which particles diverged."""
    diverged: Any = None
    while True:
        try:
            target = algorithm.send(diverged)
        except StopIteration as end:
            result: Result = end.value
            return result
        diverged = move(target)


def tempering(
    population: Population,
    path: Path,
    ess_target: float,
    resample_below: float,
    max_stages: int,
    on_limit: Literal["raise", "jump", "flatten"],
    separate_clones: Callable[[Tensor], None] | None,
    always_move: bool = True,
) -> Generator[Any, Tensor, TemperingReport]:
    """`temper`, leaving the moves to its caller, who may then do those of many populations at once.

    Without `always_move`, the last stage moves only if it resampled. That suits a caller who moves next anyway.
    """

    def resample() -> int:
        clones = population.resample()
        if separate_clones is not None and len(clones):
            separate_clones(clones)
        return len(clones)

    stages: list[Stage] = []
    position, log_evidence, hit_limit = 0.0, 0.0, False
    while position < 1:
        log_ratio, remaining = path.log_ratio(population.particles, position), 1 - position
        whole_ratio = log_ratio(remaining)
        if whole_ratio.shape != (len(population),):
            raise InputError(f"log_ratio must give shape [{len(population)}], not {list(whole_ratio.shape)}")
        population.discard(whole_ratio.isnan() | whole_ratio.isposinf())
        step = largest_step(population, log_ratio, remaining, ess_target)

        hit_limit = step < remaining and len(stages) + 1 == max_stages
        if hit_limit and on_limit == "raise":
            raise StageLimitError(
                f"tempering reached only {position + step:.3g} of 1 in {max_stages} stages: "
                "raise max_stages or lower ess_target",
                position=position + step,
                max_stages=max_stages,
            )
        if hit_limit and on_limit == "jump":
            step = remaining
        log_evidence += population.reweight(log_ratio(step))
        position = 1.0 if hit_limit or step == remaining else position + step

        ess = population.ess
        resampled = ess < resample_below * len(population) * (1 - 1e-12) or not population.weights.all()
        lost = resample() if resampled else 0
        moves = always_move or resampled or position < 1
        if moves and (diverged := (yield path.target(position))).any():
            population.discard(diverged)
            resampled, lost = True, max(lost, resample())
        stages.append(Stage(position, ess, resampled, len(population) - lost))

    return TemperingReport(tuple(stages), math.nan if hit_limit and on_limit == "flatten" else log_evidence, hit_limit)


def largest_step(
    population: Population, log_ratio: Callable[[float], Tensor], remaining: float, ess_target: float
) -> float:
    """The step, at most `remaining`, at which the ESS falls to `ess_target` of its current value.

    Bisection runs on the step's logarithm, so the bracket holds for log likelihoods of any size.
    """
    low, high = _SMALLEST_LOG_STEP, math.log(remaining)
    # Particles of zero likelihood are lost in any step however small, so the fall is measured without them.
    wanted = ess_target * population.ess_after(log_ratio(math.exp(low)))
    if population.ess_after(log_ratio(remaining)) >= wanted:
        return remaining
    while high - low > _LOG_STEP_TOLERANCE:
        middle = (low + high) / 2
        if population.ess_after(log_ratio(math.exp(middle))) >= wanted:
            low = middle
        else:
            high = middle
    return math.exp(low)

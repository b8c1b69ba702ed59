"""Sequential Monte Carlo along a path of targets: reweight, resample, move."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol, TypeVar

from torch import Tensor

from ..support.errors import EnsembayesError, InputError
from .population import Population
from .target import Target

_SMALLEST_LOG_STEP = -700.0
_LOG_STEP_TOLERANCE = 1e-3

Moved = TypeVar("Moved", bound=Target)
_Along = TypeVar("_Along", bound=Target, covariant=True)


class Path(Protocol[_Along]):
    """Targets p_λ that change continuously as the position λ goes from 0 to 1."""

    def target(self, position: float) -> _Along:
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
    """`covered` is the share of the path that the weights cover. Only flattening leaves it below 1.

    `log_evidence` estimates log(Z₁ / Z₀), and is then NaN.
    """

    stages: tuple[Stage, ...]
    log_evidence: float
    hit_stage_limit: bool
    covered: float


def temper(
    population: Population,
    path: Path[Moved],
    move: Callable[[Moved], Tensor],
    *,
    ess_target: float = 0.9,
    resample_below: float = 0.5,
    max_stages: int = 1000,
    on_limit: Literal["raise", "jump", "flatten"] = "raise",
    separate_clones: Callable[[Tensor], None] | None = None,
) -> TemperingReport:
    """Carry a population from the start p₀ of a path to its end p₁, in stages that reweight, resample and move.

    It works in place. The report holds the `stages`, `log_evidence` = log(Z₁ / Z₀), `hit_stage_limit`, and the share
    of the path that the weights `covered`.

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

    def resample() -> int:
        clones = population.resample()
        if separate_clones is not None and len(clones):
            separate_clones(clones)
        return len(clones)

    stages: list[Stage] = []
    position, covered, log_evidence, hit_limit = 0.0, 0.0, 0.0, False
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
        covered = 1.0 if step == remaining else position + step
        position = 1.0 if hit_limit else covered

        ess = population.ess
        resampled = population.needs_resampling(resample_below) or not population.weights.all()
        lost = resample() if resampled else 0
        if (diverged := move(path.target(position))).any():
            population.discard(diverged)
            resampled, lost = True, max(lost, resample())
        stages.append(Stage(position, ess, resampled, len(population) - lost))

    return TemperingReport(tuple(stages), log_evidence if covered == 1 else math.nan, hit_limit, covered)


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

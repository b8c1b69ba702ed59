"""bsuite's experiments: their tags, and the logged columns that their scores read."""

from collections.abc import Iterable
from itertools import groupby

from bsuite import sweep

from ....envs.bsuite.mnist_tasks import MNIST_TASKS
from ....envs.bsuite.settings import experiment_of

TAGS: dict[str, list[str]] = {tag: sorted(set(map(experiment_of, sweep.TAGS[tag]))) for tag in sorted(sweep.TAGS)}

# The first column is the running total that shows learning. Noise and scale variants share their base's columns.
_SCORED_COLUMNS = {
    "bandit": ("total_regret",),
    "cartpole": ("raw_return", "best_episode"),
    "cartpole_swingup": ("total_return", "best_episode"),
    "catch": ("total_regret",),
    "deep_sea": ("total_bad_episodes",),
    "deep_sea_stochastic": ("total_bad_episodes",),
    "discounting_chain": ("total_return",),
    "memory_len": ("total_perfect",),
    "memory_size": ("total_perfect",),
    "mnist": ("total_regret",),
    "mountain_car": ("raw_return",),
    "umbrella_distract": ("total_regret",),
    "umbrella_length": ("total_regret",),
}


def scored_columns(experiment: str) -> tuple[str, ...]:
    return _SCORED_COLUMNS[experiment.removesuffix("_noise").removesuffix("_scale")]


def titled(name: str, pixels: str | None) -> str:
    """An MNIST experiment is another task with other pixels, so it is compared and shown under both."""
    return f"{name} ({pixels} pixels)" if name in MNIST_TASKS else name


def in_suite_order(ids: Iterable[str]) -> list[str]:
    wanted = set(ids)
    return [bsuite_id for bsuite_id in sweep.SWEEP if bsuite_id in wanted]


def abbreviate(ids: Iterable[str]) -> list[str]:
    """One entry for each experiment, such as "catch/0-3,7"."""
    entries = []
    for experiment, members in groupby(in_suite_order(ids), experiment_of):
        numbers = [int(bsuite_id.partition("/")[2]) for bsuite_id in members]
        firsts = [number for number in numbers if number - 1 not in numbers]
        lasts = [number for number in numbers if number + 1 not in numbers]
        spans = (str(first) if first == last else f"{first}-{last}" for first, last in zip(firsts, lasts, strict=True))
        entries.append(f"{experiment}/{','.join(spans)}")
    return entries

"""The health of SMC-DQN's particles: counts from every summary, and traces from a bounded sample of runs."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
from numpy.typing import NDArray

from .....support.errors import DataWarning, warn
from .....support.progress import with_progress
from ..runs import AgentRuns, LoggedRun
from .events import event_files, read_scalars

MAX_TRACED_RUNS = 48
PARTS = 25
ESS, ANCESTORS, STAGES = "smc/ess", "smc/distinct_ancestors", "smc/stages"
_COUNTS = ("steps", "resamplings", "particles_replaced")
_LIMIT_HITS = "stage_limit_hits"  # only an agent that tempers has it

_Trace = dict[str, NDArray[np.float64]]


@dataclass(frozen=True)
class GroupHealth:
    """One experiment's row. Shares are of the ensemble's size. A value is None if no run gives it."""

    group: str
    runs: int
    ess_share: float | None
    ancestor_share: float | None
    resamplings_per_1000_steps: float | None
    replaced_per_resampling: float | None
    limit_hits_per_1000_steps: float | None


@dataclass(frozen=True)
class Health:
    """`traces` holds `[runs, PARTS]` for each tag: its mean in each equal part of a run's steps."""

    name: str
    groups: list[GroupHealth]
    traces: dict[str, NDArray[np.float64]]
    traced_runs: int


def particle_health(agent: AgentRuns) -> Health | None:
    """None unless the agent is SMC-DQN, with its runs' own folders."""
    groups = AgentRuns(agent.name, [run for run in agent.runs if run.config.get("agent") == "smc-dqn"]).by_group()
    if not groups:
        return None
    traced = [(run.group, _trace(run)) for run in with_progress(_sample(groups), "run", "reading TensorBoard events")]
    rows = [_row(group, runs, [trace for of, trace in traced if of == group]) for group, runs in groups.items()]
    traces = {
        tag: np.array(found)
        for tag in (ESS, ANCESTORS, STAGES)
        if (found := [trace[tag] for _, trace in traced if tag in trace])
    }
    return Health(agent.name, rows, traces, sum(bool(trace) for _, trace in traced))


def _sample(groups: dict[str, list[LoggedRun]]) -> list[LoggedRun]:
    """Experiments take turns, so that each is seen. The same runs are drawn every time."""
    generator = random.Random(0)
    readable = ([run for run in runs if event_files(run.path.parent)] for runs in groups.values())
    turns = zip_longest(*(generator.sample(runs, len(runs)) for runs in readable))
    return [run for turn in turns for run in turn if run is not None][:MAX_TRACED_RUNS]


def _trace(run: LoggedRun) -> _Trace:
    particles = run.config.get("agent_config", {}).get("ensemble_size")
    if not isinstance(particles, int) or particles < 1:
        warn(DataWarning, f"{run.path.with_name('config.json')} lacks agent_config.ensemble_size, so it has no trace")
        return {}
    trace = {}
    for tag, by_step in read_scalars(run.path.parent, (ESS, ANCESTORS, STAGES)).items():
        if points := sorted((step, value) for step, value in by_step.items() if step > 0 and np.isfinite(value)):
            steps, values = np.array(points).T
            parts = np.ceil(steps / steps[-1] * PARTS).astype(int) - 1
            filled, counts = np.unique(parts, return_counts=True)
            means = np.interp(np.arange(PARTS), filled, np.bincount(parts, values)[filled] / counts)
            trace[tag] = means if tag == STAGES else means / particles
    return trace


def _row(group: str, runs: Sequence[LoggedRun], traces: Sequence[_Trace]) -> GroupHealth:
    def mean(tag: str) -> float | None:
        found = [trace[tag] for trace in traces if tag in trace]
        return float(np.mean(found)) if found else None

    counts = [each for run in runs if (each := run.summary(*_COUNTS))]
    steps, resamplings, replaced = (sum(each[key] for each in counts) for key in _COUNTS)
    limit_hits = [each[_LIMIT_HITS] for each in counts if _LIMIT_HITS in each]
    return GroupHealth(
        group,
        len(runs),
        mean(ESS),
        mean(ANCESTORS),
        1000 * resamplings / steps if steps else None,
        replaced / resamplings if resamplings else None,
        1000 * sum(limit_hits) / steps if steps and limit_hits else None,
    )

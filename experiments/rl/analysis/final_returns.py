"""Final returns on the tasks that bsuite gives no score, and their interquartile means over seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .bootstrap import Estimate, interquartile_mean_of
from .runs import AgentRuns, LoggedRun

_FINAL_SHARE = 0.1


@dataclass(frozen=True)
class SeedReturn:
    """`greedy` is the mean return of the last evaluation, if the run has one."""

    final: float
    greedy: float | None
    steps: int
    finished: bool


@dataclass(frozen=True)
class FinalReturns:
    """One agent's on one task."""

    agent: str
    seeds: dict[int, SeedReturn]

    @cached_property
    def final(self) -> Estimate:
        return interquartile_mean_of([[seed.final for seed in self.seeds.values()]])

    @cached_property
    def greedy(self) -> Estimate | None:
        """Only if every seed has an evaluation."""
        values = [seed.greedy for seed in self.seeds.values() if seed.greedy is not None]
        return interquartile_mean_of([values]) if len(values) == len(self.seeds) else None

    @property
    def steps(self) -> str:
        ends = min(steps := [seed.steps for seed in self.seeds.values()]), max(steps)
        return " to ".join(f"{each:,}" for each in dict.fromkeys(ends))

    @property
    def unfinished(self) -> int:
        return sum(not seed.finished for seed in self.seeds.values())


ReturnTables = dict[str, list[FinalReturns]]


def final_returns(agents: Sequence[AgentRuns]) -> ReturnTables:
    """For each task, its agents from best to worst."""
    tables: ReturnTables = {}
    for agent in agents:
        for task, runs in agent.by_group().items():
            if not runs[0].published:
                tables.setdefault(task, []).append(FinalReturns(agent.name, {run.seed: _of(run) for run in runs}))
    return {task: sorted(tables[task], key=lambda row: -row.final.value) for task in sorted(tables)}


def shown(value: float) -> str:
    """Returns come in any unit."""
    return f"{value:,.0f}" if abs(value) >= 999.95 else f"{value:#.4g}"


def _of(run: LoggedRun) -> SeedReturn:
    """The final return is the mean of the episodes that ended in the last tenth of the steps.

    A fixed number of episodes would reach further back for an agent whose episodes are longer.
    """
    log = run.full_log
    steps = log.get("steps", log["episode"])
    before = int(np.searchsorted(steps[:-1], (1 - _FINAL_SHARE) * steps[-1], "right"))
    total, episodes = (log[key][-1] - np.append(0, log[key])[before] for key in ("total_return", "episode"))
    greedy = float(run.evaluations["mean_return"][-1]) if run.evaluations else None
    summary = run.summary("steps")
    return SeedReturn(float(total / max(episodes, 1)), greedy, int(summary.get("steps", steps[-1])), bool(summary))

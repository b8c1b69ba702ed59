"""Agents in order of their mean rank, since returns on different tasks have no common unit."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from scipy.stats import rankdata

from ..final_returns import ReturnTables
from ..scores import AgentScores
from ..suite import titled


class Standing(NamedTuple):
    """`ranks` has one for each task. Agents that tie share the mean of their places."""

    name: str
    ranks: dict[str, float]

    @property
    def mean_rank(self) -> float:
        return statistics.fmean(self.ranks.values())


def ranking(names: Sequence[str], scores: Sequence[AgentScores], returns: ReturnTables) -> list[Standing]:
    """By bsuite's scores and final returns, on the tasks that all the agents have. Empty if there are none."""
    results = {task: {row.agent: row.final.value for row in rows} for task, rows in returns.items()}
    for agent in scores:
        for experiment, score in agent.experiments.items():
            if score.by_seed:
                results.setdefault(titled(experiment, agent.pixels), {})[agent.name] = statistics.fmean(score.by_seed)
    shared = {task: values for task, values in results.items() if len(values) == len(names) > 1}
    ranks = {task: rankdata([-values[name] for name in names]).tolist() for task, values in shared.items()}
    standings = [Standing(name, {task: ranks[task][place] for task in ranks}) for place, name in enumerate(names)]
    return sorted(standings, key=lambda standing: standing.mean_rank) if shared else []

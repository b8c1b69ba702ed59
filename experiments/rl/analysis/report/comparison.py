"""Agents' scores side by side, with the published ones over the same experiments."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from ..bootstrap import Estimate, interquartile_mean_of
from ..scores import AgentScores, Score, tag_scores
from ..suite import IDS, TAGS
from .published import PUBLISHED


@dataclass(frozen=True)
class TableRow:
    """A score for each agent, None where it has no run, and one for each published agent."""

    name: str
    scores: list[Score | None]
    published: list[float | None]


@dataclass(frozen=True)
class Overall:
    name: str
    interquartile_mean: Estimate
    mean: float
    partial: bool


def experiment_rows(agents: Sequence[AgentScores]) -> list[TableRow]:
    return [
        TableRow(name, [agent.experiments.get(name) for agent in agents], [row[name] for row in PUBLISHED.values()])
        for name in IDS
        if any(name in agent.experiments for agent in agents)
    ]


def tag_rows(agents: Sequence[AgentScores]) -> list[TableRow]:
    scored = set().union(*map(_scored_experiments, agents))
    if not scored:
        return []
    published = [tag_scores({name: row[name] for name in IDS if name in scored}) for row in PUBLISHED.values()]
    return [
        TableRow(tag, [agent.tags[tag] if agent.tags[tag].by_seed else None for agent in agents], row)
        for tag in TAGS
        if None not in (row := [scores[tag] for scores in published])
    ]


def shared_experiments(agents: Sequence[AgentScores]) -> list[str]:
    """An average over different experiments would compare the experiments, not the agents."""
    scored = [experiments for experiments in map(_scored_experiments, agents) if experiments]
    return [name for name in IDS if scored and all(name in experiments for experiments in scored)]


def overall(agents: Sequence[AgentScores], experiments: Sequence[str]) -> list[Overall]:
    rows = []
    for agent in agents:
        if experiments and _scored_experiments(agent):
            scores = [agent.experiments[name] for name in experiments]
            rows.append(_overall(agent.name, [score.by_seed for score in scores], any(s.partial for s in scores)))
    return rows


def published_overall(experiments: Sequence[str]) -> list[Overall]:
    if not experiments:
        return []
    return [_overall(agent, [[row[name]] for name in experiments], False) for agent, row in PUBLISHED.items()]


def _overall(name: str, strata: list[list[float]], partial: bool) -> Overall:
    return Overall(name, interquartile_mean_of(strata), statistics.fmean(map(statistics.fmean, strata)), partial)


def _scored_experiments(agent: AgentScores) -> set[str]:
    return {name for name, score in agent.experiments.items() if score.by_seed}

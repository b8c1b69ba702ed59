"""Agents' scores side by side, with the published ones over the same experiments."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from .....envs.bsuite.mnist_tasks import MNIST_TASKS
from .....envs.bsuite.settings import IDS
from ..bootstrap import Estimate, interquartile_mean_of
from ..scores import AgentScores, Score, tag_scores
from ..suite import TAGS, titled
from .published import PUBLISHED, PUBLISHED_PIXELS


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
    experiments: int


def experiment_rows(agents: Sequence[AgentScores]) -> list[TableRow]:
    """An MNIST experiment has a row for each kind of pixels."""
    rows = []
    for name in IDS:
        titles = [titled(name, agent.pixels) if name in agent.experiments else None for agent in agents]
        for title in sorted(set(filter(None, titles))):
            scores = [
                agent.experiments[name] if own == title else None for agent, own in zip(agents, titles, strict=True)
            ]
            is_alike = title == titled(name, PUBLISHED_PIXELS)
            rows.append(TableRow(title, scores, [row[name] if is_alike else None for row in PUBLISHED.values()]))
    return rows


def unlike_experiments(agents: Sequence[AgentScores]) -> list[str]:
    """Those that some agent ran otherwise than the published agents did. No tag or mean beside theirs may hold them."""
    return list(MNIST_TASKS) if any(agent.pixels not in (None, PUBLISHED_PIXELS) for agent in agents) else []


def tag_rows(agents: Sequence[AgentScores]) -> list[TableRow]:
    scored = {name for agent in agents for name in agent.scored}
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
    scored = [agent.scored for agent in agents if agent.scored]
    return [name for name in IDS if scored and all(name in experiments for experiments in scored)]


def overall(agents: Sequence[AgentScores], experiments: Sequence[str]) -> list[Overall]:
    rows = []
    for agent in agents:
        if experiments and agent.scored:
            scores = [agent.experiments[name] for name in experiments]
            rows.append(_overall(agent.name, [score.by_seed for score in scores], any(s.partial for s in scores)))
    return rows


def published_overall(experiments: Sequence[str]) -> list[Overall]:
    if not experiments:
        return []
    return [_overall(agent, [[row[name]] for name in experiments], False) for agent, row in PUBLISHED.items()]


def _overall(name: str, strata: list[list[float]], partial: bool) -> Overall:
    mean = statistics.fmean(map(statistics.fmean, strata))
    return Overall(name, interquartile_mean_of(strata), mean, partial, len(strata))

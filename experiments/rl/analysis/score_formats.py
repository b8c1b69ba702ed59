"""Scores as text, JSON and CSV."""

import json
import textwrap
from collections.abc import Sequence
from dataclasses import astuple
from typing import Any

from ....envs.bsuite.mnist_tasks import SIGNED, UNSIGNED
from ....envs.bsuite.settings import IDS
from ....support.messages import aligned
from ...data.tables.writing import csv_bytes
from .bootstrap import Estimate
from .final_returns import FinalReturns, ReturnTables, shown
from .scores import AgentScores, Score
from .suite import abbreviate

_JSON_VERSION = 1
_PIXEL_NOTES = {
    SIGNED: "MNIST had signed pixels, as in bsuite's code. Published scores very likely had --env-arg pixels=unsigned.",
    UNSIGNED: "MNIST had unsigned pixels, as published scores very likely had. bsuite's code reads signed ones.",
}


def as_text(agents: Sequence[AgentScores], returns: ReturnTables) -> str:
    return "\n\n".join([*map(_agent_text, agents), *(_returns_text(task, rows) for task, rows in returns.items())])


def as_json(agents: Sequence[AgentScores], returns: ReturnTables) -> str:
    by_name = {agent.name: _agent_json(agent) for agent in agents}
    content: dict[str, Any] = (
        by_name[agents[0].name]
        if len(agents) == 1
        else {"agents": by_name}
        if agents
        else {"experiments": {}, "tags": {}}
    )
    content["returns"] = {task: {row.agent: _returns_json(row) for row in rows} for task, rows in returns.items()}
    return json.dumps({"format_version": _JSON_VERSION} | content, indent=2, allow_nan=False)


def as_csv(agents: Sequence[AgentScores]) -> bytes:
    rows = []
    for agent in agents:
        for kind, scores in ("experiment", agent.experiments), ("tag", agent.tags):
            for name, score in scores.items():
                value, interval = score.estimate or (None, None)
                counts = len(score.by_seed), score.finished, score.expected, score.partial, agent.pixels
                rows.append([agent.name, kind, name, value, *(interval or (None, None)), *counts])
    header = "agent,kind,name,score,low,high,seeds,finished_runs,expected_runs,partial,mnist_pixels"
    return csv_bytes(header.split(","), rows)


def as_csv_by_seed(agents: Sequence[AgentScores]) -> bytes:
    rows = (
        [agent.name, seed, experiment, score, scores.is_partial(experiment), agent.pixels]
        for agent in agents
        for seed, scores in agent.seeds.items()
        for experiment, score in scores.experiments.items()
    )
    return csv_bytes(["agent", "seed", "experiment", "score", "partial", "mnist_pixels"], rows)


def returns_as_csv(returns: ReturnTables) -> bytes:
    rows = (
        [row.agent, task, seed, *astuple(result)]
        for task, table in returns.items()
        for row in table
        for seed, result in row.seeds.items()
    )
    return csv_bytes(["agent", "task", "seed", "final", "greedy", "steps", "finished"], rows)


def gaps(agent: AgentScores) -> list[tuple[str, list[str]]]:
    """Headings, each with what a full sweep would add. Seeds that lack the same ids share a heading."""
    found = []
    for kind in "missing", "unfinished":
        seeds_by_ids: dict[tuple[str, ...], list[int]] = {}
        for seed, scores in agent.seeds.items():
            if ids := getattr(scores, kind):
                seeds_by_ids.setdefault(tuple(ids), []).append(seed)
        for ids, seeds in seeds_by_ids.items():
            which = f" in seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}"
            found.append((kind.capitalize() + which * (len(seeds) < len(agent.seeds)), abbreviate(ids)))
    return [*found, ("Not run", agent.untested)] if agent.untested else found


def _agent_text(agent: AgentScores) -> str:
    several = len(agent.seeds) > 1
    lines = [f"{agent.name}: mean of {len(agent.seeds)} seeds" if several else f"{agent.name}: 1 seed"]
    for heading, scores in ("experiment", agent.experiments), ("tag", agent.tags):
        lines += ["", f"{heading:<20}{'score':>6}{'95% interval'.rjust(17) * several}{'finished runs':>15}"]
        for name, score in scores.items():
            value, interval = score.estimate or (None, None)
            number = "-" if value is None else f"{value:.3f}"
            bounds = f"{interval[0]:.3f} to {interval[1]:.3f}" if interval else ""
            runs = f"{score.finished}/{score.expected}"
            mark = "  partial" if score.partial and (value is not None or heading == "experiment") else ""
            lines.append(f"{name:<20}{number:>6}{bounds.rjust(17) * several}{runs:>15}{mark}")
    lines.append("")
    if agent.mean is not None:
        count = f"the {len(IDS)}" if len(agent.scored) == len(IDS) else f"{len(agent.scored)} of the {len(IDS)}"
        mark = "  partial" * any(score.partial for score in agent.tags.values())
        lines.append(f"Mean of {count} experiments: {agent.mean:.3f}{mark}")
    if agent.pixels:
        lines.append(_PIXEL_NOTES[agent.pixels])
    for heading, entries in gaps(agent):
        line = f"{heading}: {' '.join(entries)}"
        lines += textwrap.wrap(line, 100, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False)
    return "\n".join(lines)


def _agent_json(agent: AgentScores) -> dict[str, Any]:
    def field(scores: dict[str, Score], part: str) -> dict[str, Any]:
        return {name: getattr(score.estimate, part, None) for name, score in scores.items()}

    partial_experiments = [name for name, score in agent.experiments.items() if score.partial]
    partial_tags = [tag for tag, score in agent.tags.items() if score.partial and score.by_seed]
    return {
        "agent": agent.name,
        "experiments": field(agent.experiments, "value"),
        "tags": field(agent.tags, "value"),
        "mean": agent.mean,
        "mnist_pixels": agent.pixels,
        "partial": bool(partial_experiments or partial_tags),
        "partial_experiments": partial_experiments,
        "partial_tags": partial_tags,
        "missing": agent.missing,
        "unfinished": agent.unfinished,
        "untested": agent.untested,
        "intervals": {"experiments": field(agent.experiments, "interval"), "tags": field(agent.tags, "interval")},
        "seeds": {str(seed): vars(scores) for seed, scores in agent.seeds.items()},
    }


def _returns_text(task: str, rows: Sequence[FinalReturns]) -> str:
    def cells(estimate: Estimate | None) -> list[str]:
        return [shown(estimate.value), " to ".join(map(shown, estimate.interval or ()))] if estimate else ["", ""]

    table = [["agent", "final return", "95% interval", "greedy", "95% interval", "seeds", "steps", "unfinished"]]
    for row in rows:
        counts = str(len(row.seeds)), row.steps, str(row.unfinished or "")
        table.append([row.agent, *cells(row.final), *cells(row.greedy), *counts])
    columns = [column for column in zip(*table, strict=True) if any(column[1:])]
    lines = aligned(list(zip(*columns, strict=True)), right=range(1, len(columns)))
    return "\n".join([f"{task}: interquartile means over seeds", "", *lines])


def _returns_json(row: FinalReturns) -> dict[str, Any]:
    greedy, greedy_interval = row.greedy or (None, None)
    estimates = {"final": row.final.value, "interval": row.final.interval}
    estimates |= {"greedy": greedy, "greedy_interval": greedy_interval}
    return estimates | {"seeds": {str(seed): vars(result) for seed, result in row.seeds.items()}}

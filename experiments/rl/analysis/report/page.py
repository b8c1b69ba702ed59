"""The report: one HTML file with its plots inside, and a folder that has them again as files."""

import base64
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from .....envs.bsuite.mnist_tasks import SIGNED
from .....envs.bsuite.settings import IDS
from .....support.errors import InputError
from .....support.files import write_atomically
from .....support.progress import with_progress
from ....runner.plots import COLOURS, GREY, render
from .. import deep_sea
from ..bootstrap import RESAMPLES
from ..final_returns import final_returns, shown
from ..runs import AgentRuns, LoggedRun
from ..score_formats import as_csv, as_csv_by_seed, gaps, returns_as_csv
from ..scores import score_agents
from ..suite import titled
from . import comparison, plots
from .curves import greedy_curve, learning_curve
from .health import MAX_TRACED_RUNS, Health, particle_health
from .published import PUBLISHED
from .ranking import ranking

MAX_AGENTS = 1000
MAX_PLOTTED_AGENTS = len(COLOURS)
MAX_OTHER_ENVIRONMENTS = 50

_OUR_AGENTS = "smc-dqn", "bootdqn-prior", "bootdqn", "dqn"
_OWN_FILES = re.compile(
    r"(radar|iqm|(curve|greedy|scaling|particles)_.+)\.png|(scores|scores_by_seed|returns_by_seed)\.csv"
)


@dataclass(frozen=True)
class _Plot:
    section: str
    file_name: str
    description: str
    draw: Callable[[plots.Colours], Figure]


def write_report(agents: Sequence[AgentRuns], out: Path, unit: str | None = None) -> Path:
    """Write the page, and return the folder of its plots and tables.

    They get a folder of their own because bsuite's loader complains of any other CSV beside the logs.
    """
    groups = _groups(agents)
    if len(agents) > MAX_AGENTS:
        raise InputError(f"found {len(agents)} agents, and a report compares {MAX_AGENTS}: name their folders")
    if (others := len(set(groups) - set(IDS))) > MAX_OTHER_ENVIRONMENTS:
        raise InputError(
            f"found {others} environments outside bsuite's ids, and a report takes {MAX_OTHER_ENVIRONMENTS}: "
            "name fewer folders"
        )
    folder = out.with_name(f"{out.stem}_files")
    folder.mkdir(parents=True, exist_ok=True)

    scores, returns = score_agents(agents), final_returns(agents)
    left_out = comparison.unlike_experiments(scores)
    compared = [agent.without(left_out) for agent in scores] if left_out else scores
    shared = comparison.shared_experiments(compared)
    overall, published = comparison.overall(compared, shared), comparison.published_overall(shared)
    names = [agent.name for agent in agents]
    standings = ranking(names, scores, returns)
    leaders = ([standing.name for standing in standings] or names)[:MAX_PLOTTED_AGENTS]
    plotted = [agent for agent in agents if agent.name in leaders]
    health = [found for agent in plotted if (found := particle_health(agent))]
    colours = dict.fromkeys(names, GREY) | _colours([agent.name for agent in plotted])

    planned = [*_curve_plots(plotted, unit), *_deep_sea_plots(plotted), *_health_plots(health)]
    if (tag_rows := comparison.tag_rows(compared)) and any(agent.name in leaders for agent in scores):
        draw = partial(
            plots.radar, [agent for agent in compared if agent.name in leaders], tag_rows, overall, published
        )
        planned.append(_Plot("radar", "radar.png", "Radar plot of the tag scores", draw))
    if overall:
        draw = partial(plots.interquartile_means, [row for row in overall if row.name in leaders], published)
        planned.append(_Plot("iqm", "iqm.png", "Each agent's interquartile mean, with its interval", draw))

    contents: dict[str, bytes] = {}
    images: dict[str, list[dict[str, str]]] = {}
    pngs = render(partial(plot.draw, colours) for plot in with_progress(planned, "plot", "drawing plots"))
    for plot, png in zip(planned, pngs, strict=True):
        contents[plot.file_name] = png
        image = {"description": plot.description, "png": base64.b64encode(png).decode()}
        images.setdefault(plot.section, []).append(image)
    if scores:
        contents |= {"scores.csv": as_csv(scores), "scores_by_seed.csv": as_csv_by_seed(scores)}
    if returns:
        contents["returns_by_seed.csv"] = returns_as_csv(returns)

    page = _html(
        agents=agents,
        leaders=sorted(plotted, key=lambda agent: leaders.index(agent.name)),
        standings=standings,
        colours=colours,
        settings={agent.name: _settings(agent) for agent in agents},
        scores={agent.name: agent for agent in scores},
        gaps={agent.name: gaps(agent) for agent in scores},
        experiment_rows=comparison.experiment_rows(scores),
        tag_rows=tag_rows,
        returns=returns,
        shown=shown,
        shared=shared,
        left_out=left_out,
        overall=overall,
        published_overall=published,
        health=health,
        images=images,
    )
    for name, content in contents.items():
        write_atomically(folder / name, content)
    write_atomically(out, page)
    for path in folder.iterdir():  # an earlier report's plots would pass for this one's
        if path.name not in contents and _OWN_FILES.fullmatch(path.name):
            path.unlink()
    return folder


def _colours(names: Sequence[str]) -> dict[str, str]:
    """Our agents have the same ones in every report. The others get those that are left."""
    fixed = {name: colour for name, colour in zip(_OUR_AGENTS, COLOURS, strict=False) if name in names}
    free = (colour for colour in COLOURS if colour not in fixed.values())
    return {name: fixed.get(name) or next(free) for name in names}


def _groups(agents: Sequence[AgentRuns]) -> list[str]:
    found = {run.group for agent in agents for run in agent.runs}
    return [name for name in IDS if name in found] + sorted(found - set(IDS))


def _curve_plots(agents: Sequence[AgentRuns], unit: str | None) -> list[_Plot]:
    runs = {agent.name: agent.by_group() for agent in agents}
    panels: dict[str, dict[str, list[LoggedRun]]] = {}
    for group in _groups(agents):
        for name, groups in runs.items():
            if group in groups:
                panels.setdefault(titled(group, groups[group][0].pixels), {})[name] = groups[group]
    planned, taken = [], set()
    for group, present in with_progress(list(panels.items()), "curve", "averaging curves"):
        in_steps = all("steps" in run.config for own in present.values() for run in own)
        curves = {
            name: learning_curve(own, unit or ("step" if in_steps else "episode")) for name, own in present.items()
        }
        stem = re.sub(r"[^a-z0-9]+", "_", group.removesuffix(f" ({SIGNED} pixels)").lower()).strip("_")[:80]
        while stem in taken:
            stem += "_"
        taken.add(stem)
        draw = partial(plots.learning_curves, group, curves)
        planned.append(_Plot("curves", f"curve_{stem}.png", f"Learning curves on {group}", draw))
        if greedy := {name: greedy_curve(own) for name, own in present.items() if any(run.evaluations for run in own)}:
            draw = partial(plots.learning_curves, group, greedy)
            planned.append(_Plot("greedy", f"greedy_{stem}.png", f"Greedy evaluations on {group}", draw))
    return planned


def _deep_sea_plots(agents: Sequence[AgentRuns]) -> list[_Plot]:
    planned = []
    for name in deep_sea.EXPERIMENTS:
        runs = {agent.name: [run for run in agent.runs if deep_sea.variant(run) == name] for agent in agents}
        if runs := {agent: own for agent, own in runs.items() if own}:
            draw = partial(plots.deep_sea_scaling, name, runs)
            planned.append(_Plot("deep_sea", f"scaling_{name}.png", f"Episodes to solve {name}, against size", draw))
    return planned


def _health_plots(health: Sequence[Health]) -> list[_Plot]:
    planned = []
    for tag, title in plots.HEALTH_TITLES.items():
        if traced := [agent for agent in health if tag in agent.traces]:
            draw = partial(plots.particle_traces, tag, traced)
            planned.append(_Plot("health", f"particles_{tag.removeprefix('smc/')}.png", f"{title} over a run", draw))
    return planned


def _settings(agent: AgentRuns) -> dict[str, str]:
    """Each setting with every value that the agent's runs give it, so that a mixed folder shows."""
    values: dict[str, set[str]] = {}
    for run in agent.runs:
        for key, value in run.config.get("agent_config", {}).items():
            values.setdefault(key, set()).add(json.dumps(value))
    return {key: " or ".join(sorted(found)) for key, found in values.items()}


def _html(**content: Any) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string(files(__package__).joinpath("page.html.jinja").read_text(encoding="utf-8"))
    return template.render(
        content,
        published_agents=list(PUBLISHED),
        all_experiments=len(IDS),
        resamples=RESAMPLES,
        max_traced_runs=MAX_TRACED_RUNS,
        versions={name: version(name) for name in ("ensembayes", "bsuite")},
    )

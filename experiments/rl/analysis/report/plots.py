"""The report's plots. Each takes the agents' colours, and returns a figure for `render`."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from bsuite import sweep
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from .....envs.bsuite.mnist_tasks import MNIST_TASKS
from .....envs.bsuite.settings import IDS
from ....runner.plots import GREY
from .. import deep_sea
from ..runs import LoggedRun
from ..scores import AgentScores
from ..suite import TAGS
from .comparison import Overall, TableRow
from .curves import Curve
from .health import ANCESTORS, ESS, PARTS, STAGES, Health
from .published import PUBLISHED

HEALTH_TITLES = {ESS: "Effective sample size", ANCESTORS: "Survivors of a resampling", STAGES: "Tempering stages"}
_PUBLISHED_LOOKS = (":", "s"), ("--", "^"), ("-.", "D")

Colours = Mapping[str, str]


def radar(
    agents: Sequence[AgentScores],
    tag_rows: Sequence[TableRow],
    means: Sequence[Overall],
    published_means: Sequence[Overall],
    colours: Colours,
) -> Figure:
    """An untested tag has no point, where bsuite's own plot draws a zero. The plot carries its own caveats."""
    figure = Figure((5.6, 4.4), layout="constrained")
    axes: Any = figure.add_subplot(projection="polar")
    axes.set(theta_zero_location="N", theta_direction=-1, ylim=(0, 1.04), rlabel_position=180)
    axes.set_yticks([0.25, 0.5, 0.75, 1], [".25", ".5", ".75", "1"], color=GREY, fontsize=7)
    axes.spines["polar"].set_visible(False)
    angles = np.linspace(0, 2 * np.pi, len(TAGS), endpoint=False)
    tested = [any(agent.tags[tag].by_seed for agent in agents) for tag in TAGS]
    names = [tag.replace("_", "\n") + ("" if has else "\n(no score)") for tag, has in zip(TAGS, tested, strict=True)]
    axes.set_xticks(angles, names, fontsize=10)
    axes.tick_params(axis="x", pad=0)
    for label, angle, has_score in zip(axes.get_xticklabels(), angles, tested, strict=True):
        alignment = "center" if angle == 0 else "left" if angle < np.pi else "right"
        label.set(color="black" if has_score else "#9ca3af", horizontalalignment=alignment)

    def outline(values: Sequence[float | None], **look: Any) -> None:
        axes.plot(np.append(angles, 0), np.array([*values, values[0]], float), **look)

    def with_mean(label: str, name: str, rows: Sequence[Overall]) -> str:
        return label + "".join(f": mean {row.mean:.2f}" for row in rows if row.name == name)

    notes, by_tag = {}, {row.name: row.published for row in tag_rows}
    for column, (name, (line, marker)) in enumerate(zip(PUBLISHED, _PUBLISHED_LOOKS, strict=True)):
        look = {"color": GREY, "linestyle": line, "linewidth": 1.1, "marker": marker, "markersize": 3.5}
        outline([by_tag[tag][column] if tag in by_tag else None for tag in TAGS], **look)
        notes[with_mean(f"{name}, published", name, published_means)] = look
    for agent in sorted(agents, key=lambda agent: agent.mean or 0):  # the best lies on top
        colour, scores = colours[agent.name], list(agent.tags.values())
        values = [getattr(score.estimate, "value", np.nan) for score in scores]
        outline(values, color=colour, linewidth=2)
        if np.isfinite(values).all():
            axes.fill(angles, values, color=colour, alpha=0.06, linewidth=0)
        for angle, value, score in zip(angles, values, scores, strict=True):
            axes.plot(angle, value, markersize=5, **_point(colour, hollow=score.partial))
    if caveats := _radar_caveats(agents, means):
        axes.set_xlabel("\n".join(textwrap.fill(each, 88) for each in caveats), color="#374151", fontsize=8, labelpad=8)
        figure.set_figheight(figure.get_figheight() + 0.15 * len(axes.get_xlabel().splitlines()))
    labels = {with_mean(agent.name, agent.name, means): colours[agent.name] for agent in agents}
    return _with_legend(figure, labels, notes)


def _radar_caveats(agents: Sequence[AgentScores], means: Sequence[Overall]) -> list[str]:
    caveats, counts = [], sorted({agent.ids_run for agent in agents})
    if counts[0] < len(sweep.SWEEP):
        span = " to ".join(map(str, dict.fromkeys([counts[0], counts[-1]])))
        caveats.append(f"Reduced runs: {span} of bsuite's {len(sweep.SWEEP)} ids for each agent in colour.")
    if any(score.partial and score.by_seed for agent in agents for score in agent.tags.values()):
        caveats.append("A hollow point is a partial score: some of its runs are missing or unfinished.")
    if means and means[0].experiments < len(IDS):
        caveats.append(f"Every mean covers the same {means[0].experiments} of the {len(IDS)} experiments.")
    if kinds := {agent.pixels for agent in agents if agent.pixels}:
        if any(name in agent.experiments for agent in agents for name in MNIST_TASKS):
            caveats.append(f"MNIST has {min(kinds)} pixels, as the published runs very likely had.")
        else:
            caveats.append("MNIST is left out: runs had signed pixels, and the published very likely unsigned.")
    return caveats


def interquartile_means(agents: Sequence[Overall], published: Sequence[Overall], colours: Colours) -> Figure:
    rows = [(_wrap(row.name + " (partial)" * row.partial, 34), row, colours[row.name]) for row in agents]
    rows += [(f"{row.name}, published", row, GREY) for row in published]
    lines = max(2, *(label.count("\n") + 1 for label, _, _ in rows))
    figure = Figure((5, 0.7 + 0.2 * lines * len(rows)), layout="constrained")
    axes = figure.add_subplot()
    for height, (_, row, colour) in enumerate(rows):
        value, interval = row.interquartile_mean
        if interval:
            axes.barh(height, interval[1] - interval[0], 0.4, interval[0], color=colour, alpha=0.3)
        axes.plot(value, height, **_point(colour, hollow=row.partial))
    axes.set_yticks(range(len(rows)), [label for label, _, _ in rows])
    axes.set(xlim=(-0.03, 1.03), ylim=(len(rows) - 0.5, -0.5), xlabel="interquartile mean score")
    return figure


def learning_curves(title: str, curves: Mapping[str, Curve], colours: Colours) -> Figure:
    measure, unit = next((curve.measure, curve.unit) for curve in curves.values())
    figure, axes = _panel(title, unit, measure)
    for name, curve in curves.items():
        colour, marker = colours[name], "o" if len(curve.positions) == 1 else ""
        axes.plot(curve.positions, np.where(curve.complete, curve.mean, np.nan), color=colour, marker=marker)
        if not curve.complete.all():
            axes.plot(curve.positions, curve.mean, color=colour, linestyle=":")
        axes.fill_between(curve.positions, curve.low, curve.high, color=colour, alpha=0.18, linewidth=0)
    if unit == "step":
        axes.set_xlim(left=0)
        axes.xaxis.set(
            major_locator=MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]), major_formatter=EngFormatter(sep="")
        )
    elif max(curve.positions[-1] for curve in curves.values()) > 1000:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:,g}")
        axes.minorticks_off()
    else:
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    if measure.startswith("share"):
        axes.set_ylim(-0.03, 1.03)
    complete = all(curve.complete.all() for curve in curves.values())
    notes = {} if complete else {"fewer runs": {"color": GREY, "linestyle": ":"}}
    return _with_legend(figure, {name: colours[name] for name in curves}, notes)


def deep_sea_scaling(title: str, runs: Mapping[str, Sequence[LoggedRun]], colours: Colours) -> Figure:
    figure, axes = _panel(title, "size", "episodes to solve", (5, 3.2))
    notes: dict[str, dict[str, Any]] = {"2^size + 100": {"color": GREY, "linestyle": "--"}}
    sizes = sorted({deep_sea.size(run) for agent_runs in runs.values() for run in agent_runs})
    margin = max(1.0, (sizes[-1] - sizes[0]) / 20)
    drawn = []
    for index, (name, agent_runs) in enumerate(runs.items()):
        shift = margin * 0.6 * ((index + 0.5) / len(runs) - 0.5)  # agents often meet at one logged episode
        by_size: dict[int, list[float]] = {}
        for run in agent_runs:
            size, solved = deep_sea.size(run), deep_sea.solving_episode(run)
            by_size.setdefault(size, []).append(solved or np.inf)
            drawn.append(solved or max(1, run.episodes))
            point = _point(colours[name], hollow=False) if solved else _unsolved(colours[name])
            axes.plot(size + shift, drawn[-1], markersize=4.5, alpha=0.8, **point)
            if not solved:
                notes["unsolved at its last episode"] = _unsolved(GREY)
        # An unsolved seed counts as infinite, so a size that half the seeds fail has no median.
        medians = [np.median(by_size[size]) for size in sorted(by_size)]
        axes.plot(np.array(sorted(by_size)) + shift, medians, color=colours[name])
    left, right = sizes[0] - margin, sizes[-1] + margin
    grid = np.linspace(left, min(right, 60), 200)
    axes.plot(grid, [deep_sea.dithering_bound(size) for size in grid], **notes["2^size + 100"])
    bottom, top = 10 ** np.floor(np.log10(min(drawn) / 1.1)), 10 ** np.ceil(np.log10(max(drawn)))
    axes.set(yscale="log", xlim=(left, right), ylim=(bottom, 1.5 * top))
    axes.yaxis.set_major_formatter("{x:,g}")
    axes.yaxis.set_minor_formatter("")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    return _with_legend(figure, {name: colours[name] for name in runs}, notes)


def particle_traces(tag: str, agents: Sequence[Health], colours: Colours) -> Figure:
    figure, axes = _panel(
        HEALTH_TITLES[tag], "share of the run's steps", "per update" if tag == STAGES else "particles"
    )
    middles = (np.arange(PARTS) + 0.5) / PARTS
    for agent in agents:
        low, high = np.percentile(agent.traces[tag], [10, 90], axis=0)
        axes.plot(middles, agent.traces[tag].mean(axis=0), color=colours[agent.name])
        axes.fill_between(middles, low, high, color=colours[agent.name], alpha=0.18, linewidth=0)
    axes.set(xlim=(0, 1), ylim=(0, 1.05 * max(1, *(agent.traces[tag].max() for agent in agents))))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    if tag != STAGES:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _with_legend(figure, {agent.name: colours[agent.name] for agent in agents}, {})


def _panel(title: str, xlabel: str, ylabel: str, size: tuple[float, float] = (3.6, 2.5)) -> tuple[Figure, Axes]:
    figure = Figure(size, layout="constrained")
    return figure, figure.add_subplot(title=_wrap(title, 30), xlabel=xlabel, ylabel=ylabel)


def _point(colour: str, hollow: bool) -> dict[str, Any]:
    return {"color": colour, "marker": "o", "linestyle": "", "markerfacecolor": "white" if hollow else colour}


def _unsolved(colour: str) -> dict[str, Any]:
    return {"color": colour, "marker": "^", "linestyle": "", "markerfacecolor": "none"}


def _with_legend(figure: Figure, colours: Colours, notes: Mapping[str, dict[str, Any]]) -> Figure:
    """The figure grows by the legend's height, so that many agents or long names do not squeeze the plot."""
    handles = [Line2D([], [], color=colour, linewidth=3) for colour in colours.values()]
    handles += [Line2D([], [], **look) for look in notes.values()]
    characters = int(12 * figure.get_figwidth())
    labels = [_wrap(label, characters) for label in (*colours, *notes)]
    columns = max(1, min(len(labels), characters // (max(map(len, labels)) + 2), 3))
    legend = figure.legend(handles, [""] * len(handles), loc="outside lower center", ncols=columns)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)  # set afterwards, because some versions drop a label that starts with an underscore
    figure.set_figheight(figure.get_figheight() + legend.get_window_extent().height / figure.dpi)
    return figure


def _wrap(text: str, width: int) -> str:
    text = re.sub(r",(?=\w+=)", ", ", text)  # a grid's label breaks between its settings
    return textwrap.fill(text if len(text) <= 3 * width else text[: 3 * width] + "…", width)

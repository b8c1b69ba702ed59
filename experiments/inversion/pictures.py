"""The plots of `invert`."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter
from torch import Tensor

from ..runner.plots import COLOURS
from .seismic.layers import Section
from .seismic.survey import Survey

BAND_SDS = 1.96


def feature_sweep(results: list[dict[str, Any]]) -> Figure:
    """A column for each forward model, and a row for each score."""
    functions, sizes = (list(dict.fromkeys(row[key] for row in results)) for key in ("function", "features"))
    scores = {"smse_f": "SMSE-f", "smse_g": "SMSE-g", "nlpd_f": "NLPD-f"}
    figure = Figure((1.9 * len(functions) + 1.2, 5.6), layout="constrained")
    panels = figure.subplots(len(scores), len(functions), sharex=True, sharey="row", squeeze=False)
    for row, (score, label) in zip(panels, scores.items(), strict=True):
        for axes, function in zip(row, functions, strict=True):
            for method, colour, marker in ("eks", COLOURS[0], "o-"), ("uks", COLOURS[1], "x--"):
                if line := [each for each in results if (each["function"], each["method"]) == (function, method)]:
                    axes.plot(sizes, [each[score] for each in line], marker, color=colour, ms=4, label=method.upper())
            axes.set(xscale="log", title=function if score == "smse_f" else "")
            axes.set_xticks(sizes, map(str, sizes))
            axes.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)
        row[0].set_ylabel(label)
        if score != "nlpd_f":
            row[0].set_yscale("log")
            row[0].yaxis.set(major_locator=LogLocator(subs=(1, 3)), minor_formatter=NullFormatter())
            row[0].yaxis.set_major_formatter("{x:g}")  # the style does not parse the default's mathematics
    figure.supxlabel("Features", fontsize=9)
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return figure


def sections(survey: Survey, section: Section, method: str) -> Figure:
    order = survey.positions.argsort()
    positions, layers = survey.positions[order], survey.times.shape[1]
    figure = Figure((8.5, 6), layout="constrained")
    panels = figure.subplots(2, sharex=True)
    for half, axes in enumerate(panels):
        for layer, colour in zip(range(layers), cycle(COLOURS)):
            mean, sd = (values[order, half * layers + layer] for values in section)
            axes.fill_between(positions, mean - BAND_SDS * sd, mean + BAND_SDS * sd, color=colour, alpha=0.2, lw=0)
            axes.plot(positions, mean, ".-", color=colour, lw=1.2, ms=2, label=f"layer {layer + 1}")
            if survey.truth is not None:
                truth, label = survey.truth[order, half * layers + layer], "truth" if layer == layers - 1 else None
                axes.plot(positions, truth, "--", color="black", lw=0.8, label=label)
    panels[0].set(title=f"{method}: means and 95% bands", ylabel="Depth of the base (m)")
    panels[0].invert_yaxis()
    panels[1].set(xlabel="Position (m)", ylabel="Velocity (m/s)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
    return figure


def mean_scatters(eks: Tensor, mcmc: Tensor, r_squared: Tensor) -> Figure:
    figure = _grid(eks.shape[1], "MCMC mean (m, or m/s)", "EKS mean")
    for latent, axes, name in _panels(figure):
        ends = [mcmc[:, latent].min(), mcmc[:, latent].max()]
        axes.plot(ends, ends, color="grey", lw=0.8)
        axes.plot(mcmc[:, latent], eks[:, latent], ".", color=COLOURS[0], ms=3)
        axes.set_title(name if r_squared[latent].isnan() else f"{name}: R² {r_squared[latent]:.2f}")
    return figure


def sd_histograms(errors: Tensor) -> Figure:
    figure = _grid(errors.shape[1], "(EKS sd − MCMC sd) / MCMC mean, in percent", "Sites")
    for latent, axes, name in _panels(figure):
        axes.hist(100 * errors[:, latent].numpy(), bins=15, color=COLOURS[0])
        axes.axvline(0, color="grey", lw=0.8)
        axes.set_title(name)
    return figure


def _grid(latents: int, across: str, up: str) -> Figure:
    """A row of depths and a row of velocities."""
    figure = Figure((max(1.1 * latents, 3.5) + 0.4, 4.6), layout="constrained")
    figure.subplots(2, latents // 2)
    figure.supxlabel(across, fontsize=9)
    figure.supylabel(up, fontsize=9)
    return figure


def _panels(figure: Figure) -> Iterator[tuple[int, Axes, str]]:
    for latent, axes in enumerate(figure.axes):
        half, layer = divmod(latent, len(figure.axes) // 2)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        yield latent, axes, f"{('Depth', 'Velocity')[half]} {layer + 1}"

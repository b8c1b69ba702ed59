"""Depths and velocities from a survey's travel times."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor

from ....models.kitchen_sinks.limits import check_fit_size
from ....support.errors import DataWarning, warn
from ...data import write_table
from ...runner.convergence import is_converged
from ...runner.folder import Summary
from ...runner.plots import save_pictures
from .. import pictures
from ..settings import SeismicSettings
from ..study import Inversion, ignoring_narrow_bands
from .cosine_baseline import check_baseline_size, sample_baseline
from .kitchen_sinks import fit_section
from .layers import QUANTITIES, LayerPrior, Section, travel_times
from .survey import Survey

_POSTERIOR, _SURVEY, _SECTIONS = "posterior.csv", "survey.csv", "sections.png"
_MEANS, _SD_ERRORS = "eks_against_mcmc.png", "sd_errors.png"
_SUSPECT_SDS = 4.0


class SeismicInversion(Inversion):
    command = "invert seismic"

    def __init__(self, settings: SeismicSettings, source: Path | None) -> None:
        prior = LayerPrior.of(settings)
        survey = Survey.read(source, prior) if source else Survey.generated(settings.sites, prior, settings.seed)
        self._settings, self._prior, self._survey = settings, prior, survey
        self.identity = settings.stored() | ({"data_fingerprint": survey.fingerprint} if source else {})
        self.outputs = [_POSTERIOR, _SECTIONS, *[_SURVEY] * (source is None)]
        check_fit_size(len(survey.positions), 1, settings.layers, len(prior.mean), settings.frequencies)
        if settings.method == "mcmc":
            check_baseline_size(len(survey.positions), settings)
            self.outputs += [_MEANS, _SD_ERRORS]

    def _invert(self, folder: Path) -> Summary:
        survey, prior, settings = self._survey, self._prior, self._settings
        with ignoring_narrow_bands() if settings.method == "mcmc" else nullcontext():
            section, diagnostics = fit_section(survey, prior, settings)
        drawings: dict[str, Callable[[], Figure]] = {}
        if settings.method == "mcmc":
            eks, eks_converged = section, diagnostics["converged"]
            section, diagnostics = sample_baseline(survey, prior, settings)
            r_squared, sd_errors = _r_squared(eks.mean, section.mean), (eks.sd - section.sd) / section.mean
            diagnostics["eks"] = {"converged": eks_converged} | _by_quantity(
                mean=eks.mean, std=eks.sd, r_squared=r_squared, relative_sd_error=sd_errors.mean(0)
            )
            drawings[_MEANS] = lambda: pictures.mean_scatters(eks.mean, section.mean, r_squared)
            drawings[_SD_ERRORS] = lambda: pictures.sd_histograms(sd_errors)
        _warn_if_implausible(section, prior)
        residuals = survey.times - travel_times(section.mean)
        summary = {
            "method": settings.method,
            "sites": len(survey.positions),
            "layers": settings.layers,
            "missing_picks": int(survey.times.isnan().sum()),
            "time_residual_rms": _as_json(residuals.square().nanmean(0).sqrt()),
            **diagnostics,
            "position": survey.positions.tolist(),
            **_by_quantity(mean=section.mean, std=section.sd),
        }
        if survey.truth is not None:
            survey.write(folder / _SURVEY)
            summary["truth"] = _against_truth(section, survey.truth, prior)
        _write_posterior(folder / _POSTERIOR, survey, section)
        drawings[_SECTIONS] = lambda: pictures.sections(survey, section, settings.method.upper())
        save_pictures(folder, drawings)
        return summary

    def describe(self, summary: Summary) -> str:
        converged = is_converged(summary) if summary["method"] == "mcmc" else summary["converged"]
        lines = [
            "{method} on {sites} sites and {layers} layers, with {missing_picks} missing picks, in {cpu_seconds:.1f} "
            "CPU s".format_map(summary)
            + ("" if converged else ": NOT CONVERGED")
        ]
        averages = [torch.tensor(summary[f"{name}_{part}"]).mean(0) for name in QUANTITIES for part in ("mean", "std")]
        for layer, values in enumerate(torch.stack(averages, 1).tolist(), 1):
            lines.append(
                "Layer {} on average: base at {:.4g} ± {:.3g} m, velocity {:.4g} ± {:.3g} m/s".format(layer, *values)
            )
        if "eks" in summary:
            lines.append(
                "R-hat at most {max_r_hat:.3f}, ESS at least {min_ess:.0f}, divergences {divergences}".format(**summary)
            )
            lines.append(f"Learned noise sds: {', '.join(f'{sd:.2g}' for sd in summary['noise_sd'])} s")
            for name in QUANTITIES:
                shown = ("-" if value is None else f"{value:.2f}" for value in summary["eks"][f"{name}_r_squared"])
                lines.append(f"R² of EKS against MCMC, for each layer's {name}: {', '.join(shown)}")
        if truth := summary.get("truth"):
            for name, unit in zip(QUANTITIES, ("m", "m/s"), strict=True):
                lines.append(
                    f"Against the true {name}: RMSE {truth[f'{name}_rmse']:.0f} {unit} (the prior's is "
                    f"{truth[f'{name}_prior_rmse']:.0f}), and the 95% bands hold {truth[f'{name}_coverage']:.0%}"
                )
        return "\n".join(lines)


def _r_squared(first: Tensor, second: Tensor) -> Tensor:
    """Each column's squared correlation."""
    first, second = first - first.mean(0), second - second.mean(0)
    return (first * second).sum(0).square() / (first.square().sum(0) * second.square().sum(0))


def _as_json(values: Tensor) -> Any:
    return [_as_json(part) for part in values] if values.ndim else None if values.isnan() else values.item()


def _by_quantity(**statistics: Tensor) -> dict[str, Any]:
    """Such as `depth_mean` and `velocity_mean`, from `mean` `[..., 2 P]`."""
    return {
        f"{quantity}_{name}": _as_json(values.chunk(2, -1)[half])
        for half, quantity in enumerate(QUANTITIES)
        for name, values in statistics.items()
    }


def _against_truth(section: Section, truth: Tensor, prior: LayerPrior) -> dict[str, Any]:
    def pooled(values: Tensor) -> Tensor:
        return values.double().view(len(truth), 2, -1).mean((0, 2))

    errors = section.mean - truth
    scores = {
        "rmse": pooled(errors.square()).sqrt(),
        "prior_rmse": pooled((prior.mean - truth).square()).sqrt(),
        "coverage": pooled(errors.abs() < pictures.BAND_SDS * section.sd),
    }
    return {name: value for name, (value,) in _by_quantity(**scores).items()} | _by_quantity(true=truth)


def _warn_if_implausible(section: Section, prior: LayerPrior) -> None:
    depths = section.mean.chunk(2, -1)[0]
    if crossed := int(((depths.diff() < 0).any(-1) | (section.mean <= 0).any(-1)).sum()):
        warn(DataWarning, f"layers cross or are negative at {crossed} sites: check the picks and priors")
    if (distance := float(((section.mean - prior.mean) / prior.sd).abs().max())) > _SUSPECT_SDS:
        message = f"a mean is {distance:.1f} sds from its prior's: check the priors, and that the times are two-way"
        warn(DataWarning, message)


def _write_posterior(path: Path, survey: Survey, section: Section) -> None:
    layers = range(1, survey.times.shape[1] + 1)
    names = [f"{quantity}{layer}_{part}" for quantity in QUANTITIES for layer in layers for part in ("mean", "std")]
    rows = torch.column_stack([survey.positions, torch.stack(section, -1).flatten(1)])
    write_table(path, ["position_m", *names], rows.tolist())

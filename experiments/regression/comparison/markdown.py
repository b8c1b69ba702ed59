"""The study's summary as Markdown, padded so that it also reads well in a terminal."""

from typing import Any

from ....samplers.posteriors.diagnostics import LEAST_ESS, R_HAT_LIMIT
from ...runner.convergence import is_converged
from ..settings import METHODS, REFERENCE, REPEAT

# Each column's score, heading, factor and decimals.
_Column = tuple[str, str, float, int]
_COVERAGE: list[_Column] = [
    ("function_coverage_inside", "Function, inside", 100, 1),
    ("function_coverage_outside", "Function, outside", 100, 1),
    ("observation_coverage_inside", "New data, inside", 100, 1),
    ("observation_coverage_outside", "New data, outside", 100, 1),
]
_FIT: list[_Column] = [
    ("test_nll", "Test NLL", 1, 3),
    ("test_nll_over_hmc", "Less HMC's", 1, 4),
    ("test_nll_outside", "NLL outside", 1, 2),
    ("train_rmse", "Train RMSE", 1, 3),
    ("cpu_seconds", "CPU seconds", 1, 1),
]
_BANDS: list[_Column] = [
    ("distance_inside", "Distance, inside", 100, 1),
    ("distance_outside", "Distance, outside", 100, 1),
    ("width_inside", "Width, inside", 100, 0),
    ("width_outside", "Width, outside", 100, 0),
]


def markdown(summary: dict[str, Any]) -> str:
    seeds, methods, thinned = summary["seeds"], summary["methods"], summary["thinned_hmc"]
    rows = {METHODS[name]: method["scores"] for name, method in methods.items()}
    with_floor = rows | {f"{METHODS[REPEAT]}, {thinned['draws']} draws": thinned["scores"]}
    scope = f"Mean ± standard error over seeds {seeds[0]} to {seeds[-1]}." if seeds[1:] else f"Seed {seeds[0]} alone."
    parts = [
        f"{scope} Inside and outside refer to the range of the data.",
        _table(f"Coverage of the {100 * summary['level']:g}% bands, in percent:", _COVERAGE, rows),
        _table(
            "Negative log likelihood of a new observation (lower is better), the single networks' fit, and time:",
            _FIT,
            rows,
        ),
        _table("The function's band against HMC's, in percent of HMC's width:", _BANDS, with_floor),
        *(_convergence(METHODS[name], methods[name]["diagnostics"]) for name in (REFERENCE, REPEAT) if name in methods),
        *(
            f"{METHODS[name]} failed on seed {seed}, which its means leave out: {cause}."
            for name, method in methods.items()
            for seed, cause in method["failures"].items()
        ),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _table(title: str, columns: list[_Column], rows: dict[str, dict[str, Any]]) -> str:
    columns = [column for column in columns if any(column[0] in scores for scores in rows.values())]
    if not columns:
        return ""
    lines = [["Method", *(heading for _, heading, _, _ in columns)]]
    for label, scores in rows.items():
        cells = [_cell(scores.get(name), factor, decimals) for name, _, factor, decimals in columns]
        if any(cells):
            lines.append([label, *cells])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return f"{title}\n\n" + "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _cell(score: dict[str, Any] | None, factor: float, decimals: int) -> str:
    values = [score["mean"], score["standard_error"]] if score else []
    return " ± ".join(f"{factor * value:z.{decimals}f}" for value in values if value is not None)


def _convergence(label: str, by_seed: dict[str, dict[str, Any]]) -> str:
    if not by_seed:
        return ""
    runs = by_seed.values()
    r_hat = max(run["max_r_hat"] or float("inf") for run in runs)
    ess, divergences = min(run["min_ess"] or 0 for run in runs), sum(run["divergences"] for run in runs)
    text = (
        f"{label}, over all predictions: R-hat at most {r_hat:.3f}, ESS at least {ess:.0f}, divergences {divergences}."
    )
    if unsettled := [seed for seed, run in by_seed.items() if not is_converged(run)]:
        limits = f"an R-hat of {R_HAT_LIMIT} and an ESS of {LEAST_ESS}"
        text += f" It has not converged on seed {', '.join(unsettled)}, by {limits}: raise --burn-in and --draws."
    return text

"""The study's results over all seeds."""

from typing import Any

import pandas as pd

from ..settings import REFERENCE, REPEAT, ComparisonSettings
from .problem import Problem
from .scores import compare_bands

Results = dict[str, dict[int, dict[str, Any]]]
"""What a result's file holds, by method and seed."""


def summarise(results: Results, problems: dict[int, Problem], settings: ComparisonSettings) -> dict[str, Any]:
    references = {seed: result for seed, result in results.get(REFERENCE, {}).items() if "failure" not in result}
    methods, floors = {}, []
    for method, by_seed in results.items():
        finished = {seed: result for seed, result in by_seed.items() if "failure" not in result}
        rows = []
        for seed, result in finished.items():
            row = result["scores"] | {"cpu_seconds": result["cpu_seconds"]}
            if method != REFERENCE and (reference := references.get(seed)):
                row |= compare_bands(result["band"], reference["band"], problems[seed].inside)
                # Paired by seed, since the NLL varies far more between problems than between methods.
                row["test_nll_over_hmc"] = row["test_nll"] - reference["scores"]["test_nll"]
                if method == REPEAT:
                    floors.append(compare_bands(result["thinned_band"], reference["band"], problems[seed].inside))
            rows.append(row)
        methods[method] = {
            "scores": over_seeds(rows),
            "diagnostics": {str(seed): each["diagnostics"] for seed, each in finished.items() if each["diagnostics"]},
            "failures": {str(seed): result["failure"] for seed, result in by_seed.items() if seed not in finished},
        }
    thinned = {"draws": min(settings.particles, settings.chains * settings.draws), "scores": over_seeds(floors)}
    return {"seeds": list(problems), "level": settings.level, "methods": methods, "thinned_hmc": thinned}


def over_seeds(rows: list[dict[str, float]]) -> dict[str, dict[str, float | None]]:
    """Each score's mean and its standard error, which one seed cannot give."""
    return {
        name: {"mean": float(values.mean()), "standard_error": float(values.sem()) if values.count() > 1 else None}
        for name, values in pd.DataFrame(rows).items()
    }

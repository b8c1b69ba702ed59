"""The regression study: every method on every seed's problem, with a file for each result."""

import time
from itertools import product
from pathlib import Path
from typing import Any

from ....samplers import GaussianLikelihood, Posterior
from ....support.errors import InputError
from ....support.files import write_atomically
from ....support.json_file import read_json, write_json
from ....support.progress import counted_progress
from ...runner.convergence import is_converged
from ...runner.folder import RunFolder, Summary
from ...runner.plots import save_pictures
from ..architecture import Architecture
from ..pictures import bands_picture
from ..sampling import check_feasible, diagnostics, posterior_target, run_hmc, run_paper_smc, run_smc
from ..settings import REPEAT, ComparisonSettings
from ..study import Regression
from .ensembles import OptimisedEnsemble, plain_ensemble, prior_ensemble
from .markdown import markdown
from .problem import GRID_POINTS, Points, Problem
from .scores import score, thinned_band
from .summary import Results, summarise

_RESULTS, _PICTURE, _TABLES = "results", "bands.png", "table.md"
_PAST_ALL_SEEDS = 2 * (2**32 - 1)


class Comparison(Regression):
    """It may grow in its folder by more seeds and methods. Results that are there are not computed again."""

    kind, outputs = "study", (_PICTURE, _TABLES)

    def __init__(self, settings: ComparisonSettings) -> None:
        check_feasible(Architecture.of(settings), settings, settings.methods)
        self._settings, self.identity = settings, settings.stored()
        jobs = product(settings.seed_range, settings.methods)
        self._files = {(seed, method): f"{_RESULTS}/seed{seed}_{method}.json" for seed, method in jobs}
        self.state = list(self._files.values())

    def _conflict_with(self, stored: dict[str, Any], folder: RunFolder) -> str | None:
        if not (isinstance(stored.get("seeds"), int) and isinstance(stored.get("methods"), list)):
            return "a fit to a table"
        if not folder.summary.exists():  # each result has its own file, so asking for others loses none
            stored = stored | {"seeds": 0, "methods": []}
        grown = {"seeds": max(stored["seeds"], self._settings.seeds)}
        if all(method in self._settings.methods for method in stored["methods"]):
            grown["methods"] = self._settings.methods
        return super()._conflict_with(stored | grown, folder)

    def run(self, folder: Path) -> Summary:
        settings = self._settings
        (folder / _RESULTS).mkdir(exist_ok=True)
        problems = {seed: Problem.draw(settings, seed) for seed in settings.seed_range}
        results: Results = {method: {} for method in settings.methods}
        with counted_progress("fit", len(self._files), True) as show:
            for done, ((seed, method), name) in enumerate(self._files.items()):
                if not (path := folder / name).exists():
                    show(done, f"seed {seed}, {method}")
                    write_json(path, _result(method, problems[seed], settings, seed))
                results[method][seed] = _read_result(path, method, seed)
        summary = summarise(results, problems, settings)
        save_pictures(folder, {_PICTURE: lambda: bands_picture(results, problems, settings.level)})
        write_atomically(folder / _TABLES, markdown(summary))
        return summary

    def describe(self, summary: Summary) -> str:
        return markdown(summary)


def fit(method: str, data: Points, settings: ComparisonSettings, seed: int) -> Posterior | OptimisedEnsemble:
    if method == "ensemble":
        return plain_ensemble(data, settings, seed)
    if method == "prior-ensemble":
        return prior_ensemble(data, settings, seed)
    model = Architecture.of(settings), data, GaussianLikelihood(settings.noise_sd), settings
    if method == "smc-paper":
        return run_paper_smc(posterior_target(*model, settings.batch_size), settings, seed)
    if method == "smc":
        return run_smc(posterior_target(*model), settings, seed)
    # The second run's seed is one that no first run has.
    return run_hmc(posterior_target(*model), settings, seed + _PAST_ALL_SEEDS * (method == REPEAT))


def _result(method: str, problem: Problem, settings: ComparisonSettings, seed: int) -> dict[str, Any]:
    """A method that breaks down is a finding of the study, so it is recorded and the others go on."""
    result: dict[str, Any] = {"method": method, "seed": seed}
    started = time.process_time()
    try:
        fitted = fit(method, problem.train, settings, seed)
        result["cpu_seconds"] = time.process_time() - started
        result |= score(fitted.predict, problem, settings.level)
    except FloatingPointError as error:
        return {"method": method, "seed": seed, "failure": str(error)}
    result["diagnostics"] = diagnostics(fitted, problem.grid) if isinstance(fitted, Posterior) else {}
    if method == REPEAT:
        result["thinned_band"] = thinned_band(fitted.predict(problem.grid), settings.particles, settings.level)
    return result


def _read_result(path: Path, method: str, seed: int) -> dict[str, Any]:
    cure = "delete it, and the same command will compute it again"
    try:
        result = read_json(path)
    except InputError as error:
        raise InputError(f"{error}; or {cure}") from None
    whole = {"cpu_seconds", "scores", "mean", "band", "diagnostics"} <= result.keys()
    whole = "failure" in result or (whole and len(result["mean"]) == GRID_POINTS)
    if not whole or (result.get("method"), result.get("seed")) != (method, seed):
        raise InputError(f"{path} is not the result of {method} on seed {seed}: {cure}")
    if "converged" in (found := result.get("diagnostics", {})):
        found["converged"] = is_converged(found)
    return result

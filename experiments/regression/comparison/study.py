"""The regression study: every method on every seed's problem, with a file for each result."""

import time
from itertools import product
from pathlib import Path
from typing import Any

from ....samplers import GaussianLikelihood, Posterior
from ....support.errors import InputError
from ....support.files import remove_partials, write_atomically
from ....support.progress import counted_progress
from ...runner.folder import read_json, write_json
from ...setting_fields import MAX_SEED
from ..architecture import Architecture
from ..folder import RegressFolder
from ..pictures import bands_picture
from ..sampling import check_feasible, diagnostics, posterior_target, run_hmc, run_paper_smc, run_smc
from ..settings import REPEAT, ComparisonSettings
from .ensembles import Ensemble, plain_ensemble, prior_ensemble
from .markdown import markdown
from .problem import GRID_POINTS, Points, Problem
from .scores import score, thinned_band
from .summary import Results, summarise

_RESULTS, _PICTURE, _TABLES = "results", "bands.png", "table.md"


def run_study(
    settings: ComparisonSettings, out: Path | None = None, progress: bool = True
) -> tuple[dict[str, Any], Path]:
    """The summary and its folder. Results that the folder already holds are not computed again."""
    check_feasible(Architecture.of(settings), settings, settings.methods)
    folder = RegressFolder(out, "study", settings.stored(), [_RESULTS, _PICTURE, _TABLES])
    jobs = list(product(settings.seed_range, settings.methods))
    with folder.running(settings.stored()):
        (folder.path / _RESULTS).mkdir(exist_ok=True)
        problems = {seed: Problem.draw(settings, seed) for seed in settings.seed_range}
        results: Results = {method: {} for method in settings.methods}
        with counted_progress("fit", len(jobs), progress) as show:
            for done, (seed, method) in enumerate(jobs):
                path = folder.path / _RESULTS / f"seed{seed}_{method}.json"
                if not path.exists():
                    show(done, f"seed {seed}, {method}")
                    remove_partials(path)
                    write_json(path, _result(method, problems[seed], settings, seed))
                results[method][seed] = _read_result(path, method, seed)
        summary = summarise(results, problems, settings)
        write_atomically(folder.path / _PICTURE, bands_picture(results, problems, settings.level))
        write_atomically(folder.path / _TABLES, markdown(summary))
        folder.finish(summary)
    return summary, folder.path


def fit(method: str, data: Points, settings: ComparisonSettings, seed: int) -> Posterior | Ensemble:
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
    return run_hmc(posterior_target(*model), settings, seed + 2 * MAX_SEED * (method == REPEAT))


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
    except ValueError as error:
        raise InputError(f"{error}; or {cure}") from None
    whole = {"cpu_seconds", "scores", "mean", "band", "diagnostics"} <= result.keys()
    whole = "failure" in result or (whole and len(result["mean"]) == GRID_POINTS)
    if not whole or (result.get("method"), result.get("seed")) != (method, seed):
        raise InputError(f"{path} is not the result of {method} on seed {seed}: {cure}")
    return result

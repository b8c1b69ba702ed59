"""`ensembayes regress`."""

import argparse
import warnings
from dataclasses import Field, fields
from pathlib import Path
from typing import Any

from ...support.errors import ConvergenceWarning, InputError
from ..runner.folder import read_json
from ..setting_fields import flag
from .folder import COMMAND
from .settings import METHODS, ComparisonSettings, RegressSettings, TableSettings

_IN_THE_TARGETS_UNITS = "noise_sd", "test_rmse", "baseline_rmse", "interval_width"
_LEAST_ESS = 100


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        COMMAND,
        help="compare SMC, HMC and ensembles on a regression, or fit a table",
        description="Compare SMC, HMC and ensembles on functions drawn from the prior. The same command resumes the "
        "study, and more --seeds or --methods extend it. With --data and --target, fit a table instead.",
        allow_abbrev=False,
    )
    parser.set_defaults(run=run)
    add = parser.add_argument
    add("--data", type=Path, metavar="CSV", help="a table to fit (default: run the study)")
    add("--out", type=Path, metavar="DIR", help="the run's folder (default: one under runs/, named by the settings)")
    add("--config", type=Path, metavar="FILE", help="a run's config.json to start from; other flags override it")
    add(
        "--methods",
        nargs="+",
        metavar="NAME",
        help=f"any of {', '.join(METHODS)} (default: all); with --data, hmc or smc (default: hmc)",
    )
    added = {"methods"}
    for title, kind in (
        ("model and samplers", RegressSettings),
        ("the study", ComparisonSettings),
        ("a table", TableSettings),
    ):
        group = parser.add_argument_group(title)
        for setting in fields(kind):
            if setting.name not in added:
                added.add(setting.name)
                _add_flag(group, setting)


def _add_flag(group: Any, setting: Field[Any]) -> None:
    about, several = setting.metadata, isinstance(setting.default, tuple)
    default = " ".join(map(str, setting.default)) if isinstance(setting.default, tuple) else setting.default
    group.add_argument(
        flag(setting.name),
        *["--seed"] * (setting.name == "first_seed"),
        type=about["type"],
        nargs="*" if several else None,
        action="extend" if several else "store",
        metavar=about.get("metavar", "N" if about["type"] is int else "X"),
        help=about["help"] + ("" if default in (None, "") else f" (default: {default})"),
    )


def run(options: argparse.Namespace) -> None:
    names = dict.fromkeys([*ComparisonSettings.names(), *TableSettings.names()])
    given = _saved_settings(options.config) if options.config else {}
    given |= {name: value for name in names if (value := getattr(options, name)) is not None}
    # torch loads slowly, so it waits until the settings have been checked.
    if options.data is None:
        study = ComparisonSettings.of(given)
        from .comparison.markdown import markdown
        from .comparison.study import run_study

        summary, folder = run_study(study, options.out)
        print(markdown(summary))
    else:
        settings = TableSettings.of(given)
        from .table.fit import fit_table

        summary, folder = fit_table(options.data, settings, options.out)
        _print_fit(summary)
    print(f"Results are in {folder}")


def _saved_settings(config: Path) -> dict[str, Any]:
    content = read_json(config)
    settings = content.get("settings")
    if content.get("command") != COMMAND or not isinstance(settings, dict):
        raise InputError(f"{config} does not come from regress: give the config.json in the folder of one of its runs")
    return {name: value for name, value in settings.items() if name != "data_fingerprint"}


def _print_fit(summary: dict[str, Any]) -> None:
    found = summary["diagnostics"]
    lines = ["{target} by {method}: features {count}, fitted rows {train_rows}, noise sd {noise_sd}"]
    if summary["test_rows"]:
        lines += [
            "Held-out rows {test_rows}: RMSE {test_rmse}, NLL {test_nll:.3f}",
            "Predicting the mean gives RMSE {baseline_rmse}, NLL {baseline_nll:.3f}",
            "The {percent:g}% intervals hold {coverage:.1%} of them, and their mean width is {interval_width}",
        ]
    if summary["rows_without_target"]:
        lines.append("Rows with no {target}, predicted but not fitted: {rows_without_target}")
    if found.get("max_r_hat") and found["min_ess"]:
        lines.append(
            "Predictions' R-hat at most {max_r_hat:.3f}, ESS at least {min_ess:.0f}, divergences {divergences}"
        )
    extras: dict[str, Any] = {"count": len(summary["features"]), "percent": 100 * summary["level"]}
    extras |= {name: _four_digits(summary[name]) for name in _IN_THE_TARGETS_UNITS if summary[name] is not None}
    print("\n".join(lines).format_map(summary | found | extras))
    if not found.get("converged", True):
        warnings.warn(
            "the chains disagree, so the intervals are rough: raise --burn-in and --draws",
            ConvergenceWarning,
            stacklevel=2,
        )
    elif (found.get("min_ess") or _LEAST_ESS) < _LEAST_ESS:
        warnings.warn(
            "few draws are independent, so the intervals are rough: raise --draws", ConvergenceWarning, stacklevel=2
        )
    if found.get("divergences"):
        warnings.warn(
            "trajectories diverged, which may bias the fit: raise --target-acceptance", ConvergenceWarning, stacklevel=2
        )


def _four_digits(value: float) -> str:
    """16,070 rather than 1.607e+04."""
    return f"{float(f'{value:.4g}'):,.12g}"

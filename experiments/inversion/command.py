"""`ensembayes invert`."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

from ...support.errors import InputError
from ..runner.folder import read_json
from ..setting_fields import flag
from .settings import MCMC_ONLY, InvertSettings, MnistSettings, SeismicSettings, SyntheticSettings

_Settings = TypeVar("_Settings", bound=InvertSettings)


def add_to(commands: Any) -> None:
    about = "find the latent functions behind a forward model, by kitchen sinks"
    parser = commands.add_parser("invert", help=about, description=f"{about.capitalize()}.", allow_abbrev=False)
    problems = parser.add_subparsers(metavar="PROBLEM", dest="problem", required=True)
    synthetic = _add_problem(problems, "synthetic", SyntheticSettings, "run the paper's five forward models")
    synthetic.set_defaults(run=_run_synthetic)
    seismic = _add_problem(problems, "seismic", SeismicSettings, "find layers' depths and velocities from travel times")
    seismic.set_defaults(run=_run_seismic)
    seismic.add_argument(
        "--data",
        type=Path,
        metavar="CSV",
        help="a position in m, then the two-way time in s to each layer's base (default: generate a survey)",
    )
    mnist = _add_problem(problems, "mnist", MnistSettings, "tell odd digits from even ones")
    mnist.set_defaults(run=_run_mnist)
    mnist.add_argument("--data", type=Path, metavar="PATH", help="digits, as classify reads (default: download MNIST)")


def _add_problem(problems: Any, name: str, kind: type[InvertSettings], about: str) -> Any:
    parser = problems.add_parser(name, help=about, description=f"{about.capitalize()}.", allow_abbrev=False)
    add = parser.add_argument
    add("--out", type=Path, metavar="DIR", help="the run's folder (default: one under runs/, named by the settings)")
    add("--config", type=Path, metavar="FILE", help="a run's config.json to start from; other flags override it")
    group = parser.add_argument_group("settings")
    for setting in fields(kind):
        meta, default = setting.metadata, setting.default
        shown = (" ".join(map(str, default)) or "none") if isinstance(default, tuple) else default
        group.add_argument(
            flag(setting.name),
            type=meta["type"],
            nargs="+" if isinstance(default, tuple) else None,
            metavar=meta.get("metavar") or ("N" if meta["type"] is int else "X"),
            help=f"{meta['help']} (default: {shown})",
        )
    return parser


def _settings(kind: type[_Settings], options: argparse.Namespace) -> _Settings:
    names = [setting.name for setting in fields(kind)]
    given = {name: value for name in names if (value := getattr(options, name)) is not None}
    if not options.config:
        return kind(**given)
    config = read_json(options.config)
    saved = config.get("settings")
    if config.get("command") != f"invert {options.problem}" or not isinstance(saved, dict):
        raise InputError(f"{options.config} does not come from invert {options.problem}: give a config.json that does")
    if saved.pop("data_fingerprint", None) and options.problem == "seismic" and not options.data:
        raise InputError(f"{options.config} comes from a run on a file: give that with --data")
    if unknown := saved.keys() - names:
        raise InputError(f"{min(unknown)!r} is not a setting of invert {options.problem}: remove it from the config")
    return kind(**saved | given)


# torch loads slowly, so each of these checks its settings first.
def _run_synthetic(options: argparse.Namespace) -> None:
    settings = _settings(SyntheticSettings, options)
    from .synthetic import describe, run_synthetic

    summary, folder = run_synthetic(settings, options.out)
    print(f"{describe(summary)}\nResults are in {folder}")


def _run_seismic(options: argparse.Namespace) -> None:
    settings = _settings(SeismicSettings, options)
    if options.data and options.sites:
        raise InputError("--sites is for a generated survey: drop it, or drop --data")
    if settings.method != "mcmc" and (idle := [name for name in MCMC_ONLY if getattr(options, name)]):
        raise InputError(f"{flag(idle[0])} is for the baseline: add --method mcmc, or drop the flag")
    from .seismic.study import describe, run_seismic

    summary, folder = run_seismic(settings, options.data, options.out)
    print(f"{describe(summary)}\nResults are in {folder}")


def _run_mnist(options: argparse.Namespace) -> None:
    settings = _settings(MnistSettings, options)
    from .odd_against_even import describe, run_mnist

    summary, folder = run_mnist(settings, options.data, options.out)
    print(f"{describe(summary)}\nResults are in {folder}")

"""`ensembayes invert`. torch loads slowly, so each problem checks its settings first."""

import argparse
from pathlib import Path
from typing import Any

from ...support.errors import InputError
from ...support.settings import flag
from ..runner.flags import add_command, add_folder_flags, add_settings, given_settings, run_study, saved_settings
from ..runner.study import settings_in
from .settings import MCMC_ONLY, MnistSettings, SeismicSettings, SyntheticSettings


def add_to(commands: Any) -> None:
    about = "find the latent functions behind a forward model, by kitchen sinks"
    parser = commands.add_parser("invert", help=about, description=f"{about.capitalize()}.", allow_abbrev=False)
    problems = parser.add_subparsers(metavar="PROBLEM", dest="problem", required=True)
    synthetic = add_command(problems, "synthetic", _run_synthetic, "run the paper's five forward models")
    seismic = add_command(problems, "seismic", _run_seismic, "find layers' depths and velocities from travel times")
    seismic.add_argument(
        "--data",
        type=Path,
        metavar="CSV",
        help="a position in m, then the two-way time in s to each layer's base (default: generate a survey)",
    )
    mnist = add_command(problems, "mnist", _run_mnist, "tell odd digits from even ones")
    mnist.add_argument("--data", type=Path, metavar="PATH", help="digits, as classify reads (default: download MNIST)")
    for problem, settings in (synthetic, SyntheticSettings()), (seismic, SeismicSettings()), (mnist, MnistSettings()):
        add_folder_flags(problem)
        add_settings(problem, settings)


def _chosen(options: argparse.Namespace) -> dict[str, Any]:
    return saved_settings(options.config, f"invert {options.problem}") | given_settings(options)


def _run_synthetic(options: argparse.Namespace) -> None:
    settings = SyntheticSettings.of(_chosen(options))
    from .synthetic import SyntheticInversion

    run_study(SyntheticInversion(settings), options)


def _run_seismic(options: argparse.Namespace) -> None:
    settings = SeismicSettings.of(_chosen(options))
    if options.data and "sites" in options:
        raise InputError("--sites is for a generated survey: drop it, or drop --data")
    if (
        options.config
        and not options.data
        and "data_fingerprint" in (settings_in(options.config, "invert seismic") or ())
    ):
        raise InputError(f"{options.config} comes from a run on a file: give that with --data")
    if settings.method != "mcmc" and (idle := [name for name in MCMC_ONLY if name in options]):
        raise InputError(f"{flag(idle[0])} is for the baseline: add --method mcmc, or drop the flag")
    from .seismic.study import SeismicInversion

    run_study(SeismicInversion(settings, options.data), options)


def _run_mnist(options: argparse.Namespace) -> None:
    settings = MnistSettings.of(_chosen(options))
    from .odd_against_even import OddAgainstEven

    run_study(OddAgainstEven(settings, options.data), options)

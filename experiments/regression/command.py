"""`ensembayes regress`."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from ...support.errors import InputError
from ...support.settings import flag
from ..runner.flags import add_command, add_folder_flags, add_settings, given_settings, run_study, saved_settings
from ..runner.former_readings import read_as_stored
from .settings import COMMAND, MCLMC, NOT_MCLMC, ONLY_MCLMC, ComparisonSettings, MicrocanonicalSettings, TableSettings


def add_to(commands: Any) -> None:
    about = (
        "Compare SMC, HMC and ensembles on functions drawn from the prior. The same command resumes the study, and "
        "more --seeds or --methods extend it. With --data and --target, fit a table instead."
    )
    parser = add_command(
        commands, COMMAND, run, "compare SMC, HMC and ensembles on a regression, or fit a table", about
    )
    parser.add_argument("--data", type=Path, metavar="CSV", help="a table to fit (default: run the study)")
    add_folder_flags(parser)
    add_settings(parser, {"a table": MicrocanonicalSettings(), "the study": ComparisonSettings()})


def run(options: argparse.Namespace) -> None:
    typed = given_settings(options)
    given = saved_settings(options.config, COMMAND) | typed
    own = vars(MicrocanonicalSettings() if options.data else ComparisonSettings())
    if idle := [name for name in given if name in options.setting_names and name not in own]:
        cure = (
            "the study: drop it, or drop --data" if options.data else "a table: add --data FILE.csv, or drop the flag"
        )
        raise InputError(f"{flag(idle[0])} is for {cure}")
    # torch loads slowly, so it waits until the settings have been checked.
    if options.data:
        table = _table_settings(given, typed)
        from .table.fit import TableFit

        run_study(read_as_stored(partial(TableFit, options.data), table, options, COMMAND), options)
    else:
        comparison = ComparisonSettings.of(given)
        from .comparison.study import Comparison

        run_study(Comparison(comparison), options)


def _table_settings(given: dict[str, Any], typed: dict[str, Any]) -> TableSettings:
    """A config's settings that the method has no use for are dropped, and typed ones are refused."""
    methods = given.get("methods", MCLMC)
    kind, idle = (MicrocanonicalSettings, NOT_MCLMC) if methods in (MCLMC, [MCLMC]) else (TableSettings, ONLY_MCLMC)
    settings = kind.of({name: value for name, value in given.items() if name not in idle})
    for name in sorted(typed.keys() & idle):
        raise InputError(f"{flag(name)} has no use in a fit by {settings.methods[0]}: drop it, or give other --methods")
    return settings

"""The `ensembayes` command."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from typing import NoReturn

from .commands import train


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. A user's mistake ends with one line and exit status 2."""
    # These networks are too small to gain from threads, which also slow down runs that share a machine.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    parser = _Parser(prog="ensembayes", description="Bayesian ensembles in PyTorch.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=version("ensembayes"))
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    train.add_to(commands)
    try:
        options = parser.parse_args(argv)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"warning: {message}", file=sys.stderr)
            options.run(options)
    except (ValueError, OSError, FloatingPointError, MemoryError) as error:
        print("error:", *str(error).splitlines(), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return 0

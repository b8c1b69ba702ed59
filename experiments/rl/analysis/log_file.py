"""One run's CSV, as a logger wrote it or as a spreadsheet saved it again."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ....envs.bsuite.mnist_tasks import UNSIGNED_COLUMN
from ....support.errors import DataWarning, InputError, warn
from ...data.tables.reading import open_table
from ...data.tables.table import column_key
from ..runs.returns_file import whole_lines

Log = dict[str, NDArray[np.float64]]

MAX_BYTES = 16 * 2**20
_MAX_TSV_BYTES = 256 * 2**20
_MAX_COUNT = 10**15


def read_log(path: Path, totals: Sequence[str]) -> Log:
    """The columns `episode`, `totals` and, if they are there, `steps` and `unsigned_pixels`, in the order of the run.

    bsuite's MNIST score takes differences between neighbouring rows, so a file's own order cannot be trusted.
    """
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the {MAX_BYTES >> 20} MiB that a log may have: keep fewer rows")
    table = open_table(path, progress=False)
    names, columns = ["episode", *(name for name in ("steps", UNSIGNED_COLUMN) if name in table), *totals], []
    for name in names:
        if (count := [*map(column_key, table.names)].count(column_key(name))) != 1:
            raise InputError(f"{path} must have one column named {name}, but has {count}")
        columns.append(values := table.numbers(name))
        is_wrong = np.isnan(values) if name in totals else ~((values % 1 == 0) & (values >= 0) & (values <= _MAX_COUNT))
        for row in np.flatnonzero(is_wrong):
            wanted = "a finite number" if name in totals else "a whole number from 0 to 10^15"
            raise InputError(f"{table.place(name, row)}: expected {wanted}, not {table.texts(name)[row][:40]!r}")
    # A row that was pasted twice counts once.
    numbered = sorted(dict(zip(zip(*columns, strict=True), table.lines, strict=True)).items())

    for (earlier, earlier_line), (later, line) in pairwise(numbered):
        # bsuite can also log by step. An episode then has several rows, and only its steps tell them apart.
        advances = later[0] > earlier[0] if "steps" not in names else later[1] > earlier[1]
        if not advances:
            raise InputError(
                f"{path}: lines {earlier_line} and {line} cannot be from one run, as their episodes and steps "
                "disagree: keep one run in a file, with no thousands separators"
            )
    return dict(zip(names, np.array([values for values, _ in numbered]).T, strict=True))


def has_no_rows(path: Path) -> bool:
    with path.open("rb") as file:
        return file.readline(4096).endswith(b"\n") and not file.read(1)


def read_numbers(path: Path, header: str) -> Log | None:
    """The columns of a run's TSV file. None if it is missing, is damaged or has no row."""
    if path.is_file() and path.stat().st_size > _MAX_TSV_BYTES:
        warn(DataWarning, f"{path} is larger than {_MAX_TSV_BYTES >> 20} MiB, so it is left out")
        return None
    if len(lines := whole_lines(path)) < 2:
        return None
    with suppress(ValueError):
        columns = np.loadtxt(lines[1:], delimiter="\t", ndmin=2).T
        if lines[0] == header and np.isfinite(columns).all():
            return dict(zip(header.split(), columns, strict=True))
    warn(DataWarning, f"{path} must have finite numbers under {', '.join(header.split())}, so it is left out")
    return None

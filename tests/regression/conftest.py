import csv

import numpy as np
import pytest

from ensembayes.experiments.cli import main

TINY = "--hidden-sizes 3 --chains 2 --draws 8 --burn-in 8 --max-leapfrog-steps 4 --particles 8 --ess-target 0.3"


@pytest.fixture
def regress(capsys):
    """Runs the command with tiny settings, and a table by HMC. Later flags override those.

    Gives the status, the output and the errors.
    """

    def run(*flags, base=TINY):
        method = ["--methods", "hmc"] if base is TINY and "--data" in flags else []
        status = main(["regress", *base.split(), *method, *map(str, flags)])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def without_pictures(monkeypatch):
    monkeypatch.setattr("ensembayes.experiments.runner.plots.to_png", lambda _: b"")


@pytest.fixture
def write_csv(tmp_path):
    def write(columns, name="table.csv"):
        path = tmp_path / name
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
        return path

    return write


@pytest.fixture
def line():
    """The columns of y = 2 x + 1, with noise."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=30)
    return {"x": x.tolist(), "y": (2 * x + 1 + 0.1 * rng.normal(size=30)).tolist()}

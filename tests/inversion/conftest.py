import json

import pytest

from ensembayes.experiments.cli import main


@pytest.fixture
def invert(capsys, tmp_path):
    """Runs the command into `tmp_path / out`, and checks its status. Gives the summary, the output and the errors."""

    def run(words, *more, out="run", status=0):
        assert main(["invert", *words.split(), *map(str, more), "--out", str(tmp_path / out)]) == status
        summary = None if status else json.loads((tmp_path / out / "summary.json").read_text())
        return summary, *capsys.readouterr()

    return run


@pytest.fixture
def figures(monkeypatch):
    """The figures that a run draws. They are not rendered, which is slow."""
    drawn = []
    monkeypatch.setattr("ensembayes.experiments.runner.plots.to_png", lambda figure: drawn.append(figure) or b"")
    return drawn

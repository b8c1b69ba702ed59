import re
import runpy
from pathlib import Path

import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_every_example_is_linked_from_the_manual_and_named_in_a_test(name):
    """Most examples are run beside the tests of their subject."""
    for folder, pattern in ("docs", "*.md"), ("tests", "test_*.py"):
        assert any(name in path.read_text(encoding="utf-8") for path in (ROOT / folder).rglob(pattern)), folder


@pytest.mark.slow
def test_tempering_matches_the_closed_form(capsys):
    runpy.run_path(str(EXAMPLES / "temper_a_posterior.py"))
    smc, exact = (map(float, re.findall(r"-?[\d.]+", line)) for line in capsys.readouterr().out.splitlines())
    # At an ESS of 2,000: sd / √ESS, sd / √(2 ESS), and about √(stages · 0.11 / ESS).
    standard_errors = 0.005, 0.0035, 0.025
    for estimate, truth, error in zip(smc, exact, standard_errors, strict=True):
        assert abs(estimate - truth) < 4 * error


def test_the_animation_ends_on_the_true_value(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["", "--size", "2", "--episodes", "40", "--out", str(tmp_path / "sea.gif")])
    runpy.run_path(str(EXAMPLES / "watch_the_posterior.py"))
    assert float(re.search(r"value is (\S+)", capsys.readouterr().out)[1]) == pytest.approx(0.98, abs=0.1)
    with Image.open(tmp_path / "sea.gif") as animation:
        assert animation.n_frames == 20

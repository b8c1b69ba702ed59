import math
import re
import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_training_from_a_script_solves_deep_sea(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert runpy.run_path(EXAMPLES / "train_from_a_script.py")["summary"]["solved_at"] <= 500


def test_tempering_matches_the_closed_form(capsys):
    runpy.run_path(EXAMPLES / "temper_a_posterior.py")
    smc, exact = (map(float, re.findall(r"-?[\d.]+", line)) for line in capsys.readouterr().out.splitlines())
    # At an ESS of 2,000: sd / √ESS, sd / √(2 ESS), and about √(stages · 0.11 / ESS).
    standard_errors = 0.005, 0.0035, 0.025
    for estimate, truth, error in zip(smc, exact, standard_errors, strict=True):
        assert abs(estimate - truth) < 4 * error


def test_sweeping_makes_a_report_and_a_plot(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(runpy.run_path(EXAMPLES / "sweep_and_plot.py")["axes"].lines) == 4
    assert "bootdqn-prior" in Path("runs/example-sweep/report.html").read_text()
    assert Path("runs/example-sweep/bad_episodes.png").read_bytes().startswith(b"\x89PNG")


def test_a_sampled_network_is_sure_only_near_its_data():
    example = runpy.run_path(EXAMPLES / "sample_a_network.py")
    (near_lower, far_lower), (near_upper, far_upper) = example["lower"], example["upper"]
    assert near_lower < math.sin(1) < near_upper
    assert far_upper - far_lower > 2 * (near_upper - near_lower)

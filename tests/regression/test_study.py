import json
import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
from PIL import Image

from ensembayes.experiments.regression.comparison import study
from ensembayes.experiments.regression.settings import METHODS, ComparisonSettings, TableSettings
from ensembayes.support.settings import flag

STORED = Path(__file__).parents[1] / "fixtures" / "regress_study_v1"
BRIEF = ["--ensemble-steps", 5, "--prior-ensemble-steps", 5, "--train-size", 8, "--noise-sd", 1]


def read(path):
    return json.loads(path.read_text())


def results_but_times(folder):
    return {path.name: read(path) | {"cpu_seconds": None} for path in (folder / "results").iterdir()}


def test_the_study_tabulates_and_draws_every_method(regress, tmp_path):
    status, output, _ = regress(*BRIEF, "--seeds", 1, "--first-seed", 7, "--out", tmp_path)
    summary = read(tmp_path / "summary.json")
    assert (status, summary["seeds"], list(summary["methods"])) == (0, [7], list(METHODS))
    assert (tmp_path / "table.md").read_text() in output
    assert str(tmp_path) in output
    first, second = (summary["methods"][name]["scores"] for name in ("hmc", "hmc-repeat"))
    assert second["distance_inside"]["mean"] > 0
    assert "distance_inside" not in first
    assert second["test_nll_over_hmc"]["mean"] == second["test_nll"]["mean"] - first["test_nll"]["mean"]
    assert f"| {second['test_nll']['mean']:.3f} " in output
    assert "has not converged on seed 7" in output
    with Image.open(tmp_path / "bands.png") as picture:
        assert picture.width > 3 * picture.height


@pytest.mark.usefixtures("without_pictures")
def test_an_interrupted_and_extended_study_equals_an_unbroken_one(regress, tmp_path, monkeypatch):
    whole = [*BRIEF, "--seeds", 2, "--methods", "hmc", "smc", "smc-paper", "prior-ensemble"]
    regress(*whole, "--out", tmp_path / "unbroken")
    fit, fitted = study.fit, []

    def interrupted_once(method, data, settings, seed):
        fitted.append((method, seed))
        if len(fitted) == 2:
            raise KeyboardInterrupt
        return fit(method, data, settings, seed)

    monkeypatch.setattr(study, "fit", interrupted_once)
    out = tmp_path / "broken"
    assert regress(*BRIEF, "--seeds", 1, "--methods", "smc-paper", "smc", "--out", out)[0] == 130
    assert not (out / "summary.json").exists()
    assert regress(*whole, "--out", out)[0] == 0
    assert (len(fitted), fitted.count(("smc", 0))) == (9, 1)
    assert results_but_times(out) == results_but_times(tmp_path / "unbroken")


@pytest.mark.usefixtures("without_pictures")
def test_a_method_that_fails_is_reported_and_the_others_go_on(regress, tmp_path):
    flags = "--seeds", 1, "--methods", "smc", "ensemble", "--max-stages", 1, "--noise-sd", 0.001, "--out", tmp_path
    status, output, _ = regress(*BRIEF, *flags)
    methods = read(tmp_path / "summary.json")["methods"]
    assert status == 0
    assert "SMC, self-tuning failed on seed 0" in output
    assert (methods["smc"]["scores"], list(methods["smc"]["failures"])) == ({}, ["0"])
    assert "test_nll" in methods["ensemble"]["scores"]


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED, tmp_path / "stored")


@pytest.mark.usefixtures("without_pictures")
def test_a_version_1_folder_is_summarised_without_sampling(regress, stored, monkeypatch):
    monkeypatch.delattr(study, "fit")
    (stored / "summary.json").unlink()
    assert regress("--config", stored / "config.json", "--out", stored, base="")[0] == 0
    now, then = (read(folder / "summary.json")["methods"]["hmc-repeat"] for folder in (stored, STORED))
    assert now["diagnostics"] == then["diagnostics"]
    for name, score in then["scores"].items():
        assert now["scores"][name]["mean"] == pytest.approx(score["mean"])


@pytest.mark.usefixtures("without_pictures")
@pytest.mark.parametrize(
    ("r_hat", "ess", "converged"), [(1.01, 400, True), (1.03, 900, False), (1.005, 300, False), (None, None, False)]
)
def test_stored_chains_are_judged_by_the_limits_of_a_table(regress, stored, r_hat, ess, converged):
    """Earlier versions stored "converged" for any R-hat up to 1.05."""
    for path in stored / "results" / "seed0_hmc.json", stored / "results" / "seed0_hmc-repeat.json":
        result = read(path)
        result["diagnostics"] |= {"max_r_hat": r_hat, "min_ess": ess, "converged": True}
        path.write_text(json.dumps(result))
    (stored / "summary.json").unlink()
    again = "--config", stored / "config.json", "--out", stored
    assert regress(*again, base="")[0] == 0
    summary = read(stored / "summary.json")
    assert summary["methods"]["hmc"]["diagnostics"]["0"]["converged"] is converged
    assert ("has not converged" not in (stored / "table.md").read_text()) is converged

    for name in "hmc", "hmc-repeat":
        summary["methods"][name]["diagnostics"]["0"]["converged"] = True
    (stored / "summary.json").write_text(json.dumps(summary))
    status, output, _ = regress(*again, base="")
    assert (status, "has not converged" not in output) == (0, converged)


@pytest.mark.parametrize("change", [["--noise-sd", 0.25], ["--first-seed", 1], ["--methods", "hmc"]])
def test_a_different_or_smaller_study_leaves_the_folder_alone(regress, stored, change):
    status, _, errors = regress("--config", stored / "config.json", *change, "--out", stored, base="")
    assert status == 2
    assert "holds a different run" in errors
    assert all(path.read_bytes() == (STORED / path.relative_to(stored)).read_bytes() for path in stored.rglob("*.*"))


@pytest.mark.parametrize(
    ("content", "message"), [("{", "delete it"), ("{}", "delete it"), ('{"format_version": 2}', "upgrade")]
)
def test_a_damaged_or_newer_result_is_named(regress, stored, content, message):
    (stored / "results" / "seed0_hmc.json").write_text(content)
    status, _, errors = regress("--config", stored / "config.json", "--out", stored, base="")
    assert status == 2
    assert "seed0_hmc.json" in errors
    assert message in errors


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--seeds 0", "--seeds must be a whole number from 1"),
        ("--noise-sd nan", "--noise-sd must be a number from"),
        ("--methods nuts", "--methods must be one of hmc,"),
        ("--hidden-sizes 0", "--hidden-sizes must be"),
        ("--target y", "add --data"),
        ("--data table.csv --seeds 2", "--seeds is for the study"),
        ("--data table.csv --methods ensemble", "give --methods mclmc or hmc or smc"),
        ("--methods mclmc", "--methods must be one of hmc,"),
        ("--thin 2", "--thin is for a table"),
        ("--data table.csv --methods mclmc", "--ess-target has no use in a fit by mclmc:"),
        ("--data table.csv --thin 2", "--thin has no use in a fit by hmc:"),
        ("--device gpu", "use cpu, cuda"),
        ("--draws 100000 --chains 1000", "lower --draws"),
        ("--particles 100000", "lower --particles"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_no_folder(regress, tmp_path, flags, message):
    status, _, errors = regress(*flags.split(), "--out", tmp_path / "out")
    assert (status, errors.count("\n")) == (2, 1)
    assert message in errors
    assert not (tmp_path / "out").exists()


def test_help_lists_every_setting_without_loading_torch():
    script = "import sys; sys.modules['torch'] = None; from ensembayes.experiments.cli import main; main(sys.argv[1:])"
    shown = subprocess.run([sys.executable, "-c", script, "regress", "--help"], capture_output=True, text=True)
    text = " ".join(shown.stdout.split())
    assert all(f"{flag(setting.name)} " in text for setting in (*fields(ComparisonSettings), *fields(TableSettings)))
    assert "(a table: 16 16 16; the study: 100 10)" in text

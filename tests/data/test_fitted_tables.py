"""From a table to a stored model, and on to a new table."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ensembayes.experiments import classify, load_posterior
from ensembayes.experiments.cli import main
from ensembayes.experiments.regression import TableModel

STORED = Path(__file__).parents[1] / "fixtures" / "tables"
LINEAR = "--methods hmc --hidden-sizes --draws 40 --burn-in 60 --chains 2 --max-leapfrog-steps 16 --test-fraction 0"

pytestmark = pytest.mark.filterwarnings("ignore::ensembayes.support.DataWarning")


@pytest.fixture(autouse=True)
def _without_pictures(monkeypatch, tmp_path):
    monkeypatch.setattr("ensembayes.experiments.runner.plots.to_png", lambda _: b"")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_stored_model_keeps_its_own_encoding(version, capsys):
    expected, rows = json.loads((STORED / f"predicted_{version}.json").read_text()), STORED / "rows.csv"
    model, posterior = TableModel.load(STORED / f"regress_{version}"), load_posterior(STORED / f"classify_{version}")
    for source in rows, pd.read_csv(rows, keep_default_na=False):
        np.testing.assert_allclose(model.predict(source).mean, expected["regress"], atol=1e-3)
        np.testing.assert_allclose(
            posterior.predict_files(source)[1].probabilities[:, 0], expected["classify"], atol=1e-5
        )
    assert ("X" in posterior.feature_names, posterior.class_names[0]) == (
        (True, "1") if version == "v1" else (False, "01")
    )
    assert main(["predict", str(posterior.folder), str(rows), "--score"]) == 0
    assert json.loads(capsys.readouterr().out)["examples"] == 4  # the run's own test set, so its data were recognised


def test_a_run_that_was_stored_on_guesses_goes_on_with_its_own_data_only(capsys):
    """Its config is the one that a release that guessed wrote for this table."""
    source, flags = STORED / "guessed", ["--config", str(STORED / "guessed" / "config.json"), "--out"]
    assert main(["regress", "--data", str(source / "rows.csv"), *flags, "fit"]) == 0
    assert json.loads(Path("fit/summary.json").read_text())["features"] == ["chr", "born", "wet", "depth", "fee"]
    assert main(["regress", "--data", str(source / "rows.csv"), "--column", "dose=number", *flags, "other"]) == 2
    Path("changed.csv").write_text((source / "rows.csv").read_text().replace("X", "7"))
    capsys.readouterr()
    assert main(["regress", "--data", "changed.csv", *flags, "changed"]) == 2
    assert "--totals drop" in capsys.readouterr().err


def test_a_classifier_that_was_stored_on_a_guess_goes_on(capsys):
    out = shutil.copytree(STORED / "classify_v2", Path("run"))
    command = ["classify", str(STORED / "rows.csv"), "--config", "run/config.json", "--out", "run"]
    shutil.rmtree(out / "samples")
    (out / "posterior.safetensors").unlink()
    assert main(command) == 0
    assert "X" not in load_posterior(out).feature_names
    assert main([*command, "--column", "X=ignore"]) == 0
    assert "already finished" in capsys.readouterr().err


@pytest.mark.parametrize("totals", ["keep", "drop"])
def test_the_flag_decides_on_a_row_that_may_be_a_sum(totals, capsys):
    x = np.random.default_rng(0).uniform(1, 2, 20).round(2)
    pd.DataFrame({"x": [*x, x.sum()], "y": [*x**2, (x**2).sum()]}).to_csv("t.csv", index=False)
    command, rows = f"regress --data t.csv --target y {LINEAR} --out fit".split(), 20 + (totals == "keep")
    assert (main(command), "line 22 may be the sum" in capsys.readouterr().err) == (2, True)
    assert main([*command, "--totals", totals]) == 0
    assert len(pd.read_csv("fit/predictions.csv")) == rows
    for flags, scored in ([], rows), (["--totals", "keep"], 21):
        capsys.readouterr()
        assert main(["predict", "fit", "t.csv", "--score", *flags]) == 0
        assert json.loads(capsys.readouterr().out)["examples"] == scored


def test_predict_reads_a_new_file_as_regress_read_the_first(capsys):
    steps = np.arange(60)
    areas, days = 50_000 + 37_003 * (7 * steps % 60), pd.date_range("1999-12-01", periods=60)
    y = areas / 1e5 + steps + 10 * (steps % 3 == 0) + np.random.default_rng(0).normal(0, 0.1, 60)
    rows = [
        f"{step + 1};{f'{area:,}'.replace(',', '.') if step % 10 else '?'};{day:%d/%m/%y};{['NA', '', 'FR'][step % 3]};"
        + f"{value - (0 if step % 10 else area / 1e5):.2f} €".replace(".", ",")
        for step, area, day, value in zip(steps, areas, days, y, strict=True)
    ]
    Path("t.csv").write_text("\n".join(["Nr;area;day;land;y", *rows]), encoding="utf-8")
    assert main(f"regress --data t.csv --target y {LINEAR} --column Nr=ignore --out fit".split()) == 0
    assert "1999-12-01 to 2000-01-29, day first" in capsys.readouterr().err

    Path("new.csv").write_text("land;day;area;y\nNA;02/01/00;300.000;45\n;02/01/00;300.000;\n")
    assert main(["predict", "fit", "new.csv", "--out", "out.csv"]) == 0
    written = pd.read_csv("out.csv")
    assert written["example"].tolist() == ["new.csv:2", "new.csv:3"]
    np.testing.assert_allclose(written["mean"], [45, 35], atol=0.2)  # 5 standard errors of a prediction
    assert "95% from" in capsys.readouterr().out
    assert main(["predict", "fit", "new.csv", "--score"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert (scores["examples"], scores["test_rmse"]) == (1, pytest.approx(abs(written["mean"][0] - 45), abs=1e-3))
    assert main(["predict", "fit", "new.csv", "--combine", "fit"]) == 2


def test_a_frame_of_unix_times_is_classified_with_its_flags():
    seconds = np.random.default_rng(0).permutation(100)
    frame = pd.DataFrame({"time": 1_700_000_000 + seconds, "zip": [10, 20, -1, 10] * 25, "label": seconds < 50})
    options = {"column": {"zip": "category"}, "missing": [-1], "epochs": 20, "hidden_sizes": [16], "step_size": 0.01}
    assert classify(frame, out="run", progress=False, **options)["test_error"] <= 0.1
    posterior = load_posterior("run")
    assert posterior.feature_names == ["time", "zip=", "zip=10", "zip=20"]
    new = pd.DataFrame({"ZIP": [20, -1], "time": [1_700_000_030, 1_700_000_062]})  # one value in float32
    assert [posterior.class_names[label] for label in posterior.predict(new).labels] == ["True", "False"]

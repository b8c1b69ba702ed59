import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image
from scipy import stats

from ensembayes.experiments.regression import TableModel
from ensembayes.experiments.regression.table import duration
from ensembayes.experiments.regression.table import fit as table_fit
from ensembayes.experiments.regression.table.data import MAX_ROWS_WITHOUT_MINIBATCHES

STORED = Path(__file__).parents[1] / "fixtures" / "regress_table_v1"


def outputs(folder):
    return json.loads((folder / "summary.json").read_text()), pd.read_csv(folder / "predictions.csv")


@pytest.mark.slow
@pytest.mark.usefixtures("without_pictures")
@pytest.mark.parametrize("method", ["mclmc", "hmc", "smc"])
def test_a_linear_fit_matches_least_squares_in_the_users_units(regress, write_csv, tmp_path, method):
    """With 300 rows the prior hardly counts, so the classical prediction intervals are the reference."""
    rng = np.random.default_rng(0)
    x, red = rng.normal(size=300), rng.random(300) < 0.5
    y = 1e6 + 300 * x + 500 * red + 100 * rng.normal(size=300)
    path = write_csv({"x": 1e-7 * x + 5, "colour": np.where(red, "red", "blue"), "Price": ["", *y[1:]]})
    own = {"mclmc": "--thin 6", "hmc": "--max-leapfrog-steps 32", "smc": "--particles 300"}[method]
    flags = f"--hidden-sizes --chains 8 --draws 60 --burn-in 100 --methods {method} {own}"
    assert regress("--data", path, "--target", "PRICE", "--level", 0.9, "--out", tmp_path / "out", base=flags)[0] == 0
    summary, rows = outputs(tmp_path / "out")
    train, test = (rows["part"] == "train").to_numpy(), (rows["part"] == "test").to_numpy()
    assert (rows["part"][0], train.sum(), test.sum()) == ("new", 239, 60)
    assert rows["line"].tolist() == list(range(2, 302))

    design = np.column_stack([x, red, np.ones(300)])
    coefficients, (squares,), *_ = np.linalg.lstsq(design[train], y[train])
    mean, noise = design @ coefficients, np.sqrt(squares / (239 - 3))
    function_sd = noise * np.sqrt(np.diag(design @ np.linalg.inv(design[train].T @ design[train]) @ design.T))
    total_sd, z = np.hypot(function_sd, noise), stats.norm.ppf(0.95)
    # Four Monte Carlo standard errors of a mean, in posterior sds, at an ESS of 100. The noise's posterior sd is 5%.
    error = 4 / np.sqrt(100)
    assert (np.abs(rows["mean"] - mean) < error * function_sd).all()
    assert summary["noise_sd"] == pytest.approx(noise, rel=0.05 * error)
    np.testing.assert_allclose(rows["upper"] - rows["lower"], 2 * z * total_sd, rtol=0.05 * error)
    np.testing.assert_allclose(rows["function_upper"] - rows["function_lower"], 2 * z * function_sd, rtol=error)
    assert summary["test_nll"] == pytest.approx(-stats.norm.logpdf(y, mean, total_sd)[test].mean(), abs=0.1 * error)

    assert summary["test_rmse"] == pytest.approx(np.sqrt(np.mean((rows["mean"] - y)[test] ** 2)), rel=1e-4)
    assert summary["coverage"] == rows["observed"].between(rows["lower"], rows["upper"])[test].mean()
    assert summary["baseline_rmse"] == pytest.approx(np.sqrt(np.mean((y[test] - y[train].mean()) ** 2)))
    assert summary["baseline_nll"] == pytest.approx(-stats.norm.logpdf(y[test], y[train].mean(), y[train].std()).mean())


@pytest.mark.filterwarnings("always::ensembayes.support.ConvergenceWarning")
@pytest.mark.parametrize("features", [["$x^$"], ["$x^$", "=other"]])
def test_column_names_stay_text_in_the_picture(regress, write_csv, line, tmp_path, monkeypatch, features):
    target, labels, save = r"cost {$\frac$}", [], Figure.savefig

    def noting_labels(figure, *arguments, **options):
        labels.extend([figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()])
        save(figure, *arguments, **options)

    monkeypatch.setattr(Figure, "savefig", noting_labels)
    path = write_csv(dict.fromkeys(features, line["x"]) | {target: line["y"]})
    status, output, errors = regress("--data", path, "--target", target, "--out", tmp_path / "out")
    assert status == 0
    assert labels == [f"predicted {target}" if features[1:] else features[0], target]
    assert output.startswith(f"{target} by hmc")
    assert "the chains disagree" in errors
    assert all("raise --" in warning for warning in errors.splitlines() if warning.startswith("warning"))
    with Image.open(tmp_path / "out" / "fit.png") as picture:
        picture.verify()


@pytest.mark.usefixtures("without_pictures")
def test_a_rerun_repeats_a_fit_and_a_changed_table_is_refused(regress, write_csv, line, tmp_path, monkeypatch):
    first, second = tmp_path / "first", tmp_path / "second"
    for out in first, second:
        regress("--data", write_csv(line), "--target", "y", "--out", out)
    expected = (first / "predictions.csv").read_bytes()
    assert (second / "predictions.csv").read_bytes() == expected

    monkeypatch.delattr(table_fit, "run_hmc")
    for name in "summary.json", "predictions.csv":
        (second / name).unlink()
    assert regress("--data", write_csv(line, "moved.csv"), "--target", "Y", "--out", second)[0] == 0
    assert (second / "predictions.csv").read_bytes() == expected

    line["y"][0] += 1
    status, _, errors = regress("--data", write_csv(line), "--target", "y", "--out", first)
    assert (status, (first / "predictions.csv").read_bytes()) == (2, expected)
    assert "holds a fit to other data" in errors
    assert "holds a fit to a table" in regress("--out", first)[2]


@pytest.mark.usefixtures("without_pictures")
def test_every_row_can_be_fitted_and_a_column_ignored(regress, write_csv, line, tmp_path):
    flags = "--target", "y", "--test-fraction", 0, "--ignore", "LEAK", "--out", tmp_path / "out"
    assert regress("--data", write_csv(line | {"leak": line["y"]}), *flags)[0] == 0
    summary, rows = outputs(tmp_path / "out")
    assert (summary["features"], summary["test_rmse"], set(rows["part"])) == (["x"], None, {"train"})


def test_a_model_of_dates_predicts_from_another_spelling_of_them(regress, write_csv, line, tmp_path):
    dates, out = pd.date_range("2024-01-01", periods=30), tmp_path / "out"
    path = write_csv({"day": dates.strftime("%d.%m.%Y"), "y": line["y"]})
    assert regress("--data", path, "--target", "y", "--out", out)[0] == 0
    forecast = TableModel.load(out).predict(write_csv({"day": dates.strftime("%Y-%m-%d")}, "new.csv"))
    assert np.ptp(forecast.mean) > 0
    np.testing.assert_allclose(forecast.mean, outputs(out)[1]["mean"], atol=1e-4)


@pytest.mark.usefixtures("without_pictures")
def test_a_failed_fit_leaves_its_folder_free_for_the_cure(regress, write_csv, line, tmp_path):
    flags = "--data", write_csv(line), "--target", "y", "--methods", "smc", "--out", tmp_path / "out"
    status, _, errors = regress(*flags, "--max-stages", 1)
    assert status == 2
    assert "raise --max-stages" in errors
    assert regress(*flags)[0] == 0
    assert "holds a different run (max_stages" in regress(*flags, "--max-stages", 1)[2]


@pytest.mark.parametrize(
    ("flags", "seconds", "span"),
    [
        ("", 0.01, None),
        ("", 0.1, "20 minutes"),
        ("--methods hmc", 0.01, "13 minutes"),
        ("--methods hmc", 1, "21 hours"),
    ],
)
def test_a_long_fit_is_announced_before_it_starts(
    regress, write_csv, line, tmp_path, monkeypatch, flags, seconds, span
):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(duration, "_gradient_seconds", lambda *_: seconds)
    for name in "run_hmc", "run_microcanonical":
        monkeypatch.setattr(table_fit, name, interrupted)
    errors = regress("--data", write_csv(line), "--target", "y", "--out", tmp_path / "out", base=flags)[2]
    assert f"fitting 24 rows may take about {span}," in errors if span else "may take" not in errors


@pytest.mark.usefixtures("without_pictures")
def test_a_version_1_folder_is_the_same_run_and_prints_plain_numbers(regress, tmp_path, monkeypatch):
    monkeypatch.delattr(table_fit, "run_hmc")
    out = shutil.copytree(STORED, tmp_path / "stored")
    status, output, _ = regress("--data", out / "houses.csv", "--config", out / "config.json", "--out", out, base="")
    assert status == 0
    assert "RMSE 156,300, NLL 13.034" in output


def test_a_version_1_model_predicts_what_it_did_whatever_the_column_order(tmp_path):
    table = pd.read_csv(STORED / "houses.csv")
    table[["kind", "age", "area"]].rename(columns=str.upper).to_csv(tmp_path / "new.csv", index=False)
    forecast = TableModel.load(STORED).predict(tmp_path / "new.csv")
    expected = outputs(STORED)[1]
    for name, values in forecast._asdict().items():
        np.testing.assert_allclose(values, expected[name], atol=1e-4 * table["price"].std())


@pytest.mark.parametrize(("content", "message"), [("{}", "is damaged"), ('{"format_version": 3}', "upgrade")])
def test_a_damaged_or_newer_model_is_named(tmp_path, content, message):
    folder = shutil.copytree(STORED, tmp_path / "stored")
    (folder / "model.json").write_text(content)
    with pytest.raises(ValueError, match=rf"model\.json .*{message}"):
        TableModel.load(folder)


@pytest.mark.parametrize(
    ("columns", "flags", "message"),
    [
        ({}, [], "give --target one of x, y"),
        ({}, ["--target", "z"], "has no column 'z': its columns are x, y"),
        ({}, ["--target", "y", "--ignore", "z"], "has no column 'z'"),
        ({}, ["--target", "y", "--ignore", "x"], "has no features"),
        ({"x": [4] * 30}, ["--target", "y"], "has no features beside y: x is constant"),
        ({"y": ["low", "high"] * 15}, ["--target", "y"], "y holds text or dates"),
        ({"y": [3] * 30}, ["--target", "y"], "y is 3 in every fitted row"),
        ({"y": [1, 2, 3, *[""] * 27]}, ["--target", "y"], "has 3 rows with a value of y"),
        ({"y": [*range(29), "1e200"]}, ["--target", "y"], "line 31, column y is beyond"),
        ({"x": [*range(29), "2..5"]}, ["--target", "y"], "line 31, column x: '2..5' stands among numbers"),
        ({"ticket": [*range(29), "PC 17"]}, ["--target", "y"], "or give --column ticket=category or"),
        ({f"x{index}": range(0, 60, 2) for index in range(300)}, ["--target", "y"], "301 inputs"),
        (dict.fromkeys("xy", range(MAX_ROWS_WITHOUT_MINIBATCHES + 1)), ["--target", "y"], "give --methods mclmc"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_no_folder(regress, write_csv, line, tmp_path, columns, flags, message):
    status, _, errors = regress("--data", write_csv(line | columns), *flags, "--out", tmp_path / "out")
    assert (status, errors.count("\n")) == (2, 1)
    assert message in errors
    assert not (tmp_path / "out").exists()

"""The fit by MCLMC: its prior, its minibatches and its verdict."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats

from ensembayes.experiments.cli import main
from ensembayes.experiments.regression import TableModel
from ensembayes.experiments.regression.settings import MicrocanonicalSettings
from ensembayes.experiments.regression.table import data as table_data
from ensembayes.experiments.regression.table.convergence import verdict
from ensembayes.experiments.regression.table.relevance import RelevancePrior
from ensembayes.support import ConvergenceWarning

pytestmark = pytest.mark.usefixtures("_in_an_empty_folder")


@pytest.fixture
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ensembayes.experiments.regression.table.fit.save_pictures", lambda *_: None)


def test_the_prior_is_a_student_t_for_each_input():
    prior, student = RelevancePrior(2.0, inputs=2, width=3), stats.multivariate_t(np.zeros(3), 0.6**2, df=2)
    draws = prior.draw_like(torch.empty(2000, 8, dtype=torch.float64), torch.Generator().manual_seed(0))
    assert stats.kstest(draws[:, 3:6].square().mean(1) / 0.6**2, stats.f(3, 2).cdf).pvalue > 1e-3
    exact = student.logpdf(draws[:, :3]) + student.logpdf(draws[:, 3:6]) + stats.norm(0, 2).logpdf(draws[:, 6:]).sum(1)
    assert np.ptp(prior.log_density(draws).numpy() - exact) < 1e-8
    prior.gradient(draws, None, gradient := torch.empty_like(draws))
    np.testing.assert_allclose(gradient, torch.autograd.grad(prior.log_density(draws.requires_grad_()).sum(), draws)[0])


@pytest.mark.slow
def test_a_curve_is_found_among_useless_columns_from_minibatches(regress, write_csv, monkeypatch):
    monkeypatch.setattr(table_data, "MAX_ROWS_WITHOUT_MINIBATCHES", 100)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20, 600))
    path = write_csv({f"x{index}": each for index, each in enumerate(x)} | {"y": abs(x[0]) + rng.normal(0, 0.2, 600)})
    flags = "--chains 4 --draws 40 --burn-in 40 --thin 15 --batch-size 128 --test-fraction 0.6"
    assert regress("--data", path, "--target", "y", "--out", "out", base=flags)[0] == 0
    summary = json.loads(Path("out/summary.json").read_text())
    assert summary["test_rmse"] < 0.2 * 1.3  # the mean's is 0.63
    assert summary["coverage"] == pytest.approx(0.95, abs=4 * np.sqrt(0.95 * 0.05 / 360))


def test_a_target_between_the_draws_of_a_noiseless_model_is_not_impossible(regress, write_csv, line):
    regress(
        "--data",
        write_csv(line),
        "--target",
        "y",
        "--out",
        "out",
        base="--hidden-sizes --chains 2 --draws 8 --burn-in 0",
    )
    model, count = TableModel.load("out"), 16
    # The slope is 0, the bias is spread as N(0, 1), and the noise is next to nothing.
    biases = stats.norm.ppf((np.arange(count) + 0.5) / count)
    model.posterior.particles[:] = torch.tensor(np.column_stack([0 * biases, biases, np.full(count, -10)]))
    found = model.log_density(np.zeros((1, 1), np.float32), np.array([model.target.mean]))
    assert found == pytest.approx(np.log(stats.gaussian_kde(model.target.sd * biases)(0)), abs=1e-4)


@pytest.mark.parametrize(
    ("changes", "printed", "warned"),
    [
        ({"max_r_hat": 1.005, "min_ess": 500}, "ESS at least 500", None),
        ({"max_r_hat": 1.005, "min_ess": 300}, "roughly agree", None),
        ({}, "not a converged posterior", None),
        ({"seed_error": 0.3}, "30.0% of its sd", "raise --chains to 16"),
        ({"noise_drift": 2.0}, "not a converged posterior", "still falling"),
        ({"coverage": 0.85}, "not a converged posterior", "too few of the held-out rows"),
        ({"method": "hmc", "max_r_hat": 1.02, "min_ess": 500}, "divergences 0", "raise --draws"),
        ({"method": "hmc"}, "divergences 0", "--methods mclmc"),
    ],
)
def test_the_verdict_warns_only_of_what_needs_a_cure(changes, printed, warned):
    found = {"max_r_hat": 2.0, "min_ess": 10, "seed_error": 0.1, "noise_drift": 1.0, "divergences": 0} | changes
    summary = {"method": "mclmc", "test_rows": 100, "level": 0.95, "coverage": 0.92, "diagnostics": found} | changes
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert printed in "\n".join(verdict(summary, MicrocanonicalSettings()))
    assert [warned in str(each.message) for each in caught] == [True] * bool(warned)


def test_neither_a_flag_nor_a_stored_fit_changes_the_default_method(regress, write_csv, line):
    flags, short = ["--data", write_csv(line), "--target", "y", "--out", "a"], "--hidden-sizes --draws 4 --burn-in 0"
    assert "--particles has no use in a fit by mclmc" in regress(*flags, "--particles", 8, base=short)[2]
    regress(*flags, "--methods", "hmc", base=short)
    assert "methods is ['hmc'] there and ['mclmc'] here" in regress(*flags, base=short)[2]


def test_a_config_can_be_tried_with_another_method(regress, write_csv, line):
    data = "--data", write_csv(line)
    assert "y by mclmc" in regress(*data, "--out", "a", base="--target y --hidden-sizes --draws 4 --burn-in 0")[1]
    assert "y by hmc" in regress(*data, "--out", "b", base="--config a/config.json --methods hmc")[1]


@pytest.mark.filterwarnings("ignore::ensembayes.support.DataWarning")
def test_scores_leave_out_a_row_of_sums_beside_the_runs_missing_marks(regress, write_csv, line, capsys):
    columns = {name: [round(50 + 10 * value, 2) for value in values] for name, values in line.items()}
    path = write_csv({name: [-9999, *values, round(sum(values), 2)] for name, values in columns.items()})
    flags = "--data", path, "--target", "y", "--missing", -9999, "--out", "out"
    assert "--totals" in regress(*flags)[2]
    assert regress(*flags, "--totals", "drop")[0] == 0
    assert main(["predict", "out", str(path), "--score", "--totals", "drop"]) == 0
    assert json.loads(capsys.readouterr().out)["examples"] == 30


def test_too_many_rows_are_refused(regress, write_csv, line, monkeypatch):
    monkeypatch.setattr(table_data, "MAX_ROWS", 29)
    assert "has 30 rows, and the limit is 29" in regress("--data", write_csv(line), "--target", "y", base="")[2]


def test_a_folder_of_another_method_is_refused_by_that_name(regress, write_csv, line):
    flags, short = ["--data", write_csv(line), "--target", "y", "--out", "a"], "--hidden-sizes --draws 4 --burn-in 0"
    regress(*flags, base=short)
    assert "methods is ['mclmc'] there and ['hmc'] here" in regress(*flags, "--methods", "hmc", base=short)[2]


@pytest.mark.parametrize(
    ("targets", "warned"),
    [([3, 7] * 20, True), ([0] * 32 + [*range(1, 9)], True), ([1, 2, 3, 4, 5] * 8, False), ([0, 1] * 4, False)],
)
def test_a_target_that_is_mostly_two_values_is_warned_of(write_csv, targets, warned):
    path = write_csv({"x": np.sin(np.arange(len(targets))), "y": targets})
    data = table_data.TableData.read(path, MicrocanonicalSettings(target="y", test_fraction=0.0))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        data.warn_of_ties()
    assert ["classify" in str(each.message) for each in caught] == [True] * warned


@pytest.mark.filterwarnings("always::ensembayes.support.ConvergenceWarning")
def test_predictions_say_when_nothing_vouches_for_the_band_of_the_function(regress, write_csv, line, capsys):
    path = write_csv(line)
    regress("--data", path, "--target", "y", "--out", "out", base="--hidden-sizes --draws 8 --burn-in 0")
    assert main(["predict", "out", str(path), "--out", "new.csv"]) == 0
    assert "function_lower" in capsys.readouterr().err
    model = TableModel.load("out")
    with pytest.warns(ConvergenceWarning, match="function_lower"):
        model.predict(path)

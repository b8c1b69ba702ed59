"""`invert synthetic` and `invert mnist`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from ensembayes.experiments.inversion.random_functions import gaussian_process_draws
from ensembayes.experiments.inversion.settings import SyntheticSettings
from ensembayes.experiments.inversion.synthetic import SyntheticProblem

STORED = Path(__file__).parents[1] / "fixtures" / "invert_v1"


@pytest.mark.parametrize(("kernel", "correlation"), [("rbf", 0.6065), ("matern52", 0.5240)])
def test_true_functions_have_their_kernel(kernel, correlation):
    draws = gaussian_process_draws(torch.tensor([0, 1.0]).double(), kernel, 40_000, torch.Generator().manual_seed(0))
    np.testing.assert_allclose(draws.cov(), [[1, correlation], [correlation, 1]], atol=4 * (2 / 40_000) ** 0.5)


def test_the_table_pools_the_folds_and_the_plot_shows_the_sweep(invert, figures, tmp_path):
    summary, output, _ = invert("synthetic --functions exp --method eks --folds 2 --sweep 2")
    fits = pd.read_csv(tmp_path / "run" / "fits.csv").groupby("features")
    (row,) = summary["table"]
    assert (row["smse_f"], row["smse_f_sd"]) == pytest.approx(tuple(fits["smse_f"].agg(["mean", "std"]).loc[200]))
    assert row["smse_f"] < 0.026 + 2 * 0.012
    assert row["nlpd_f"] < -1.29 + 2 * 0.20
    assert f"| exp | EKS | {row['smse_f']:.3f} ({row['smse_f_sd']:.3f}) | 0.026 (0.012) | 1/1 |" in output
    sizes, scores = figures[0].axes[0].lines[0].get_data()
    assert list(sizes) == [4, 200]
    assert scores[0] > 5 * scores[1]
    assert figures[0].axes[0].yaxis.get_major_formatter()(0.03) == "0.03"


def test_unscented_learning_stays_on_the_near_side_of_a_fold():
    """On the far side of sin's fold, this fit's SMSE is 0.37."""
    assert SyntheticProblem.drawn(SyntheticSettings(), 2).scores("sin", "uks", 100, fold=0, seed=2)["smse_f"] < 0.1


def save_digits(path, names):
    """Four classes in a row, so that no straight line parts the odd ones from the even ones."""
    rng, labels = np.random.default_rng(0), np.arange(160) % 4
    images = (50 * labels[:, None, None] + rng.integers(20, size=(160, 4, 4))).astype(np.uint8)
    labels = np.array(names)[labels]
    np.savez(path, x_train=images[:120], y_train=labels[:120], x_test=images[120:], y_test=labels[120:])


@pytest.mark.parametrize("method", ["eks", "uks"])
def test_odd_digits_are_told_from_even_ones(invert, tmp_path, method):
    save_digits(tmp_path / "digits.npz", [3, 4, 7, 8])
    flags = f"mnist --method {method} --frequencies 20 --learning-size 40 --train-size 100 --data"
    summary, _, _ = invert(flags, tmp_path / "digits.npz")
    table = pd.read_csv(tmp_path / "run" / "predictions.csv")
    assert table["odd"].tolist() == [1, 0] * 20
    assert (summary["train_examples"], summary["test_error"]) == (100, 0)
    assert summary["nll"] == pytest.approx(-np.log(1 - abs(table["odd"] - table["probability_odd"])).mean())
    assert summary["nll"] < 0.3


def test_classes_that_are_not_digits_are_refused(invert, tmp_path):
    save_digits(tmp_path / "digits.npz", ["1", "2", "3", "cat"])
    assert "'cat', which is neither odd nor even" in invert("mnist --data", tmp_path / "digits.npz", status=2)[2]


@pytest.mark.parametrize("problem", ["synthetic", "mnist"])
def test_a_finished_folder_of_version_1_is_read_and_not_run_again(invert, tmp_path, problem):
    shutil.copytree(STORED / problem, tmp_path / "run")
    save_digits(tmp_path / "digits.npz", [3, 4, 7, 8])
    flags = ["--config", STORED / problem / "config.json", *["--data", tmp_path / "digits.npz"] * (problem == "mnist")]
    assert invert(problem, *flags)[0] == json.loads((STORED / problem / "summary.json").read_text())
    assert "seed is 0 there and 1 here" in invert(problem, *flags, "--seed", 1, status=2)[2]

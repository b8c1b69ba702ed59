import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import special, stats

from ensembayes.experiments import classify, load_posterior
from ensembayes.experiments.classification import chain, trials
from ensembayes.experiments.classification.calibration import Calibration
from ensembayes.experiments.classification.inputs.preparation import PreparedExamples
from ensembayes.experiments.classification.presets import PRESETS
from ensembayes.experiments.classification.settings import settings_from
from ensembayes.experiments.cli import main
from ensembayes.models.classifiers.network import Classifier

pytestmark = pytest.mark.usefixtures("no_outputs")

FIXTURES = Path(__file__).parents[1] / "fixtures"
TINY = {"hidden_sizes": [8], "epochs": 2, "thinning": 0.5, "progress": False}


def noisy_table(path, rows):
    """Two of the ten columns matter. Returns the test labels' NLL under their true chances."""
    random = np.random.default_rng(0)
    x = random.normal(size=(rows + 4000, 10))
    chance = special.expit(x[:, 0] - 0.7 * x[:, 1] - 0.8)
    y = (random.random(len(x)) < chance).astype(int)
    np.savez(path, x_train=x[:rows], y_train=y[:rows], x_test=x[rows:], y_test=y[rows:])
    return -stats.bernoulli(chance).logpmf(y)[rows:].mean()


@pytest.mark.slow
@pytest.mark.parametrize(("method", "excess"), [("psgld", 0.02), ("rmsprop", 0.04)])
def test_noisy_labels_are_predicted_about_as_well_as_their_true_chances_do(tmp_path, method, excess):
    truth = noisy_table(data := tmp_path / "noisy.npz", 900)
    settings = {"method": method, "hidden_sizes": [100, 100], "epochs": 50, "progress": False}
    summary = classify(data, out=tmp_path / "auto", **settings)
    assert summary["nll"] < truth + excess < summary["base_rate_nll"]
    assert summary["ece"] < 0.05
    fixed = classify(data, out=tmp_path / "fixed", prior_variance=0.3, temperature="1/N", **settings)
    assert fixed["nll"] > truth + excess
    assert (fixed["trials"], fixed["logit_scale"], fixed["label_noise"]) == ([], 1, 0)


@pytest.mark.parametrize(("scale", "noise"), [(0.3, 0), (2, 0.2)])
def test_the_scale_and_the_noise_that_made_the_labels_are_found(scale, noise):
    random, base_rate = np.random.default_rng(0), np.array([0.7, 0.2, 0.1])
    logits = random.normal(0, 3, (1, 20_000, 3)).astype(np.float32)
    chances = (1 - noise) * special.softmax(scale * logits[0] + (1 - scale) * np.log(base_rate), 1) + noise / 3
    found = Calibration(base_rate).fitted(logits, random.multinomial(1, chances).argmax(1))
    assert np.abs(special.softmax(found(logits)[0], 1) - chances).mean() < 0.01
    assert (found.scale, found.noise) == (pytest.approx(scale, rel=0.1), pytest.approx(noise, abs=0.03))


def test_a_few_right_answers_do_not_make_it_certain():
    assert 1 < Calibration(np.ones(2) / 2).fitted(np.eye(2, dtype=np.float32)[None], np.arange(2)).scale < 2


def test_a_learned_prior_is_not_tempered():
    network = Classifier("fnn", (2000,), 2, hidden=[], gains=True).allocate("cpu")
    settings = settings_from({"epochs": 600, "halve_every": 600, "prior_variance": "learned", "temperature": 0.1})
    inputs = PreparedExamples(torch.zeros(4, 2000), torch.zeros(1), torch.ones(1))
    sampler = chain.Chain(network, settings.resolved(4), inputs, torch.tensor([0, 1, 0, 1]))
    for _ in range(600):
        sampler.step()
    # The variance of 2,000 draws has a relative error of 3.2%, and the step adds a bias of about as much.
    assert network.head.weight.var().item() == pytest.approx(2 / 2000, rel=0.15)
    assert network.body[0].each.var().item() == pytest.approx(1, rel=0.15)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, [(0.3, "1/N"), ("learned", 0.1), ("learned", 0.3), ("learned", 1)]),
        ({"temperature": 1}, [("learned", 1)]),
        ({"prior_variance": 2}, [(2, "1/N"), (2, 0.1), (2, 0.3), (2, 1)]),
        ({"prior_variance": "learned"}, [("learned", 0.1), ("learned", 0.3), ("learned", 1)]),
        ({"method": "bndl"}, [(0.3, 0), (0.03, 0), (0.003, 0), (0.0003, 0)]),
    ],
)
def test_only_what_is_not_given_is_chosen(given, expected):
    candidates = settings_from(given).resolved(100).candidates()
    assert [(each.prior_variance, each.temperature) for each in candidates] == expected


def test_the_presets_run_the_published_algorithm_and_choose_nothing(rows, tmp_path, monkeypatch):
    for name, preset in PRESETS.items():
        (only,) = settings_from({}, name).resolved(100, 10).candidates()
        assert (only.prior_variance, only.temperature, only.hidden_sizes) == (preset.prior_variance, "1/N", None)
    starts, original = [], chain.PSGLD
    monkeypatch.setattr(chain, "PSGLD", lambda *args, **kw: starts.append(kw["gentle_start"]) or original(*args, **kw))
    assert classify(rows, out=tmp_path / "run", preset="fnn-mnist", **TINY)["logit_scale"] == 1
    assert starts == [False]


@pytest.mark.parametrize("counts", [(2, 2), (1, 1, 5), (100, 3), (20_000, 5000, 1)])
def test_folds_hold_out_what_they_do_not_train_on(counts):
    labels = np.repeat(range(len(counts)), counts)
    folds = trials._folds(labels, 0)
    assert len({len(train) for train, _ in folds}) == 1
    held_out = np.concatenate([rows for _, rows in folds])
    assert len(set(held_out)) == len(held_out)
    assert min(np.take(counts, labels[held_out])) > 1
    assert not any(set(train) & set(rows) for train, rows in folds)


def test_the_test_set_plays_no_part_and_the_base_rate_is_printed(rows, tmp_path, capsys):
    (x, y), found = np.load(rows).values(), []
    y = np.minimum(y, 1)
    for name, labels in ("right", y[90:]), ("wrong", 1 - y[90:]):
        np.savez(data := tmp_path / f"{name}.npz", x_train=x[:90], y_train=y[:90], x_test=x[90:], y_test=labels)
        assert main(["classify", str(data), "--epochs", "2", "--thinning", "1", "--out", str(tmp_path / name)]) == 0
        found.append(load_posterior(tmp_path / name).predict(x).probabilities)
    assert (found[0] == found[1]).all()
    assert f"The base rate has error 33.33%, NLL {stats.entropy([1, 2]):.4f}" in capsys.readouterr().out
    assert main(["predict", str(tmp_path / "right"), str(tmp_path / "right.npz"), "--score"]) == 0
    assert json.loads(capsys.readouterr().out)["base_rate_nll"] == pytest.approx(stats.entropy([1, 2]))


def test_a_large_run_is_calibrated_on_examples_that_it_left_out(tmp_path, monkeypatch):
    noisy_table(data := tmp_path / "noisy.npz", 5000)
    seen, fits = [], []
    batch, fitted = PreparedExamples.batch, Calibration.fitted

    def watched(inputs, rows):
        if len(fits) == 4 and torch.is_tensor(rows):
            seen.extend(rows.tolist())
        return batch(inputs, rows)

    monkeypatch.setattr(PreparedExamples, "batch", watched)
    monkeypatch.setattr(Calibration, "fitted", lambda *args: fits.append(fitted(*args)) or fits[-1])
    summary = classify(data, out=tmp_path / "run", **TINY)
    reserved = trials.reserved_rows(settings_from({}), np.load(data)["y_train"])
    assert (len(reserved), set(seen)) == (250, set(range(5000)) - set(reserved))
    assert summary["logit_scale"] == load_posterior(tmp_path / "run").calibration.scale == fits[4].scale


def test_a_run_stopped_again_and_again_in_its_trials_resumes_exactly(rows, tmp_path, monkeypatch):
    whole, step, steps = classify(rows, out=tmp_path / "whole", **TINY), chain.Chain.step, []

    def stopping(self):
        step(self)
        steps.append(1)
        if len(steps) % 25 == 0:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(chain.Chain, "step", stopping)
    for _ in range(5):
        with pytest.raises(KeyboardInterrupt):
            classify(rows, out=tmp_path / "broken", **TINY)
    summary = classify(rows, out=tmp_path / "broken", **TINY)
    assert (summary["trials"], summary["nll"]) == (whole["trials"], whole["nll"])
    assert len(steps) == 4 * 3 * 10 + 16


def test_a_candidate_that_diverges_is_passed_over(rows, tmp_path):
    # The weight decay of the last is unstable at this step.
    summary = classify(rows, out=tmp_path / "run", method="sgd", **TINY | {"epochs": 30})
    assert summary["trials"][-1]["nll"] is None
    assert summary["test_error"] < 0.1


def test_a_posterior_of_format_3_with_landmarks_of_format_2_answers_as_it_did():
    prediction = load_posterior(FIXTURES / "classify_v3/rows").predict([[0, 0, 0], [9, -9, 9]])
    logs = [[-0.957823, -1.045223, -1.329312], [-1.369719, -1.566476, -0.621679]]
    np.testing.assert_allclose(prediction.log_probabilities, logs, atol=1e-4)
    np.testing.assert_allclose(prediction.unfamiliarity, [0.145961, 5.1208], rtol=1e-3)


@pytest.mark.filterwarnings("ignore:.*resumes with other packages")
def test_a_checkpoint_of_format_2_resumes_in_its_trials(tmp_path):
    out, data = shutil.copytree(FIXTURES / "classify_v3/in_trials", tmp_path / "run"), FIXTURES / "classify_v1/rows.npz"
    assert main(["classify", str(data), "--config", str(out / "config.json"), "--out", str(out)]) == 0
    resumed, whole = (json.loads((each / "summary.json").read_text()) for each in (out, FIXTURES / "classify_v3/rows"))
    assert resumed["trials"][-1]["nll"] == pytest.approx(whole["trials"][-1]["nll"], rel=1e-3)
    assert resumed["nll"] == pytest.approx(whole["nll"], rel=1e-3)

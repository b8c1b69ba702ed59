"""`classify` with a BNDL and its baselines."""

import json
import runpy
import shutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from ensembayes.experiments import classify, load_posterior
from ensembayes.experiments.classification import metrics, study
from ensembayes.experiments.classification.chain import Chain
from ensembayes.experiments.classification.inputs.preparation import PreparedExamples
from ensembayes.experiments.classification.outputs import factors
from ensembayes.experiments.classification.settings import MODEL_STEPS, ClassifySettings
from ensembayes.experiments.cli import main
from ensembayes.experiments.data import load_dataset, read_table
from ensembayes.models import BNDL
from ensembayes.models.classifiers.network import Classifier

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/fixtures/classify_v1"


@pytest.fixture
def no_pictures(no_outputs, monkeypatch):
    monkeypatch.setattr(study, "explain", lambda *_: {})


@pytest.mark.slow
def test_a_bndl_run_explains_itself(images, tmp_path, capsys):
    run = tmp_path / "run"
    flags = "--model resnet-18 --width 0.06 --method bndl --density 0.25 --epochs 8 --step-size 0.01"
    assert main(["classify", str(images), *flags.split(), "--prior-variance", "0.3", "--out", str(run)]) == 0
    summary = json.loads((run / "summary.json").read_text())
    assert summary["test_error"] < 0.1
    assert 0 < summary["density"] <= 0.25
    assert (summary["pavpu_draws"], summary["pavpu_threshold"]) == (20, 0.05)
    assert f"Density {summary['density']:.2%}" in capsys.readouterr().out

    used, curve = read_table(run / "features.csv"), read_table(run / "sparsity.csv")
    assert len(used.numbers("weight")) == round(summary["density"] * 2 * 31)
    assert len(set(used.numbers("feature"))) == summary["factors_used"]
    assert used.numbers("share").sum() == pytest.approx(2, abs=1e-4)
    assert curve.numbers("accuracy")[0] == pytest.approx(1 - summary["test_error"])
    assert (np.diff(curve.numbers("density")) < 0).all()
    for name in "features", "sparsity", "uncertainty", "most_uncertain":
        with Image.open(run / f"{name}.png") as picture:
            assert np.asarray(picture).std() > 0


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize(
    ("method", "draws", "density"), [("bndl", 20, 0.25), ("l1", 1, 0.25), ("mc-dropout", 20, 1), ("linear", 1, 1)]
)
def test_each_head_learns_and_its_saved_posterior_predicts_alike(rows, tmp_path, method, draws, density):
    summary = classify(rows, out=tmp_path / "run", method=method, hidden_sizes=[64], epochs=5, step_size=0.01)
    assert summary["test_error"] < 0.1
    assert summary["pavpu_draws"] == draws
    assert 0.8 * density < summary.get("density", 1) <= density
    test = load_dataset(rows).test
    prediction = load_posterior(tmp_path / "run").predict(test.inputs)
    assert metrics.scores(prediction, test.labels)["nll"] == pytest.approx(summary["nll"])
    assert (prediction.mutual_information.max() > 1e-4) == (draws > 1)


@pytest.mark.parametrize("model", MODEL_STEPS)
def test_a_bndl_trains_every_models_first_layer(model):
    shape = {"vol-cnn": (1, 12, 12, 12), "view-cnn": (2, 64, 64)}.get(model, (1, 32, 32))
    network = Classifier(model, shape, 2, width=0.05, head=BNDL).allocate("cpu")
    inputs = PreparedExamples(
        torch.randn(4, *shape, generator=torch.Generator().manual_seed(0)), torch.zeros(1), torch.ones(1)
    )
    settings = ClassifySettings(method="bndl", kl_weight=0, prior_variance=0.3).resolved(4)
    Chain(network, settings, inputs, torch.arange(4) % 2).step()
    assert next(network.parameters()).grad.any()


@pytest.mark.usefixtures("no_pictures")
def test_a_prediction_names_the_columns_that_made_it(tmp_path, capsys):
    symptoms = {"flu": "fever", "cold": "sneezes", "measles": "rash"}
    labels = np.arange(90) % 3
    table = pd.DataFrame(4 * np.eye(3)[labels] + np.random.default_rng(0).random((90, 3)), columns=symptoms.values())
    table[:3].to_csv(new := tmp_path / "new.csv", index=False)
    settings = {"method": "bndl", "hidden_sizes": [], "epochs": 5, "step_size": 0.05, "feature_prior": "input"}
    classify(table.assign(label=np.array([*symptoms])[labels]), out=tmp_path / "run", **settings)
    reasons = load_posterior(tmp_path / "run").predict(table[:3]).reasons
    assert list(map(list, reasons)) == [[], ["sneezes"], ["rash"]]  # flu has the largest bias
    assert main(["predict", str(tmp_path / "run"), str(new), "--out", str(tmp_path / "out.csv")]) == 0
    assert capsys.readouterr().out.splitlines()[1].endswith("the bias alone")
    assert pd.read_csv(tmp_path / "out.csv").reasons[2].startswith("rash (+")


@pytest.mark.usefixtures("no_pictures")
def test_the_feature_prior_reaches_the_loss(rows, tmp_path):
    settings = {"method": "bndl", "hidden_sizes": [8], "epochs": 1, "prior_variance": 0.3, "kl_weight": "elbo"}
    usual, fixed, own = (
        classify(rows, out=tmp_path / str(prior), feature_prior=prior, **settings)["nll"]
        for prior in (None, "fixed", "input")
    )
    assert usual == fixed != own


@pytest.mark.usefixtures("no_pictures")
def test_the_elbo_widens_the_posterior(rows, tmp_path):
    def information(kl_weight):
        out = tmp_path / str(kl_weight)
        settings = {"hidden_sizes": [8], "epochs": 5, "step_size": 0.03, "prior_variance": 0.3}
        classify(rows, out=out, method="bndl", kl_weight=kl_weight, **settings)
        return load_posterior(out).predict(load_dataset(rows).test.inputs).mutual_information.mean()

    assert information("elbo") > 2 * information(1e-6)


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize("method", ["bndl", "l1"])
def test_a_run_stopped_while_it_prunes_resumes_exactly(rows, tmp_path, monkeypatch, method):
    settings, step = {"method": method, "hidden_sizes": [16], "epochs": 2, "density": 0.3}, Chain.step
    settings["prior_variance"] = 0.3
    whole = classify(rows, out=tmp_path / "whole", **settings)

    def stopping(chain):
        step(chain)
        if chain.steps_done == 3:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Chain, "step", stopping)
    with pytest.raises(KeyboardInterrupt):
        classify(rows, out=tmp_path / "broken", **settings)
    resumed = classify(rows, out=tmp_path / "broken", **settings)
    assert resumed["resumed_from_step"] == 3
    assert [resumed[key] for key in ("nll", "pavpu", "density")] == [whole[key] for key in ("nll", "pavpu", "density")]


@pytest.mark.usefixtures("no_pictures")
def test_a_bndls_config_serves_its_baseline(rows, tmp_path):
    classify(rows, out=tmp_path / "bndl", method="bndl", hidden_sizes=[8], epochs=1, density=0.5)
    config = str(tmp_path / "bndl/config.json")
    assert main(["classify", str(rows), "--config", config, "--method", "l1", "--out", str(tmp_path / "l1")]) == 0
    assert json.loads((tmp_path / "l1/summary.json").read_text())["density"] == 0.5


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--method bndl --weight-threshold 0.05", "would kill the whole layer"),
        ("--method bndl --feature-threshold 1000 --epochs 1", "every feature is under its threshold"),
        ("--method l1 --density 1e-6", "would kill all 1,200 weights"),
        ("--method bndl --density 0.1 --weight-threshold 0.01", "give one of them"),
        ("--kl-weight elbo", "--kl-weight is for --method bndl"),
        ("--method mc-dropout --hidden-sizes", "no place for dropout"),
    ],
)
def test_a_mistake_is_named(rows, tmp_path, capsys, flags, message):
    assert main(["classify", str(rows), "--out", str(tmp_path / "run"), *flags.split()]) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "run/summary.json").exists()


def test_identifiable_factors_are_counted():
    # Factors 0 and 1 each have a class to themselves. The rank is 3, so they need 2 zeros.
    phi = np.array([[1.0, 0, 0, 0], [0, 2, 0, 0], [0, 1, 1, 0]])
    theta = np.array([[1.0, 0, 2, 1], [2, 0, 0, 1], [0, 1, 1, 1], [3, 2, 0, 1]])
    counts = {"used": 3, "used_alone": 2, "identifiable_by_weights": 1, "identifiable_by_features": 1}
    assert factors.identifiability(theta, phi) == {f"factors_{key}": count for key, count in counts.items()}
    theta[0, 0] = 0
    assert factors.identifiability(theta, phi)["factors_identifiable_by_features"] == 2


@pytest.mark.parametrize("model", ["fnn", "lenet"])
def test_a_feature_is_located_where_the_image_is_not_blank(model):
    network, examples = Classifier(model, (1, 64, 64), 2, width=0.1).allocate("cpu").eval(), torch.zeros(1, 1, 64, 64)
    examples[..., 4:12, 50:58] = 1
    inputs, factor = PreparedExamples(examples, torch.zeros(1), torch.ones(1)), int(network.body(examples).argmax())
    (heat,) = factors._heat(network, inputs, None, np.arange(1), examples.numpy(), factor)
    assert heat[:24, 40:].sum() > 0.9 * heat.sum()
    assert heat.max() == 1


def test_accuracy_by_uncertainty_shares_ties():
    curve = metrics.accuracy_by_uncertainty(np.array([0.9, 0.1, 0.5, 0.5]), np.array([False, True, True, False]))
    assert curve.tolist() == [1, 0.5, 0.5, 0]


@pytest.mark.parametrize("method", ["bndl", "l1", "mc-dropout"])
def test_a_head_of_format_1_predicts_as_it_did(method):
    prediction = load_posterior(FIXTURES / method).predict(load_dataset(FIXTURES / "rows.npz").test.inputs)
    table = read_table(FIXTURES / method / "predictions.csv")
    np.testing.assert_allclose(prediction.probabilities.max(1), table.numbers("confidence"), atol=1e-5)
    np.testing.assert_allclose(prediction.mutual_information, table.numbers("mutual_information"), atol=1e-5)


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.filterwarnings("ignore:.*resumes with other packages")
def test_a_bndls_checkpoint_of_format_1_resumes(tmp_path):
    out = shutil.copytree(FIXTURES / "bndl_interrupted", tmp_path / "run")
    assert main(["classify", str(FIXTURES / "rows.npz"), "--config", str(out / "config.json"), "--out", str(out)]) == 0
    resumed, whole = (json.loads((folder / "summary.json").read_text()) for folder in (out, FIXTURES / "bndl"))
    assert resumed["resumed_from_step"] == 3
    assert resumed["nll"] == pytest.approx(whole["nll"], rel=1e-4)


def test_the_examples_draws_disagree_only_between_its_classes():
    with torch.random.fork_rng(devices=[]):
        example = runpy.run_path(ROOT / "examples/use_a_decision_layer.py")
    assert example["head"].density() <= 0.1
    assert example["classes"][:2].tolist() == [0, 1]
    assert example["agreement"][2:].min() < example["agreement"][:2].min() == 1

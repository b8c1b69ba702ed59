import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from ensembayes.experiments import classify, load_posterior
from ensembayes.experiments.classification.inputs.preparation import PreparedExamples
from ensembayes.experiments.classification.unfamiliarity import FeatureLandmarks
from ensembayes.experiments.cli import main
from ensembayes.experiments.data import load_dataset
from ensembayes.models.classifiers.network import Classifier

FIXTURES = Path(__file__).parents[1] / "fixtures" / "classify_v1"


def prepared(values):
    return PreparedExamples(torch.tensor(values, dtype=torch.float32), torch.zeros(1), torch.ones(1))


def fitted(train, labels, held_out):
    """The landmarks and their measure. Without hidden layers, the features are the inputs."""
    network = Classifier("fnn", train.shape[1:], 2, hidden=[]).allocate("cpu")
    landmarks = FeatureLandmarks.fit(network, prepared(train), labels, prepared(held_out))
    return landmarks.features, lambda new: landmarks.unfamiliarity(network, prepared(new))


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_it_is_the_scaled_distance_to_the_nearest_landmark(unit):
    train, held_out, new = np.random.default_rng(0).normal(size=(3, 100, 5))
    landmarks, measure = fitted(unit * train, np.arange(100) % 2, unit * held_out)

    def distances(rows):  # between directions, the distance is √(2 · the cosine distance)
        return np.min([cdist(rows, landmarks / unit), np.sqrt(2 * cdist(rows, landmarks, "cosine"))], axis=2).T

    usual, expected = (np.linalg.norm(distances(x) / distances(held_out).mean(0), axis=1) for x in (held_out, 3 * new))
    np.testing.assert_allclose(measure(3 * unit * new), expected / np.quantile(usual, 0.95), rtol=1e-4)


@pytest.mark.parametrize("count", [4, 19, 20, 137])
def test_each_landmark_is_the_mean_of_ten_examples_even_beside_a_lone_outlier(count):
    rows = np.diag([1000.0, *np.ones(count - 1)])  # so a landmark's entries are the examples' shares in it
    shares = fitted(rows, (np.arange(count) == 0).astype(int), rows)[0] / rows.diagonal()
    assert shares.max() <= 1.0001 / min(10, count)
    assert ((shares > 0).sum(axis=0) == 1).all()


def test_repeated_rows_and_a_rare_class_are_familiar():
    labels = (np.arange(20_000) < 10).astype(int)
    rows = np.eye(3)[labels]
    common, rare, unseen = fitted(rows, labels, rows[-50:])[1](np.eye(3))
    assert max(common, rare) < 1e-3
    assert 1 < unseen < 1000


@pytest.mark.usefixtures("no_outputs")
@pytest.mark.parametrize("settings", [{"method": "mc-dropout"}, {"model": "resnet-18", "thinning": 1}])
def test_predict_leads_with_it_and_it_finds_noise(images, tmp_path, capsys, settings):
    classify(images, out=tmp_path / "run", progress=False, width=0.06, epochs=3, **settings)
    familiar = load_dataset(images).test.inputs
    noise = np.random.default_rng(0).integers(0, 256, familiar.shape, np.uint8)
    np.save(tmp_path / "new.npy", np.concatenate([familiar, noise]))
    assert main(["predict", str(tmp_path / "run"), str(tmp_path / "new.npy"), "--out", str(tmp_path / "new.csv")]) == 0
    assert capsys.readouterr().out.split()[:4] == ["prediction", "confidence", "unfamiliarity", "entropy"]
    rows = csv.DictReader((tmp_path / "new.csv").read_text().splitlines())
    usual, strange = np.reshape([float(row["unfamiliarity"]) for row in rows], (2, -1))
    assert np.quantile(usual, 0.95) == pytest.approx(1, abs=1e-4)
    assert (strange[:, None] > usual).mean() > 0.9  # the AUROC


@pytest.mark.usefixtures("no_outputs")
def test_an_older_run_predicts_without_it_and_gains_it_from_the_same_command(rows, tmp_path, capsys):
    assert main(["predict", str(FIXTURES / "rows"), str(FIXTURES / "rows.npz")]) == 0
    assert capsys.readouterr().out.startswith("prediction  confidence  entropy  mutual information  example\n")

    def trained():
        classify(rows, out=tmp_path / "run", progress=False, epochs=1, width=0.05, thinning=1)
        return load_posterior(tmp_path / "run").predict([[0, 1000, 1e9, 1]]).unfamiliarity

    expected = trained()
    shutil.move(tmp_path / "run/landmarks.safetensors", tmp_path)
    assert trained() == expected > 1


def test_landmarks_of_format_1_measure_as_they_did(tmp_path):
    run = shutil.copytree(FIXTURES / "rows", tmp_path / "run")
    shutil.copy(FIXTURES.parent / "landmarks_v1.safetensors", run / "landmarks.safetensors")
    assert load_posterior(run).predict([[0, 0, 0], [9, -9, 9]]).unfamiliarity == pytest.approx(
        [0.5408, 6.769], rel=1e-3
    )

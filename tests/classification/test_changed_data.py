"""Data and settings that differ a little from a run's must not give a wrong answer in silence."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from ensembayes.experiments import classify, load_posterior
from ensembayes.experiments.cli import main
from ensembayes.experiments.data import load_dataset, write_table

QUICK = {"hidden_sizes": [8], "epochs": 8, "step_size": 0.02, "progress": False}

pytestmark = pytest.mark.usefixtures("no_outputs")


def frame(count, seed=0):
    values = np.random.default_rng(seed).normal(size=(count, 2))
    return pd.DataFrame({"a": values[:, 0], "b": values[:, 1], "label": np.where(values[:, 0] > 0, "up", "down")})


def score(capsys, run, data):
    capsys.readouterr()
    assert main(["predict", str(run), str(data), "--score"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.fixture
def run(tmp_path):
    frame(100).to_csv(tmp_path / "data.csv", index=False)
    classify(tmp_path / "data.csv", out=tmp_path / "run", **QUICK)
    return tmp_path / "run"


def test_a_new_table_is_scored_whole_and_by_its_columns_names(run, tmp_path, capsys):
    new = frame(50, seed=1)[["b", "label", "a"]]
    new.to_csv(tmp_path / "new.csv", index=False)
    scores = score(capsys, run, tmp_path / "new.csv")
    posterior = load_posterior(run)
    wrong = np.array(posterior.class_names)[posterior.predict(new).labels] != new["label"]
    assert (scores["examples"], scores["error"]) == (50, wrong.mean())
    assert scores["error"] < 0.2
    assert score(capsys, run, tmp_path / "data.csv")["examples"] == 20


def test_scored_image_files_get_the_training_scale_and_size(tmp_path, capsys):
    labels = np.arange(40) % 2
    pixels = 0.2 + 0.6 * labels[:, None, None] + np.random.default_rng(0).uniform(-0.1, 0.1, (40, 6, 6))
    np.savez(tmp_path / "data.npz", x=pixels, y=labels)
    classify(tmp_path / "data.npz", out=tmp_path / "run", **QUICK)
    for index, label in enumerate(labels[:6]):
        (folder := tmp_path / "files" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.new("L", (9, 9), 50 + 150 * int(label)).save(folder / f"{index}.png")
    assert score(capsys, tmp_path / "run", tmp_path / "files")["error"] == 0

    # A run's own pictures, left among the classes, are no examples.
    Image.new("L", (9, 9)).save(tmp_path / "run/plot.png")
    (tmp_path / "run").rename(tmp_path / "files/run")
    assert load_dataset(tmp_path / "files", progress=False).class_names == ["0", "1"]


def test_new_files_of_floats_get_the_scale_of_those_in_training(tmp_path, capsys):
    for index in range(20):  # heights in metres, say, of which one class stays below 1
        (folder := tmp_path / "files" / "abb"[index % 3]).mkdir(parents=True, exist_ok=True)
        Image.new("F", (4, 4), [0.8, 5, 6][index % 3] + index / 200).save(folder / f"{index}.tif")
    with pytest.warns(UserWarning, match="nearly black"):
        classify(tmp_path / "files", out=tmp_path / "run", **QUICK)
    with pytest.warns(UserWarning, match="nearly black"):
        assert not load_posterior(tmp_path / "run").predict_files(tmp_path / "files/a")[1].labels.any()


@pytest.mark.filterwarnings("error")
def test_models_of_format_1_read_files_as_they_learnt_them(tmp_path):
    fixtures = Path(__file__).parents[1] / "fixtures/images_v1"
    expected = json.loads((fixtures / "expected.json").read_text())
    for name in "colour", "float":
        found = load_posterior(fixtures / f"{name}_run").predict_files(fixtures / f"{name}.tif")[1]
        np.testing.assert_allclose(found.probabilities, expected[f"{name}_run"], atol=1e-6)

    # To one that learnt on bytes, floats from 0 to 1 were black, which was wrong.
    posterior = load_posterior(fixtures.parent / "classify_v1/images")
    pixels = np.random.default_rng(0).integers(256, size=posterior.shape[1:], dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    Image.fromarray(pixels / np.float32(255)).save(tmp_path / "b.tif")
    np.testing.assert_allclose(*posterior.predict_files(tmp_path)[1].probabilities, atol=1e-5)


def test_renamed_classes_are_another_run(run, tmp_path, capsys):
    frame(100).replace({"up": "west", "down": "east"}).to_csv(tmp_path / "data.csv", index=False)
    with pytest.raises(FileExistsError, match="other names"):
        classify(tmp_path / "data.csv", out=run, **QUICK)
    assert main(["predict", str(run), str(tmp_path / "data.csv"), "--score"]) == 2
    assert "other classes" in capsys.readouterr().err


def test_other_epochs_stretch_a_saved_schedule(run, tmp_path):
    flags = ["--config", str(run / "config.json"), "--epochs", "4", "--out", str(tmp_path / "short")]
    assert main(["classify", str(tmp_path / "data.csv"), *flags]) == 0
    old, new = (json.loads((folder / "config.json").read_text())["settings"] for folder in (run, tmp_path / "short"))
    for name in "halve_every", "burn_in", "thinning":
        assert new[name] == old[name] / 2


def test_a_column_of_ids_is_no_feature(tmp_path):
    frame(20).assign(sample_id=range(20), PassengerId=range(20)).to_csv(tmp_path / "data.csv", index=False)
    with pytest.warns(UserWarning, match="names the rows"):
        assert load_dataset(tmp_path / "data.csv", progress=False).feature_names == ["a", "b"]


def test_a_negative_label_is_written_as_it_is(tmp_path):
    write_table(tmp_path / "out.csv", ["label"], [["-1"], ["-1+2"]])
    assert (tmp_path / "out.csv").read_text().split() == ['"label"', '"-1"', '"\'-1+2"']

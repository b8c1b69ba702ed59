import csv
import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ensembayes.experiments import load_posterior
from ensembayes.experiments.cli import main

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/fixtures/classify_v1"
# A formula to a spreadsheet, and broken mathtext to matplotlib.
CLASSES = "=1+1", "$^$ columns"


def command(*arguments):
    return main(list(map(str, arguments)))


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def chances(path):
    return np.array([[float(cell) for key, cell in row.items() if key.startswith("p(")] for row in table(path)])


@pytest.mark.slow
def test_a_folder_of_images_is_classified_and_new_files_are_predicted(images, tmp_path, capsys):
    for index, (pixels, label) in enumerate(zip(*np.load(images).values(), strict=True)):
        (folder := tmp_path / "data" / CLASSES[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{index}.png")
    run = tmp_path / "run"
    flags = "--model", "lenet", "--width", 0.25, "--epochs", 15, "--thinning", "1/2"
    assert command("classify", tmp_path / "data", *flags, "--out", run) == 0

    summary, predictions = json.loads((run / "summary.json").read_text()), table(run / "predictions.csv")
    assert {"test_error", "nll", "ece", "brier", "pavpu", "uncertain_fraction"} <= summary.keys()
    assert summary["test_error"] == np.mean([row["label"] != row["prediction"] for row in predictions]) < 0.1
    assert f"NLL {summary['nll']:.4f}" in capsys.readouterr().out
    assert {row["label"] for row in predictions} == {"'=1+1", CLASSES[1]}
    entropies = [float(row["entropy"]) for row in table(run / "most_uncertain.csv")]
    assert entropies == sorted((float(row["entropy"]) for row in predictions), reverse=True)
    assert sum(int(cell) for row in table(run / "confusion.csv") for cell in list(row.values())[1:]) == 16
    assert len(table(run / "curves.csv")) == 15
    for name in "confusion", "reliability", "most_uncertain":
        with Image.open(run / f"{name}.png") as picture:
            assert np.asarray(picture).std() > 0

    new = np.full((16, 16, 3), 30, np.uint8)  # of another size and mode
    new[:, 6:8] = 255
    Image.fromarray(new).save(tmp_path / "new.png")
    assert command("predict", run, tmp_path / "new.png", "--out", tmp_path / "new.csv") == 0
    assert capsys.readouterr().out.splitlines()[1].startswith(CLASSES[1])
    _, prediction = load_posterior(run).predict_files(tmp_path / "new.png")
    np.testing.assert_allclose(chances(tmp_path / "new.csv"), prediction.probabilities, atol=1e-8)
    assert command("predict", run, tmp_path / "new.png", "--out", tmp_path / "new.csv") == 2
    assert "new.csv exists" in capsys.readouterr().err


@pytest.mark.usefixtures("no_outputs")
def test_a_config_repeats_its_run_and_runs_combine(rows, tmp_path, capsys):
    def scored(name, *others):
        capsys.readouterr()
        out = tmp_path / f"{name}{len(others)}.csv"
        assert command("predict", tmp_path / name, rows, "--score", "--out", out, *others) == 0
        return json.loads(capsys.readouterr().out), chances(out)

    config = "--config", tmp_path / "a/config.json"
    command("classify", rows, "--epochs", 2, "--hidden-sizes", 8, "--dropout", "--out", tmp_path / "a")
    command("classify", rows, *config, "--out", tmp_path / "again")
    command("classify", rows, *config, "--method", "sgd", "--out", tmp_path / "b")
    settings = json.loads((tmp_path / "b/config.json").read_text())["settings"]
    assert [settings[key] for key in ("dropout", "step_size", "temperature")] == [0.5, 0.1, 0]

    (scores, a), (_, again), (_, b) = map(scored, ["a", "again", "b"])
    assert scores["nll"] == pytest.approx(json.loads((tmp_path / "a/summary.json").read_text())["nll"])
    assert (a == again).all()
    np.testing.assert_allclose(scored("a", "--combine", tmp_path / "b")[1], (a + b) / 2, atol=1e-7)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["classify", FIXTURES / "rows.npz", "--model", "resnet"], "--model must be one of fnn, lenet"),
        (["classify", FIXTURES / "rows.npz", "--thinning", "1/0"], "--thinning: must be a positive number"),
        (
            ["classify", FIXTURES / "rows.npz", "--config", ROOT / "tests/fixtures/run_v1/config.json"],
            "does not come from classify",
        ),
        (["predict", FIXTURES, FIXTURES / "rows.npz"], "give the folder of a finished classify run"),
        (["predict", FIXTURES / "rows", FIXTURES / "images.npz"], "the model takes"),
        (["predict", FIXTURES / "rows", FIXTURES / "rows.npz", "--combine", FIXTURES / "images"], "different classes"),
        (["predict", FIXTURES / "rows", FIXTURES / "images.npz", "--score"], "the model takes"),
    ],
)
def test_a_mistake_is_one_line(arguments, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert command(*arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_bad_examples_and_damaged_samples_are_refused(tmp_path):
    posterior = load_posterior(shutil.copytree(FIXTURES / "rows", tmp_path / "run"))
    for examples, message in ([1, 2, 3], r"shape \['N', 3\]"), ([[1, np.nan, 3]], "NaN"), ([["a"] * 3], "numbers"):
        with pytest.raises(ValueError, match=message):
            posterior.predict(examples)
    sample = tmp_path / "run/samples/000001.safetensors"
    sample.write_bytes(sample.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"000001\.safetensors is cut or corrupt"):
        posterior.predict([[1, 2, 3]])


def test_help_lists_the_settings_without_loading_torch():
    script = "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules)); "
    script += "from ensembayes.experiments.cli import main; main(['classify', '--help'])"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "--prior-variance" in output
    assert output.endswith("False\n")


@pytest.mark.usefixtures("no_outputs")
def test_the_example_is_less_sure_between_its_classes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prediction = runpy.run_path(ROOT / "examples/classify_a_table.py")["prediction"]
    assert prediction.labels[:2].tolist() == [0, 1]
    assert prediction.entropy[2] > 3 * prediction.entropy[:2].max()


@pytest.mark.usefixtures("no_outputs")
def test_image_files_are_brought_to_the_scale_of_the_training_arrays(images, tmp_path, capsys):
    pixels, labels = np.load(images).values()
    Image.fromarray(pixels[0]).save(tmp_path / "new.png")
    np.save(tmp_path / "new.npy", pixels[0] / 255)
    for name, values in ("unit", pixels / 255), ("centred", pixels / 128 - 1):
        np.savez(tmp_path / f"{name}.npz", x=values, y=labels)
        command("classify", tmp_path / f"{name}.npz", "--epochs", 1, "--hidden-sizes", 4, "--out", tmp_path / name)
    _, prediction = load_posterior(tmp_path / "unit").predict_files(tmp_path / "new.png", tmp_path / "new.npy")
    np.testing.assert_allclose(*prediction.log_probabilities, atol=1e-5)
    assert command("predict", tmp_path / "centred", tmp_path / "new.png") == 2
    assert "new.png is an image file" in capsys.readouterr().err

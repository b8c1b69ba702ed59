import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ensembayes.experiments import classify, load_posterior
from ensembayes.experiments.classification import machine
from ensembayes.experiments.classification.chain import Chain
from ensembayes.experiments.classification.inputs.preparation import PreparedExamples
from ensembayes.experiments.classification.settings import ClassifySettings
from ensembayes.experiments.data import load_dataset, read_table
from ensembayes.models.classifiers.network import Classifier

pytestmark = pytest.mark.usefixtures("no_outputs")

FIXTURES = Path(__file__).parents[1] / "fixtures" / "classify_v1"
FIXED = {"prior_variance": 0.3, "temperature": "1/N"}  # which needs no trials
SMALL_CNN = {"model": "5-cnn-bn", "width": 0.06, "dropout": 0.3, "epochs": 4, "burn_in": 1, "thinning": 0.5} | FIXED


def train(data, out, **settings):
    return classify(data, out=out, progress=False, **settings)


def probabilities(data, folder):
    return load_posterior(folder).predict(load_dataset(data).test.inputs).probabilities


def stop_at(monkeypatch, step, stop):
    original = Chain.step

    def stopping(chain):
        original(chain)
        if chain.steps_done == step:
            monkeypatch.setattr(Chain, "step", original)
            stop()

    monkeypatch.setattr(Chain, "step", stopping)


@pytest.mark.parametrize("method", ["psgld", "sgld", "rmsprop", "sgd"])
def test_defaults_learn_a_small_table_in_a_few_epochs(rows, tmp_path, method):
    summary = train(rows, tmp_path / "run", method=method, epochs=5)
    assert summary["test_error"] < 0.1
    assert summary["nll"] < 0.25
    assert (summary["samples"] > 1) == ("ld" in method)
    assert len(list((tmp_path / "run/samples").iterdir())) == summary["samples"]


@pytest.mark.parametrize(("model", "epochs"), [("vol-cnn", 12), ("view-cnn", 6)])
def test_shapes_are_learned_from_voxels(tmp_path, model, epochs):
    random, labels = np.random.default_rng(0), np.arange(30) % 2
    grids = np.zeros((30, 10, 10, 10), np.uint8)
    for grid, label, (a, b) in zip(grids, labels, random.integers(2, 6, (30, 2)), strict=True):
        grid[np.s_[a : a + 2, b : b + 2] if label else np.s_[:, b : b + 5]] = 1  # a rod or a slab
    np.savez(tmp_path / "shapes.npz", x=grids, y=labels)
    settings = {"model": model, "width": 0.06, "epochs": epochs, "batch_size": 8, "step_size": 5e-3, "thinning": 1}
    assert train(tmp_path / "shapes.npz", tmp_path / "run", **settings, **FIXED)["test_error"] == 0


@pytest.mark.parametrize(("temperature", "value"), [(1, 1), ("1/N", 1 / 4)])
def test_weights_that_no_data_touch_follow_the_tempered_prior(temperature, value):
    network = Classifier("fnn", (2000,), 2, hidden=[]).allocate("cpu")
    settings = ClassifySettings(method="sgld", epochs=300, halve_every=300, prior_variance=0.5, temperature=temperature)
    inputs = PreparedExamples(torch.zeros(4, 2000), torch.zeros(1), torch.ones(1))
    chain = Chain(network, settings.resolved(4), inputs, torch.tensor([0, 1, 0, 1]))
    for _ in range(300):
        chain.step()
    # An AR(1) process with coefficient 1 - 0.1 / (4 · 0.5). The variance of 4,000 draws has a relative error of 2.2%.
    assert network.head.weight.var().item() == pytest.approx(0.5 * value / (1 - 0.05 / 2), rel=0.09)


def test_a_seed_decides_the_run_and_global_state_is_left_alone(images, tmp_path):
    state = torch.get_rng_state()
    for name, seed in ("a", 1), ("b", 1), ("c", 2):
        train(images, tmp_path / name, seed=seed, **SMALL_CNN | {"epochs": 2})
    a, b, c = (probabilities(images, tmp_path / name) for name in "abc")
    assert (a == b).all()
    assert not np.allclose(a, c)
    assert torch.get_rng_state().equal(state)
    assert (torch.tensor(1e-30) * 1e-10).item() > 0


@pytest.mark.parametrize("how", ["signal", "crash"])
def test_a_stopped_run_resumes_exactly(images, tmp_path, monkeypatch, how):
    def crash():
        raise KeyboardInterrupt

    whole, broken = tmp_path / "whole", tmp_path / "broken"
    expected = train(images, whole, **SMALL_CNN)
    # A crash takes the run back to its checkpoint at step 6, from which it writes a sample and a point again.
    stop_at(monkeypatch, 6, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        train(images, broken, **SMALL_CNN)
    if how == "crash":
        stop_at(monkeypatch, 11, crash)
        with pytest.raises(KeyboardInterrupt):
            train(images, broken, **SMALL_CNN)
    assert not (broken / "summary.json").exists()

    summary = train(images, broken, **SMALL_CNN)
    assert (summary["resumed_from_step"], summary["nll"]) == (6, expected["nll"])
    assert (probabilities(images, whole) == probabilities(images, broken)).all()
    boards = [EventAccumulator(str(folder)).Reload() for folder in (whole, broken)]
    for tag, points in ("losses/train_nll", 4), ("test/error", 4), ("test_average/nll", 6):
        first, second = ([(event.step, event.value) for event in board.Scalars(tag)] for board in boards)
        assert first == second
        assert len(first) == points


def test_a_finished_run_is_kept_and_another_is_refused(rows, images, tmp_path):
    out, settings = tmp_path / "run", {"epochs": 1, "width": 0.05}
    assert train(rows, out, **settings) == train(rows, out, **settings)
    with pytest.raises(FileExistsError, match="seed is 0 there and 1 here"):
        train(rows, out, seed=1, **settings)
    with pytest.raises(FileExistsError, match="data_fingerprint is"):
        train(images, out, **settings)
    (out / "config.json").write_text(json.dumps({"env": "deep_sea/0"}))
    with pytest.raises(FileExistsError, match="config that is not from classify"):
        train(rows, out, **settings)
    (out / "config.json").unlink()
    with pytest.raises(FileExistsError, match="may be another run's"):
        train(rows, out, **settings)


def test_curves_follow_the_validation_set_where_there_is_one(rows, tmp_path):
    x, y = np.load(rows).values()
    parts = {"x_train": x[:90], "y_train": y[:90], "x_test": x[90:], "y_test": y[90:]}
    np.savez(tmp_path / "three.npz", **parts, x_val=x[90:], y_val=(y[90:] + 1) % 3)
    summary = train(tmp_path / "three.npz", tmp_path / "run", epochs=3, method="rmsprop")
    assert summary["test_error"] < 0.1 < 0.9 < summary["validation_error"]
    board = EventAccumulator(str(tmp_path / "run")).Reload()
    assert "test/error" not in board.Tags()["scalars"]
    assert board.Scalars("validation/error")[-1].value == pytest.approx(summary["validation_error"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hidden_sizes": [10**6] * 3}, "of memory .* lower --width"),
        ({"epochs": 10**6, "thinning": 1}, "over the limit of 100,000: raise --thinning"),
        ({"model": "5-cnn-bn", "batch_size": 1}, "needs batches of 2"),
        ({"model": "vol-cnn"}, "takes voxels"),
        ({"device": "cuda:99"}, "not available"),
    ],
)
def test_impossible_runs_are_refused_before_anything_is_written(images, tmp_path, settings, message):
    with pytest.raises(ValueError, match=message):
        train(images, tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_samples_that_would_fill_the_disk_are_refused(rows, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=10**7)
    monkeypatch.setattr(machine.shutil, "disk_usage", lambda _: usage)
    with pytest.raises(ValueError, match=r"10\.0 MB free: raise --thinning"):
        train(rows, tmp_path / "run", **FIXED)


def test_divergence_is_an_error_and_not_a_result(rows, tmp_path):
    with pytest.raises(FloatingPointError, match="lower --step-size"):
        train(rows, tmp_path / "run", method="sgd", step_size=1e6, epochs=3)
    assert not (tmp_path / "run/summary.json").exists()


@pytest.mark.parametrize("name", ["rows", "images", "voxels"])
def test_a_posterior_of_format_1_predicts_as_it_did(name):
    posterior, table = load_posterior(FIXTURES / name), read_table(FIXTURES / name / "predictions.csv")
    expected = np.transpose([table.numbers(f"p({label})") for label in posterior.class_names])
    np.testing.assert_allclose(probabilities(FIXTURES / f"{name}.npz", FIXTURES / name), expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*resumes with other packages")
def test_a_checkpoint_of_format_1_resumes(tmp_path):
    out = shutil.copytree(FIXTURES / "rows_interrupted", tmp_path / "run")
    settings = json.loads((out / "config.json").read_text())["settings"]
    del settings["data_fingerprint"]
    summary = train(FIXTURES / "rows.npz", out, **settings)
    assert summary["resumed_from_step"] == 5
    assert summary["nll"] == pytest.approx(json.loads((FIXTURES / "rows/summary.json").read_text())["nll"], rel=1e-4)

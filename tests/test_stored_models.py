"""What the stored posteriors, classifiers, fits and studies in `fixtures/` answer.

`fixtures/model_answers.json` holds what released code answered for each. Add to it, with
`python tests/test_stored_models.py`, but never change it.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from torch.distributions import HalfNormal, Normal

from ensembayes.experiments import load_posterior
from ensembayes.experiments.cli import main
from ensembayes.experiments.data import load_dataset
from ensembayes.experiments.regression import TableModel
from ensembayes.models import KitchenSinks
from ensembayes.samplers import OnlineSMC, Posterior

FIXTURES = Path(__file__).parent / "fixtures"


def chains(path):
    posterior = Posterior.load(path)
    return {"mean": posterior.mean, "std": posterior.std, "sigma": posterior["sigma"][:3]}


def online_smc(path):
    def log_likelihood(p, y):
        return -0.5 * ((y - p["mu"][:, None]) / p["sigma"][:, None]).square().sum(-1) - len(y) * p["sigma"].log()

    posterior = OnlineSMC.load(path, {"mu": Normal(0.0, 1.0), "sigma": HalfNormal(1.0)}, log_likelihood).posterior
    return {"mean": posterior.mean, "std": posterior.std, "log_evidence": posterior.log_evidence}


def kitchen_sinks(path):
    fit = KitchenSinks.load(path)
    mean, variance = fit.predict_latent([0.5, 2.5])
    return {"mean": mean, "variance": variance, "log_evidence": fit.log_evidence}


def classifier(path):
    data = FIXTURES / "classify_v1" / f"{path.name if path.name in ('images', 'voxels') else 'rows'}.npz"
    prediction = load_posterior(path).predict(load_dataset(data).train.inputs[:2])
    return {name: getattr(prediction, name) for name in ("probabilities", "labels", "entropy", "mutual_information")}


def table_model(path):
    model = TableModel.load(path)
    forecast = model.predict(path.parent / "rows.csv", level=0.8)
    return {name: values[:2] for name, values in forecast._asdict().items()} | {"noise_sd": model.noise_sd}


READERS = {
    "posterior_chains_v2.safetensors": chains,
    "online_smc_v1.safetensors": online_smc,
    "online_smc_v2.safetensors": online_smc,
    "kitchen_sinks_v1/primal.safetensors": kitchen_sinks,
    "kitchen_sinks_v1/dual.safetensors": kitchen_sinks,
    "kitchen_sinks_v2/mixture.safetensors": kitchen_sinks,
    "kitchen_sinks_v2/sampled.safetensors": kitchen_sinks,
    **{f"classify_v1/{name}": classifier for name in ("rows", "images", "voxels", "bndl", "l1", "mc-dropout")},
    "tables/regress_v1": table_model,
    "tables/regress_v2": table_model,
}
# Each run's command, without its settings.
RUNS = {
    "classify_v1/rows": "classify classify_v1/rows.npz",
    "regress_table_v1": "regress --data regress_table_v1/houses.csv",
    "regress_study_v1": "regress",
    "invert_v1/seismic": "invert seismic --data invert_v1/picks.csv",
    "invert_v1/synthetic": "invert synthetic",
}
# These have their right answers in another test.
ELSEWHERE = {
    "online_smc_weibull_v1.safetensors": "samplers/test_going_on.py",
    "posterior_v1.safetensors": "samplers/test_posterior.py",
    "posterior_network_v2.safetensors": "samplers/test_frozen_part.py",
    "landmarks_v1.safetensors": "classification/test_unfamiliarity.py",
    "classify_v1/rows_interrupted": "classification/test_training.py",
    "classify_v1/bndl_interrupted": "classification/test_heads.py",
    "classify_v3": "classification/test_calibration.py",
    "backbone_v1": "classification/test_backbone.py",
    "images_v1/beit_run": "classification/test_backbone.py",
    "images_v1/colour_run": "classification/test_changed_data.py",
    "images_v1/float_run": "classification/test_changed_data.py",
    "tables/classify_v1": "data/test_fitted_tables.py",
    "tables/classify_v2": "data/test_fitted_tables.py",
    "tables/guessed": "data/test_fitted_tables.py",
    "invert_v1/mnist": "inversion/test_studies.py",
}


def answers(name):
    return {key: np.asarray(value, float) for key, value in READERS[name](FIXTURES / name).items()}


@pytest.mark.filterwarnings("ignore::ensembayes.support.DataWarning")
@pytest.mark.parametrize("name", READERS)
def test_a_stored_model_answers_as_it_did(name):
    recorded = json.loads((FIXTURES / "model_answers.json").read_text())[name]
    found = answers(name)
    assert found.keys() == recorded.keys()
    for key, values in recorded.items():
        np.testing.assert_allclose(found[key], values, rtol=1e-4, atol=1e-5, err_msg=key)


@pytest.mark.filterwarnings("ignore::ensembayes.support.ResumeWarning", "ignore::ensembayes.support.DataWarning")
@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_is_recognised_by_its_own_config(name, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("ensembayes.experiments.runner.plots.to_png", lambda _: b"")
    monkeypatch.chdir(FIXTURES)
    run = shutil.copytree(name, tmp_path / "run")
    assert main([*RUNS[name].split(), "--config", str(run / "config.json"), "--out", str(run)]) == 0
    assert "already finished" in capsys.readouterr().err
    for path in Path(name).rglob("*.*"):
        assert (run / path.relative_to(name)).read_bytes() == path.read_bytes()


@pytest.mark.filterwarnings("ignore::ensembayes.support.ResumeWarning", "ignore::ensembayes.support.DataWarning")
def test_an_unfinished_fit_by_hmc_is_finished_from_its_own_config(tmp_path, monkeypatch):
    monkeypatch.setattr("ensembayes.experiments.runner.plots.to_png", lambda _: b"")
    run, data = shutil.copytree(FIXTURES / "tables/regress_v2", tmp_path / "run"), FIXTURES / "tables/rows.csv"
    assert main(["regress", "--data", str(data), "--config", str(run / "config.json"), "--out", str(run)]) == 0
    summary = json.loads((run / "summary.json").read_text())
    recorded = json.loads((FIXTURES / "model_answers.json").read_text())["tables/regress_v2"]
    assert (summary["method"], summary["noise_sd"]) == ("hmc", pytest.approx(recorded["noise_sd"], rel=1e-4))


def is_a_models(path):
    """Agents' files have a test of their own."""
    if path.name == "config.json":
        return json.loads(path.read_text()).get("command", "").startswith(("classify", "regress", "invert"))
    with safe_open(path, "numpy") as file:
        return any(
            key.startswith("ensembayes_") and key != "ensembayes_format_version" for key in file.metadata() or ()
        )


def test_every_stored_model_has_its_answers():
    files = filter(is_a_models, [*FIXTURES.rglob("*.safetensors"), *FIXTURES.rglob("config.json")])
    covered = [FIXTURES / name for name in READERS | RUNS | ELSEWHERE]
    assert [path for path in files if not any(map(path.is_relative_to, covered))] == []
    for name, test in ELSEWHERE.items():
        assert Path(name).parts[0] in (FIXTURES.parent / test).read_text()


if __name__ == "__main__":
    rounded = np.vectorize(lambda value: float(f"{value:.7g}"))
    entries = {name: {key: rounded(values).tolist() for key, values in answers(name).items()} for name in READERS}
    print("{\n" + ",\n".join(f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items()) + "\n}")

"""Heads on frozen backbones, which here are tiny, random and local."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from ensembayes.experiments import classify, load_posterior
from ensembayes.experiments.classification.inputs import features
from ensembayes.experiments.classification.metrics import scores
from ensembayes.experiments.data import load_dataset, read_table
from ensembayes.models.classifiers import backbone as backbone_module
from ensembayes.models.classifiers.backbone import Backbone

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.usefixtures("no_outputs")

FIXTURES = Path(__file__).parents[1] / "fixtures/backbone_v1"
CPU = torch.device("cpu")
MEAN, SD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/ensembayes/features"


def saved_classifier(kind, folder):
    """Whole classifiers, as the Hub's checkpoints are."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        if kind == "resnet":
            config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 64], depths=[1, 1])
            model = transformers.ResNetForImageClassification(config)
        else:
            sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
            model = transformers.ViTForImageClassification(transformers.ViTConfig(image_size=16, patch_size=4, **sizes))
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"size": 16, "image_mean": MEAN, "image_std": SD}))
    return model.eval()


@pytest.fixture
def resnet(tmp_path):
    saved_classifier("resnet", tmp_path / "resnet")
    return tmp_path / "resnet"


@pytest.mark.parametrize("kind", ["resnet", "vit"])
def test_features_are_what_the_checkpoints_own_class_layer_takes(kind, tmp_path):
    model, images = saved_classifier(kind, tmp_path), torch.rand(3, 3, 16, 16, generator=torch.Generator())
    expected = model((images - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(SD).view(3, 1, 1)).logits
    torch.testing.assert_close(
        model.classifier(Backbone(str(tmp_path), None, "float32", CPU).features(images)), expected
    )

    larger = Backbone(str(tmp_path), 24, "float32", CPU)
    traced, layer = larger.traced(images[:, :1])
    torch.testing.assert_close(traced, larger.features(images[:, [0, 0, 0]]))
    (gradient,) = torch.autograd.grad(traced[:, 0].sum(), layer)
    assert larger.as_maps(gradient).shape[2:] == {"resnet": (3, 3), "vit": (6, 6)}[kind]
    assert larger.as_maps(gradient).any()
    halved = Backbone(str(tmp_path), 24, "bfloat16", CPU).features(images[:, :1])
    assert 0 < (halved - traced).norm() < 0.05 * traced.norm()


def test_a_head_trains_on_features_that_are_extracted_once(images, resnet, tmp_path, cache, monkeypatch):
    settings = {"backbone": resnet, "epochs": 10, "step_size": 0.03}
    summary = classify(images, out=tmp_path / "bndl", method="bndl", **settings)
    assert summary["test_error"] < 0.2
    assert (tmp_path / "bndl/features.png").exists()
    assert json.loads((tmp_path / "bndl/config.json").read_text())["settings"]["hidden_sizes"] == [256]
    posterior, test = load_posterior(tmp_path / "bndl"), load_dataset(images).test
    assert scores(posterior.predict(test.inputs), test.labels)["nll"] == pytest.approx(summary["nll"])

    extracted, extract = [], features._extract
    monkeypatch.setattr(features, "_extract", lambda *given: extracted.append(len(given[1])) or extract(*given))
    assert classify(images, out=tmp_path / "psgld", **settings)["test_error"] < 0.2
    assert extracted == []
    min(cache.glob("*/*"), key=lambda path: path.stat().st_size).write_bytes(b"cut")
    classify(images, out=tmp_path / "again", method="linear", **settings)
    classify(images, out=tmp_path / "larger", method="linear", backbone_size=20, **settings)
    assert extracted == [16, 64, 16]

    saved_classifier("vit", resnet)
    with pytest.raises(ValueError, match="has changed since the head was trained"):
        load_posterior(tmp_path / "bndl")


def test_unfit_backbones_and_data_are_refused(images, rows, resnet, tmp_path, monkeypatch):
    def refused(message, data=images, **settings):
        with pytest.raises(ValueError, match=message):
            classify(data, out=tmp_path / "run", backbone=resnet, **settings)

    refused("takes grey or colour images", rows)
    refused("takes the place of --model lenet", model="lenet")
    np.savez(tmp_path / "centred.npz", x=np.load(images)["x"] - 128.0, y=np.load(images)["y"])
    refused("not from -128 to 127", tmp_path / "centred.npz")
    weights = safetensors.torch.load_file(resnet / "model.safetensors")
    safetensors.torch.save_file({k: v for k, v in weights.items() if "embedder" not in k}, resnet / "model.safetensors")
    refused("lacks weights")
    (resnet / "config.json").write_text("[]")
    refused("not described as an image model")
    (resnet / "model.safetensors").rename(resnet / "pytorch_model.bin")
    refused(r"must have .* model\.safetensors")
    monkeypatch.setattr(backbone_module, "find_spec", lambda _: None)
    refused("needs the transformers package")


def test_a_head_and_cached_features_of_format_1_still_serve(cache, monkeypatch):
    monkeypatch.chdir(FIXTURES)  # the fixture names its backbone by a relative path
    posterior, examples = load_posterior("run"), load_dataset("../classify_v1/images.npz").test.inputs
    expected = read_table(FIXTURES / "run/predictions.csv").numbers("confidence")
    np.testing.assert_allclose(posterior.predict(examples).probabilities.max(1), expected, atol=1e-4)

    fresh = posterior._extractor.features(examples, cached=False, progress=False)
    shutil.copytree("features", cache)
    monkeypatch.delattr(features, "_extract")
    np.testing.assert_allclose(posterior._extractor.features(examples, cached=True, progress=False), fresh, atol=1e-5)

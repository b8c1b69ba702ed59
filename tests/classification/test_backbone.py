"""Heads on frozen backbones, which here are tiny, random and local."""

import json
import runpy
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

from ensembayes.experiments import classify, load_posterior
from ensembayes.experiments.classification.inputs import features
from ensembayes.experiments.classification.metrics import scores
from ensembayes.experiments.data import load_dataset, read_table
from ensembayes.experiments.data.formats import class_folders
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
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"image_size": 16, "patch_size": 4}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        if kind == "resnet":
            config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 64], depths=[1, 1])
            model = transformers.ResNetForImageClassification(config)
        elif kind == "mae":
            model = transformers.ViTMAEModel(transformers.ViTMAEConfig(**sizes))
        elif kind == "data2vec":
            model = transformers.Data2VecVisionForImageClassification(transformers.Data2VecVisionConfig(**sizes))
        elif kind.startswith("beit"):
            config = transformers.BeitConfig(use_mean_pooling=kind == "beit-mean", **sizes)
            model = transformers.BeitForImageClassification(config)
        else:
            model = transformers.ViTForImageClassification(transformers.ViTConfig(**sizes))
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"size": 16, "image_mean": MEAN, "image_std": SD}))
    return model.eval()


@pytest.fixture
def resnet(tmp_path):
    saved_classifier("resnet", tmp_path / "resnet")
    return tmp_path / "resnet"


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["resnet", "vit", "beit-mean", "beit-token", "data2vec"])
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
    assert larger.as_maps(gradient).shape[2:] == ((3, 3) if kind == "resnet" else (6, 6))
    assert larger.as_maps(gradient).any()
    halved = Backbone(str(tmp_path), 24, "bfloat16", CPU).features(images[:, :1])
    assert 0 < (halved - traced).norm() < 0.05 * traced.norm()


def test_a_masked_autoencoder_sees_every_patch_in_its_place(tmp_path):
    model, images = saved_classifier("mae", tmp_path), torch.rand(3, 3, 16, 16, generator=torch.Generator())
    backbone, state = Backbone(str(tmp_path), None, "float32", CPU), torch.get_rng_state()
    found = backbone.features(images)
    assert torch.equal(found, backbone.features(images))
    assert torch.equal(backbone.traced(images)[1], backbone.traced(images)[1])
    assert torch.equal(state, torch.get_rng_state())
    model.config.mask_ratio = 0.0
    pixels = (images - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(SD).view(3, 1, 1)
    torch.testing.assert_close(found, model(pixels).last_hidden_state[:, 0])
    assert backbone.recipe != backbone.fingerprint  # which names the masked features that may be in a cache


@pytest.mark.parametrize("fault", [lambda x: x + 0.01 * torch.rand_like(x), lambda x: x - x.mean(0)])
def test_features_that_do_not_repeat_are_refused(resnet, fault):
    backbone = Backbone(str(resnet), None, "float32", CPU)
    backbone._model.embedder.register_forward_hook(lambda module, given, output: fault(output))
    with pytest.raises(ValueError, match="other features in another call or batch"):
        backbone.features(torch.ones(1, 3, 16, 16))


def test_an_older_head_keeps_its_class_token_and_a_new_one_does_not_take_its_cache(monkeypatch):
    monkeypatch.chdir(FIXTURES.parent / "images_v1")
    posterior = load_posterior("beit_run")
    found = posterior.predict_files("colour.tif")[1].probabilities
    np.testing.assert_allclose(found, json.loads(Path("expected.json").read_text())["beit_run"], atol=1e-5)
    pixels, new = np.zeros((1, 3, 4, 4)), Backbone("beit", None, "float32", CPU)
    assert features._file_name(new, pixels, 1) != features._file_name(posterior.backbone.backbone, pixels, 1)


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

    fresh = posterior.backbone.features(examples, cached=False, progress=False)
    shutil.copytree("features", cache)
    monkeypatch.delattr(features, "_extract")
    np.testing.assert_allclose(posterior.backbone.features(examples, cached=True, progress=False), fresh, atol=1e-5)


@pytest.mark.slow
def test_the_last_layer_example_runs_on_a_tiny_distilbert(tmp_path, monkeypatch, capsys):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "and", "."]
    transformers.DistilBertTokenizer(vocab={word: index for index, word in enumerate(words)}).save_pretrained(tmp_path)
    config = transformers.DistilBertConfig(vocab_size=8, dim=4, n_layers=1, n_heads=1, hidden_dim=4)
    transformers.DistilBertModel(config).save_pretrained(tmp_path)
    monkeypatch.setattr("sys.argv", ["", f"--model={tmp_path}", "--draws=5", f"--out={tmp_path / 'posterior'}"])
    names = runpy.run_path(Path(__file__).parents[2] / "examples" / "sample_a_last_layer.py")
    model, tokens = names["model"], names["tokenizer"](names["NEW"], padding=True, return_tensors="pt")
    torch.nn.utils.vector_to_parameters(names["posterior"].particles[-1], model.head.parameters())
    torch.testing.assert_close(names["prediction"].outputs[-1], model(**tokens))
    assert "20 draws of 10 parameters" in capsys.readouterr().out


@pytest.mark.parametrize(("size", "shape"), [((100, 90), (80, 80)), ((70, 30), (70, 70)), ((20, 10), (10, 20))])
def test_photos_keep_the_detail_that_the_backbone_takes(resnet, tmp_path, monkeypatch, size, shape):
    for index in range(10):
        (folder := tmp_path / f"photos/{index % 2}").mkdir(parents=True, exist_ok=True)
        Image.new("L", size, 20 * index).save(folder / f"{index}.png")
    settings = {"backbone": resnet, "backbone_size": 80, "method": "linear", "epochs": 1, "prior_variance": 1}
    run = partial(classify, tmp_path / "photos", progress=False, **settings)
    assert run(out=tmp_path / "new") == run(out=tmp_path / "new")
    assert load_posterior(tmp_path / "new").shape[1:] == shape
    with monkeypatch.context() as earlier:  # as releases did that knew only 64 pixels
        earlier.setattr(class_folders, "usual_size", lambda files, *_, usual=class_folders.usual_size: usual(files))
        summary = run(out=tmp_path / "old")
    (tmp_path / "old/summary.json").unlink()
    assert run(out=tmp_path / "old")["nll"] == summary["nll"]
    assert max(load_posterior(tmp_path / "old").shape) <= 64

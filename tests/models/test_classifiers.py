import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from ensembayes.experiments.classification.settings import MODEL_STEPS
from ensembayes.models.classifiers.architectures import ARCHITECTURES
from ensembayes.models.classifiers.layers import Projection, SeededDropout
from ensembayes.models.classifiers.network import Classifier
from ensembayes.models.classifiers.views import CAMERAS, render_views
from ensembayes.samplers import PSGLD

SHAPES = dict.fromkeys(["fnn", "lenet", "4-cnn", "5-cnn", "5-cnn-bn"], (1, 28, 28))
SHAPES |= {"vol-cnn": (1, 30, 30, 30), "view-cnn": (12, 64, 64), "vgg-b": (3, 32, 32), "vgg-b-bn": (3, 32, 32)}
SHAPES["resnet-18"] = 3, 32, 32


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def test_the_command_offers_every_architecture():
    assert list(MODEL_STEPS) == list(ARCHITECTURES) == list(SHAPES)


@pytest.mark.parametrize(
    ("name", "convolutions", "dense", "norms"),
    [
        ("fnn", [], [784, 400, 400], 0),
        ("lenet", [32, 64], [64 * 10 * 10, 200, 200], 0),
        ("4-cnn", [32, 64, 64, 64], [64 * 5 * 5, 200, 200], 0),
        ("5-cnn", [64, 64, 64, 128, 128], [128 * 10 * 10, 512, 512], 0),
        ("5-cnn-bn", [64, 64, 64, 128, 128], [128 * 10 * 10, 512, 512], 7),
        ("vol-cnn", [48, 160, 512], [512 * 7**3, 1200, 4000], 2),
        ("view-cnn", [96, 256, 512, 512, 512], [512, 4096, 1000], 5),
        ("vgg-b", [64, 64, 128, 128, 256, 256, 256, *[512] * 6], [512, 512], 0),
        ("vgg-b-bn", [64, 64, 128, 128, 256, 256, 256, *[512] * 6], [512, 512], 14),
    ],
)
def test_full_size_layers_are_the_papers_and_take_no_memory_yet(name, convolutions, dense, norms):
    network = Classifier(name, SHAPES[name], 10)
    layers = list(network.modules())
    assert [layer.out_channels for layer in layers if isinstance(layer, nn.Conv2d | nn.Conv3d)] == convolutions
    assert [layer.in_features for layer in layers if isinstance(layer, nn.Linear)] == dense
    assert len(network.norms) == norms
    assert all(parameter.is_meta for parameter in network.parameters())


@pytest.mark.parametrize("name", SHAPES)
def test_a_step_moves_every_layer(name):
    # At full width Vol-CNN takes 3 GB. `benchmarks/classification_speed.py steps` runs that.
    network = Classifier(name, SHAPES[name], 10, width=0.2 if name == "vol-cnn" else 1).allocate("cpu")
    weights = [parameter for parameter in network.parameters() if parameter.ndim > 1]
    before = [weight.detach().clone() for weight in weights]
    functional.cross_entropy(network(noise(3, *SHAPES[name])), torch.arange(3)).backward()
    assert all(weight.grad.any() for weight in weights)
    PSGLD(network.parameters(), 1e-4, num_data=100, temperature=0).step()
    assert all(new.isfinite().all() and not new.equal(old) for new, old in zip(weights, before, strict=True))


def test_lenet_matches_the_textbook_order_of_layers():
    network = Classifier("lenet", (1, 12, 12), 3, width=0.25).allocate("cpu")
    weights = list(network.parameters())
    inputs = hidden = noise(4, 1, 12, 12)
    for index in 0, 2:
        hidden = functional.max_pool2d(functional.conv2d(hidden, *weights[index : index + 2], padding=4).relu(), 2)
    for index in 4, 6:
        hidden = functional.linear(hidden.flatten(1), *weights[index : index + 2]).relu()
    torch.testing.assert_close(network(inputs), functional.linear(hidden, *weights[8:]))


@pytest.mark.parametrize(("channels", "side"), [(3, 8), (4, 7), (6, 1)])
def test_a_projection_equals_the_strided_convolution(channels, side):
    strided, projection = nn.Conv2d(channels, 8, 1, 2, bias=False), Projection(channels, 8, 2)
    projection.load_state_dict(strided.state_dict())
    results = []
    for layer, layout in (strided, torch.contiguous_format), (projection, torch.channels_last):
        maps = noise(5, channels, side, side).to(memory_format=layout).requires_grad_()
        outputs = layer.to(memory_format=layout)(maps)
        results.append((outputs, *torch.autograd.grad(outputs, (maps, layer.weight), noise(*outputs.shape))))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", SHAPES)
def test_no_model_has_the_strided_pointwise_convolution_that_corrupts_torchs_heap(name):
    layers = [layer for layer in Classifier(name, SHAPES[name], 10).modules() if hasattr(layer, "out_channels")]
    assert not [layer for layer in layers if max(layer.kernel_size) == 1 < max(layer.stride)]


def test_the_smallest_side_that_is_named_fits():
    with pytest.raises(ValueError, match=r"vgg-b needs sides of at least 32, and the examples are 40 x 31"):
        Classifier("vgg-b", (1, 40, 31), 2)
    assert Classifier("vgg-b", (1, 40, 32), 2, width=0.05).allocate("cpu")(noise(1, 1, 40, 32)).shape == (1, 2)


def test_dropout_has_the_papers_rates_and_keeps_the_mean():
    def rates(name, shape):
        return [layer.rate for layer in Classifier(name, shape, 2, dropout=0.5).modules() if hasattr(layer, "rate")]

    assert rates("fnn", (784,)) == [0.2, 0.5, 0.5]
    assert rates("lenet", (1, 28, 28)) == [0.2, 0.2, 0.5, 0.5]
    assert rates("fnn", (4,)) == [0.5, 0.5]
    layer = SeededDropout(0.2)
    layer.generator = torch.Generator().manual_seed(0)
    dropped = layer(torch.ones(10_000))
    assert dropped.unique().tolist() == [0, 1.25]
    assert abs(dropped.mean() - 1) < 4 * 0.005
    assert layer.eval()(torch.ones(100)).all()


def test_batch_norm_is_measured_on_the_present_weights_without_dropout():
    network = Classifier("5-cnn-bn", (1, 8, 8), 2, width=0.1, dropout=0.5).allocate("cpu")
    network(noise(8, 1, 8, 8) + 100)
    inputs = noise(16, 1, 8, 8)
    network.measure_norms(inputs.split(8))
    torch.testing.assert_close(network.norms[0].running_mean, network.body[0](inputs).mean((0, 2, 3)))
    last = network.norms[-1].running_mean.clone()
    network.train().measure_norms(inputs.split(8))
    assert network.norms[-1].running_mean.equal(last)


def test_view_cnn_ignores_the_order_of_views_but_not_their_content():
    network = Classifier("view-cnn", (12, 64, 64), 3, width=0.1).allocate("cpu").eval()
    views = noise(2, 12, 64, 64)
    torch.testing.assert_close(network(views), network(views.roll(5, 1)))
    assert not torch.allclose(network(views), network(views[:, [0] * 12]))


def test_views_of_a_ball_are_discs_at_the_right_depth():
    cells = np.indices((30, 30, 30)).transpose(1, 2, 3, 0) + 0.5 - 15
    offset, radius, half_width = np.array([5.0, -3, 1]), 8, 15 * np.sqrt(3)
    ball = np.linalg.norm(cells - offset, axis=-1) < radius
    views, empty = render_views(np.stack([ball, ball & False]))
    assert not empty.any()
    pixel, level = 2 * half_width / 64, (255 - 32) / (2 * half_width)
    # A voxel's corners stick out by up to half its diagonal.
    np.testing.assert_allclose(np.sqrt((views > 0).sum((1, 2)) / np.pi) * pixel, radius, atol=0.5)
    nearest = (views.max((1, 2)) - 32) / level - half_width
    np.testing.assert_allclose(nearest, CAMERAS @ offset + radius, atol=1)

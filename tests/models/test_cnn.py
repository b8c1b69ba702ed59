import math

import numpy as np
import pytest
import torch
from torch.nn import functional

from ensembayes.models.cnn.network import CNN
from ensembayes.models.cnn.numba_network import NumbaCNN
from ensembayes.models.cnn.patches import BIAS_INPUT, Patches
from ensembayes.models.ensemble import Ensemble, draw_members
from ensembayes.samplers.networks.inputs import Inputs

GAINS, SLOPE = (0.5, 0.3, 2.0), 0.1


def cnn(shape, filters, others=0, backend="numba", device="cpu"):
    patches = Patches(others + math.prod(shape), others, shape)
    network = (NumbaCNN if backend == "numba" else CNN)(patches, (filters, 7, 3), GAINS, SLOPE)
    return Ensemble(network, *draw_members(network, 2, 0.5, False, 0, torch.device(device)), 0.0)


def by_conv2d(ensemble, member, flat, shape, kernel, stride):
    """For images `[rows, columns, channels]` after any other inputs, which add to every position."""
    first, second, last = ensemble.network.layers(member)
    others, pixels = flat.shape[1] - math.prod(shape), math.prod(kernel) * shape[2]
    images = flat[:, others:].reshape(-1, *shape).permute(0, 3, 1, 2)
    maps = functional.conv2d(images, first[:pixels].view(*kernel, shape[2], -1).permute(3, 2, 0, 1), stride=stride)
    maps = maps + (flat[:, :others] @ first[pixels:-1] + BIAS_INPUT * first[-1])[..., None, None]
    hidden = functional.leaky_relu(GAINS[0] * maps.flatten(1), SLOPE)
    hidden = functional.leaky_relu(GAINS[1] * (hidden @ second[:-1] + second[-1]), SLOPE)
    return GAINS[2] * (hidden @ last[:-1] + last[-1])


@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "filters", "others", "batch"),
    [((10, 10, 4), (3, 3), 1, 8, 0, 45), ((7, 5, 1), (3, 3), 1, 19, 4, 1), ((24, 4, 2), (6, 3), (3, 1), 3, 1, 32)],
)
def test_the_outputs_and_gradients_are_those_of_conv2d_and_autograd(
    platform, shape, kernel, stride, filters, others, batch, monkeypatch
):
    monkeypatch.setattr("ensembayes.models.cnn.network._PATCH_ENTRIES_AT_ONCE", 20_000)  # only the first is split
    ensemble, generator = cnn(shape, filters, others, **platform), torch.Generator().manual_seed(0)
    flat, (targets, weights) = (
        torch.randn(size, generator=generator) for size in ((batch, ensemble.network.patches.size), (2, 2, batch))
    )
    heads, members = torch.arange(batch) % 3, ensemble.parameters.cpu().clone().requires_grad_()
    outputs = torch.stack([by_conv2d(ensemble, member, flat, shape, kernel, stride) for member in members])
    torch.testing.assert_close(ensemble(flat).cpu(), outputs, atol=1e-4, rtol=1e-4)

    chosen, gradient = outputs[:, range(batch), heads], torch.zeros_like(ensemble.parameters)
    residuals = ensemble.network.add_fit_gradient(ensemble.parameters, Inputs(flat), heads, targets, weights, gradient)
    (expected,) = torch.autograd.grad(-(weights * (targets - chosen).square()).sum() / 2, members, retain_graph=True)
    torch.testing.assert_close(torch.as_tensor(residuals).cpu(), targets - chosen, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(gradient.cpu(), expected, atol=1e-3, rtol=1e-3)

    squares = sum(torch.autograd.grad(each, members, retain_graph=True)[0].square() for each in chosen.sum(0)) / batch
    traces = torch.stack([layer.sum((1, 2)) for layer in ensemble.network.layers(squares)], 1)
    found = ensemble.network.layer_traces(ensemble.parameters, Inputs(flat), heads)
    torch.testing.assert_close(found.cpu(), traces, atol=0, rtol=1e-3)


def test_sparse_images_give_what_dense_ones_do(platform):
    ensemble = cnn((6, 6), 4, **platform)
    sparse = Inputs(np.float32([[1, 2], [3, 0]]), np.int32([[0, 35], [14, 0]]))
    outputs = torch.as_tensor(ensemble.network.forward(ensemble.parameters, sparse))
    torch.testing.assert_close(outputs, ensemble(sparse.dense(36, torch.device("cpu"))))


@pytest.mark.parametrize(
    ("shape", "patch", "positions"),
    [
        ((10, 10, 10), 90, 64),
        ((4, 84, 84), 4 * 18**2, 81),
        ((210, 160, 3), 42 * 32 * 3, 81),
        ((20, 7, 7), 180, 25),
        ((10, 5, 4), 36, 24),
        ((2, 10, 10, 4), 72, 64),
        ((1, 6), 3, 4),
    ],
)
def test_the_patches_find_rows_and_columns_and_leave_out_no_pixel(shape, patch, positions):
    places = Patches(math.prod(shape), 0, shape).places
    assert places.shape == (patch, positions)
    assert len(np.unique(places)) == math.prod(shape)


def test_each_channel_may_have_its_own_units():
    images = np.random.default_rng(0).integers(2, size=(9, 5, 5, 2)).astype(np.float32)
    outputs = []
    for scaled in images, images * np.float32([255, 1e-6]) + np.float32([1000, 0]):
        ensemble = cnn((5, 5, 2), 4)
        for image in (flat := scaled.reshape(9, -1)):
            ensemble.network.patches.record(image)
        outputs.append(ensemble(torch.from_numpy(flat)))
    torch.testing.assert_close(*outputs)


def test_too_large_an_image_is_refused():
    with pytest.raises(ValueError, match="shrink it with a wrapper"):
        Patches(500 * 500 * 3, 0, (500, 500, 3))


def test_the_mass_keeps_every_layer_s_curvature_within_the_mlp_s_bound():
    ensemble, flat = cnn((5, 5, 1), 3), torch.rand(64, 25, generator=torch.Generator().manual_seed(0))
    heads, member = torch.arange(64) % 3, ensemble.parameters[0]
    jacobian = torch.func.jacrev(lambda each: by_conv2d(ensemble, each, flat, (5, 5, 1), (3, 3), 1)[range(64), heads])(
        member
    )
    network, batch = ensemble.network, (ensemble.parameters, Inputs(flat))
    diagonal = network.curvature(*batch, heads, 64.0, torch.zeros(25), whiten=True)
    whitened, blocks = jacobian * diagonal[0].rsqrt(), network.mass_blocks(*batch)
    assert sum(block.of(member).numel() for block in blocks) == len(member)
    for block in blocks:
        block.of(whitened).copy_(block.root[0] @ block.of(whitened))
    for layer in ensemble.network.layers(whitened):
        assert 0.01 < torch.linalg.matrix_norm(layer.flatten(1), 2) ** 2 < 1

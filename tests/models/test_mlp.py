from itertools import pairwise

import numpy as np
import pytest
import torch
from torch import nn

from ensembayes.models import EnsembleMLP
from ensembayes.samplers.networks.inputs import Inputs
from ensembayes.samplers.networks.network import CURVATURE_EXAMPLES, EIGENVALUE_BOUND, Network

MEMBERS, BATCH, SLOPE = 3, 9, 0.1
SHAPES = [(12, 3), (12, 1, 1), (12, 20, 2), (12, 7, 19, 5, 4), (3, 5, 30)]


def make(sizes, platform, **options):
    gains = [0.5 + index / 4 for index in range(len(sizes) - 1)]
    return EnsembleMLP(sizes, MEMBERS, gains=gains, weight_sd=0.7, negative_slope=SLOPE, **platform, **options), gains


def plain_forward(flat, sizes, gains, x):
    """One member as ordinary torch layers, which read the flat vector in order."""
    start = 0
    for index, ((fan_in, fan_out), gain) in enumerate(zip(pairwise(sizes), gains, strict=True)):
        weight = flat[start : start + fan_in * fan_out].view(fan_in, fan_out)
        start += (fan_in + 1) * fan_out
        x = nn.functional.leaky_relu(x, SLOPE) if index else x
        x = gain * nn.functional.linear(x, weight.T, flat[start - fan_out : start])
    assert start == len(flat)
    return x


def random_inputs(width, sparse, rng):
    """The same batch as `Inputs` and as a dense matrix. Sparse rows have padding and share columns."""
    if not sparse:
        values = rng.normal(size=(BATCH, width)).astype(np.float32)
        return Inputs(values), torch.tensor(values).double()
    values = (rng.normal(size=(BATCH, 3)) * (rng.random((BATCH, 3)) < 0.7)).astype(np.float32)
    columns = rng.integers(width, size=(BATCH, 3), dtype=np.int32)
    dense = np.zeros((BATCH, width))
    np.add.at(dense, (np.arange(BATCH)[:, None], columns), values)
    return Inputs(values, columns), torch.tensor(dense)


def assert_close(actual, expected):
    torch.testing.assert_close(torch.as_tensor(actual).cpu().double(), expected.detach(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("sizes", SHAPES, ids=str)
@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
@pytest.mark.parametrize("weight_rows", [1, MEMBERS])
def test_outputs_and_gradients_equal_autograd_on_a_loop_of_plain_networks(platform, sizes, sparse, weight_rows):
    (ensemble, gains), rng = make(sizes, platform), np.random.default_rng(0)
    inputs, dense = random_inputs(sizes[0], sparse, rng)
    heads = rng.integers(sizes[-1], size=BATCH)
    targets, weights = rng.random((MEMBERS, BATCH), np.float32), rng.random((weight_rows, BATCH), np.float32)
    shifts = rng.random((BATCH, MEMBERS, sizes[-1]), np.float32)

    leaves = ensemble.parameters.cpu().double().requires_grad_()
    outputs = torch.stack([plain_forward(member, sizes, gains, dense) for member in leaves])
    residuals = torch.tensor(targets) - outputs[:, range(BATCH), heads]
    (-0.5 * torch.tensor(weights) * residuals.square()).sum().backward()

    network, parameters, gradient = ensemble.network, ensemble.parameters, torch.ones_like(ensemble.parameters)
    assert network.backend == platform["backend"]
    assert_close(network.forward(parameters, inputs), outputs)
    assert_close(network.highest_output(parameters, inputs), outputs.amax(-1))
    shifted = outputs + torch.tensor(shifts).transpose(0, 1)
    assert_close(network.highest_output(parameters, inputs, shifts), shifted.amax(-1))
    assert_close(network.add_fit_gradient(parameters, inputs, heads, targets, weights, gradient), residuals)
    assert_close(gradient, 1 + leaves.grad)


@pytest.mark.parametrize("sizes", [(40, 50, 50, 3), (40, 16, 81, 33), (40, 400, 400, 2)], ids=str)
@pytest.mark.parametrize("batch", [1, 16, 33, 64, 148, 200])
@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
def test_numba_equals_torch_over_whole_and_partial_chunks(sizes, batch, sparse):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(batch, 2 if sparse else sizes[0])).astype(np.float32)
    inputs = Inputs(values, rng.integers(sizes[0], size=values.shape, dtype=np.int32) if sparse else None)
    fit = rng.integers(sizes[-1], size=batch), *rng.random((2, MEMBERS, batch), np.float32)
    results = []
    for backend in "numba", "torch":
        ensemble = EnsembleMLP(sizes, MEMBERS, weight_sd=0.1, backend=backend)
        gradient = torch.zeros_like(ensemble.parameters)
        residuals = ensemble.network.add_fit_gradient(ensemble.parameters, inputs, *fit, gradient)
        traces = ensemble.network.layer_traces(ensemble.parameters, inputs, fit[0])
        results.append([ensemble.network.forward(ensemble.parameters, inputs), residuals, gradient, traces])
    for ours, reference in zip(*results, strict=True):
        assert_close(ours, reference.double())


def test_calling_adds_the_scaled_prior_network(platform):
    sizes, x = (4, 6, 2), torch.linspace(-1, 1, 20).view(5, 4).double()
    ensemble, gains = make(sizes, platform, prior_scale=3.0)
    trained, prior = (
        torch.stack([plain_forward(member, sizes, gains, x) for member in parameters.cpu().double()])
        for parameters in (ensemble.parameters, ensemble.prior_parameters)
    )
    assert not torch.allclose(trained, prior)
    assert_close(ensemble(x), trained + 3 * prior)


def test_nan_in_one_member_shows_there_and_nowhere_else(platform):
    ensemble, _ = make((4, 6, 3), platform)
    ensemble.layers(ensemble.parameters)[-1][1, -1, 1] = torch.nan
    highest = ensemble.network.highest_output(ensemble.parameters, Inputs(np.ones((1, 4), np.float32)))
    assert torch.as_tensor(highest).isnan().flatten().tolist() == [False, True, False]


def test_default_weights_are_truncated_normal_with_zero_biases():
    ensemble = EnsembleMLP((100, 400, 25), 4)
    for layer, fan_in in zip(ensemble.layers(ensemble.parameters), (100, 400), strict=True):
        standardised = layer[:, :-1] * fan_in**0.5
        assert standardised.abs().max() <= 2
        truncated_sd = 0.8796
        assert standardised.std() == pytest.approx(truncated_sd, abs=4 / (2 * standardised.numel()) ** 0.5)
        assert not layer[:, -1].any()


def test_curvature_is_the_gauss_newton_trace_of_each_later_layer(platform):
    sizes, rng = (5, 6, 4, 2), np.random.default_rng(1)
    ensemble, gains = make(sizes, platform)
    (inputs, dense), heads = random_inputs(5, False, rng), rng.integers(2, size=BATCH)
    energy = dense.square().sum(0).to(ensemble.parameters)
    traces = ensemble.network.curvature(ensemble.parameters, inputs, heads, BATCH, energy, whiten=False)
    jacobians = torch.vmap(
        torch.func.jacrev(lambda flat: plain_forward(flat, sizes, gains, dense)[range(BATCH), heads])
    )
    diagonals = ensemble.layers(jacobians(ensemble.parameters.cpu().double()).square().sum(1))
    for index in (1, 2):
        diagonal = diagonals[index]
        assert_close(ensemble.layers(traces)[index], diagonal.sum((1, 2), keepdim=True).expand_as(diagonal))


@pytest.mark.parametrize("sparse", [False, True])
def test_the_torch_form_never_reads_from_its_device(sparse):
    """Meta tensors hold no data, so a host read or a stray CPU tensor fails here as it would stall on a GPU."""
    ensemble = EnsembleMLP((12, 5, 2), MEMBERS, device="meta")
    inputs, _ = random_inputs(12, sparse, np.random.default_rng(0))
    fit = np.zeros(BATCH, np.int64), np.zeros((MEMBERS, BATCH), np.float32), np.ones((1, BATCH), np.float32)
    residuals = ensemble.network.add_fit_gradient(
        ensemble.parameters, inputs, *fit, torch.zeros_like(ensemble.parameters)
    )
    assert (residuals.device.type, residuals.shape) == ("meta", (MEMBERS, BATCH))


def test_strided_parameters_are_refused_rather_than_misread():
    ensemble = EnsembleMLP((3, 4, 2), 2)
    ensemble.parameters = ensemble.parameters.T.contiguous().T
    with pytest.raises(ValueError, match="contiguous"):
        ensemble(torch.zeros(1, 3))


def test_bad_shapes_are_refused():
    with pytest.raises(ValueError, match="past the limit"):
        EnsembleMLP((10**6, 10**6, 2), 10)
    with pytest.raises(ValueError, match="positive sizes"):
        EnsembleMLP((3, 0, 2), 10)
    for shape in (2, 4), (3,), (0, 3):
        with pytest.raises(ValueError, match=r"\[B, 3\]"):
            EnsembleMLP((3, 2), 2)(torch.zeros(shape))


class OnlyOutputs(Network):
    def __init__(self, mlp):
        self.mlp, self.shapes, self.input_size = mlp, mlp.shapes, mlp.input_size

    def outputs(self, particles, inputs):
        return self.mlp.outputs(particles, inputs)


@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
def test_a_network_that_gives_only_its_outputs_has_the_same_gradient_and_traces(platform, sparse):
    (ensemble, _), rng = make((12, 7, 5, 3), platform), np.random.default_rng(0)
    (inputs, _), heads, parameters = random_inputs(12, sparse, rng), rng.integers(3, size=BATCH), ensemble.parameters
    few, fit = slice(CURVATURE_EXAMPLES), rng.random((2, MEMBERS, BATCH), np.float32)
    results = []
    for network, scale in (ensemble.network, 1), (OnlyOutputs(ensemble.network), EIGENVALUE_BOUND / 3):
        gradient = torch.zeros_like(parameters)
        residuals = network.add_fit_gradient(parameters, inputs, heads, *fit, gradient)
        mass = network.curvature(parameters, inputs.take(few), heads[few], 5.0, parameters.new_ones(12), whiten=False)
        results.append([residuals, gradient, *ensemble.layers(scale * mass)[1:]])
    for fast, by_autograd in zip(*results, strict=True):
        assert_close(fast, by_autograd.cpu().double())

"""The MLP's Triton form: on a GPU, or else in Triton's interpreter, which `conftest.py` then turns on."""

import copy
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

triton = pytest.importorskip("triton")

from ensembayes.models.mlp.network import MLP, Fits  # noqa: E402
from ensembayes.models.mlp.numba_network import NumbaMLP  # noqa: E402
from ensembayes.models.mlp.triton_network import TritonMLP  # noqa: E402
from ensembayes.samplers.kernels.adam import AdamRule  # noqa: E402
from ensembayes.samplers.kernels.sghmc import LangevinRule  # noqa: E402
from ensembayes.samplers.networks.inputs import Inputs  # noqa: E402
from ensembayes.samplers.networks.network import at_heads  # noqa: E402
from ensembayes.samplers.target import Block  # noqa: E402

# The sizes, the examples, and the entries of a sparse input.
SHAPES = {
    "linear": ([5, 3], 3, 0),
    "sparse": ([70, 9, 16, 2], 17, 3),
    "tiled": ([66, 65, 67], 66, 0),
    "deep": ([4, 3, 5, 2, 6, 1], 5, 0),
}
# Too slow for the interpreter. They have more members than a GPU has programs.
LARGE = {"default": ([50, 50, 50, 3], 128, 2), "widest": ([300, 256, 256, 18], 100, 0)}


@pytest.fixture(autouse=True)
def _on_the_kernels_device(triton_device):
    with torch.device(triton_device):
        torch.manual_seed(0)
        yield


def problem(shape, runs=2, steps=2, members=2):
    sizes, examples, entries = (SHAPES | LARGE)[shape]
    architecture, batch = (sizes, [size**-0.5 for size in sizes[:-1]], 0.1), (runs, steps, examples)
    columns = torch.randint(sizes[0], (*batch, entries), dtype=torch.int32) if entries else None
    inputs, targets = (
        Inputs(torch.randn(*batch, entries or sizes[0]), columns),
        torch.randn(runs, steps, members, examples),
    )
    weights = torch.rand_like(targets[:, :, : members if entries else 1]).sub(0.2).relu()  # some are masked
    parameters = torch.randn(runs, members, MLP(*architecture).size)
    return architecture, parameters, Fits(inputs, torch.randint(sizes[-1], batch), targets, weights)


def adam(network, parameters, steps):
    runs, moments = torch.arange(len(parameters)), (torch.randn_like(parameters), torch.rand_like(parameters) + 0.5)
    rates, epsilons = torch.rand(2, len(runs), steps) / 50
    return AdamRule(runs % 3 != 1, *moments, rates, epsilons, (0.9, 0.99), torch.zeros_like(parameters), runs % 3 < 2)


def langevin(network, parameters, steps):
    """Every other layer is whitened, the first by a root that the members share."""
    (runs, members, size), blocks = parameters.shape, []
    for index, (rows, columns) in list(enumerate(network.shapes.values()))[::2]:
        root = torch.randn(runs, members if index else 1, rows, rows) / rows**0.5
        blocks.append(Block(network._offsets[index], columns, root))
    state = torch.randn_like(parameters), torch.rand_like(parameters), blocks, torch.rand(runs, size) < 0.9
    draws = torch.randint(-(2**62), 2**62, (runs,)), torch.randint(2**20, (runs,)), torch.rand(runs, steps)
    settings = torch.rand(members) / 20, torch.rand(members), 0.1, 0.002, 1.5
    return LangevinRule(torch.arange(runs) % 3 != 1, *state, *draws, *settings)


def assert_near(found, expected, tolerance=1e-4):
    found, expected = (torch.as_tensor(each).cpu().double() for each in (found, expected))
    assert (found - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("shape", SHAPES)
def test_the_outputs_and_the_gradient_are_those_of_autograd_and_numba(shape):
    architecture, (parameters, _), fits = problem(shape)
    fit = inputs, heads, targets, weights = fits.inputs.take((0, 0)), *(each[0, 0] for each in fits[1:])
    network, gradient = TritonMLP(*architecture), torch.ones_like(parameters)
    residuals = network.add_fit_gradient(parameters, *fit, gradient)

    leaves = parameters.double().requires_grad_()
    outputs = MLP(*architecture).forward(leaves, Inputs(inputs.values.double(), inputs.columns))
    misses = targets - at_heads(outputs, heads)
    assert_near(network.forward(parameters, inputs), outputs.detach())
    assert_near(residuals, misses.detach())
    assert_near(gradient - 1, torch.autograd.grad(-(weights * misses**2).sum() / 2, leaves)[0])

    on_host = Inputs(*(each if each is None else each.cpu() for each in inputs)), *(each.cpu() for each in fit[1:])
    NumbaMLP(*architecture).add_fit_gradient(parameters.cpu(), *on_host, by_numba := torch.ones_like(gradient).cpu())
    assert_near(gradient, by_numba)


def assert_fits_as_torch_does(shape, make_rule, tolerance=1e-4, tf32=False, **counts):
    architecture, start, fits = problem(shape, **counts)
    rule, results = make_rule(MLP(*architecture), start, fits.heads.shape[1]), []
    for network in TritonMLP(*architecture, tf32), MLP(*architecture):
        own, among_others = copy.deepcopy(rule), torch.cat([start, start], 1)
        residuals = network.fit(parameters := among_others[:, : start.shape[1]], fits, own)
        assert torch.equal(among_others[:, start.shape[1] :], start)
        assert torch.equal(parameters[~rule.due], start[~rule.due])
        changed = [own.mean, own.square, own.copies] if make_rule is adam else [own.momentum]
        results.append([parameters - start, residuals[rule.due], *changed])
    for found, expected in zip(*results, strict=True):
        assert_near(found, expected, tolerance)


@pytest.mark.parametrize("make_rule", [adam, langevin])
@pytest.mark.parametrize("shape", ["sparse", "tiled"])
def test_a_chain_in_one_launch_is_the_torch_form_s(shape, make_rule):
    assert_fits_as_torch_does(shape, make_rule, steps=2 if shape == "sparse" else 1)


@pytest.mark.parametrize(("shape", "tf32"), [("default", True), ("default", False), ("widest", False)])
@pytest.mark.parametrize("make_rule", [adam, langevin])
def test_programs_that_run_at_once_on_cuda_do_not_race(triton_device, shape, make_rule, tf32):
    if triton_device != "cuda":
        pytest.skip("needs a CUDA GPU")
    assert_fits_as_torch_does(shape, make_rule, 0.05 if tf32 else 2e-3, tf32, runs=120, steps=3, members=10)


BUILD = """
import sys, types, triton, test_triton as tests
from triton.backends.compiler import GPUTarget
from ensembayes.models.mlp import triton_network

def build(kernel, *arguments, run=triton.JITFunction.run, **options):
    print(run(kernel, *arguments, **options | {"warmup": True}).metadata.shared)

triton.JITFunction.run, triton_network._DEVICE = build, "cpu"
for capability, make_rule in (80, tests.adam), (90, tests.langevin):
    driver = {"device": capability, "stream": 0, "target": GPUTarget("cuda", capability, 32)}
    getters = {f"get_current_{name}": lambda *_, value=value: value for name, value in driver.items()}
    triton.runtime.driver.set_active(types.SimpleNamespace(**getters))
    architecture, parameters, fits = tests.problem("tiled")
    network = tests.TritonMLP(*architecture)
    network.forward(parameters, fits.inputs.take((slice(None), slice(1))))
    network.fit(parameters, fits, make_rule(network, parameters, 2))
"""


@pytest.mark.slow
def test_the_kernels_build_for_ampere_and_hopper_within_their_shared_memory():
    """At the largest tiles, which are all that the shared memory depends on. The smallest Ampere has 99 KiB."""
    options = {"cwd": Path(__file__).parent, "env": os.environ | {"TRITON_INTERPRET": "0"}, "text": True}
    sizes = subprocess.check_output([sys.executable, "-c", BUILD], **options).split()
    assert len(sizes) == 4
    assert 0 < max(map(int, sizes)) <= 99 * 1024

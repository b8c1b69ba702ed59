import numpy as np
import pytest
import torch

from ensembayes.models import EnsembleMLP
from ensembayes.models.mlp.network import MAX_FAN_IN, MLP
from ensembayes.samplers.networks.inputs import Inputs


def test_the_mass_bounds_each_layers_curvature_and_evens_it_out(platform):
    ensemble, count = EnsembleMLP((4, 6, 1), 2, weight_sd=1.0, **platform), 200
    generator, parameters = torch.Generator().manual_seed(0), ensemble.parameters
    x = (3 + torch.randn(count, 4, generator=generator)).to(parameters)
    inputs, heads = Inputs(x), torch.zeros(count, dtype=torch.int64, device=x.device)
    fit = parameters, inputs, heads, count, x.square().sum(0)
    traces, diagonal = (ensemble.network.curvature(*fit, whiten) for whiten in (False, True))

    def outputs(member):
        first, second = ensemble.layers(member)
        return (torch.nn.functional.leaky_relu(x @ first[:-1] + first[-1]) @ second[:-1] + second[-1])[:, 0]

    for k, member in enumerate(parameters):
        jacobian = torch.autograd.functional.jacobian(outputs, member)
        for block in ensemble.network.mass_blocks(parameters, inputs):
            rows = block.of(jacobian)
            plain = torch.linalg.svdvals((rows / block.of(traces[k]).sqrt()).flatten(1)) ** 2
            whitened = block.root[k % len(block.root)] @ rows / block.of(diagonal[k]).sqrt()
            values = torch.linalg.svdvals(whitened.flatten(1)) ** 2
            assert values[0] < 1
            assert values[2] > 5 * plain[2]


@pytest.mark.parametrize(("sparse", "layers"), [(False, [0, 2]), (True, [2])])
def test_wide_layers_and_sparse_inputs_keep_a_diagonal_mass(sparse, layers):
    ensemble = EnsembleMLP((9, MAX_FAN_IN + 1, 5, 2), 1)
    inputs = Inputs(torch.ones(3, 9), torch.arange(9, dtype=torch.int32).repeat(3, 1) if sparse else None)
    blocks, shapes = ensemble.network.mass_blocks(ensemble.parameters, inputs), ensemble.network.shapes
    assert [block.of(ensemble.parameters[0]).shape for block in blocks] == [shapes[f"layer{i}"] for i in layers]


@pytest.mark.parametrize("sizes", [(8, 50, 50, 3), (40, 16, 79, 2), (5, 2)], ids=str)
@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
def test_numbas_roots_equal_torchs_and_a_diverged_member_has_none(sizes, sparse):
    rng, ensemble = np.random.default_rng(0), EnsembleMLP(sizes, 3, weight_sd=0.3)
    values = rng.normal(size=(150, 2 if sparse else sizes[0])).astype(np.float32)
    inputs = Inputs(values, rng.integers(sizes[0], size=values.shape, dtype=np.int32) if sparse else None)
    ensemble.parameters[1] = torch.nan
    in_torch = MLP(sizes, ensemble.network.gains, 0.01)
    ours, reference = (network.mass_blocks(ensemble.parameters, inputs) for network in (ensemble.network, in_torch))
    for block, expected in zip(ours, reference, strict=True):
        assert block[:2] == expected[:2]
        torch.testing.assert_close(block.root, expected.root, rtol=0, atol=1e-4)

import numpy as np
import pytest
import torch

from ensembayes.models.dueling import Dueling
from ensembayes.models.ensemble import EnsembleMLP
from ensembayes.samplers.networks.inputs import Inputs


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_its_outputs_and_gradient_are_those_of_autograd(backend):
    made, rng = EnsembleMLP((3, 7, 5), 2, weight_sd=1.0, seed=0, backend=backend), np.random.default_rng(0)
    network, parameters = Dueling(made.network, 1.3), made.parameters
    inputs, targets, weights = (rng.random(shape, np.float32) for shape in ((9, 3), (2, 9), (1, 9)))
    heads, before = rng.integers(4, size=9), parameters.clone()

    plain = made.network.outputs(free := parameters.clone().requires_grad_(), [torch.from_numpy(inputs)])
    values = plain[..., :4] + 1.3 * plain[..., 4:]
    errors = torch.from_numpy(targets) - values[:, range(9), heads]
    (-torch.from_numpy(weights) * errors**2 / 2).sum().backward()

    torch.testing.assert_close(torch.as_tensor(network.forward(parameters, Inputs(inputs))), values.detach())
    fit = (network.place(each, parameters) for each in (heads, targets, weights))
    network.add_fit_gradient(parameters, Inputs(inputs), *fit, gradient := torch.ones_like(parameters))
    torch.testing.assert_close(gradient - 1, free.grad, atol=1e-4, rtol=1e-4)
    assert torch.equal(parameters, before)

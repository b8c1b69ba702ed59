"""The outputs, scaling and curvature of a user's module, against plain modules and the built-in MLP."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from dm_env import specs
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from ensembayes.agents import SMCDQN, BootDQN, BootDQNConfig, SMCDQNConfig
from ensembayes.samplers.networks.inputs import Inputs
from ensembayes.samplers.networks.network import CURVATURE_EXAMPLES, EIGENVALUE_BOUND

SHAPE, SIZE, ACTIONS = (4, 3), 12, 2
SPECS = specs.Array(SHAPE, np.float32), specs.DiscreteArray(ACTIONS)
CONFIG = SMCDQNConfig(ensemble_size=3, hidden_sizes=(6, 5), landmarks=0, output_scale=0.7)


def mlp(shape, actions, *last):
    hidden = nn.Linear(SIZE, 6), nn.LeakyReLU(), nn.Linear(6, 5), nn.LeakyReLU()
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(5, actions), *last)


def disguised_mlp(shape, actions):
    return mlp(shape, actions, nn.Hardtanh(-1e6, 1e6))


def cnn(shape, actions):
    convolution = nn.Unflatten(1, (1, 4)), nn.Conv2d(1, 2, 2), nn.Tanh(), nn.Flatten()
    return nn.Sequential(*convolution, nn.LayerNorm(12), nn.Linear(12, actions))


def batch(size):
    generator = torch.Generator().manual_seed(0)
    return torch.randn(size, SIZE, generator=generator), torch.randint(ACTIONS, (size,), generator=generator)


def in_module_order(agent, values):
    """The built-in MLP's `[K, P]`, as nn.Linear layers hold them."""
    layers = agent._ensemble.layers(values)
    return torch.cat([part for layer in layers for part in (layer[:, :-1].mT.flatten(1), layer[:, -1])], -1)


@pytest.mark.parametrize("module", [mlp, disguised_mlp])
def test_a_sequential_mlp_is_the_same_model_as_the_built_in_one(device, module):
    built_in, own = (SMCDQN(*SPECS, config=CONFIG, network=network, device=device) for network in (None, module))
    own._ensemble.parameters.copy_(in_module_order(built_in, built_in._ensemble.parameters))
    observations = batch(300)[0].view(-1, *SHAPE).numpy()
    np.testing.assert_allclose(own.q_values(observations), built_in.q_values(observations), atol=1e-3)

    # The second row is padded with a zero at a column that is in use.
    sparse = Inputs(torch.tensor([[1.0, -2.0], [3.0, 0.0]]), torch.tensor([[0, 7], [5, 5]], dtype=torch.int32))
    fit = sparse, torch.tensor([1, 0]), torch.arange(6.0).view(3, 2), torch.tensor([[0.5, 2.0]])
    results = []
    for agent in built_in, own:
        gradient = torch.ones_like(agent._ensemble.parameters)
        results.append((agent._network.add_fit_gradient(agent._ensemble.parameters, *fit, gradient), gradient))
    (expected_residuals, expected), (residuals, gradient) = results
    torch.testing.assert_close(*map(torch.as_tensor, (residuals, expected_residuals)), rtol=1e-4, atol=1e-3)
    torch.testing.assert_close(gradient, in_module_order(built_in, expected), rtol=1e-3, atol=1e-2)

    inputs, heads = batch(CURVATURE_EXAMPLES)
    data = Inputs(inputs), heads, 40.0, torch.arange(1.0, SIZE + 1, device=device)
    rows = [
        agent._network.input_rows(agent._network.curvature(agent._ensemble.parameters, *data, whiten=False))
        for agent in (built_in, own)
    ]
    torch.testing.assert_close(*rows, rtol=1e-3, atol=0)


class Functional(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.last, self.first, self.function = nn.Linear(SIZE, ACTIONS), nn.Linear(SIZE, SIZE), function

    def forward(self, observations):
        return self.function(self, observations.view(len(observations), -1))


@pytest.mark.parametrize(
    ("function", "is_mlp"),
    [
        (lambda m, x: m.last(m.first(x).relu()), True),
        (lambda m, x: m.last(nn.functional.leaky_relu(m.first(x), 0.3, inplace=True)), True),
        (lambda m, x: m.last(m.first(x.abs()).relu()), False),
        (lambda m, x: m.last(m.first(x).relu() + x), False),
        (lambda m, x: m.last(m.first(m.first(x).relu()).relu()), False),
        (lambda m, x: m.last(m.first(x).relu()).relu(), False),
        (lambda m, x: m.last(m.first(x)), False),
        (lambda m, x: m.last(torch.no_grad()(m.first)(x).relu()), False),
    ],
)
def test_only_a_true_mlp_runs_on_its_kernels(function, is_mlp):
    agent = BootDQN(
        *SPECS, config=BootDQNConfig(ensemble_size=1, prior_scale=0), network=lambda *_: Functional(function)
    )
    module, observations = Functional(function), batch(5)[0].view(-1, *SHAPE)
    vector_to_parameters(agent._ensemble.parameters[0], module.parameters())
    np.testing.assert_allclose(agent.q_values(observations.numpy())[0], module(observations).detach(), atol=1e-4)
    assert (agent.backend == "numba") == is_mlp


class Bare(nn.Module):
    def __init__(self, biases):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.randn(ACTIONS, SIZE)), nn.Parameter(torch.randn(biases))

    def forward(self, observations):
        return nn.functional.linear(observations.flatten(1), self.weight, self.bias)


@pytest.mark.parametrize("biases", [ACTIONS, 1])
def test_bare_parameters_keep_their_centres_and_shapes(biases):
    agent, inputs = SMCDQN(*SPECS, config=CONFIG, network=lambda *_: Bare(biases)), batch(5)[0]
    expected = agent._network.outputs(agent._ensemble.parameters, [inputs])
    torch.testing.assert_close(agent._ensemble(inputs), expected)


def test_a_cnn_has_the_documented_scales_and_each_tensors_trace_as_its_mass(device):
    agent, module = SMCDQN(*SPECS, config=CONFIG, network=cnn, device=device), cnn(SHAPE, ACTIONS)
    sizes = torch.tensor([parameter.numel() for parameter in module.parameters()])
    centres = torch.tensor([0.0, 0, 1, 0, 0, 0]).repeat_interleave(sizes)
    gains = torch.tensor([1, 0.1, 0.1, 0.1, math.sqrt(2 / 12), math.sqrt(2 / 12)]).repeat_interleave(sizes)
    (inputs, heads), particles = batch(CURVATURE_EXAMPLES), agent._ensemble.parameters
    curvature = agent._network.curvature(particles, Inputs(inputs), heads, 40.0, torch.ones(SIZE), whiten=True).cpu()
    observations = inputs.view(-1, *SHAPE)

    for member, particle in enumerate(particles.cpu()):
        vector_to_parameters(centres + gains * particle, module.parameters())
        values = 0.7 * module(observations)
        np.testing.assert_allclose(agent.q_values(observations.numpy())[member], values.detach(), rtol=1e-2, atol=1e-2)
        taken = values[range(len(heads)), heads]
        gradients = (torch.autograd.grad(value, list(module.parameters()), retain_graph=True) for value in taken)
        jacobian = gains * torch.stack([parameters_to_vector(gradient) for gradient in gradients])
        gauss_newton = 40 * jacobian.T @ jacobian / len(heads)
        traces = torch.stack([block.sum() for block in gauss_newton.diag().split(sizes.tolist())])
        expected = traces.repeat_interleave(sizes) * len(sizes) / EIGENVALUE_BOUND
        torch.testing.assert_close(curvature[member], expected, rtol=1e-2, atol=0)
        whitened = gauss_newton / (curvature[member, :, None] * curvature[member]).sqrt()
        assert torch.linalg.eigvalsh(whitened)[-1] <= EIGENVALUE_BOUND


def test_a_linear_layer_behind_another_kind_is_scaled_by_its_fan_in():
    def network(shape, actions):
        return nn.Sequential(nn.Flatten(), nn.LayerNorm(SIZE), nn.Linear(SIZE, actions))

    gains = SMCDQN(*SPECS, config=CONFIG, network=network)._network.gains
    assert gains[2 * SIZE :].tolist() == pytest.approx([math.sqrt(2 / SIZE)] * (SIZE + 1) * ACTIONS)


def test_bootdqns_members_and_priors_each_come_from_a_call_under_the_agents_seed(device):
    made = []

    def network(shape, actions):
        made.append(cnn(shape, actions))
        return made[-1]

    before = torch.get_rng_state()
    agent = BootDQN(*SPECS, network=network, device=device)
    assert torch.equal(torch.get_rng_state(), before)
    observations = batch(5)[0].view(-1, *SHAPE)
    outputs = torch.stack([module(observations) for module in made]).detach()
    np.testing.assert_allclose(agent.q_values(observations.numpy()), outputs[:10] + 5 * outputs[10:], atol=1e-2)
    assert len(outputs[:, 0, 0].unique()) == 20
    same, other = (BootDQN(*SPECS, network=cnn, device=device, seed=seed)._ensemble.parameters for seed in (0, 1))
    assert torch.equal(same, agent._ensemble.parameters)
    assert not torch.equal(other, same)


class HeadFirst(nn.Module):
    """Its layers are called in another order than they were made in."""

    def __init__(self, shift):
        super().__init__()
        self.head, self.body, self.shift = nn.Linear(SIZE, ACTIONS), nn.Linear(SIZE, SIZE), shift

    def forward(self, observations):
        return self.head(self.body(observations.flatten(1) + self.shift).tanh())


@pytest.mark.parametrize("shift", [0.0, 1.0])
def test_a_clones_unseen_inputs_are_redrawn_only_if_the_data_cannot_depend_on_them(shift):
    agent = SMCDQN(*SPECS, config=CONFIG, network=lambda *_: HeadFirst(shift))
    agent._seen_inputs[:5] = True
    observations = np.eye(SIZE).reshape(-1, *SHAPE)
    before = agent.q_values(observations)
    agent._separate_clones(torch.arange(3))
    changed = (agent.q_values(observations) != before).any((0, 2))
    assert changed.tolist() == [False] * 5 + [not shift] * 7


def test_a_cnns_clones_come_apart_in_their_first_weights_alone():
    agent = SMCDQN(*SPECS, config=replace(CONFIG, clone_jitter=0.2), network=cnn)
    before = agent._ensemble.parameters.clone()
    agent._separate_clones(torch.tensor([1]))
    assert (agent._ensemble.parameters != before).nonzero().tolist() == [[1, column] for column in range(8)]

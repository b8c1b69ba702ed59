import copy
import io
import math

import pytest
import torch
from torch import nn

from ensembayes.samplers import PSGLD, SGHMC, SGLD

OPTIMIZERS = pytest.mark.parametrize("kind", [SGLD, PSGLD, SGHMC])
# float32 takes the Numba back end, and float64 torch's.
DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])


def network(dtype=torch.float32, seed=0):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return nn.Sequential(nn.Conv2d(2, 3, 2), nn.Tanh(), nn.Flatten(), nn.Linear(12, 1)).to(dtype)


def train(model, optimizer, steps, scheduler=None):
    inputs = torch.randn(8, 2, 3, 3, generator=torch.Generator().manual_seed(1)).to(model[0].weight)
    for _ in range(steps):
        optimizer.zero_grad()
        (model(inputs) - 1).square().mean().backward()
        optimizer.step()
        if scheduler:
            scheduler.step()
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()])


@DTYPES
@pytest.mark.parametrize("temperature", [1.0, 0.25])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [(SGLD, {"lr": 0.01}), (PSGLD, {"lr": 5e-4, "decay": 1.0, "damping": 0.03}), (SGHMC, {"lr": 0.003})],
)
def test_samples_a_conjugate_posterior(kind, settings, temperature, dtype):
    """Each coordinate is its own chain, on 40 observations of N(θ, 1) whose mean is 2, with a prior of N(0, 0.1)."""
    chains, mean, variance = 4000, 2 * 40 / 50, temperature / 50
    theta = nn.Parameter(torch.full((chains,), mean + 0.02, dtype=dtype))
    optimizer = kind([theta], num_data=40, prior_variance=0.1, temperature=temperature, **settings)
    for _ in range(400):
        theta.grad = theta.detach() - 2
        optimizer.step()
    assert abs(theta.mean() - mean) < 4 * math.sqrt(variance / chains)
    assert abs(theta.var() / variance - 1) < 4 * math.sqrt(2 / chains)
    if kind is SGHMC:
        # The scheme's momentum runs hot by 1 / (1 - (1 - β) / 2).
        assert abs(optimizer.kinetic_temperature() * 0.95 / temperature - 1) < 4 * math.sqrt(2 / chains)


@DTYPES
@pytest.mark.parametrize(("kind", "momentum"), [(SGLD, 0), (SGHMC, 0.9)])
def test_at_temperature_zero_it_is_torchs_sgd(kind, momentum, dtype):
    ours, theirs = network(dtype), network(dtype)
    expected = train(theirs, torch.optim.SGD(theirs.parameters(), 0.02, momentum, weight_decay=1 / (8 * 2)), 20)
    result = train(ours, kind(ours.parameters(), 0.02, num_data=8, prior_variance=2, temperature=0), 20)
    torch.testing.assert_close(result, expected)


@DTYPES
def test_at_temperature_zero_psgld_is_torchs_rmsprop(dtype):
    ours, theirs = network(dtype), network(dtype)
    rmsprop = torch.optim.RMSprop(theirs.parameters(), 1e-3, alpha=0, eps=1e-5, weight_decay=1 / 8)
    train(theirs, rmsprop, 1)
    rmsprop.param_groups[0]["alpha"] = 0.99
    result = train(ours, PSGLD(ours.parameters(), 1e-3, num_data=8, temperature=0), 20)
    torch.testing.assert_close(result, train(theirs, rmsprop, 19))


@OPTIMIZERS
@DTYPES
def test_resumes_exactly_with_a_scheduler(kind, dtype):
    def start(seed):
        model = network(dtype, seed)
        optimizer = kind(model.parameters(), 1e-3, num_data=1000)
        return model, optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.5)

    model, optimizer, scheduler = first = start(0)
    train(model, optimizer, 4, scheduler)
    file = io.BytesIO()
    torch.save([part.state_dict() for part in first], file)
    expected = train(model, optimizer, 6, scheduler)

    model, optimizer, scheduler = second = start(1)
    for part, state in zip(second, torch.load(io.BytesIO(file.getvalue()), weights_only=True), strict=True):
        part.load_state_dict(state)
    assert torch.equal(train(model, optimizer, 6, scheduler), expected)
    assert optimizer.param_groups[0]["lr"] == 1e-3 / 8


@OPTIMIZERS
@DTYPES
def test_noise_is_its_own_and_differs_between_parameters_steps_and_chains(kind, dtype):
    def noise(start, **settings):
        parameters = [nn.Parameter(torch.full((1000,), start, dtype=dtype)) for _ in range(2)]
        optimizer, rows = kind(parameters, 0.01, num_data=1, prior_variance=math.inf, **settings), []
        for _ in range(2):
            for parameter in parameters:
                parameter.data.zero_()
                parameter.grad = torch.zeros_like(parameter)
                optimizer.state[parameter].pop("momentum_buffer", None)
            optimizer.step()
            rows += [parameter.detach().clone() for parameter in parameters]
        return torch.stack(rows)

    global_state = torch.get_rng_state()
    correlations = torch.cat([noise(0.0), noise(1.0), noise(0.0, seed=5)]).corrcoef().fill_diagonal_(0)
    assert correlations.abs().max() < 4.5 / math.sqrt(1000)
    assert torch.equal(noise(0.0, seed=5), noise(1.0, seed=5))
    assert torch.equal(torch.get_rng_state(), global_state)


@OPTIMIZERS
def test_memory_layout_does_not_change_the_drift(kind):
    plain, turned, strided = network(), network().to(memory_format=torch.channels_last), network()
    strided[3].weight = nn.Parameter(strided[3].weight.detach().repeat_interleave(2, 1)[:, ::2])
    expected, *results = (
        train(model, kind(model.parameters(), 1e-3, num_data=8, temperature=0), 5) for model in (plain, turned, strided)
    )
    torch.testing.assert_close(results, [expected] * 2)


def test_closures_sparse_gradients_frozen_parameters_and_copies():
    table, unused = nn.Embedding(5, 2, sparse=True), nn.Parameter(torch.ones(()))
    optimizer = copy.deepcopy(PSGLD([table.weight, unused], num_data=10))
    weight, unused = optimizer.param_groups[0]["params"]

    def closure():
        nn.functional.embedding(torch.tensor([1]), weight, sparse=True).sum().backward()
        return 7

    assert optimizer.step(closure) == 7
    assert (weight != table.weight).all()
    assert unused == 1


@pytest.mark.parametrize("setting", [{"lr": -1}, {"num_data": 0}, {"prior_variance": 0}, {"temperature": math.nan}])
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        PSGLD(network().parameters(), **{"num_data": 10} | setting)

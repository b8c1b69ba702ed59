import math
import warnings
from functools import partial

import numpy as np
import pytest
import torch
from torch import distributions as d
from torch import nn
from torch.nn import functional

from ensembayes.samplers import CategoricalLikelihood, DivergenceWarning, ModuleTarget, OnlineSMC, sample
from ensembayes.samplers.compiler.compiled import Compiled
from ensembayes.samplers.compiler.tracer import trace
from ensembayes.samplers.factors import value_and_gradient

ROWS = torch.tensor([5, 0, 0, 3, -1])
DATA = torch.linspace(0.1, 0.9, 6)


def points(seed, dtype=torch.float32, rows=3):
    return torch.randn(rows, 6, generator=torch.Generator().manual_seed(seed), dtype=dtype)


def writes_in_place(x):
    y = torch.ones(len(x), 8, dtype=x.dtype)
    y[:, 1:7] = x
    y[:, ::2] *= 3
    y[:, ROWS[:2]] += x[:, :2]
    y[:, 7].zero_()
    return y.masked_fill_(y > 1, 2.0).exp_()


def factorises(x):
    covariance = x[:, :, None] * x[:, None] + torch.eye(6)
    return d.MultivariateNormal(x.flip(1), covariance).log_prob(DATA.to(x))


FUNCTIONS = {
    "arithmetic": lambda x: (1 - x).add(x.abs().sqrt(), alpha=2) / (2 + x**2) - x**3 + x.abs() ** -0.5 + 2**x,
    "special": lambda x: x.tanh() + x.expm1() + x.abs().log1p() + x.exp().lgamma() + x.sigmoid() + x.sin(),
    "long": lambda x: (x[:, :, None] * torch.linspace(0, 1, 1100)).exp().mT.logsumexp(1).cumsum(1),
    "choices": lambda x: x.where((x > 0) & ~(x >= 1) | (x < -1), x.clamp(-0.5, 0.2)) + x.maximum(DATA) + x.relu(),
    "reductions": lambda x: x.view(-1, 2, 3).amax(1) * x.mean() + x.sum(0)[:3] * (x > 0).any(1, True) + x.min(),
    "checks": lambda x: x * (x > -1).min(1, True).values + (x > 0).min(0).indices,
    "gates": lambda x: functional.leaky_relu(x, 0.2) + functional.leaky_relu(x) + functional.threshold(x, 0.3, 2),
    "softmax": lambda x: x.log_softmax(1) * x.softmax(0) + functional.logsigmoid(x),
    "moves": lambda x: torch.cat([x[:, ROWS], x.T.roll(1, 0).T, x.diag_embed().tril()[:, 2], x.repeat(1, 2)], -1),
    "sorts": lambda x: x.sort().values * DATA + x.gather(1, x.argmax(1, True)),
    "many axes": lambda x: x.view(-1, 1, 2, 1, 3, 1) * x.view(-1, 3, 1, 2, 1, 1) * DATA,
    "precisions": lambda x: (x.double() * 1e300).sum(1).mul(1e-300).float() + x.sum(1, dtype=torch.float64),
    "products": lambda x: torch.stack([x @ DATA.to(x).diag(), (x @ x.new_ones(6, 90))[:, :6]], 1),
    "distributions": lambda x: d.Bernoulli(logits=x).log_prob(DATA.round().to(x)) + d.Gamma(x.exp(), 2).log_prob(DATA),
    "in place": writes_in_place,
    "factorises": factorises,
}


@pytest.mark.parametrize(
    ("name", "dtype"), [(name, (torch.float32, torch.float64)[index % 2]) for index, name in enumerate(FUNCTIONS)]
)
def test_a_trace_gives_torchs_values_and_gradients_at_other_points(name, dtype):
    function = partial(value_and_gradient, lambda x: FUNCTIONS[name](x).cos())
    _, program = trace(function, [points(0, dtype)])
    for seed in 1, 2:
        torch.testing.assert_close(
            list(program([points(seed, dtype)])), list(function(points(seed, dtype))), rtol=1e-4, atol=1e-4
        )


def test_infinities_and_nan_pass_through_as_in_torch():
    def function(x):
        return (
            x.logsumexp(1),
            x.clamp(-1, 1),
            x.relu(),
            x.amax(1),
            x.log(),
            torch.xlogy(x.relu(), x),
            x.isfinite().float(),
        )

    wild = points(1)
    wild[0], wild[1, 2], wild[2, :2] = -math.inf, math.nan, torch.tensor([math.inf, 0])
    torch.testing.assert_close(list(trace(function, [points(0)])[1]([wild])), list(function(wild)), equal_nan=True)


def test_a_long_sum_over_the_first_axis_is_as_precise_as_torchs():
    x = torch.full((20_000, 16), 0.7)
    (total,) = trace(lambda x: [x.sum(0)], [x])[1]([x])
    torch.testing.assert_close(total, x.double().sum(0).float(), rtol=2e-6, atol=0)


class ThroughNumPy(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x.sin()

    @staticmethod
    def backward(context, gradient):
        return gradient * torch.from_numpy(np.cos(context.saved_tensors[0].detach().numpy()))


class ReadsAList(ThroughNumPy):
    @staticmethod
    def backward(context, gradient):
        return gradient if context.saved_tensors[0].tolist()[0][0] > -1 else -gradient


def counts_in_a_tensor():
    count = torch.zeros(())
    return lambda x: x * count.add_(1)


def counts_in_python():
    count = iter(range(1, 100))
    return lambda x: x * next(count)


def catches_an_error(x):
    try:
        return x * torch.linalg.cholesky(x[:1, 2:3].detach() - 0.5)
    except RuntimeError:
        return x


TRAPS = {
    "catches an error": lambda: catches_an_error,
    "branches": lambda: lambda x: x.square() if x[0, 0] > 0 else x.exp(),
    "loops": lambda: lambda x: x * sum(1 for value in x[0] if value > 0),
    "reads a number": lambda: lambda x: x * x.detach().max().item(),
    "reads a list": lambda: lambda x: x * (2 if all((x[0, :2] > -1).tolist()) else 3),
    "rebuilds a tensor": lambda: lambda x: x * torch.tensor([x[0, 0] > -1]),
    "rebuilds by a method": lambda: lambda x: x * x.new_tensor([x[0, 0] > -1]),
    "rebuilds by the class": lambda: lambda x: x * torch.Tensor([x[0, 0] > -1]),
    "splits by values": lambda: lambda x: x.tensor_split((x[0, :1] > -1) + 1, 1)[0],
    "selects": lambda: lambda x: x * len(x[x > 0]),
    "selects nothing at first": lambda: lambda x: x + x[x > 2.2].sum(),
    "numpy in the backward pass": lambda: ThroughNumPy.apply,
    "a list in the backward pass": lambda: ReadsAList.apply,
    "draws": lambda: lambda x: x * torch.rand(6),
    "counts in a tensor": counts_in_a_tensor,
    "counts in python": counts_in_python,
}


@pytest.mark.parametrize("name", TRAPS)
def test_a_function_that_one_trace_does_not_cover_stays_right(name):
    plain, compiled = (
        partial(value_and_gradient, TRAPS[name]()),
        Compiled(partial(value_and_gradient, TRAPS[name]()), 0),
    )
    for seed in range(12):
        results = []
        for function in plain, compiled:
            with torch.random.fork_rng():
                torch.manual_seed(seed)
                results.append(list(function(points(seed))))
        torch.testing.assert_close(*results)


def test_autograd_still_reaches_through_a_compiled_function():
    compiled, x = Compiled(lambda x: [x.square()], 0), points(1).requires_grad_()
    compiled(points(0))
    assert torch.equal(torch.autograd.grad(compiled(x)[0].sum(), x)[0], 2 * x)


def test_a_trace_from_inference_mode_runs_outside_it():
    compiled = Compiled(lambda x: [x * DATA], 0)
    with torch.inference_mode():
        compiled(points(0))
    assert torch.equal(compiled(points(1))[0], points(1) * DATA)


def test_inputs_of_another_dtype_get_their_own_trace():
    compiled = Compiled(lambda x: [x / 2], 0)
    for x in torch.arange(6), torch.arange(6) + 1, DATA:
        assert torch.equal(compiled(x)[0], x / 2)


def test_a_change_that_comes_late_is_noticed():
    scale = [1.0]
    compiled = Compiled(lambda x: [x * scale[0]], 0)
    for seed in range(70):
        scale[0] = 1.0 if seed < 10 else 2.0
        (found,) = compiled(points(seed))
    assert torch.equal(found, 2 * points(69))


@pytest.mark.parametrize("method", ["nuts", "hmc"])
def test_a_long_run_seldom_calls_the_density_but_still_hears_it_raise(method):
    calls = []

    def log_density(x):
        calls.append(len(x))
        return d.Exponential(1.0).log_prob(x).sum(-1)

    options = {"method": method, "burn_in": 0, "draws": 100, "chains": 1, "step_size": 0.1, "max_leapfrog_steps": 3}
    with pytest.warns(DivergenceWarning, match="model raised, last with ValueError"):
        compiled = sample(log_density, torch.full((1,), 0.1), **options)
    few, calls[:] = len(calls), []
    with warnings.catch_warnings(action="ignore"):
        plain = sample(log_density, torch.full((1,), 0.1), compile=False, **options)
    assert few < len(calls) / 2
    assert compiled.divergences == plain.divergences
    torch.testing.assert_close(compiled.particles, plain.particles)


def test_each_run_reads_the_models_tensors_anew():
    centre = torch.zeros(1)

    def log_density(x, *_):
        return -50 * (x - centre).square().sum(-1)

    chains = sample(log_density, torch.zeros(1), method="mala", burn_in=100, draws=1)
    online = OnlineSMC({"x": d.Normal(0.0, 1.0)}, lambda p, _: log_density(p["x"][:, None]), particles=40, steps=6)
    online.update(torch.zeros(1))
    centre += 0.5
    with pytest.raises(ValueError, match="other log densities"):
        chains.extend(1)
    assert abs(online.update(torch.zeros(1)).mean - 0.5) < 4 * 0.07 / math.sqrt(10)


def test_a_module_on_minibatches_moves_as_it_does_without_the_trace():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        module = nn.Sequential(nn.Linear(6, 4), nn.Tanh(), nn.LayerNorm(4), nn.Linear(4, 3))
    calls = []
    module.register_forward_hook(lambda *_: calls.append(1))
    target = ModuleTarget(module, (points(0, rows=12), torch.arange(12) % 3), CategoricalLikelihood(), batch_size=4)
    run = partial(sample, target, method="sgld", step_size=1e-3, burn_in=99, draws=1)
    compiled = run()
    assert len(calls) < 50
    torch.testing.assert_close(compiled.particles, run(compile=False).particles, rtol=1e-3, atol=1e-3)


def test_chains_are_not_drawn_from_the_trace_of_a_model_that_has_changed():
    centre = torch.zeros(1)

    def schedule(step):
        centre.fill_(5.0 * (step >= 100))
        return 1.0

    options = {"method": "sgld", "step_size": 0.1, "schedule": schedule, "burn_in": 200, "draws": 50}
    assert sample(lambda x: -(x - centre).square().sum(-1), torch.zeros(1), **options).particles.mean() > 4

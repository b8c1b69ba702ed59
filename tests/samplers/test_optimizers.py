import copy
import io
import math

import pytest
import torch
from torch import nn

from ensembayes.samplers import PSGLD, SGHMC, SGLD, DivergenceError, Population, PSGLDKernel, Target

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


@pytest.mark.parametrize(("lr", "halve_every", "start"), [(0.04, 10**6, 1.0), (0.16, 1000, 20.0)])
def test_psgld_settles_on_the_posteriors_width_in_any_units(lr, halve_every, start):
    """Each coordinate is a chain on N(0, sd²). The step adds up to 2% to the variance, and V's memory as much."""
    sd, chains = 5.0, 8000
    theta = nn.Parameter(start * sd * torch.randn(chains, generator=torch.Generator().manual_seed(0)))
    optimizer = PSGLD([theta], lr * sd, num_data=30, prior_variance=math.inf, decay=0.9, seed=0)
    for step in range(3000):
        optimizer.param_groups[0]["lr"] = lr * sd / 2 ** (step // halve_every)
        theta.grad = theta.detach() / (30 * sd**2)
        optimizer.step()
    assert abs(theta.var() / sd**2 - 1.02) < 4 * math.sqrt(2 / chains)


def test_the_published_psgld_keeps_its_decay():
    theta = nn.Parameter(torch.zeros(1))
    optimizer = PSGLD([theta], num_data=10, prior_variance=math.inf, decay=0.5, gentle_start=False)
    for gradient in [1.0] * 50 + [3.0]:
        theta.grad = torch.tensor([gradient])
        optimizer.step()
    assert optimizer.state[theta]["mean_square"] == 5


@pytest.mark.parametrize(("kind", "lr"), [(SGLD, 0.02), (PSGLD, 0.006), (SGHMC, 0.002)])
def test_heads_that_a_batch_leaves_out_keep_their_prior_and_noise(kind, lr):
    """Three tasks take turns, each with 20 observations of N(θ, 1) whose mean is 2. A fourth has no data."""
    chains, heads = 2000, [nn.Parameter(torch.zeros(2000)) for _ in range(4)]
    optimizer = kind(heads, lr, num_data=60, prior_variance=1 / 30, seed=0)
    for step in range(1802):
        optimizer.zero_grad()
        heads[step % 3].grad = heads[step % 3].detach() - 2
        optimizer.step()
    for head, mean, variance in (heads[0], 0.8, 1 / 50), (heads[3], 0.0, 1 / 30):
        assert abs(head.mean() - mean) < 4 * math.sqrt(variance / chains)
        assert abs(head.var() / variance - 1) < 4 * math.sqrt(2 / chains)


@OPTIMIZERS
@pytest.mark.parametrize(("weight_decay", "variance"), [(0.25, 0.5), (0.0, 3.0)])
def test_a_groups_weight_decay_is_its_prior(kind, weight_decay, variance):
    one, other = network(), network()
    group = {"params": one.parameters(), "weight_decay": weight_decay, "name": "all", "maximize": False}
    result = train(one, kind([group], 0.01, num_data=8, prior_variance=3.0), 5)
    assert torch.equal(result, train(other, kind(other.parameters(), 0.01, num_data=8, prior_variance=variance), 5))


@pytest.mark.parametrize(
    ("kind", "setting"),
    [(SGLD, {"momentum": 0.9}), (PSGLD, {"betas": (0.9, 0.99)}), (SGHMC, {"maximize": True}), (SGHMC, {"decay": 0.5})],
)
def test_a_setting_of_another_optimiser_is_refused(kind, setting):
    with pytest.raises(ValueError, match=f"no setting {next(iter(setting))}"):
        kind([{"params": network().parameters()} | setting], num_data=8)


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
    table, unused = nn.Embedding(5, 2, sparse=True), nn.Parameter(torch.ones(()), requires_grad=False)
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


@DTYPES
@pytest.mark.parametrize(("sd", "start"), [(0.1, 0.0), (0.1, 1e-4), (1e-5, 0.0), (1e3, 0.0)])
def test_psgld_started_at_its_mode_is_never_thrown_out(sd, start, dtype):
    """Each coordinate is a chain on N(0, sd²), whose steps of sd / 30 make the variance 1 / (1 - 1/60) too large."""
    theta = nn.Parameter(torch.full((2000,), start * sd, dtype=dtype))
    optimizer = PSGLD([theta], sd / 30, num_data=100, prior_variance=math.inf, damping=1e-6 / sd, seed=0)
    for step in range(300):
        theta.grad = theta.detach() / (100 * sd**2)
        optimizer.step()
        assert step % 20 or theta.std() < 1.2 * sd
        optimizer.param_groups[0]["decay"] = 0.99 if step < 200 else 1.0
    assert abs(theta.var() / sd**2 * (1 - 1 / 60) - 1) < 4 * math.sqrt(2 / 2000)


@DTYPES
def test_the_psgld_kernel_starts_as_gently_in_each_particles_units(dtype):
    sds = torch.tensor([1e-6, 0.1], dtype=dtype)

    class Normals(Target):
        log_prior = log_likelihood = None

        def gradient(self, particles, out):
            out.copy_(-particles / sds[:, None] ** 2)

    population = Population(torch.zeros(2, 2000, dtype=dtype))
    kernel = PSGLDKernel(population, sds / 30)
    kernel.warm_up(Normals(), 200)
    kernel.move(Normals(), 300)
    assert (population.particles.var(1) / sds**2 - 1).abs().max() < 1 / 60 + 4 * math.sqrt(2 / 2000)


def test_a_state_dict_of_the_first_release_goes_on_as_it_did():
    """The numbers are those of commit 4f4999a, after two steps and after five."""
    theta = nn.Parameter(torch.tensor([-1.576234221458435, 0.48866426944732666]))
    group = {"lr": 1e-3, "decay": 0.99, "damping": 1e-5, "num_data": 100, "prior_variance": 1.0, "temperature": 1.0}
    state = {"step": 2, "mean_square": torch.tensor([0.025843562558293343, 0.2549430727958679])}
    optimizer = PSGLD([theta], num_data=1)
    optimizer.load_state_dict({"state": {0: state}, "param_groups": [group | {"seed": 3, "params": [0]}]})
    for _ in range(3):
        theta.grad = theta.detach().clone()
        optimizer.step()
    assert theta.tolist() == pytest.approx([-1.5532490015029907, 0.489355206489563], abs=1e-6)


@pytest.mark.parametrize("differ", ["weights", "gradients"])
@pytest.mark.parametrize("late", [False, True])
def test_a_group_of_zeros_gets_other_noise_in_each_chain(differ, late):
    def noise(chain):
        weight, bias = nn.Parameter(torch.tensor(float(chain * (differ == "weights")))), nn.Parameter(torch.zeros(1000))
        optimizer = SGLD([{"params": [bias]}] * (not late) + [{"params": [weight]}], num_data=10)
        weight.grad, bias.grad = torch.tensor(float(chain * (differ == "gradients"))), torch.zeros(1000)
        if late:
            optimizer.step()
            optimizer.add_param_group({"params": [bias]})
        optimizer.step()
        return bias.detach()

    assert torch.equal(noise(1), noise(1))
    assert torch.stack([noise(1), noise(2)]).corrcoef()[0, 1].abs() < 4 / math.sqrt(1000)


@OPTIMIZERS
@pytest.mark.parametrize("name", ["OneCycleLR", "CyclicLR"])
def test_cyclic_schedulers_need_no_special_arguments(kind, name):
    def run(**options):
        model = network()
        optimizer = kind(model.parameters(), num_data=1000)
        arguments = (1e-2, 10) if name == "OneCycleLR" else (1e-4, 1e-2, 3)
        return train(model, optimizer, 10, getattr(torch.optim.lr_scheduler, name)(optimizer, *arguments, **options))

    assert torch.equal(run(), run(cycle_momentum=False)) == (kind is not SGHMC)  # the others have none to cycle


@DTYPES
@pytest.mark.parametrize("kind", [SGLD, SGHMC])
def test_divergence_raises_at_the_first_step_that_is_not_finite(kind, dtype):
    theta = nn.Parameter(torch.ones(1, dtype=dtype))
    optimizer = kind([theta], 1e10, num_data=10)

    def run():
        while theta.isfinite().all():
            theta.grad = theta.detach().clone()
            optimizer.step()

    with pytest.raises(DivergenceError, match="lower lr"):
        run()


@pytest.mark.parametrize(("gradient", "step"), [(math.nan, 1), (1e30, 20)])
def test_psgld_names_a_gradient_that_is_nan_or_overflows_its_preconditioner(gradient, step):
    theta = nn.Parameter(torch.ones(1))
    optimizer, theta.grad = PSGLD([theta], num_data=10), torch.tensor([gradient])
    with pytest.raises(DivergenceError, match=f"by step {step},"):
        [optimizer.step() for _ in range(20)]


@OPTIMIZERS
def test_a_mask_of_the_lowest_number_is_no_divergence(kind):
    lowest = torch.finfo(torch.float32).min  # two of them sum to -inf
    logits = torch.tensor([0, 1, lowest, lowest], requires_grad=True)
    optimizer = kind([logits], num_data=10, prior_variance=math.inf, seed=0)
    for _ in range(20):
        optimizer.zero_grad()
        (-logits.log_softmax(0)[0]).backward()
        optimizer.step()
    assert logits[2:].tolist() == [lowest] * 2

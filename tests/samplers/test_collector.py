import copy
import io
import math
import warnings
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from ensembayes.samplers import SGLD, CategoricalLikelihood, Collector, DivergenceError, GaussianLikelihood, Posterior
from ensembayes.samplers.posteriors import start_checks
from ensembayes.support import ConvergenceWarning

X = torch.randn(16, 2, generator=torch.Generator().manual_seed(0))
Y = (X[:, 0] > 0).long()


def network():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(2, 4), nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.5), nn.Linear(4, 2))
    model[0].requires_grad_(False)
    model.register_buffer("mask", torch.tensor([0, -math.inf]))
    return model


def train(model, collector, steps, seed=0):
    """Returns a copy of the network after each step."""
    optimizer, copies = SGLD(model.parameters(), num_data=16, seed=seed), []
    for _ in range(steps):
        optimizer.zero_grad()
        with torch.random.fork_rng():
            nn.functional.cross_entropy(model(X), Y).backward()
        optimizer.step()
        collector.step()
        copies.append(copy.deepcopy(model).eval())
    return copies


def collected(steps=2, seed=0, model=None, **options):
    model = model or network()
    collector = Collector(model, CategoricalLikelihood(), **{"draws": 5} | options)
    train(model, collector, steps, seed)
    return collector


def test_each_draw_predicts_as_the_network_did_at_its_step_in_eval_mode(tmp_path):
    model = network()
    collector = Collector(model, CategoricalLikelihood(), draws=3, burn_in=2, thin=3)
    copies = train(model, collector, 15)
    expected = torch.stack([copies[step - 1](X) for step in (5, 8, 11)])
    posterior = collector.posterior()
    posterior.save(tmp_path / "posterior.safetensors")
    for each in posterior, Posterior.load(tmp_path / "posterior.safetensors", network()):
        torch.testing.assert_close(each.predict(X).outputs, expected)
    assert {"2.running_var", "4.bias"} <= set(posterior.keys())
    assert not {"mask", "0.weight"} & set(posterior.keys())
    assert all(layer.training for layer in model.modules())


def test_chains_find_a_conjugate_posterior():
    """The weight of one input that is always 1, seen 9 times as 2 with noise of sd 1, under a prior of N(0, 1)."""

    def chain(seed, steps):
        model = nn.Linear(1, 1, bias=False)
        optimizer = SGLD(model.parameters(), 0.45, num_data=9, seed=seed)
        collector = Collector(model, GaussianLikelihood(1.0), draws=1000, burn_in=40, thin=4)
        for _ in range(steps):
            model.weight.grad = model.weight.detach() - 2
            optimizer.step()
            collector.step()
        return collector

    posterior = chain(0, 1040).posterior(chain(1, 1100))
    variance = 0.1 / (1 - 0.5 / 2)  # of an AR(1) process with coefficient 1 - 0.45 · 10 / 9
    assert (posterior.chains, len(posterior.particles)) == (2, 500)
    assert abs(posterior.mean - 1.8) < 4 * math.sqrt(variance / 440)
    assert abs(posterior.std**2 / variance - 1) < 4 * math.sqrt(2 / 500)
    assert posterior.predict(torch.ones(1, 1)).r_hat() < 1.02


@pytest.mark.parametrize(
    ("apart", "called", "on_disk", "complaint"),
    [
        (0, True, False, None),
        (1, True, False, "predictions"),
        (1, True, True, "predictions"),
        (0, False, False, "parameters"),
    ],
)
def test_it_warns_if_the_chains_predictions_disagree(apart, called, on_disk, complaint, tmp_path):
    """The two chains' weights have opposite signs, which their products do not show."""
    collectors, generator, draws = [], torch.Generator().manual_seed(0), 20 if on_disk else 600
    for sign in 1, -1:
        model = nn.Sequential(nn.Linear(2, 1, bias=False), nn.Linear(1, 1, bias=False))
        store = tmp_path / str(sign) if on_disk else None
        collectors.append(Collector(model, GaussianLikelihood(), draws=draws, store=store))
        if called:
            model(input=X)
            assert not model._forward_pre_hooks
        for _ in range(draws):
            for parameter in model.parameters():
                parameter.data.normal_(5 * sign + apart, 0.1, generator=generator)
            collectors[-1].step()
    with warnings.catch_warnings(record=True, action="always") as caught:
        collectors[0].posterior(collectors[1])
    assert [each.category for each in caught] == [ConvergenceWarning] * bool(complaint)
    assert all(f"among the {complaint}" in str(each.message) for each in caught)
    assert not model._forward_pre_hooks


def test_it_resumes_from_a_state_dict():
    model, file = network(), io.BytesIO()
    first = collected(4, model=model, burn_in=1, thin=2)
    torch.save(first.state_dict(), file)
    second = Collector(twin := copy.deepcopy(model), CategoricalLikelihood(), draws=5, burn_in=1, thin=2)
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    train(model, first, 3)
    train(twin, second, 3)
    assert len(second) == 3
    assert torch.equal(first.posterior().particles, second.posterior().particles)


def test_draws_in_a_folder_give_the_same_posterior_and_are_read_one_at_a_time(tmp_path, monkeypatch):
    models, plan = [network(), network()], {"draws": 3, "burn_in": 1, "thin": 2}
    stored = [Collector(models[i], CategoricalLikelihood(), store=tmp_path / str(i), **plan) for i in (0, 1)]
    kept = [Collector(model, CategoricalLikelihood(), **plan) for model in models]
    for seed, (model, *both) in enumerate(zip(models, stored, kept, strict=True)):
        copies = train(model, SimpleNamespace(step=lambda both=both: [each.step() for each in both]), 8, seed)
    on_disk, in_memory = (first.posterior(second) for first, second in (stored, kept))
    assert (repr(on_disk), on_disk.keys()) == (repr(in_memory), in_memory.keys())
    assert torch.equal(on_disk.particles, in_memory.particles)
    on_disk.save(tmp_path / "whole")
    assert torch.equal(Posterior.load(tmp_path / "whole").particles, in_memory.particles)
    with pytest.raises(ValueError, match="only some chains' draws are on disk"):
        stored[0].posterior(kept[1])

    expected = in_memory.predict(X[:2]).outputs
    monkeypatch.setattr(start_checks, "MAX_VALUES", on_disk.particles.shape[1])
    torch.testing.assert_close(on_disk.predict(X[:2]).outputs, expected)
    torch.testing.assert_close(torch.stack([module(X[:2]) for module in on_disk.modules()]), expected)
    assert torch.equal(models[1][4].bias, copies[-1][4].bias)
    with pytest.raises(ValueError, match="which read one at a time"):
        on_disk.summary()


def test_a_chain_goes_on_from_its_folder_with_draws_at_chosen_steps(tmp_path):
    model, options = network(), {"draws": range(1, 8, 3), "store": tmp_path}
    copies = train(model, Collector(model, CategoricalLikelihood(), **options), 5)
    resumed = Collector(model, CategoricalLikelihood(), steps_done=5, **options)
    copies += train(model, resumed, 6)
    expected = torch.stack([copies[step - 1](X) for step in (1, 4, 7)])
    torch.testing.assert_close(resumed.posterior().predict(X).outputs, expected)


def test_a_new_chain_does_not_write_over_another_s_draws(tmp_path):
    models = network(), network()
    first, second = (Collector(model, CategoricalLikelihood(), draws=2, store=tmp_path) for model in models)
    train(models[0], first, 2)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(FileExistsError, match="another chain's draw"):
        train(models[1], second, 2)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    train(models[1], Collector(models[1], CategoricalLikelihood(), draws=2, store=tmp_path, steps_done=1), 3)
    assert [path.read_bytes() == before[path] for path in sorted(before)] == [True, False]


def thawed():
    collector = collected(0, model=(model := network()))
    train(model.requires_grad_(), collector, 1)


def with_another_frozen_part():
    nn.init.zeros_((model := network())[0].bias)
    collected().posterior(collected(seed=1, model=model))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: collected(draws=10**12), "past the limit"),
        (lambda: collected(thin=0), "thin must be"),
        (lambda: collected(draws=range(5)), "must rise from step 1"),
        (lambda: collected(draws=range(1, 5), thin=2), "stands in for burn_in and thin"),
        (lambda: collected(steps_done=3), "goes with a store"),
        (lambda: collected().posterior().modules(), "are in memory"),
        (lambda: collected(burn_in=2).posterior(), "no draws: call step"),
        (lambda: collected(draws=10**12, store=id).posterior(), "no draws: read what store saved"),
        (lambda: collected().posterior(collected()), "two chains are the same"),
        (lambda: collected().posterior(collected(model=nn.Linear(2, 2))), "another network"),
        (lambda: collected(model=nn.Linear(2, 2)).load_state_dict(collected().state_dict()), "another network"),
        (lambda: Collector(network(), GaussianLikelihood(learn=True), draws=1), "nothing to learn"),
        (lambda: Collector(network().parameters(), CategoricalLikelihood(), draws=1), "nn.Module"),
        (lambda: collected(model=network().append(nn.Softmax(1))).posterior().predict(X), "gives probabilities"),
        (thawed, "0.bias was frozen"),
        (with_another_frozen_part, "frozen parameters differ"),
    ],
)
def test_mistakes_are_named(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()


@pytest.mark.parametrize("name", ["4.bias", "2.running_var"])
def test_a_draw_that_is_not_finite_is_refused(name):
    collector = collected(1, model=(model := network()))
    model.state_dict()[name].fill_(math.inf)
    with pytest.raises(DivergenceError, match="no longer finite"):
        collector.step()
    assert len(collector) == 1

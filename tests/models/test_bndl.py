import copy
import math

import numpy as np
import pytest
import torch
from scipy import integrate, special, stats
from torch.nn.functional import cross_entropy

from ensembayes.models import BNDL
from ensembayes.models.bndl import Weibull
from ensembayes.models.classifiers.layers import L1Linear


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def scipys_weibull(mean, shape):
    return stats.weibull_min(shape, scale=mean / special.gamma(1 + 1 / shape))


def integrated_kl(mean, shape, prior_shape=1):
    """Over the posterior's quantiles, since a small shape spreads its values over many powers of ten."""
    posterior = scipys_weibull(mean, shape)
    values = posterior.ppf(special.expit(odds := np.linspace(-30, 30, 2001)))
    return integrate.simpson(
        (posterior.logpdf(values) - stats.gamma(prior_shape).logpdf(values)) * stats.logistic.pdf(odds), odds
    )


@pytest.mark.parametrize(("mean", "shape"), [(1, 1), (0.3, 0.4), (2.5, 3), (0.01, 20)])
def test_the_kl_matches_numerical_integration(mean, shape):
    kl = Weibull(*torch.tensor([mean, shape], dtype=torch.float64)).kl()
    assert kl.item() == pytest.approx(integrated_kl(mean, shape), abs=1e-6)


@pytest.mark.parametrize(("mean", "shape"), [(1, 1), (0.3, 0.4), (25, 6), (0.01, 20)])
def test_the_kl_from_the_inputs_own_prior_matches_numerical_integration(mean, shape):
    kl = Weibull(*torch.tensor([mean, shape], dtype=torch.float64)).kl_from_own_mean()
    assert kl.item() == pytest.approx(integrated_kl(mean, shape, mean), abs=1e-6)


def test_under_the_inputs_prior_a_silent_feature_costs_nothing():
    layer, features = BNDL(3, 2, feature_prior="input"), torch.tensor([[2.0, 0, -1]], requires_grad=True)
    layer(features)
    (loss := layer.kl_loss("elbo", num_data=10**12)).backward()
    assert loss.item() == pytest.approx(integrated_kl(2, 5, 2), rel=1e-4)
    slope = (integrated_kl(2.01, 5, 2.01) - integrated_kl(1.99, 5, 1.99)) / 0.02
    assert features.grad[0].tolist() == pytest.approx([slope, 0, 0], abs=1e-3)
    with pytest.raises(ValueError, match="'fixed' or 'input'"):
        BNDL(3, 2, feature_prior="slides")


def test_an_explanation_is_the_smallest_set_of_features_that_beats_every_rival():
    layer, features, offsets = BNDL(7, 3).eval().requires_grad_(False), noise(60, 7), torch.tensor([0, 0.2, -0.1])
    layer.prune(0.6)
    subsets, sizes = torch.cartesian_prod(*[torch.tensor([0.0, 1])] * 7), set()
    for row, evidence in zip(features, layer.explain(features, offsets), strict=True):
        (_, rival), (label, _) = (layer(row) + offsets).topk(2)
        enough = (layer(subsets * row) + offsets)[:, label] > rival
        assert evidence.count_nonzero() == subsets[enough].sum(1).min()
        assert (layer(row * (evidence > 0)) + offsets)[label] > rival
        torch.testing.assert_close(evidence, (evidence > 0) * row * layer.mean_weight()[label])
        sizes.add(int(evidence.count_nonzero()))
    assert sizes >= {0, 1, 2}


def test_the_loss_weighs_the_kl_as_the_authors_or_the_elbo_do():
    layer, features = BNDL(3, 2), noise(4, 3).abs()
    layer(features)
    # Every shape starts at 5.
    theta, phi = (sum(integrated_kl(x, 5) for x in each.flatten().tolist()) for each in (features, layer.weight))
    assert layer.kl_loss().item() == pytest.approx(1e-6 * (theta / 4 + phi / 3), rel=1e-4)
    assert layer.kl_loss(0.5).item() == pytest.approx(0.5 * (theta / 4 + phi / 3), rel=1e-4)
    assert layer.kl_loss("elbo", num_data=50).item() == pytest.approx(theta / 4 + phi / 50, rel=1e-4)


@pytest.mark.parametrize("shape", [0.7, 1, 6])
def test_draws_have_the_weibulls_moments(shape):
    count, exact = 40_000, scipys_weibull(1.5, shape)
    draws = Weibull(torch.full((count,), 1.5), torch.tensor(shape)).draw(torch.Generator().manual_seed(0)).double()
    for power in 1, 2:
        error = math.sqrt((exact.moment(2 * power) - exact.moment(power) ** 2) / count)
        assert abs(draws.pow(power).mean() - exact.moment(power)) < 4 * error


def test_eval_mode_gives_the_mean_of_the_draws():
    layer, features = BNDL(6, 3, weight_threshold=0.1, feature_threshold=0.2).eval(), noise(4, 6)
    expected = (features - 0.2).relu() @ (layer.weight - 0.1).relu().T + (layer.bias - 0.1).relu()
    torch.testing.assert_close(layer(features), expected)
    draws = layer.sample(features, 200)
    assert ((draws.mean(0) - expected).abs() <= 4 * draws.std(0) / math.sqrt(200) + 1e-6).all()
    assert draws.std(0).max() > 0.01


def test_draws_are_non_negative_and_exactly_zero_under_the_thresholds():
    layer = BNDL(8, 5, bias=False, weight_threshold=0.15, feature_threshold=0.5)
    with torch.no_grad():
        layer.weight.copy_(noise(5, 8))
    # With one feature on in each example, a logit is one product.
    draws, alive = layer.sample(torch.eye(8) * 2 - 1), (layer.weight > 0.15).T
    assert (draws[:, alive] > 0).all()
    assert (draws[:, ~alive] == 0).all()
    assert layer.density() == pytest.approx(alive.float().mean().item())
    assert not layer.sample(torch.full((1, 8), 0.5)).any()


@pytest.mark.parametrize("raw_shape", [-1e4, -3, 1e4])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_extreme_shapes_and_zero_means_stay_finite(raw_shape, dtype):
    layer, features = BNDL(50, 4, dtype=dtype, weight_threshold=0.05), noise(200, 50).to(dtype).requires_grad_()
    with torch.no_grad():
        layer.feature_shape_bias.fill_(raw_shape)
        layer.weight_shape_bias.fill_(raw_shape)
    loss = cross_entropy(layer(features), torch.arange(200) % 4) + layer.kl_loss("elbo", num_data=200)
    loss.backward()
    assert loss.isfinite()
    assert all(each.grad.isfinite().all() for each in (features, *layer.parameters()))


def test_a_planted_sparse_model_is_recovered(device):
    planted = torch.zeros(4, 30)
    planted[torch.arange(8) % 4, torch.arange(8) * 3] = torch.linspace(1.5, 3, 8)
    features, generator = noise(4000, 30).relu(), torch.Generator().manual_seed(1)
    labels = torch.multinomial((features @ planted.T).softmax(1), 1, generator=generator)[:, 0]
    layer = BNDL(30, 4, bias=False, device=device)
    optimizer = torch.optim.Adam(layer.parameters(), 0.05)
    for step in range(300):
        rows = slice(step % 8 * 500, step % 8 * 500 + 500)
        optimizer.zero_grad()
        (cross_entropy(layer(features[rows].to(device)), labels[rows].to(device)) + layer.kl_loss()).backward()
        optimizer.step()
        layer.prune(max(8 / 120, 1 - step / 150))
    found, support = layer.mean_weight().detach().cpu(), planted > 0
    assert (found > 0).equal(support)

    def loss(values):
        return cross_entropy(features @ planted.masked_scatter(support, values).T, labels, reduction="sum")

    standard_errors = torch.autograd.functional.hessian(loss, planted[support]).inverse().diag().sqrt()
    assert ((found - planted)[support].abs() < 4 * standard_errors).all()


def test_pruning_keeps_the_largest_weights_and_never_brings_one_back():
    layer = BNDL(20, 5)
    layer.prune(0.1)
    assert set(layer.mean_weight().flatten().nonzero()[:, 0].tolist()) == set(
        layer.weight.flatten().topk(10)[1].tolist()
    )
    layer.prune(0.5)
    assert layer.density() == 0.1


def test_a_saved_or_copied_layer_goes_on_with_the_same_draws():
    state, features = torch.get_rng_state(), noise(2, 3, 5)
    layer, loaded = BNDL(5, 2, seed=7), BNDL(5, 2)
    first = layer(features)
    layer.prune(0.5)
    loaded.load_state_dict(layer.state_dict())
    copied, second = copy.deepcopy(layer), layer(features)
    assert first.shape == (2, 3, 2)
    assert second.equal(loaded(features))
    assert second.equal(copied(features))
    assert not second.equal(layer(features))
    assert torch.get_rng_state().equal(state)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda _: BNDL(100, 3, weight_threshold=0.1), "would kill the whole layer"),
        (lambda _: BNDL(4, 3, feature_threshold=math.nan), "feature_threshold must be a finite number"),
        (lambda layer: layer.prune(0.01), "would kill all 12 weights"),
        (lambda layer: layer(noise(2, 5)), r"shape \[\.\.\., 4\]"),
        (lambda layer: layer.kl_loss("elbo"), "needs num_data"),
        (lambda layer: layer.kl_loss(-1), "'elbo' or a finite number"),
    ],
)
def test_mistakes_are_named(mistake, message):
    layer = BNDL(4, 3)
    layer(noise(2, 4))
    with pytest.raises(ValueError, match=message):
        mistake(layer)


def test_the_l1_baseline_meets_the_lassos_optimality_conditions():
    features = noise(300, 12)
    labels = (features[:, :3] * torch.tensor([1.0, 2, 3]) + 2 * noise(300, 3, seed=1)).argmax(1)
    layer, steps = L1Linear(12, 3), 300
    for parameter in layer.parameters():
        torch.nn.init.zeros_(parameter)
    optimizer = torch.optim.SGD(layer.parameters(), 1.0)
    for step in range(steps):
        optimizer.zero_grad()
        cross_entropy(layer(features), labels).backward()
        optimizer.step()
        layer.penalty.fill_(0.05 * (step + 1))
    weight, gradient = layer.shrunk_weight().detach(), layer.weight.grad
    kept = weight != 0
    assert 0 < layer.density() < 0.5
    torch.testing.assert_close(gradient[kept], -0.05 * weight[kept].sign(), atol=1e-3, rtol=0)
    assert gradient[~kept].abs().max() < 0.05
    layer.prune(2 / 36)
    assert layer.density() == 2 / 36

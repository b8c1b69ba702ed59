import math
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import signal, special, stats
from torch import nn

from ensembayes.models import EnsembleMLP
from ensembayes.samplers import CategoricalLikelihood, GaussianLikelihood, ModuleTarget, Posterior, sample, smc
from ensembayes.samplers.networks.prediction import Prediction

FIXTURES = Path(__file__).parents[1] / "fixtures"
SHORT = {"chains": 2, "draws": 5, "burn_in": 0, "step_size": 0.01, "max_leapfrog_steps": 2}

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning:arviz")


def chains_of(values):
    flat = torch.from_numpy(values).flatten(0, 1)
    return Posterior(flat, torch.full((len(flat),), 1 / len(flat)), len(values))


def autoregressive(correlation, shape):
    return signal.lfilter([1], [1, -correlation], np.random.default_rng(0).normal(size=shape), axis=1)


def normalised_network(width=3):
    return nn.Sequential(nn.Linear(2, width), nn.BatchNorm1d(width), nn.Tanh(), nn.Linear(width, 1))


@pytest.mark.parametrize("correlation", [-0.3, 0.0, 0.8])
def test_ess_of_an_autoregression(correlation):
    shares = chains_of(autoregressive(correlation, (4, 5000, 12))).ess() / 20_000
    assert abs(shares.mean() - (1 - correlation) / (1 + correlation)) < 4 * shares.std() / math.sqrt(12)


def test_diagnostics_agree_with_arviz_on_shifted_scaled_drifting_and_tied_chains():
    import arviz

    values = autoregressive(0.7, (4, 501, 5))
    values[0, :, 1] += 2
    values[0, :, 2] *= 3
    values[:, :, 3] += np.linspace(0, 2, 501)
    values[:, :, 4] = values[:, :, 4].round()
    posterior = chains_of(values)
    data = arviz.from_dict(posterior.arrays())
    np.testing.assert_allclose(posterior.r_hat(), arviz.rhat(data)["theta"], rtol=1e-3)
    np.testing.assert_allclose(posterior.ess(), arviz.ess(data)["theta"], rtol=0.02)
    assert (posterior.r_hat() > 1.03).tolist() == [False, True, True, True, False]
    posterior = chains_of(values := values[:, 1:])  # ArviZ takes its quantiles before it drops an odd draw
    ours, theirs = posterior.summary(), arviz.summary(posterior.to_arviz(), round_to="none")
    assert list(ours.index) == list(theirs.index)
    for column in "mean", "sd", "mcse_mean", "ess_bulk", "ess_tail", "r_hat":
        np.testing.assert_allclose(ours[column], theirs[column], rtol=0.04)
    np.testing.assert_allclose(ours["95%"], np.quantile(values, 0.95, (0, 1), method="inverted_cdf"))


def test_arviz_gets_the_statistics_and_each_examples_likelihood(linear_regression):
    model = linear_regression(examples=6)
    target = ModuleTarget(nn.Linear(2, 1), (model.x, model.y), GaussianLikelihood(2.0))
    posterior = sample(target, **SHORT)
    data = posterior.to_arviz()
    exact = stats.norm.logpdf(model.y, posterior.particles.double() @ model.design.T, 2).reshape(2, 5, 6)
    np.testing.assert_allclose(data.log_likelihood["y"], exact, rtol=1e-4)
    assert {"diverging", "energy", "n_steps", "step_size", "acceptance_rate"} < set(data.sample_stats)
    assert data.sample_stats["diverging"].dtype == bool
    named = smc({"mu": torch.distributions.Normal(0.0, 1.0)}, lambda p: 0 * p["mu"] - 2, 20, steps=1)
    data = named.to_arviz(lambda p: -(p["mu"][:, None] - model.y).square())
    assert data.log_likelihood["y"].shape == (1, 20, 6)
    assert data.posterior.attrs["log_evidence"] == pytest.approx(-2)


def test_a_weighted_summary_and_a_trace_plot():
    from matplotlib import pyplot

    weighted = Posterior(torch.tensor([[0.0], [1.0]]), torch.tensor([0.9, 0.1]), log_evidence=0.0)
    assert weighted.summary().loc["theta[0]"].tolist() == pytest.approx([0.1, 0.3, 0, 0, 1])
    posterior = sample(lambda p: -p["a"].square().sum(-1) - p["$b_"] ** 2, {"a": torch.zeros(40), "$b_": 0.0}, **SHORT)
    figure = posterior.plot_trace()
    pyplot.close(figure)
    assert [axis.get_ylabel() for axis in figure.axes[::2]] == [*(f"a[{index}]" for index in range(11)), "$b_"]
    np.testing.assert_array_equal(figure.axes[-2].lines[1].get_ydata(), posterior.arrays()["$b_"][1])


def test_predictions_match_the_closed_form(linear_regression, device):
    model, new = linear_regression(examples=6), linear_regression(examples=4, seed=1)
    target = ModuleTarget(nn.Linear(2, 1).to(device), (model.x, model.y), GaussianLikelihood(1.0))
    posterior = smc(target, particles=3000)
    prediction, error = posterior.predict(new.x), posterior.weight_ess**-0.5
    mean, sd = new.design @ model.mean, (new.design @ model.covariance @ new.design.T).diag().sqrt()
    assert ((prediction.mean[:, 0].cpu() - mean).abs() < 4 * error * sd).all()
    for noise, width in (False, sd), (True, (sd**2 + 1).sqrt()):
        ends = torch.stack(prediction.interval(0.8, noise=noise))[..., 0].cpu()
        assert np.abs(stats.norm(mean, width).cdf(ends) - [[0.1], [0.9]]).max() < 4 * 0.3 * error
        draws = prediction.draws(3000, noise=noise)[..., 0].cpu()
        assert ((draws.std(0) / width - 1).abs() < 4 * error).all()
    each = stats.norm(prediction.outputs[..., 0].cpu(), 1).pdf(new.y)
    difference = prediction.log_density(new.y).cpu().numpy() - stats.norm(mean, (sd**2 + 1).sqrt()).logpdf(new.y)
    assert (np.abs(difference) < 4 * error * each.std(0) / each.mean(0)).all()
    biases = posterior.arrays()["bias"]
    assert biases.shape == (1, 3000, 1)
    assert abs(biases.mean() - model.mean[-1]) < 4 * error * model.covariance[-1, -1].sqrt()
    with pytest.raises(ValueError, match="no chains"):
        posterior.r_hat()


def test_class_probabilities_are_averaged():
    x, labels = torch.eye(2), torch.tensor([2, 0])
    posterior = sample(ModuleTarget(nn.Linear(2, 3), (x, labels), CategoricalLikelihood()), "prior", **SHORT)
    arrays, prediction = posterior.arrays(), posterior.predict(x)
    expected = special.softmax(arrays["weight"].swapaxes(2, 3) + arrays["bias"][:, :, None], -1).mean((0, 1))
    np.testing.assert_allclose(prediction.mean, expected, rtol=1e-5)
    np.testing.assert_allclose(prediction.log_density(labels).exp(), expected[[0, 1], labels], rtol=1e-5)
    frequencies = nn.functional.one_hot(prediction.draws(4000)).double().mean(0).numpy()
    assert (np.abs(frequencies - expected) < 4 * np.sqrt(expected * (1 - expected) / 4000)).all()
    assert prediction.r_hat().shape == prediction.ess().shape == prediction.interval()[0].shape == (2, 3)


@pytest.mark.parametrize("class_axis", [-1, 1])
def test_class_uncertainty_is_that_of_the_weighted_mixture(class_axis):
    logits = 3 * torch.randn(3, 2, 5, 4, generator=torch.Generator().manual_seed(0))
    weights, each = torch.tensor([0.2, 0.3, 0.5]), logits.softmax(-1).numpy()
    outputs = logits.movedim(-1, 2) if class_axis == 1 else logits
    prediction, mean = Prediction.of(outputs, CategoricalLikelihood(class_axis), weights), np.average(each, 0, weights)
    np.testing.assert_allclose(prediction.log_probabilities, np.log(mean), rtol=1e-5)
    np.testing.assert_allclose(prediction.entropy, special.entr(mean).sum(-1), rtol=1e-5)
    divergences = special.rel_entr(each, mean).sum(-1)
    np.testing.assert_allclose(prediction.mutual_information, np.average(divergences, 0, weights), atol=1e-5)
    with pytest.raises(ValueError, match="only a CategoricalLikelihood"):
        _ = Prediction.of(outputs, GaussianLikelihood()).entropy


@pytest.fixture
def saved(tmp_path, linear_regression):
    """A posterior over a last layer, whose other layers and statistics the file must bring along."""
    data, module = linear_regression(), normalised_network()
    module(data.x)
    target = ModuleTarget(module.eval(), (data.x, data.y), GaussianLikelihood(0.5, learn=True), parameters=["3"])
    posterior = sample(target, **SHORT)
    posterior.save(tmp_path / "posterior.safetensors")
    return posterior, tmp_path / "posterior.safetensors", data


def test_a_loaded_posterior_predicts_the_same_with_a_new_module(saved):
    posterior, path, data = saved
    Posterior.load(path).save(path.with_name("copy"))
    loaded = Posterior.load(path.with_name("copy"), normalised_network())
    torch.testing.assert_close(loaded.predict(data.x).interval(), posterior.predict(data.x).interval(), rtol=0, atol=0)
    torch.testing.assert_close(loaded.statistics, posterior.statistics)
    torch.testing.assert_close(Posterior.load(path).arrays(), posterior.arrays())
    assert list(loaded.arrays()) == ["3.weight", "3.bias", "noise_sd"]


def test_files_are_guarded(saved):
    posterior, path, data = saved
    with pytest.raises(FileExistsError):
        posterior.save(path)
    with pytest.raises(ValueError, match=r"3\.weight has shape \(1, 4\)"):
        Posterior.load(path, normalised_network(4))
    with pytest.raises(ValueError, match="pass the module"):
        Posterior.load(path).predict(data.x)
    with pytest.raises(ValueError, match="not a posterior"):
        Posterior.load(FIXTURES / "bootdqn_v1.safetensors")
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(ValueError, match="cut or corrupt"):
        Posterior.load(path)


def test_a_function_and_an_mlps_gains_are_asked_for_again(tmp_path):
    def laplace(outputs, targets):
        return -(outputs - targets).abs()

    x, path = torch.ones(3, 1), tmp_path / "posterior"
    posterior = sample(ModuleTarget(EnsembleMLP((1, 1), 1, gains=[2]), (x, x), laplace), **SHORT)
    posterior.save(path)
    with pytest.raises(ValueError, match="gains"):
        Posterior.load(path, EnsembleMLP((1, 1), 1))
    with pytest.raises(ValueError, match="was a function"):
        Posterior.load(path, EnsembleMLP((1, 1), 5, gains=[2])).predict(x).log_density(x)
    loaded = Posterior.load(path, EnsembleMLP((1, 1), 5, gains=[2]), likelihood=laplace)
    assert torch.equal(loaded.predict(x).log_density(x), posterior.predict(x).log_density(x))


def test_format_version_1_opens():
    posterior = Posterior.load(FIXTURES / "posterior_v1.safetensors", normalised_network())
    assert (posterior.chains, posterior.statistics["acceptance_rate"].shape) == (2, (2, 5))
    ends = [float(end) for end in posterior.predict(torch.ones(1, 2)).interval()]
    assert ends == pytest.approx([-1.56572, 0.47455], abs=1e-4)

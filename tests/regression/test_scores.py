import numpy as np
import pytest
import torch
from scipy import stats

from ensembayes.experiments.regression.comparison.problem import Problem
from ensembayes.experiments.regression.comparison.scores import compare_bands, score
from ensembayes.experiments.regression.comparison.summary import over_seeds
from ensembayes.experiments.regression.settings import ComparisonSettings
from ensembayes.samplers import GaussianLikelihood
from ensembayes.samplers.networks.prediction import Prediction


def test_the_scores_of_a_known_predictive_distribution():
    """The predictions are N(truth + 0.1 x², 0.2²) with noise of 0.1, and the data's noise is 0.3."""
    problem = Problem.draw(ComparisonSettings(hidden_sizes=(), data_noise_sd=0.3), 0)
    line = np.polyfit(problem.grid.flatten(), problem.truth, 1)
    offsets = torch.tensor(stats.norm.ppf((np.arange(1000) + 0.5) / 1000, scale=0.2), dtype=torch.float32)

    def centre(x):
        return line[0] * x + line[1] + 0.1 * x**2

    def predict(x):
        outputs = centre(x) + offsets[:, None, None]
        return Prediction.of(outputs, GaussianLikelihood(0.1))

    scores = score(predict, problem, 0.9)["scores"]
    bias, inside, total_sd = 0.1 * problem.grid.flatten().numpy() ** 2, problem.inside.numpy(), np.hypot(0.2, 0.1)
    z = stats.norm.ppf(0.95)
    caught = stats.norm.cdf((bias + z * total_sd) / 0.3) - stats.norm.cdf((bias - z * total_sd) / 0.3)
    for region, points in ("inside", inside), ("outside", ~inside):
        assert scores[f"function_coverage_{region}"] == pytest.approx((bias < z * 0.2)[points].mean())
        assert scores[f"observation_coverage_{region}"] == pytest.approx(caught[points].mean(), abs=1e-3)
    for name, (x, y) in ("test_nll", problem.test), ("test_nll_outside", problem.far_test):
        densities = stats.norm.pdf(y, centre(x) + offsets, 0.1).mean(1)
        assert scores[name] == pytest.approx(-np.log(densities).mean(), rel=1e-4)
    x, y = problem.train
    assert scores["train_rmse"] == pytest.approx(np.sqrt((y - centre(x)).square().mean().item() + 0.2**2), rel=1e-3)


def test_bands_are_compared_in_the_references_width():
    reference = {"lower": [0, 0, 10], "upper": [2, 4, 20]}
    other = {"lower": [1, 0, 12], "upper": [3, 4, 16]}
    assert compare_bands(other, reference, [True, True, False]) == pytest.approx(
        {"distance_inside": 0.25, "width_inside": 1, "distance_outside": 0.3, "width_outside": 0.4}
    )


def test_a_reference_that_never_moved_gives_no_distance():
    stuck = {"lower": [1, 1], "upper": [1, 1]}
    assert compare_bands({"lower": [0, 0], "upper": [1, 1]}, stuck, [True, False]) == {}


def test_the_standard_error_is_over_the_seeds_that_have_the_score():
    assert over_seeds([{"a": 1.0}, {"a": 2.0, "b": 5.0}, {"a": 6.0}]) == {
        "a": {"mean": 3, "standard_error": pytest.approx(stats.sem([1, 2, 6]))},
        "b": {"mean": 5, "standard_error": None},
    }

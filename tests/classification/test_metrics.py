import numpy as np
import pytest
from scipy import special, stats

from ensembayes.experiments.classification import metrics


def averaged(draws):
    return metrics.ClassForecast.of(np.asarray(draws))


def test_probabilities_are_averaged_and_not_their_logs():
    draws = np.random.default_rng(0).normal(0, 3, (5, 7, 4))
    prediction, each = averaged(draws), special.softmax(draws, axis=-1)
    np.testing.assert_allclose(prediction.probabilities, each.mean(0))
    np.testing.assert_allclose(prediction.entropy, stats.entropy(each.mean(0), axis=-1))
    # The mutual information is the draws' mean KL divergence from their average.
    np.testing.assert_allclose(prediction.mutual_information, stats.entropy(each, each.mean(0), axis=-1).mean(0))


def test_combining_weights_posteriors_equally_whatever_their_number_of_samples():
    one, three = averaged(np.log([[[0.9, 0.1]]])), averaged(np.log([[[0.3, 0.7]]] * 3))
    np.testing.assert_allclose(metrics.combine([one, three]).probabilities, [[0.6, 0.4]])


def test_an_average_that_grows_draw_by_draw_is_that_of_all_the_draws(monkeypatch):
    draws = np.random.default_rng(0).normal(0, 3, (5, 7, 4))
    whole, running = averaged(draws), averaged(draws[:2])
    monkeypatch.setattr(metrics, "_LOGITS_AT_ONCE", 12)
    for done in 2, 3, 4:
        running = metrics.combine([running, averaged(draws[[done]])], [done, 1])
    for name in "probabilities", "entropy", "mutual_information":
        np.testing.assert_allclose(getattr(running, name), getattr(whole, name))


def test_scores_match_a_worked_example():
    prediction = averaged(np.log([[[0.9, 0.1], [0.88, 0.12], [0.3, 0.7], [0.45, 0.55]]]))
    labels = np.array([0, 1, 1, 1])
    assert metrics.scores(prediction, labels) == pytest.approx(
        {
            "error": 0.25,
            "nll": -np.log(0.9 * 0.12 * 0.7 * 0.55) / 4,
            "brier": 2 * (0.1**2 + 0.88**2 + 0.3**2 + 0.45**2) / 4,
            "ece": (2 * (0.89 - 0.5) + 0.3 + 0.45) / 4,
        }
    )
    assert metrics.confusion(prediction, labels).tolist() == [[1, 0], [1, 2]]


def test_a_certain_mistake_has_a_finite_nll():
    scores = metrics.scores(averaged([[[2000.0, 0]]] * 2), np.array([1]))
    assert scores == pytest.approx({"error": 1, "nll": 2000, "brier": 2, "ece": 1})


def test_pavpu_matches_scipys_paired_test():
    random = np.random.default_rng(0)
    draws, right = random.normal(size=(200, 4)) + random.normal(size=(20, 200, 4)), random.random(200) < 0.7
    order = np.argsort(-special.softmax(draws, axis=-1).mean(0))
    expected = np.array([stats.ttest_rel(*draws[:, row, order[row, :2]].T).pvalue for row in range(200)])
    np.testing.assert_allclose(metrics.p_values(list(draws)), expected)
    uncertain = expected > 0.05
    assert 0.2 < uncertain.mean() < 0.8
    assert metrics.pavpu(list(draws), right) == {
        "pavpu": ((right & ~uncertain).sum() + (~right & uncertain).sum()) / 200,
        "uncertain_fraction": uncertain.mean(),
        "pavpu_draws": 20,
        "pavpu_threshold": 0.05,
    }


@pytest.mark.parametrize("count", [1, 3])
def test_draws_without_spread_are_certain_unless_they_tie(count):
    assert metrics.p_values([np.array([[1.0, 0], [2, 2]])] * count).tolist() == [0, 1]


def test_kept_draws_span_the_chain():
    assert metrics.evenly_spaced(39) == set(range(0, 39, 2))
    assert metrics.evenly_spaced(9) == set(range(9))

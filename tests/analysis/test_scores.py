import math
import subprocess
import sys
from pathlib import Path

import bsuite
import numpy as np
import pandas as pd
import pytest
from bsuite import sweep
from bsuite.baselines import experiment
from bsuite.baselines.random.agent import Random
from bsuite.experiments import summary_analysis
from bsuite.logging import csv_load, csv_logging
from bsuite.utils import datasets
from scipy import stats

from ensembayes.envs.bsuite.settings import IDS
from ensembayes.experiments.cli import main
from ensembayes.experiments.rl.analysis.bootstrap import interquartile_mean_of, mean_of
from ensembayes.experiments.rl.analysis.suite import abbreviate

RUN_V1 = Path(__file__).parents[1] / "fixtures" / "run_v1"

# bsuite's own analysis, the reference here, warns of what pandas will remove next, and of means of no rows.
pytestmark = pytest.mark.filterwarnings("ignore:The inplace keyword", "ignore::RuntimeWarning")


@pytest.fixture
def by_bsuite(monkeypatch):
    """bsuite's own loader and scorer, given back the method that its Deep Sea analysis needs."""

    def score(folder):
        with monkeypatch.context() as patch:
            patch.setattr(pd.Series, "append", lambda first, second: pd.concat([first, second]), raising=False)
            table = summary_analysis.bsuite_score(csv_load.load_bsuite(str(folder))[0])
        tags = summary_analysis.ave_score_by_tag(table, None)
        return [
            {name: None if math.isnan(score) else score for name, score in zip(names, scores, strict=True)}
            for names, scores in [(table.bsuite_env, table.score), (tags.tag, tags.score)]
        ]

    return score


def play_at_random(folder, bsuite_id, episodes, **logging):
    env = csv_logging.wrap_environment(bsuite.load_from_id(bsuite_id), bsuite_id, str(folder), **logging)
    experiment.run(Random(env.action_spec(), seed=0), env, episodes)


def test_short_runs_of_every_experiment_from_bsuites_logger(tmp_path, monkeypatch, score_json, by_bsuite):
    digits = np.zeros((10, 28, 28), np.int8), np.arange(10)
    monkeypatch.setattr(datasets, "load_mnist", lambda: (digits, digits))
    for name in IDS:
        play_at_random(tmp_path, f"{name}/0", 100 if "deep_sea" in name else 2)
    play_at_random(tmp_path, "catch/1", 12, log_by_step=True)
    scores, (experiments, tags) = score_json(tmp_path), by_bsuite(tmp_path)
    assert len(experiments) == 23
    assert scores["experiments"] == pytest.approx(experiments)
    assert scores["tags"] == pytest.approx(tags)
    assert scores["experiments"]["mnist"] is None
    assert scores["partial_experiments"] == list(IDS)
    assert len(scores["unfinished"]) + len(scores["missing"]) == 468


@pytest.mark.slow
@pytest.mark.parametrize("with_gaps", [False, True])
def test_all_468_ids_score_as_in_bsuite(tmp_path, write_log, score_json, by_bsuite, with_gaps):
    generator = np.random.default_rng(0)
    ranges = {
        "total_perfect": (0.3, 1),
        "total_bad_episodes": (0.7, 1.8),
        "total_return": (1, 1.1),
        "raw_return": (0, 1000),
    }
    for bsuite_id in sweep.SWEEP:
        episodes = np.array([e for e in (1, 50, 100, 1000, 2000, 9000, 10_000) if e <= sweep.EPISODES[bsuite_id]])
        if with_gaps and generator.random() < 0.2:
            continue
        if with_gaps and generator.random() < 0.3:
            episodes = episodes[: generator.integers(1, len(episodes))]
        totals = {name: episodes * generator.uniform(*bounds, len(episodes)) for name, bounds in ranges.items()}
        totals["raw_return"] *= -1 if "mountain_car" in bsuite_id else 1
        regrets = generator.uniform(0, 1 if "umbrella" in bsuite_id else 0.6, len(episodes))
        totals["total_regret"] = np.cumsum(np.diff(episodes, prepend=0) * regrets)
        write_log(tmp_path, bsuite_id, episodes, best_episode=generator.uniform(0, 600, len(episodes)), **totals)
    scores, (experiments, tags) = score_json(tmp_path), by_bsuite(tmp_path)
    assert [name for name, score in experiments.items() if score in (0, 1)] == []  # clipping would hide a fault
    assert scores["experiments"] == pytest.approx(experiments)
    assert scores["tags"] == pytest.approx(tags)
    assert scores["partial"] == bool(scores["missing"]) == bool(scores["unfinished"]) == with_gaps


def test_five_ids_of_each_experiment_score_as_in_bsuite(tmp_path, write_log, score_json, by_bsuite, capsys):
    for ids in IDS.values():
        for level, bsuite_id in enumerate(ids[:: len(ids) // 5][:5]):  # a noise level or scale has four ids in a row
            episodes = np.array([100, 900, 1000]) * sweep.EPISODES[bsuite_id] // 1000
            rates = {"total_regret": 0.15 * level, "total_perfect": 1 - level / 8, "total_return": 1.1 - level / 50}
            rates |= {"total_bad_episodes": level / 3, "raw_return": -200 if "mountain" in bsuite_id else 700}
            totals = {name: rate * episodes for name, rate in rates.items()}
            write_log(tmp_path, bsuite_id, episodes, best_episode=[200 * level] * 3, **totals)
    scores, (experiments, _) = score_json(tmp_path), by_bsuite(tmp_path)
    assert scores["experiments"] == pytest.approx(experiments)
    assert all(0 < score < 1 for score in experiments.values())
    assert (experiments["umbrella_length"], experiments["deep_sea"]) == (0.8, 0.6)
    assert (scores["partial_experiments"], scores["unfinished"]) == (list(IDS), [])
    assert scores["mean"] == pytest.approx(np.mean([*experiments.values()]))
    assert main(["score", str(tmp_path)]) == 0
    assert f"Mean of the 23 experiments: {scores['mean']:.3f}  partial" in capsys.readouterr().out


def test_scores_worked_by_hand(tmp_path, write_log, score_json):
    write_log(tmp_path, "catch/0", [10_000], total_regret=[2000])
    write_log(tmp_path, "catch/1", [10_000], total_regret=[6000])  # mean regret 0.4, against 1.6
    write_log(tmp_path, "cartpole/0", [1000], raw_return=[600_000], best_episode=[501])  # (0.6 + 1) / 2
    write_log(tmp_path, "bandit_noise/0", [10_000], total_regret=[1000])
    write_log(tmp_path, "bandit_noise/19", [10_000], total_regret=[3000])  # 0.8 and 0.4: the mean less half an sd
    # Regret 0.45 against 1.8 is 0.75. The last 1,000 episodes have a regret of 0.2, which is an accuracy of 0.9.
    write_log(tmp_path, "mnist/0", [10_000, 1, 9000], total_regret=[4500, 2, 4300])
    scores = score_json(tmp_path)
    expected = {"catch": 0.75, "cartpole": 0.8, "bandit_noise": 0.5, "mnist": 0.825}
    assert scores["experiments"] == pytest.approx(expected)
    tags = {"basic": 2.375 / 3, "credit_assignment": 0.775, "generalization": 0.8125, "noise": 0.5}
    assert scores["tags"] == pytest.approx(tags | dict.fromkeys(["exploration", "memory", "scale"]))


@pytest.mark.parametrize(
    ("bsuite_id", "episodes", "bad", "score", "finished"),
    [
        ("deep_sea/0", [1000], [899], 1, True),
        ("deep_sea/0", [1000], [900], 0, False),
        ("deep_sea/0", [1123], [0], 1, True),
        ("deep_sea/0", [1124], [0], 0, True),  # 2^10 + 100
        ("deep_sea/0", [10, 10_000], [8, 9990], 1, True),
        ("deep_sea/20", [10_000, 12_000], [10_000, 10_000], 0, True),
        ("deep_sea_stochastic/0", [90], [0], None, False),
        ("deep_sea_stochastic/0", [90, 100], [70, 80], 0, False),
        ("deep_sea_stochastic/0", [100], [79], 1, True),
    ],
)
def test_deep_seas_rule_at_its_edges(tmp_path, write_log, score_json, bsuite_id, episodes, bad, score, finished):
    write_log(tmp_path, bsuite_id, episodes, total_bad_episodes=bad)
    scores = score_json(tmp_path)
    assert list(scores["experiments"].values()) == [score]
    assert scores["unfinished"] == ([] if finished else [bsuite_id])


def test_a_complete_experiment_is_not_partial_but_its_tag_is(tmp_path, write_bandit, score_json):
    write_bandit(tmp_path, 0.6)
    scores = score_json(tmp_path)
    assert (scores["partial_experiments"], scores["partial_tags"], scores["missing"]) == ([], ["basic"], [])
    assert len(scores["untested"]) == 22
    assert scores["intervals"]["experiments"] == {"bandit": None}


def test_seeds_are_scored_apart_then_averaged(tmp_path, write_bandit, score_json, capsys):
    write_bandit(tmp_path / "seed0", -0.4)  # clipped to 0, where pooling the seeds would give 0.2 in all
    write_bandit(tmp_path / "seed7", 0.8, ids=[0, 1, 2, 5])
    write_bandit(tmp_path / "seed7", 0.1, ids=[6], episodes=50)
    scores = score_json(tmp_path)
    assert scores["experiments"] == pytest.approx({"bandit": 0.4})
    assert scores["intervals"]["experiments"]["bandit"] == pytest.approx([0, 0.8])
    assert scores["seeds"]["7"]["experiments"] == pytest.approx({"bandit": 0.8})
    assert (scores["seeds"]["0"]["missing"], scores["seeds"]["7"]["unfinished"]) == ([], ["bandit/6"])

    assert main(["score", str(tmp_path)]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "bandit 0.400 0.000 to 0.800 24/40 partial" in lines
    assert "Missing in seed 7: bandit/3-4,7-19" in lines
    assert "Unfinished in seed 7: bandit/6" in lines


def test_ids_are_abbreviated_in_numeric_order():
    assert abbreviate(["catch/10", "catch/9", "bandit/3", "catch/0"]) == ["bandit/3", "catch/0,9-10"]


def test_the_interval_of_a_mean_is_the_normal_one_for_many_seeds():
    values = np.random.default_rng(1).normal(size=200)
    half_width = 1.96 * stats.sem(values)
    assert mean_of(values).interval == pytest.approx(values.mean() + np.array([-1, 1]) * half_width, abs=0.01)
    assert mean_of(values) == mean_of(values)


def test_the_interquartile_mean_resamples_seeds_and_not_experiments():
    scores = np.random.default_rng(1).random((23, 3))
    value, (low, high) = interquartile_mean_of(scores)
    assert value == pytest.approx(stats.trim_mean(scores, 0.25, axis=None))
    assert low < value < high
    assert interquartile_mean_of([[0, 0], [1, 1], [2, 2], [90, 90]]) == (1.5, (1.5, 1.5))


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["score", "--help"], {"torch", "bsuite", "pandas", "matplotlib"}),
        (["report", "--help"], {"torch", "bsuite", "pandas", "matplotlib"}),
        pytest.param(["report", str(RUN_V1), "--out", "report.html"], {"torch", "numba"}, marks=pytest.mark.slow),
    ],
)
def test_heavy_packages_stay_unloaded(tmp_path, arguments, unwanted):
    script = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules)); "
        "from ensembayes.experiments.cli import main; sys.exit(main())"
    )
    command = [sys.executable, "-c", script, *arguments]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert not unwanted & set(result.stdout.splitlines()[-1].split())
